"""Logging in through an OpenID provider: the authorization code flow with PKCE.

One secret, which the browser keeps in a cookie meanwhile, is the PKCE verifier and yields the state and the nonce,
so any replica can finish a login that another began.
"""

import base64
import hashlib
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import httpx2

from onceward.common.values import InputError, Json, digest, encode
from onceward.policy.config.auth import is_private

TIMEOUT = 10


class Provider(NamedTuple):
    issuer: str
    client_id: str
    secret: str | None = None


def state(verifier: str) -> str:
    return digest(encode(["state", verifier]))


def _nonce(verifier: str) -> str:
    return digest(encode(["nonce", verifier]))


async def start(provider: Provider, callback: str, verifier: str) -> str:
    """Where to send the browser."""
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    query = {
        "response_type": "code",
        "scope": "openid profile email",
        "client_id": provider.client_id,
        "redirect_uri": callback,
        "state": state(verifier),
        "nonce": _nonce(verifier),
        "code_challenge": challenge,
        "code_challenge_method": "S256",
    }
    return str(httpx2.URL(await _endpoint(provider, "authorization_endpoint")).copy_merge_params(query))


async def finish(provider: Provider, callback: str, verifier: str, code: str) -> str:
    """Trade the code for this login's ID token, whose signature and claims the caller must still verify."""
    import jwt

    form = {"grant_type": "authorization_code", "code": code, "redirect_uri": callback, "code_verifier": verifier}
    auth = (quote_plus(provider.client_id), quote_plus(provider.secret)) if provider.secret else None
    form |= {} if auth else {"client_id": provider.client_id}
    token = str((await _ask("POST", await _endpoint(provider, "token_endpoint"), data=form, auth=auth)).get("id_token"))
    try:
        ours = jwt.decode(token, options={"verify_signature": False}).get("nonce") == _nonce(verifier)
    except jwt.InvalidTokenError:
        ours = False
    if not ours:
        raise InputError("the identity provider gave no ID token for this login")
    return token


async def _endpoint(provider: Provider, name: str) -> str:
    about = await _ask("GET", f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration")
    if about.get("issuer") != provider.issuer or not is_private(str(about.get(name))):
        raise InputError(f"the identity provider's metadata names another issuer, or no https {name}")
    return str(about[name])


async def _ask(method: str, url: str, **options: Any) -> Json:
    try:
        async with httpx2.AsyncClient(timeout=TIMEOUT) as client:
            response = await client.request(method, url, **options)
        body = response.json()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise InputError(f"the identity provider gave no usable answer ({type(error).__name__})") from None
    if not isinstance(body, dict) or response.is_error:
        cause = body.get("error", "") if isinstance(body, dict) else ""
        raise InputError(f"the identity provider answered HTTP {response.status_code} {cause}".strip())
    return body
