"""The console as an ASGI application: its routes, and the checks that every request passes."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from onceward.common.values import InputError, encode
from onceward.lifecycle import takeover
from onceward.server.console import actions, login_pages, pages
from onceward.server.console.logins import LoginMethods
from onceward.server.console.request import OperatorRequest, Servers, Site, csrf_token, form
from onceward.store.store import Store

log = logging.getLogger(__name__)

Handler = Callable[[OperatorRequest], Awaitable[Response]]
Entrance = Callable[[Site, Request], Awaitable[Response]]

_OPEN: dict[str, Entrance] = {
    "GET /login": login_pages.login,
    "POST /login/token": login_pages.by_token,
    "POST /login/link": login_pages.print_link,
    "GET /login/provider": login_pages.to_provider,
    "GET /login/callback": login_pages.from_provider,
}
_GUARDED: dict[str, Handler] = {
    "GET /": pages.inbox,
    "GET /pulse": pages.pulse,
    "GET /overview": pages.overview,
    "GET /steps": pages.steps,
    "GET /steps/{id}": pages.step,
    "GET /steps/{id}/packet": pages.packet,
    "GET /runs": pages.runs,
    "GET /runs/{id}": pages.run,
    "GET /servers": pages.servers,
    "GET /outbox": pages.outbox,
    "POST /steps/{id}/decide": actions.decide,
    "POST /steps/{id}/resolve": actions.resolve,
    "POST /steps/{id}/look": actions.look,
    "POST /steps/{id}/undo": actions.undo,
    "POST /runs/{id}/stop": actions.halt,
    "POST /pause": actions.pause,
    "POST /resume": actions.resume,
    "POST /outbox/{id}/retry": actions.redeliver,
    "POST /logout": actions.log_out,
}
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    # With `no-referrer`, browsers would send their forms with `Origin: null`.
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Console:
    def __init__(self, store: Store, url: str, ways: LoginMethods, servers: Servers = lambda tenant: {}) -> None:
        """`url` is where browsers reach it."""
        self._site = Site(store, url, ways, servers)
        self.offer_link = self._site.logins.offer_link
        handlers = _OPEN | {route: _guarded(handler) for route, handler in _GUARDED.items()}
        routes = [self._route(route, handler) for route, handler in handlers.items()]
        static = Mount("/static", StaticFiles(packages=[("onceward.server.console", "static")]))
        self._router = Router([*routes, static], redirect_slashes=False, default=_unknown)
        if door := self._site.door:
            self._router.mount(door, Router([*routes, static], redirect_slashes=False, default=_unknown))

    def _route(self, route: str, handler: Entrance) -> Route:
        async def endpoint(request: Request) -> Response:
            return await handler(self._site, request)

        method, path = route.split()
        return Route(path, endpoint, methods=[method])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await self._router(scope, receive, guarded)
            return
        except ClientDisconnect:
            return
        except HTTPException as error:
            status, problem = error.status_code, error.detail
        except InputError as error:
            # Whoever asks may not be logged in, and the cause can name a path or a host.
            log.warning("the console cannot answer: %s", error)
            status, problem = 503, "The ledger or the identity provider cannot be reached. The server's log says why."
        await (await self._site.render("problem", status, code=status, problem=problem))(scope, receive, guarded)


async def _unknown(scope: Scope, receive: Receive, send: Send) -> None:
    raise HTTPException(404, "There is no such page.")


def _guarded(handler: Handler) -> Entrance:
    async def guarded(site: Site, request: Request) -> Response:
        secret, posted = site.cookie(request, "login"), request.method == "POST"
        if (operator := await site.logins.operator(secret)) is None:
            if posted:
                raise HTTPException(403, "Your login has ended, so nothing was changed. Log in and try again.")
            path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
            return site.redirect(f"/login?next={quote(path, safe='')}")
        given = await form(request) if posted else request.query_params
        token = csrf_token(secret)
        if posted and not secrets.compare_digest(encode(given.get("csrf")), encode(token)):
            raise HTTPException(403, "This form is from another login, so nothing was changed. Reload and try again.")
        await takeover.recover_if_needed(site.store)
        return await handler(OperatorRequest(site, request, operator, token, given))

    return guarded
