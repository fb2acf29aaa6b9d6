"""Server-sent events from bytes. The SDK's reader gives up on a large event, and a write's outcome may be in it."""

from collections.abc import Callable
from typing import Any

from onceward.protocol.jsonrpc import Collector

# Bytes kept of a line that is not data, such as an id.
_MAX_FIELD = 8192


class Events:
    """One stream of events, which may go on over several responses."""

    def __init__(self, on_message: Callable[[Any], None], on_endpoint: Callable[[str], None] | None = None) -> None:
        self._on_message = on_message
        self._on_endpoint = on_endpoint
        self.last_id = b""
        self.retry: float | None = None
        """Seconds that the server wants us to wait before we come back."""
        self.begin()

    def begin(self) -> None:
        """Start on a response, dropping any event that the last one cut short."""
        self._data = Collector()
        self._first = b""
        self._kind = b""
        self._id = self.last_id
        self._line = b""
        self._in_data = False
        self._after_return = False
        self._fresh = True

    def feed(self, chunk: bytes) -> None:
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            text = piece.rstrip(b"\r\n")
            if self._in_data:
                self._add(text)
            else:
                self._line += text
                if self._fresh and len(self._line) >= 3:
                    self._line, self._fresh = self._line.removeprefix(b"\xef\xbb\xbf"), False
                if self._line.startswith(b"data:") and len(self._line) > 5:
                    if self._data.size:
                        self._data.add(b"\n")
                    self._in_data = True
                    self._add(self._line[5:].removeprefix(b" "))
                self._line = self._line[:_MAX_FIELD]
            if len(text) < len(piece):
                self._end_line()

    def _add(self, text: bytes) -> None:
        self._data.add(text)
        if self._on_endpoint and len(self._first) < _MAX_FIELD:
            self._first += text[:_MAX_FIELD]

    def _end_line(self) -> None:
        line, self._line, self._in_data = self._line, b"", False
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not line:
            self._dispatch()
        elif name == b"event":
            self._kind = value
        elif name == b"id" and b"\0" not in value:
            self._id = value
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry = int(value) / 1000

    def _dispatch(self) -> None:
        data, first, kind = self._data, self._first, self._kind
        self._data, self._first, self._kind, self.last_id = Collector(), b"", b"", self._id
        if kind == b"endpoint" and self._on_endpoint:
            self._on_endpoint(first.decode(errors="replace").strip())
        elif kind in (b"", b"message") and data.size:
            self._on_message(data.finish())
