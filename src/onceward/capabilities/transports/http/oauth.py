"""Access tokens for one server, from the SDK. Its flow is shown stand-ins, so it never sends a request of ours."""

import asyncio
import contextlib
import time
from functools import cached_property
from typing import TYPE_CHECKING

import httpx2

from onceward.capabilities.transports.http.channel import Response
from onceward.common.system import state_folder
from onceward.common.values import visible
from onceward.policy.config.servers import OAuth

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

# Seconds between looks at the SDK's store, which cost a thread hop. The SDK renews a token before it expires.
_TRUST_FOR = 2


class NoToken(Exception):
    """The message follows the server's name."""

    def __init__(self, reason: str, *, passing: bool) -> None:
        super().__init__(reason)
        self.passing = passing


class Tokens:
    """It outlives the links to its server."""

    def __init__(self, url: str, settings: OAuth | None, user: str) -> None:
        """With no `settings`, a server that asks for a bearer token gets a login in the browser."""
        self._url, self._user = url, user
        self._settings = settings or OAuth()
        self._wanted = settings is not None
        self._header: str | None = None
        self._checked_at = -float("inf")
        self._lock = asyncio.Lock()

    async def header(self) -> str | None:
        """The `Authorization` to send now, if any."""
        if self._wanted and time.monotonic() - self._checked_at > _TRUST_FOR:
            async with self._lock:
                if time.monotonic() - self._checked_at > _TRUST_FOR:
                    await self._obtain(None, None, attended=False)
        return self._header

    async def renew(self, sent: str | None, refusal: Response, *, attended: bool) -> bool:
        """Whether there is now another token than the one that was refused. Only if `attended` may a browser open."""
        if not self._wanted and "bearer" not in refusal.headers.get("www-authenticate", "").lower():
            return False
        self._wanted = True
        if self._header == sent:
            await self._obtain(sent, refusal, attended=attended)
        return self._header != sent

    async def _obtain(self, sent: str | None, refusal: Response | None, *, attended: bool) -> None:
        from mcp.client import oauth

        # The SDK never prompts for a session's GET.
        request = httpx2.Request("POST" if attended else "GET", self._url, headers={"mcp-session-id": "-"})
        try:
            async with contextlib.aclosing(self._auth.async_auth_flow(request)) as flow:
                await anext(flow)
                if refusal and request.headers.get("authorization") == sent:
                    challenge = {b"www-authenticate": refusal.headers.get("www-authenticate", "").encode("latin-1")}
                    stand_in = httpx2.Response(refusal.status, headers=challenge, request=request)
                    with contextlib.suppress(StopAsyncIteration):
                        await flow.asend(stand_in)
        except (oauth.OAuthError, ValueError) as error:
            # A login that has lapsed shows as a refusal, which brings the challenge that a new one needs.
            if refusal or not isinstance(error, oauth.AuthorizationRequiredError) or self._settings.machine:
                reason = f"needs a token, and none was granted: {visible(str(error), 300)}"
                raise NoToken(reason, passing=isinstance(error, oauth.OAuthUnavailableError)) from None
        self._header, self._checked_at = request.headers.get("authorization"), time.monotonic()

    @cached_property
    def _auth(self) -> "UserAuth":
        from mcp.client import oauth

        given, client = self._settings, None
        if given.client_id and given.issuer:
            client = oauth.RegisteredClient(
                issuer=given.issuer, client_id=given.client_id, client_secret=given.client_secret
            )
        settings = oauth.ServerSettings(
            client=client,
            issuer=given.issuer,
            grant=oauth.client_credentials if given.machine else None,
            scopes=(given.scopes or []) if given.machine else given.scopes,
            resource=given.resource,
            redirect_uri=given.redirect_uri,
            allow_fixed_redirect_uri=given.redirect_uri is not None,
        )
        folder = state_folder() / "oauth"
        app = oauth.OAuthApp(
            "Onceward",
            store=oauth.InMemoryOAuthStore() if given.machine else oauth.FileOAuthStore(folder, encryption_key=None),
            authorization_handler=oauth.authorize_in_browser,
            server_settings={self._url: settings},
        )
        return app.auth(self._url, user_id=self._user)
