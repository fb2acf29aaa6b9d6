"""From a bearer token to who holds it: by the configuration, the ledger or the issuer."""

import time
from typing import TYPE_CHECKING

from onceward.policy.callers import Operator
from onceward.policy.config.auth import Auth, Credential, token_hash
from onceward.store.store import Store
from onceward.store.tables import tokens

if TYPE_CHECKING:
    from onceward.server.hosting.issuer import Issuer

# Seconds for which a check stands, and so the longest that a revoked token still works.
REMEMBER_FOR = 2
_MAX_REMEMBERED = 10_000
_MAX_TOKEN = 16_384


class Credentials:
    def __init__(self, auth: Auth | None, store: Store, default_tenant: str = "local") -> None:
        self._store = store
        self._issuer: Issuer | None = None
        self._issuer_for: object = None
        self.use(auth, default_tenant)

    def use(self, auth: Auth | None, default_tenant: str) -> None:
        auth = auth or Auth()
        # Looking up a hash takes no time that depends on how much of a token was guessed.
        self._configured = {token_hash(entry.token): entry.identity for entry in auth.tokens}
        self._remembered: dict[str, tuple[Credential, float]] = {}
        if auth.jwt is None:
            self._issuer = self._issuer_for = None
        elif self._issuer_for != (auth.jwt, default_tenant):
            from onceward.server.hosting.issuer import Issuer

            self._issuer, self._issuer_for = Issuer(auth.jwt, default_tenant), (auth.jwt, default_tenant)

    async def verify(self, token: str, *, grace: float = 0) -> Credential | str:
        """Who holds a token, or what is wrong with it. Raises `InputError` if the ledger or the issuer cannot say.

        A JWT that expired less than `grace` seconds ago passes.
        """
        if len(token) > _MAX_TOKEN:
            return "it is too long"
        hashed, remembered, now = token_hash(token), self._remembered, time.monotonic()
        if identity := self._configured.get(hashed):
            return identity
        if (known := remembered.get(hashed)) and now < known[1]:
            return known[0]
        found: Credential | str = "it is not known"
        if token.startswith(tokens.PREFIX):
            found = await self._store.read(tokens.identify, hashed) or "it is revoked, expired or not known"
        elif self._issuer:
            found = await self._issuer.verify(token, grace=grace)
        if isinstance(found, Credential) and not grace:
            if len(remembered) >= _MAX_REMEMBERED:
                remembered.clear()
            remembered[hashed] = found, now + REMEMBER_FOR
        return found

    async def operator(self, token: str) -> Operator | None:
        """For the console, which no agent's token opens."""
        identity = await self.verify(token.strip())
        if not isinstance(identity, Credential) or not identity.operator:
            return None
        return Operator(identity.caller.principal, "console", identity.caller.tenant, identity.caller.roles)
