"""Opens a listening socket and runs a web server on it, for the proxy or for the console alone."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from onceward.common.values import InputError
from onceward.policy.config.types import is_loopback
from onceward.server.web_connection import WebConnection

# This is longer than clients keep an idle connection, so that none sends a write just as we close it.
_KEEP_ALIVE_SECONDS = 120
_WANTED_OPEN_FILES = 65_536
# This is long enough for a request that is already on its way to arrive.
_HAND_OVER_SECONDS = 1


def listen(host: str, port: int, *, authenticated: bool = False) -> socket.socket:
    """Listen on a host's address, preferring IPv4. Without authentication, only a loopback address is allowed."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        ipv4 = [entry for entry in found if entry[0] == socket.AF_INET]
        family, _, _, _, address = (ipv4 or found)[0]
        if not authenticated and not is_loopback(str(address[0])):
            raise InputError(f"{host} is not a loopback address; add `auth` to the configuration, or use 127.0.0.1")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}") from None
    # Accepted connections inherit this option. asyncio's own loop does not set it on a socket that it did not create.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def raise_open_file_limit() -> None:
    """Raise the limit on open files. It is usually 1,024, or 256 on macOS, and each call in flight takes up to two."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_OPEN_FILES)
        if 0 <= soft < wanted:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the program that runs this server."""
        yield


def origin(host: str, listener: socket.socket) -> str:
    """Return the URL of a listening socket, with no path."""
    host_in_url = f"[{host}]" if ":" in host else host
    port = listener.getsockname()[1]
    return f"http://{host_in_url}:{port}"


def server_for(app: ASGIApp, grace: float) -> uvicorn.Server:
    """Return a web server that, once told to exit, gives its open responses `grace` seconds to end."""
    return _Server(
        uvicorn.Config(
            app,
            http=WebConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(grace),
        )
    )


async def hand_over(server: uvicorn.Server) -> None:
    """Make a load balancer turn to other replicas, and go on serving for a moment what it has already sent.

    It can safely take a request elsewhere only if its connection is refused, since then nothing was sent.
    """
    if not server.started:
        return
    for listener in server.servers:
        listener.close()
    # Each open connection now ends with its next response. uvicorn copies the first list to the second every second.
    for headers in (server.config.encoded_headers, server.server_state.default_headers):
        headers.append((b"connection", b"close"))
    await asyncio.sleep(_HAND_OVER_SECONDS)
