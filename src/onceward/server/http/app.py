"""The HTTP application: its routes, who may reach them, and the server that runs it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, cast

from starlette.requests import ClientDisconnect, Request
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from onceward.policy.callers import Caller
from onceward.policy.config.auth import CONSOLE_PATH
from onceward.policy.config.root import Config
from onceward.server.hosting.auth import METADATA_PATH, HttpAuth
from onceward.server.hosting.operators import Operators
from onceward.server.hosting.probes import Probes
from onceward.server.hosting.refusals import Refused
from onceward.server.hosting.tenant_limiter import TenantLimiter
from onceward.server.hosting.uploads import Uploads
from onceward.server.http import listening, sse, streamable
from onceward.server.http.sessions import Sessions

if TYPE_CHECKING:
    from onceward.server.proxy import Proxy

Handler = Callable[[Sessions, Caller, Request, Send], Awaitable[None]]

_PROBES = ("/healthz", "/readyz")


class _Endpoint:
    def __init__(self, handler: Handler, sessions: Sessions, gate: HttpAuth) -> None:
        self._handler = handler
        self._sessions = sessions
        self._gate = gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, task = Request(scope, receive), cast("asyncio.Task[None]", asyncio.current_task())
        try:
            await self._handler(self._sessions, await self._gate.enter(request, task), request, send)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if not self._gate.was_cut(task) or task.uncancel():
                raise
        finally:
            self._gate.leave(task)


def _build(sessions: Sessions, gate: HttpAuth, probes: Probes, operators: Operators) -> ASGIApp:
    mcp = _Endpoint(streamable.handle, sessions, gate)
    router = Router(
        [
            Route("/mcp", mcp),
            Route("/mcp/", mcp),
            Route("/sse", _Endpoint(sse.connect, sessions, gate), methods=["GET"]),
            Route(sse.MESSAGES_PATH, _Endpoint(sse.post, sessions, gate), methods=["POST"]),
            Route("/healthz", probes.alive),
            Route("/readyz", probes.ready),
            Route("/metrics", operators.metrics),
            Route(CONSOLE_PATH, operators.entrance),
            Mount(CONSOLE_PATH, operators.console),
            Route(METADATA_PATH, gate.metadata),
            Route(METADATA_PATH + "/{resource:path}", gate.metadata),
        ]
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["path"] not in _PROBES:
                gate.check_site(Request(scope))
            await router(scope, receive, send)
        except Refused as refused:
            await refused.response(scope, receive, send)

    return app


async def serve(proxy: "Proxy", host: str, port: int, stop: asyncio.Event, on_listening: Callable[[str], None]) -> None:
    def config() -> Config:
        return proxy.config

    listener = listening.listen(host, port, authenticated=proxy.config.auth is not None)
    listening.allow_many_connections()
    origin, sessions = listening.origin(host, listener), Sessions(proxy.front, Uploads(config))
    shares = proxy.front.shares = TenantLimiter(config)
    gate = HttpAuth(config, proxy.credentials, proxy.caller, host)
    operators = Operators(proxy, gate, origin)
    server = listening.server_for(_build(sessions, gate, Probes(proxy, shares), operators), proxy.config.drain + 2)
    serving = asyncio.create_task(server.serve([listener]))
    watching = asyncio.create_task(gate.watch())
    serving.add_done_callback(lambda _: stop.set())
    try:
        on_listening(f"{origin}/mcp")
        operators.greet()
        await stop.wait()
        # The callers are still there for their answers, and may have a question to answer first, so we go on listening.
        shares.close()
        await asyncio.gather(*[session.finish(proxy.config.drain) for session in sessions.all()])
    finally:
        server.should_exit = True
        watching.cancel()
        sessions.close()
        await serving
