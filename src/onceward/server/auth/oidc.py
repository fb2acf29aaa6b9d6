"""Talks to an OpenID provider: discovers its endpoints, fetches its keys and logs a person in.

A login uses the authorization code flow with PKCE. The browser keeps the PKCE verifier in a cookie, and the state and
the nonce are derived from it. So the proxy stores nothing, and any replica can finish a login that another began.

Every failure of the provider is raised as an `InputError`.
"""

import asyncio
import base64
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import httpx2

from onceward.common.values import InputError, Json, digest, encode
from onceward.policy.config.auth import is_private

_TIMEOUT_SECONDS = 10


class Provider(NamedTuple):
    """An identity provider, and the console's registration there as a client."""

    issuer: str
    client_id: str
    secret: str | None = None
    scopes: Sequence[str] = ()
    """What a login asks for, besides `openid`."""


async def discover_endpoint(issuer: str, name: str) -> str:
    """Return a URL from the issuer's discovery document, such as its `jwks_uri` or `token_endpoint`."""
    metadata = await _fetch_json("GET", f"{issuer.rstrip('/')}/.well-known/openid-configuration")
    if metadata.get("issuer") != issuer:
        raise InputError(
            f"the identity provider calls itself {metadata.get('issuer')}, and `issuer` must be exactly that"
        )
    url = metadata.get(name)
    if not isinstance(url, str) or not is_private(url):
        raise InputError(f"the identity provider's `{name}` is not an https:// URL")
    return url


async def fetch_keys(issuer: str, jwks_url: str | None) -> list[Json]:
    """Return the issuer's public keys, from `jwks_url` or else from where its discovery document says they are."""
    key_set = await _fetch_json("GET", jwks_url or await discover_endpoint(issuer, "jwks_uri"))
    keys = key_set.get("keys")
    if not isinstance(keys, list):
        raise InputError("the identity provider's key set has no `keys`")
    return [key for key in keys if isinstance(key, dict)]


def state(verifier: str) -> str:
    """Return the `state` that the provider must send back for the login that has this verifier."""
    return digest(encode(["state", verifier]))


def _nonce(verifier: str) -> str:
    return digest(encode(["nonce", verifier]))


async def authorization_url(provider: Provider, callback_url: str, verifier: str) -> str:
    """Return the URL at the provider to which the browser is sent to log in."""
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    query = {
        "response_type": "code",
        "scope": " ".join(dict.fromkeys(["openid", *provider.scopes])),
        "client_id": provider.client_id,
        "redirect_uri": callback_url,
        "state": state(verifier),
        "nonce": _nonce(verifier),
        "code_challenge": challenge,
        "code_challenge_method": "S256",
    }
    endpoint = await discover_endpoint(provider.issuer, "authorization_endpoint")
    return str(httpx2.URL(endpoint).copy_merge_params(query))


async def exchange_code(provider: Provider, callback_url: str, verifier: str, code: str) -> str:
    """Exchange the code for this login's ID token. The caller must still verify its signature and claims."""
    form = {"grant_type": "authorization_code", "code": code, "redirect_uri": callback_url, "code_verifier": verifier}
    basic_auth = None
    if provider.secret:
        basic_auth = quote_plus(provider.client_id), quote_plus(provider.secret)
    else:
        form["client_id"] = provider.client_id
    endpoint = await discover_endpoint(provider.issuer, "token_endpoint")
    response = await _fetch_json("POST", endpoint, data=form, auth=basic_auth)
    id_token = str(response.get("id_token"))
    if _unverified_nonce(id_token) != _nonce(verifier):
        raise InputError("the identity provider gave no ID token for this login")
    return id_token


def _unverified_nonce(id_token: str) -> object:
    import jwt  # A proxy with no identity provider imports this module too, and should not pay for PyJWT.

    try:
        return jwt.decode(id_token, options={"verify_signature": False}).get("nonce")
    except jwt.InvalidTokenError:
        return None


async def _fetch_json(method: str, url: str, **options: Any) -> Json:
    try:
        # Creating a client loads the certificate authorities, which would block the event loop.
        client = await asyncio.to_thread(httpx2.AsyncClient, timeout=_TIMEOUT_SECONDS)
        async with client:
            response = await client.request(method, url, **options)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        # The message may be shown on the login page, so the details, which can name a host, stay in the cause.
        raise InputError(f"the identity provider gave no usable answer ({type(error).__name__})") from error
    try:
        body = response.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise InputError(f"the identity provider answered HTTP {response.status_code} with no JSON object")
    if not response.is_success:
        raise InputError(f"the identity provider answered HTTP {response.status_code} {body.get('error', '')}".strip())
    return body
