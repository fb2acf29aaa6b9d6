"""HTTP requests to one origin through aiohttp, each sent at most once, with exact knowledge of whether it was sent.

aiohttp holds a request's headers back until its body is written, and then writes both together. Our body is an object
that runs the last checks just before its last bytes, and notes that they were written. Without them the server has no
whole request, whatever error aiohttp raises. After they were written, no error proves anything.
"""

import asyncio
import base64
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import cast

import aiohttp
import httpx2
import yarl
from aiohttp.abc import AbstractStreamWriter
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, StreamWriter

from onceward.capabilities.transports.http.connector import (
    CONNECT_TIMEOUT,
    CannotConnect,
    Connector,
    has_room,
    proxy_for,
)
from onceward.capabilities.transports.http.response import Response
from onceward.capabilities.transports.interface import WITHHELD
from onceward.policy.replies import NeverSent

# Limits on a response's headers. They are generous, because a response that is refused leaves a write in doubt.
_MAX_HEADER_BYTES = 64 * 1024
_MAX_HEADERS = 256
_MAX_COOKIES = 50

# A body is written in pieces of this many bytes, which a socket that has room takes whole. Whatever a socket does not
# take waits in the event loop's buffer, and would leave from there unchecked, however much later.
_PIECE_SIZE = 16 * 1024
# The seconds between two looks at a full socket. The pause doubles from the first to the longest.
_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05

_CLOSED_EARLY = NeverSent("closed the connection before it had the whole request")
_BAD_HEADER = NeverSent("needs a header whose value HTTP cannot carry")


class Unreachable(NeverSent, frozen=True):
    """No connection could be made."""


class _ExchangeFailed(Exception):
    """Ends a request. It is not one of aiohttp's own errors, so aiohttp does not retry the request."""


class _RequestBody(aiohttp.Payload):
    """A body that decides at the last moment whether its request is sent."""

    def __init__(self, data: bytes, connector: Connector, may_send: Callable[[], bool] | None) -> None:
        super().__init__(data, content_type="application/json")
        self._data = data
        self._connector = connector
        self._may_send = may_send
        self.unsent: NeverSent | None = _CLOSED_EARLY
        """What to report if the request ends now. It becomes None just before the last bytes are written."""
        self.begun = False
        """Some of the request has been written, so a response may be the answer to it."""
        self.met_stale_connection = False
        self.abandoned = False
        """Set once `unsent` may have been reported. aiohttp writes from a task of its own, which must not write now."""

    @property
    def size(self) -> int:
        return len(self._data)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._data.decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        protocol = cast(ResponseHandler, cast(StreamWriter, writer).protocol)
        # The event loop may have run since the connector checked this connection.
        self.met_stale_connection = self._connector.is_stale(protocol)
        if self.abandoned or self.met_stale_connection or not protocol.is_connected() or protocol.should_close:
            raise _ExchangeFailed
        rest = memoryview(self._data)
        while len(rest) > _PIECE_SIZE:
            self.begun = True
            await writer.write(rest[:_PIECE_SIZE])
            rest = rest[_PIECE_SIZE:]
            await self._wait_for_room(protocol)
        if self._may_send and not self._may_send():
            self.unsent = NeverSent(WITHHELD)
            raise _ExchangeFailed
        self.begun = True
        self.unsent = None
        await writer.write(rest)  # This hands everything to the socket's transport before it first suspends.

    async def _wait_for_room(self, protocol: ResponseHandler) -> None:
        pause = 0.0
        while True:
            await asyncio.sleep(pause)
            if self.abandoned or protocol.transport is None or protocol.transport.is_closing():
                raise _ExchangeFailed
            if has_room(protocol.transport):
                return
            pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)


class _AbortingResponse(aiohttp.ClientResponse):
    def close(self) -> None:
        """Drop what is still unsent. An orderly close would go on sending a request that we have given up."""
        transport = self.connection.transport if self.connection else None
        if transport and not transport.is_closing():
            transport.abort()
        super().close()


async def _never_retry(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp repeats a GET or a DELETE whose connection broke, unless it does not recognize the error."""
    try:
        return await send(request)
    except (aiohttp.ClientError, OSError) as error:
        raise _ExchangeFailed from error


class HttpClient:
    def __init__(self, url: httpx2.URL, headers: Mapping[str, str]) -> None:
        """`headers` go with every request. Raises `httpx2.InvalidURL` for proxy settings that cannot be used."""
        self._origin = _origin(url)
        self._headers = {"user-agent": "onceward", "accept-encoding": "identity", **_basic_auth("authorization", url)}
        self._tunnel_headers: dict[str, str] = {}
        proxy = proxy_for(url)
        if proxy:
            # A proxy reads a plain request itself. Of an encrypted one, it sees only the request for a tunnel.
            seen_by_proxy = self._headers if url.scheme == "http" else self._tunnel_headers
            seen_by_proxy.update(_basic_auth("proxy-authorization", proxy))
        self._headers.update({name.lower(): value for name, value in headers.items()})
        self._configured_cookie = self._headers.get("cookie")
        self._server_cookies: dict[str, str] = {}

        proxy_url = yarl.URL(_origin(proxy), encoded=True) if proxy else None
        self._connector = Connector(uses_tls="https" in (url.scheme, proxy and proxy.scheme))
        # The session gets no default headers, because aiohttp would also send those to the proxy.
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            proxy=proxy_url,
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
            middlewares=[_never_retry],
            response_class=_AbortingResponse,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=_MAX_HEADERS,
        )

    async def fetch(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        data: bytes,
        response: Response,
        may_send: Callable[[], bool] | None = None,
    ) -> NeverSent | None:
        """Make one request, and fill in `response` until it ends or its connection breaks.

        Returns None if the server may have acted on the request. `path` includes any query. `may_send` applies to a
        request that has `data`.
        """
        # A round is repeated only if it sent nothing and discarded a pooled connection.
        while True:
            body = _RequestBody(data, self._connector, may_send) if data else None
            try:
                await self._exchange(method, path, headers, body, response)
            except CannotConnect as error:
                return Unreachable(f"cannot be reached: {error}")
            except (_ExchangeFailed, aiohttp.ClientError, HttpProcessingError, OSError):
                pass  # The body knows whether it was sent, and the response knows how much of it arrived.
            except ValueError:
                # aiohttp refuses a control character in a header, such as one in a session id that the server chose.
                if response.status or (body and body.begun):
                    raise
                return _BAD_HEADER
            finally:
                if body:
                    body.abandoned = True
            # A server may turn a long request away before it has read it all, and its reason is then the answer.
            if body is None or response.status >= HTTPStatus.MULTIPLE_CHOICES:
                return None
            if not body.met_stale_connection:
                return body.unsent

    async def _exchange(
        self, method: str, path: str, headers: Mapping[str, str], body: _RequestBody | None, response: Response
    ) -> None:
        incoming = await self._session.request(
            method,
            yarl.URL(self._origin + path, encoded=True),
            headers={**self._headers, **headers},
            data=body,
            proxy_headers=self._tunnel_headers,
            allow_redirects=False,
        )
        try:
            if body and not body.begun:
                return  # The server spoke before we did, so this is no answer to our request.
            response.start(incoming.status, list(incoming.headers.items()))
            self._keep_cookies(incoming.headers.getall("set-cookie", []))
            await _read_body(incoming, response)
        finally:
            incoming.close()  # If the response arrived whole, its connection is back in the pool already.

    def _keep_cookies(self, set_cookie_headers: list[str]) -> None:
        """A load balancer may use a cookie to keep a session on one machine.

        All requests go to one origin, so each cookie is sent back as it came, whatever its attributes say.
        """
        for header in set_cookie_headers:
            pair = header.partition(";")[0]
            name = pair.partition("=")[0]
            has_room = name in self._server_cookies or len(self._server_cookies) < _MAX_COOKIES
            if has_room and pair.isprintable():
                self._server_cookies[name] = pair
                cookies = [self._configured_cookie, *self._server_cookies.values()]
                self._headers["cookie"] = "; ".join(cookie for cookie in cookies if cookie)

    async def aclose(self) -> None:
        await self._session.close()


async def _read_body(incoming: aiohttp.ClientResponse, response: Response) -> None:
    """Read a body to its end, or raise if its connection closes first.

    At a malformed chunk, aiohttp closes the connection but leaves the reader waiting for ever, so we wake it ourselves.
    """
    content = incoming.content

    def wake_reader(_: object) -> None:
        if not content.is_eof():
            content.set_exception(_ExchangeFailed())

    protocol = incoming.connection.protocol if incoming.connection else None
    closed = None if protocol is None else protocol.closed  # There is none if the whole body is here already.
    if closed:
        closed.add_done_callback(wake_reader)
    try:
        while chunk := await content.readany():
            response.feed(chunk)
    finally:
        if closed:
            closed.remove_done_callback(wake_reader)
    response.complete = True


def _origin(url: httpx2.URL) -> str:
    """The scheme, host and port, without any user name or password."""
    return f"{url.scheme}://{url.netloc.decode()}"


def _basic_auth(header: str, url: httpx2.URL) -> dict[str, str]:
    """The user name and password of a URL as a header, or no header if it has none."""
    if not url.userinfo:
        return {}
    credential = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {header: f"Basic {credential}"}
