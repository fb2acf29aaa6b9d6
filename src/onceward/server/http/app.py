"""The HTTP application: its routes, who may reach them, and the server that runs it."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

import uvicorn
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from onceward.policy.callers import Caller
from onceward.policy.values import InputError
from onceward.server.http import sse, streamable
from onceward.server.http.sessions import Sessions
from onceward.server.http.streams import Refused

if TYPE_CHECKING:
    from onceward.server.proxy import Proxy

Identify = Callable[[Request], Awaitable[Caller]]
"""Says who sent a request, or raises `Refused`."""
Handler = Callable[[Sessions, Caller, Request, Send], Awaitable[None]]

# Seconds. Longer than clients keep an idle connection, so that none sends a write just as we close it.
_KEEP_ALIVE = 120


class _Endpoint:
    def __init__(self, handler: Handler, sessions: Sessions, identify: Identify) -> None:
        self._handler = handler
        self._sessions = sessions
        self._identify = identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            await self._handler(self._sessions, await self._identify(request), request, send)
        except Refused as refused:
            await refused.response(scope, receive, send)
        except ClientDisconnect:
            pass


def build(sessions: Sessions, identify: Identify, hosts: list[str]) -> ASGIApp:
    """A web page can reach loopback too, so the Host and any Origin must be one of `hosts`."""
    mcp = _Endpoint(streamable.handle, sessions, identify)
    router = Router(
        [
            Route("/mcp", mcp),
            Route("/mcp/", mcp),
            Route("/sse", _Endpoint(sse.connect, sessions, identify), methods=["GET"]),
            Route(sse.MESSAGES_PATH, _Endpoint(sse.post, sessions, identify), methods=["POST"]),
        ]
    )
    allowed = [f"{host}{port}" for host in hosts for port in ("", ":*")]
    security = TransportSecurityMiddleware(
        TransportSecuritySettings(allowed_hosts=allowed, allowed_origins=[f"http://{host}" for host in allowed])
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await (await security.validate_request(Request(scope)) or router)(scope, receive, send)

    return app


def _listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(f"{host} is not a loopback address, and callers are not authenticated; use 127.0.0.1")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}") from None
    # Connections inherit this. The standard loop would not set it on a socket that it was handed.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the program's.


async def serve(proxy: "Proxy", host: str, port: int, stop: asyncio.Event, on_listening: Callable[[str], None]) -> None:
    async def identify(request: Request) -> Caller:
        return proxy.caller

    listener, sessions = _listen(host, port), Sessions(proxy.front)
    name = f"[{host}]" if ":" in host else host
    app = build(sessions, identify, list({name, "127.0.0.1", "localhost", "[::1]"}))
    server = _Server(
        uvicorn.Config(
            app,
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=int(proxy.config.drain) + 2,
        )
    )
    serving = asyncio.create_task(server.serve([listener]))
    serving.add_done_callback(lambda _: stop.set())
    try:
        on_listening(f"http://{name}:{listener.getsockname()[1]}/mcp")
        await stop.wait()
        server.should_exit = True
        # Unlike on stdio, the callers are still there for their answers.
        await asyncio.gather(*[session.finish(proxy.config.drain) for session in sessions.all()])
    finally:
        server.should_exit = True
        sessions.close()
        await serving
