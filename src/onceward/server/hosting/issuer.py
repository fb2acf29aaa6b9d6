"""Checks JWTs against an OIDC issuer's published keys. PyJWT's own key client would block the loop."""

import asyncio
import logging
import math
import time

import httpx2
import jwt

from onceward.common.values import InputError, Json, visible
from onceward.policy.config.auth import Credential, Jwt, is_private

log = logging.getLogger(__name__)

# All in seconds.
_FRESH_FOR = 300
# Keys that cannot be fetched again are trusted this long: an issuer's outage is likelier than a stolen key.
_STALE_AFTER = 6 * 3600
# Anyone can send a token that names an unknown key, and each would otherwise cost the issuer a request.
_FETCH_EVERY = 5
_FETCH_WITHIN = 5
_LEEWAY = 30
_KEY_TYPES = {"RS": "RSA", "PS": "RSA", "ES": "EC", "Ed": "OKP"}


class Issuer:
    def __init__(self, settings: Jwt, default_tenant: str) -> None:
        self._settings = settings
        self._tenant = default_tenant
        self._keys: list[Json] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def verify(self, token: str, *, grace: float = 0) -> Credential | str:
        """Who the token names, or what is wrong with it. Raises `InputError` while there are no keys to tell by."""
        settings = self._settings
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            return "it is not known"
        if (algorithm := header.get("alg")) not in settings.algorithms:
            return "its algorithm is not allowed"
        for key in await self._keys_for(header.get("kid"), algorithm):
            try:
                claims = jwt.decode(
                    token,
                    jwt.PyJWK(key, algorithm),
                    algorithms=[algorithm],
                    issuer=settings.issuer,
                    audience=settings.audiences,
                    leeway=_LEEWAY + grace,
                    options={"require": ["exp", "iss", "aud"], "verify_sub": False},
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
                continue
            except jwt.ExpiredSignatureError:
                return "it has expired"
            except jwt.InvalidAudienceError:
                return "it is for another audience"
            except jwt.InvalidIssuerError:
                return "it is from another issuer"
            except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
                return str(error)
            return settings.identity(claims, self._tenant)
        return "no key of the issuer signed it"

    async def _keys_for(self, key_id: object, algorithm: str) -> list[Json]:
        if not self._matching(key_id, algorithm):
            await asyncio.shield(self._fetch())
        elif time.monotonic() - self._fetched_at > _FRESH_FOR:
            self._fetch()
        if time.monotonic() - self._fetched_at > _STALE_AFTER:
            raise InputError("the keys of the token issuer cannot be fetched")
        return self._matching(key_id, algorithm)

    def _matching(self, key_id: object, algorithm: str) -> list[Json]:
        return [
            key
            for key in (self._keys if time.monotonic() - self._fetched_at <= _STALE_AFTER else [])
            if key_id in (None, key.get("kid"))
            and key.get("kty") == _KEY_TYPES[algorithm[:2]]
            and key.get("alg", algorithm) == algorithm
            and key.get("use", "sig") == "sig"
        ]

    def _fetch(self) -> asyncio.Task[None]:
        if self._fetching is None or (self._fetching.done() and time.monotonic() - self._tried_at > _FETCH_EVERY):
            self._tried_at = time.monotonic()
            self._fetching = asyncio.create_task(self._load())
        return self._fetching

    async def _load(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_WITHIN), await asyncio.to_thread(httpx2.AsyncClient) as client:
                keys = (await _document(client, self._settings.jwks_url or await self._discover(client))).get("keys")
            if not isinstance(keys, list):
                raise ValueError("its key set has no `keys`")
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, TimeoutError) as error:
            cause = visible(str(error).partition("\n")[0] or type(error).__name__, 300)
            log.warning("cannot fetch the keys of %s: %s", self._settings.issuer, cause)
            return
        self._keys, self._fetched_at = [key for key in keys if isinstance(key, dict)], time.monotonic()

    async def _discover(self, client: httpx2.AsyncClient) -> str:
        issuer = self._settings.issuer
        about = await _document(client, f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if about.get("issuer") != issuer:
            raise ValueError(f"it calls itself {about.get('issuer')}, and `issuer` must be exactly that")
        if not isinstance(url := about.get("jwks_uri"), str) or not is_private(url):
            raise ValueError("its `jwks_uri` is not an https:// URL")
        return url


async def _document(client: httpx2.AsyncClient, url: str) -> Json:
    document = (await client.get(url)).raise_for_status().json()
    if not isinstance(document, dict):
        raise ValueError(f"{url} is not a JSON object")
    return document
