"""Who is at the browser. This module knows nothing of pages or cookies, only of the secret that a cookie holds."""

import json
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cryptography.fernet import Fernet

from onceward.common.system import os_user
from onceward.common.values import Json, digest, encode
from onceward.policy.callers import Operator
from onceward.server.auth.oidc import Provider
from onceward.store.store import Store
from onceward.store.tables import logins

# One shift on call.
LIFETIME = 12 * 3600
LINK_LIFETIME = 15 * 60
# Anyone who reaches the login page can have the link printed again, so this keeps the terminal readable.
REPRINT = 2.0


@dataclass(frozen=True, slots=True)
class LoginMethods:
    """The ways to log in that a console offers."""

    verify: Callable[[str], Awaitable[Operator | None]] | None = None
    """The operator whom a token or an ID token stands for."""
    provider: Callable[[], Provider | None] = lambda: None
    on_link: Callable[[str], None] | None = None
    """Prints a one-time link where only the user of this process can read it."""


class Logins:
    def __init__(self, store: Store, url: str, ways: LoginMethods) -> None:
        self._store, self._url, self._ways = store, url, ways
        # A login by link has the authority of this process, and ends with it. The others hold on every replica.
        self._realm = store.process if ways.on_link else url
        self._code, self._made, self._printed = "", 0.0, -REPRINT

    def offer_link(self) -> None:
        now = time.monotonic()
        if not self._code or now > self._made + LINK_LIFETIME / 2:
            self._code, self._made = secrets.token_urlsafe(24), now
        elif now < self._printed + REPRINT:
            return
        self._printed = now
        if self._ways.on_link:
            self._ways.on_link(f"{self._url}/login?code={self._code}")

    async def by_link(self, code: str) -> str | None:
        fresh = self._code and time.monotonic() < self._made + LINK_LIFETIME
        if not (fresh and secrets.compare_digest(encode(code), encode(self._code))):
            return None
        self._code = ""
        return await self._begin({"name": os_user(), "tenant": None, "roles": None})

    async def by_token(self, token: str) -> str | None:
        """The token is checked again on every request, so that revoking it ends the login."""
        return await self._begin({"token": token}) if await self._verify(token) else None

    async def by_provider(self, id_token: str) -> str | None:
        """An ID token lasts minutes and only says who logged in, so the login outlives it."""
        if (operator := await self._verify(id_token)) is None:
            return None
        roles = None if operator.roles is None else sorted(operator.roles)
        who = {"name": operator.name, "tenant": operator.tenant, "roles": roles}
        return await self._begin(who | {"client": self._client()})

    async def operator(self, secret: str) -> Operator | None:
        if not secret or (sealed := await self._store.read(logins.get, self._id(secret))) is None:
            return None
        body = json.loads(Fernet(f"{secret}=").decrypt(sealed))
        if "token" in body:
            return await self._verify(body["token"])
        if "client" in body and body["client"] != self._client():
            return None
        return Operator(
            body["name"], "console", body["tenant"], None if body["roles"] is None else frozenset(body["roles"])
        )

    async def end(self, secret: str) -> None:
        await self._store.write(logins.end, self._id(secret))

    def _client(self) -> list[str] | None:
        """A login through a provider ends when the configuration stops trusting that client."""
        provider = self._ways.provider()
        return [provider.issuer, provider.client_id] if provider else None

    async def _verify(self, token: str) -> Operator | None:
        return await self._ways.verify(token) if self._ways.verify and token else None

    async def _begin(self, body: Json) -> str:
        """Only the browser has the key, so a copy of the ledger yields neither a login nor a token."""
        key = Fernet.generate_key()
        secret, sealed = key.decode().removesuffix("="), Fernet(key).encrypt(encode(body).encode()).decode()
        await self._store.write(logins.put, self._id(secret), sealed, LIFETIME)
        return secret

    def _id(self, secret: str) -> str:
        return digest(encode([self._realm, secret]))
