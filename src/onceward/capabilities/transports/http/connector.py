"""How connections to a server are made and reused: proxies, TLS, and our additions to aiohttp's pool."""

import asyncio
import functools
import select
import socket
import ssl
import sys
import urllib.request
import weakref
from typing import Any

import aiohttp
import httpx2
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from onceward.capabilities.transports.interface import TransportError
from onceward.policy.config.types import is_loopback

CONNECT_TIMEOUT = 15
"""Seconds for finding the address, connecting, the proxy's tunnel and the TLS handshake together."""

# Seconds for which an idle connection may be reused. If a server closes a connection just as a write is sent on it,
# nobody can tell whether the write arrived. So this is well below the idle limit of any common server: gunicorn waits
# 2 s, and uvicorn and Node wait 5 s.
_MAX_IDLE = 1.0
# A server drops the connection attempts that do not fit in its listen queue, and each drop costs a second.
_MAX_CONNECTING = 64

# Loading the certificate authorities is slow, so all servers share one context. It honours SSL_CERT_FILE and
# SSL_CERT_DIR, and trusts the same authorities as the requests for OAuth tokens, which the MCP SDK makes with httpx2.
_tls_context = functools.cache(httpx2.create_ssl_context)


class CannotConnect(Exception):
    """No connection could be made. The message gives the cause, and never the URL, which may hold a secret."""


def proxy_for(url: httpx2.URL) -> httpx2.URL | None:
    """The proxy that the environment names for a URL, if any. A loopback address never goes through one."""
    if is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address:
        return None
    proxy = httpx2.URL(address if "://" in address else f"http://{address}")
    if proxy.scheme not in ("http", "https"):
        raise httpx2.InvalidURL(f"a {proxy.scheme} proxy is not supported")
    return proxy


class Connector(aiohttp.TCPConnector):
    """A pool of any size, which does not hand out a connection that the server has already closed."""

    def __init__(self, *, uses_tls: bool) -> None:
        try:
            tls: ssl.SSLContext | bool = _tls_context() if uses_tls else True
        except OSError as error:
            problem = f"the certificate authorities (see SSL_CERT_FILE) cannot be read: {error.strerror or error}"
            raise TransportError(f"cannot be reached: {problem}") from None
        super().__init__(
            limit=0, keepalive_timeout=_MAX_IDLE, use_dns_cache=False, ssl=tls, socket_factory=_keepalive_socket
        )
        self._connecting = asyncio.Semaphore(_MAX_CONNECTING)
        self._used_before: weakref.WeakSet[ResponseHandler] = weakref.WeakSet()

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        # Each round discards one pooled connection, and a new connection ends the loop.
        while True:
            try:
                async with self._connecting:
                    connection = await super().connect(req, traces, timeout)
            except (aiohttp.ClientError, OSError) as error:
                raise CannotConnect(_cause(error)) from None
            protocol = connection.protocol
            assert protocol is not None
            if self.is_stale(protocol):
                connection.close()
                continue
            if protocol not in self._used_before:
                connection.add_callback(functools.partial(self._used_before.add, protocol))
                if protocol.closed:
                    protocol.closed.add_done_callback(_ignore_error)
            return connection

    def is_stale(self, protocol: ResponseHandler) -> bool:
        """Whether a connection came from the pool and is no longer fit to carry a request."""
        if protocol not in self._used_before:
            return False
        transport = protocol.transport
        if transport is None or transport.is_closing() or protocol.should_close:
            return True
        if transport.get_write_buffer_size():
            return True  # The server answered the last request without reading all of it.
        # An idle connection has nothing to read unless the server has hung up. A busy event loop may not have noticed
        # that yet, so ask the operating system.
        return _is_ready(transport, writing=False)


def has_room(transport: asyncio.Transport) -> bool:
    """Whether all that was written to a connection has left this process, and its socket can take more."""
    return not transport.get_write_buffer_size() and _is_ready(transport, writing=True)


def _ignore_error(closed: asyncio.Future[None]) -> None:
    """The client watches a connection's `closed` future only at times. asyncio logs an error that nobody has read."""
    if not closed.cancelled():
        closed.exception()


def _is_ready(transport: asyncio.Transport, *, writing: bool) -> bool:
    """Ask the operating system whether a connection's socket can be written to, or else read from, at once."""
    descriptor = transport.get_extra_info("socket").fileno()
    if sys.platform == "win32":
        to_read, to_write = ([], [descriptor]) if writing else ([descriptor], [])
        return any(select.select(to_read, to_write, [], 0))
    poll = select.poll()  # Outside Windows, `select` refuses descriptors above 1023.
    poll.register(descriptor, select.POLLOUT if writing else select.POLLIN)
    return bool(poll.poll(0))


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """An event stream can be quiet for hours, and only TCP keepalive would show that its other end is gone."""
    family, kind, protocol, _, _ = address
    new_socket = socket.socket(family, kind, protocol)
    new_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return new_socket


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        detail = getattr(error.certificate_error, "verify_message", None) or error.certificate_error
        return f"its certificate is not trusted ({detail})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy refused a tunnel (HTTP {error.status})"
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    if isinstance(error, TimeoutError):
        return f"no connection within {CONNECT_TIMEOUT} s"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    if isinstance(error, OSError):
        return error.strerror or str(error) or "the connection was closed"
    # The only HTTP that is spoken while connecting is the request for a tunnel.
    return "the proxy hung up"
