"""One HTTP/1.1 connection, parsed by llhttp. It sends what it is given, once."""

import asyncio
import email.utils
import select
import sys
import time
from http import HTTPStatus
from typing import Any, cast

import httptools

from onceward.capabilities.transports.http.sse import Events
from onceward.protocol.jsonrpc import Collector

_MAX_HEAD = 256 * 1024
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Response:
    """Filled in as it arrives. A successful stream of events goes to `events`, and any other body is kept."""

    def __init__(self, events: Events | None = None) -> None:
        self.events = events
        self.status = 0
        self.headers: dict[str, str] = {}
        self.cookies: list[str] = []
        self.body = Collector()
        self.streaming = False
        self.complete = False

    @property
    def retry_after(self) -> float | None:
        text = self.headers.get("retry-after", "")
        try:
            if text.replace(".", "", 1).isdecimal():
                return float(text) if len(text) < 12 else None
            return max(0.0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
        except (ValueError, OverflowError):
            return None

    def __str__(self) -> str:
        wait = "" if (seconds := self.retry_after) is None else f", retry after {seconds:.0f} s"
        return f"HTTP {self.status} {_PHRASES.get(self.status, '')}".strip() + wait


class Channel(asyncio.Protocol):
    """The methods that begin with `on_` are the parser's."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._response: Response | None = None
        self._done: asyncio.Future[None] | None = None
        self._head = 0
        self.reusable = True
        self.idle_since = 0.0

    def exchange(self, request: bytes, response: Response) -> asyncio.Future[None]:
        """Write a request. The future is done when the response is, whole or not."""
        self._response, self._head = response, 0
        done = self._done = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return done

    def alive(self) -> bool:
        """Ask the system too, since a busy loop may not have seen yet that the server hung up."""
        if not self.reusable or self.transport.is_closing():
            return False
        descriptor = self.transport.get_extra_info("socket").fileno()
        if sys.platform == "win32":
            return not select.select([descriptor], [], [], 0)[0]
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        return not poll.poll(0)

    def close(self) -> None:
        self.reusable = False
        self._finish()
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        if self._response and not self._response.status:
            self._head += len(data)
            if self._head > _MAX_HEAD:
                self.close()

    def connection_lost(self, error: Exception | None) -> None:
        if (response := self._response) and response.status and error is None:
            # With no length given, the end of the connection is the end of the body.
            response.complete = not response.headers.keys() & {"content-length", "transfer-encoding"}
        self.reusable = False
        self._finish()

    def _finish(self) -> None:
        self._response = None
        if self._done and not self._done.done():
            self._done.set_result(None)

    def on_message_begin(self) -> None:
        if self._response is None:
            self.reusable = False

    def on_header(self, name: bytes, value: bytes) -> None:
        if (response := self._response) and not response.status:
            key, text = name.decode("latin-1").lower(), value.decode("latin-1").strip()
            if key == "set-cookie":
                response.cookies.append(text)
            else:
                response.headers[key] = f"{response.headers[key]}, {text}" if key in response.headers else text

    def on_headers_complete(self) -> None:
        if (response := self._response) and (status := self._parser.get_status_code()) >= 200:
            response.status = status
            kind = response.headers.get("content-type", "").lower()
            if response.events and status < 300 and kind.startswith("text/event-stream"):
                response.streaming = True
                response.events.begin()

    def on_body(self, chunk: bytes) -> None:
        if response := self._response:
            (response.events.feed if response.events and response.streaming else response.body.add)(chunk)

    def on_message_complete(self) -> None:
        if (response := self._response) and response.status:
            response.complete = True
            # A server may answer before it has read all that we have to send.
            self.reusable = self._parser.should_keep_alive() and not self.transport.get_write_buffer_size()
            self._finish()


class Tunnel(asyncio.Protocol):
    """Reads a proxy's answer to CONNECT."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.status: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.connection_lost(None)

    def on_headers_complete(self) -> None:
        if not self.status.done():
            self.status.set_result(self._parser.get_status_code())

    def connection_lost(self, _: Any) -> None:
        if not self.status.done():
            self.status.set_result(0)
