"""A parser of server-sent events. The SDK's parser gives up on a large event, which may hold a write's outcome."""

import codecs
from collections.abc import Callable
from typing import Any

from onceward.protocol.jsonrpc import Collector

# The bytes that are kept of a line that is not data, such as an id.
_MAX_FIELD_BYTES = 8192
_MAX_RETRY_DIGITS = 9
_DATA_PREFIX = b"data:"


class EventParser:
    """One stream of events, which may continue over several HTTP responses."""

    def __init__(self, on_message: Callable[[Any], None], on_endpoint: Callable[[str], None] | None = None) -> None:
        """`on_endpoint` gets the URL in an `endpoint` event, by which an HTTP+SSE server says where to post."""
        self._on_message = on_message
        self._on_endpoint = on_endpoint
        self.last_id = b""
        """The id of the last complete event, from which the stream can be resumed."""
        self.retry: float | None = None
        """The seconds that the server wants us to wait before we reconnect."""
        self.start_response()

    def start_response(self) -> None:
        """Prepare for a new response, dropping any event that the last one cut short."""
        self._data = Collector()
        self._data_start = b""
        """The first bytes of the event's data. They are kept as text for an `endpoint` event, which is not JSON."""
        self._event_type = b""
        self._event_id = self.last_id
        self._line = b""
        self._in_data_line = False
        """Whether the rest of this line is data. Data is not kept in `_line`, since it may be very long."""
        self._after_carriage_return = False
        self._may_have_bom = True

    def feed(self, chunk: bytes) -> None:
        # A CRLF that is split between two chunks is still one line ending.
        if self._after_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_carriage_return = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            text = piece.rstrip(b"\r\n")
            if self._in_data_line:
                self._add_data(text)
            else:
                self._add_to_line(text)
            if len(text) < len(piece):
                self._end_line()

    def _add_to_line(self, text: bytes) -> None:
        self._line += text
        if self._may_have_bom and len(self._line) >= len(codecs.BOM_UTF8):
            self._line = self._line.removeprefix(codecs.BOM_UTF8)
            self._may_have_bom = False
        # Wait for one byte after the colon, because a space there is not part of the data.
        if self._line.startswith(_DATA_PREFIX) and len(self._line) > len(_DATA_PREFIX):
            if self._data.size:
                self._data.add(b"\n")
            self._in_data_line = True
            self._add_data(self._line.removeprefix(_DATA_PREFIX).removeprefix(b" "))
        self._line = self._line[:_MAX_FIELD_BYTES]

    def _add_data(self, text: bytes) -> None:
        self._data.add(text)
        if self._on_endpoint and len(self._data_start) < _MAX_FIELD_BYTES:
            self._data_start += text[:_MAX_FIELD_BYTES]

    def _end_line(self) -> None:
        line = self._line
        self._line = b""
        self._in_data_line = False
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not line:
            self._end_event()
        elif name == b"event":
            self._event_type = value
        elif name == b"id" and b"\0" not in value:
            self._event_id = value
        elif name == b"retry" and value.isdigit() and len(value) <= _MAX_RETRY_DIGITS:
            self.retry = int(value) / 1000

    def _end_event(self) -> None:
        self.last_id = self._event_id
        if self._event_type == b"endpoint" and self._on_endpoint:
            self._on_endpoint(self._data_start.decode(errors="replace").strip())
        elif self._event_type in (b"", b"message") and self._data.size:
            self._on_message(self._data.finish())
        self._data = Collector()
        self._data_start = b""
        self._event_type = b""
