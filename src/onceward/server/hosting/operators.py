"""The routes for people and their monitoring: the console and the metrics."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from onceward.capabilities.interfaces import Downstream
from onceward.common.values import InputError
from onceward.policy.config.auth import CONSOLE_PATH
from onceward.server.console.app import Console
from onceward.server.console.logins import LoginMethods
from onceward.server.console.oidc import Provider
from onceward.server.hosting.auth import HttpAuth
from onceward.server.hosting.refusals import Refused

if TYPE_CHECKING:
    from onceward.server.proxy import Proxy

log = logging.getLogger(__name__)


class Operators:
    def __init__(self, proxy: "Proxy", gate: HttpAuth, origin: str) -> None:
        self._proxy, self._gate, self._origin = proxy, gate, origin
        self._made: tuple[object, Console] | None = None

    def _servers(self, tenant: str | None) -> Mapping[str, Downstream]:
        return self._proxy.catalog.of(tenant or self._proxy.config.tenant).servers

    def _console(self) -> Console:
        """Made again when a reload moves it or turns `auth` on, which ends the logins by link."""
        proxy, config = self._proxy, self._proxy.config
        url = (config.console_url if config.auth else None) or self._origin + CONSOLE_PATH
        if self._made is None or self._made[0] != (url, config.auth is None):
            on_link = None if config.auth else lambda link: log.info("the console opens once at %s", link)
            ways = LoginMethods(proxy.credentials.operator, self._provider, on_link)
            self._made = (url, config.auth is None), Console(proxy.store, url, ways, self._servers)
        return self._made[1]

    def _provider(self) -> Provider | None:
        jwt = auth.jwt if (auth := self._proxy.config.auth) else None
        return Provider(jwt.issuer, jwt.console_audience, jwt.console_secret) if jwt and jwt.console_audience else None

    def greet(self) -> None:
        self._console().offer_link()

    async def entrance(self, request: Request) -> Response:
        """The router's own redirect would name our address, and not the reverse proxy's."""
        return RedirectResponse(f"{CONSOLE_PATH[1:]}/")

    async def console(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._console()(scope, receive, send)

    async def metrics(self, request: Request) -> Response:
        from onceward.server.hosting import metrics

        tenant = (await self._gate.identify(request, operator=True))[1].tenant if self._proxy.config.auth else None
        try:
            return Response(await metrics.page(self._proxy.guard.services, tenant), media_type=metrics.MEDIA_TYPE)
        except InputError:
            raise Refused(503, "The ledger does not answer.") from None
