"""The connections to one origin.

httpx cannot say whether a failed request left, cannot be stopped just before the first byte, and goes through all its
connections for each request. Here a request is one write, and nothing is ever followed or tried again.
"""

import asyncio
import base64
import functools
import socket
import ssl
import time
import urllib.request
from collections import deque
from collections.abc import Callable, Mapping

import httpx2

from onceward.capabilities.transports.http.channel import Channel, Response, Tunnel
from onceward.capabilities.transports.interface import WITHHELD
from onceward.policy.config.types import is_loopback
from onceward.policy.replies import NeverSent

# Seconds. A request that crosses the server's closing of an idle connection is a doubt that nobody can settle, so we
# stop using one well before any common server does: gunicorn waits 2 s, uvicorn and Node 5 s.
_MAX_IDLE = 1.0
_CONNECT_WITHIN = 15
# A server drops what its queue of new connections cannot hold, and each drop costs a second.
_CONNECTING = 64
_MAX_COOKIES = 50

_tls = functools.cache(httpx2.create_ssl_context)


class Unreachable(NeverSent):
    """No connection could be made."""


class Pool:
    def __init__(self, url: httpx2.URL, headers: Mapping[str, str]) -> None:
        self._url = url
        self._proxy = _proxy_for(url)
        self._idle: deque[Channel] = deque()
        self._sweep: asyncio.TimerHandle | None = None
        self._connecting = asyncio.Semaphore(_CONNECTING)
        self._cookies: dict[str, str] = {}
        fixed = {"host": url.netloc.decode(), "user-agent": "onceward", "accept-encoding": "identity"}
        fixed |= _basic("authorization", url)
        self._origin = ""
        if self._proxy and url.scheme == "http":
            self._origin = f"http://{url.netloc.decode()}"
            fixed |= _basic("proxy-authorization", self._proxy)
        fixed |= {name.lower(): value for name, value in headers.items()}
        self._given_cookie = [fixed.pop("cookie")] if "cookie" in fixed else []
        self._fixed = _lines(fixed).encode()

    async def fetch(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes,
        response: Response,
        may_send: Callable[[], bool] | None = None,
    ) -> NeverSent | None:
        """Make one request and wait for the end of its response. After None, the server may have acted on it."""
        if (channel := self._take()) is None:
            try:
                async with self._connecting:
                    channel = self._take() or await asyncio.wait_for(self._connect(), _CONNECT_WITHIN)
            except OSError as error:
                return Unreachable(f"cannot be reached: {_cause(error)}")
            if not channel.reusable or channel.transport.is_closing():
                return NeverSent("closed the connection before it was sent anything")
        head = f"{method} {self._origin}{target} HTTP/1.1\r\n{_lines(headers)}"
        if body:
            head += f"content-length: {len(body)}\r\n"
        if self._cookies or self._given_cookie:
            head += f"cookie: {'; '.join([*self._given_cookie, *self._cookies.values()])}\r\n"
        request = b"".join((head.encode("latin-1", "replace"), self._fixed, b"\r\n", body))
        if may_send and not may_send():
            self._keep(channel)
            return NeverSent(WITHHELD)
        try:
            await channel.exchange(request, response)
        except asyncio.CancelledError:
            channel.close()
            raise
        self._keep(channel)
        # A load balancer keeps a session on one machine with a cookie.
        for cookie in response.cookies:
            pair = cookie.partition(";")[0]
            if (name := pair.partition("=")[0]) in self._cookies or len(self._cookies) < _MAX_COOKIES:
                self._cookies[name] = pair
        return None

    def _take(self) -> Channel | None:
        while self._idle:
            channel = self._idle.pop()
            if time.monotonic() - channel.idle_since < _MAX_IDLE and channel.alive():
                return channel
            channel.close()
        return None

    def _keep(self, channel: Channel) -> None:
        if not channel.reusable:
            channel.close()
            return
        channel.idle_since = time.monotonic()
        self._idle.append(channel)
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(_MAX_IDLE, self._close_old)

    def _close_old(self) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since >= _MAX_IDLE:
            self._idle.popleft().close()
        self._sweep = asyncio.get_running_loop().call_later(_MAX_IDLE, self._close_old) if self._idle else None

    async def _connect(self) -> Channel:
        loop, url, channel = asyncio.get_running_loop(), self._url, Channel()
        if self._proxy and url.scheme == "https":
            await self._through(self._proxy, channel)
        else:
            await _open(loop, self._proxy or url, channel)
        return channel

    async def _through(self, proxy: httpx2.URL, channel: Channel) -> None:
        loop, tunnel = asyncio.get_running_loop(), Tunnel()
        host, port = _address(self._url)
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        transport = await _open(loop, proxy, tunnel)
        try:
            headers = {"host": place, **_basic("proxy-authorization", proxy)}
            transport.write(f"CONNECT {place} HTTP/1.1\r\n{_lines(headers)}\r\n".encode())
            if (status := await tunnel.status) // 100 != 2:
                raise OSError(f"the proxy refused a tunnel (HTTP {status})" if status else "the proxy hung up")
            if (secured := await loop.start_tls(transport, channel, _tls(), server_hostname=host)) is None:
                raise OSError("the proxy hung up")
        except BaseException:
            transport.abort()
            raise
        channel.connection_made(secured)

    def close(self) -> None:
        """Connections in use end with the tasks that wait on them."""
        if self._sweep:
            self._sweep.cancel()
        while self._idle:
            self._idle.pop().close()


async def _open(loop: asyncio.AbstractEventLoop, url: httpx2.URL, protocol: asyncio.Protocol) -> asyncio.Transport:
    tls = _tls() if url.scheme == "https" else None
    transport, _ = await loop.create_connection(lambda: protocol, *_address(url), ssl=tls)
    if not transport.is_closing():
        # A stream can be quiet for hours, and nothing else would show that its other end is gone.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return transport


def _address(url: httpx2.URL) -> tuple[str, int]:
    return url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)


def _proxy_for(url: httpx2.URL) -> httpx2.URL | None:
    direct = is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode())
    proxies = {} if direct else urllib.request.getproxies()
    if not (given := proxies.get(url.scheme) or proxies.get("all")):
        return None
    proxy = httpx2.URL(given if "://" in given else f"http://{given}")
    if proxy.scheme not in ("http", "https"):
        raise httpx2.InvalidURL(f"a {proxy.scheme} proxy is not supported")
    return proxy


def _basic(header: str, url: httpx2.URL) -> dict[str, str]:
    credential = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {header: f"Basic {credential}"} if url.userinfo else {}


def _lines(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message or error})"
    if isinstance(error, TimeoutError):
        return f"no connection within {_CONNECT_WITHIN} s"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    return error.strerror or str(error) or "the connection was closed"
