"""Finds out who holds a bearer token. It may be in the configuration, be stored in the ledger, or be a JWT."""

import time
from typing import TYPE_CHECKING, NamedTuple

from onceward.policy.callers import Operator
from onceward.policy.config.auth import Auth, Credential, Jwt, token_hash
from onceward.store.store import Store
from onceward.store.tables import tokens

if TYPE_CHECKING:
    from onceward.server.auth.jwt_verifier import JwtVerifier

CACHE_SECONDS = 2
"""How long a valid token is trusted without a new check. A revoked token keeps working for at most this long."""
_MAX_CACHED = 10_000
_MAX_TOKEN_LENGTH = 16_384


class _Cached(NamedTuple):
    credential: Credential
    expires_at: float


class Credentials:
    def __init__(self, auth: Auth | None, store: Store, default_tenant: str = "local") -> None:
        self._store = store
        self._jwt_verifier: JwtVerifier | None = None
        self._jwt_settings: tuple[Jwt | None, str] | None = None
        self.reconfigure(auth, default_tenant)

    def reconfigure(self, auth: Auth | None, default_tenant: str) -> None:
        auth = auth or Auth()
        # Tokens are looked up by hash, so the time that a lookup takes does not reveal how close a guess was.
        self._configured = {token_hash(entry.token): entry.identity for entry in auth.tokens}
        self._cache: dict[str, _Cached] = {}
        if self._jwt_settings == (auth.jwt, default_tenant):
            return  # The verifier keeps the keys that it has fetched.
        self._jwt_settings = auth.jwt, default_tenant
        self._jwt_verifier = None
        if auth.jwt:
            from onceward.server.auth.jwt_verifier import JwtVerifier

            self._jwt_verifier = JwtVerifier(auth.jwt, default_tenant)

    async def verify(self, token: str, *, grace: float = 0) -> Credential | str:
        """Return who holds a token, or what is wrong with it.

        A JWT that expired less than `grace` seconds ago is accepted. `InputError` is raised if the ledger or the
        issuer cannot be reached.
        """
        if len(token) > _MAX_TOKEN_LENGTH:
            return "it is too long"
        hashed = token_hash(token)
        if credential := self._configured.get(hashed):
            return credential
        # A reload during the check replaces the cache, and this check's result must not get into the new one.
        cache = self._cache
        now = time.monotonic()
        cached = cache.get(hashed)
        if cached and now < cached.expires_at:
            return cached.credential

        outcome: Credential | str = "it is not known"
        if token.startswith(tokens.PREFIX):
            outcome = await self._store.read(tokens.identify, hashed) or "it is revoked, expired or not known"
        elif self._jwt_verifier:
            outcome = await self._jwt_verifier.verify(token, grace=grace)
        if isinstance(outcome, Credential) and not grace:
            if len(cache) >= _MAX_CACHED:
                cache.clear()
            cache[hashed] = _Cached(outcome, now + CACHE_SECONDS)
        return outcome

    async def operator(self, token: str) -> Operator | None:
        """Return the operator who holds a token, for the console. An agent's token gives None, as a bad one does."""
        credential = await self.verify(token.strip())
        if not isinstance(credential, Credential) or not credential.operator:
            return None
        caller = credential.caller
        return Operator(caller.principal, "console", caller.tenant, caller.roles)
