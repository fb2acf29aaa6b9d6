"""An HTTP response from a server, in the form that the transport needs."""

import email.utils
import time
from http import HTTPStatus

from onceward.capabilities.transports.http.sse import EventParser
from onceward.protocol.jsonrpc import Collector

_STATUS_PHRASES = {status.value: status.phrase for status in HTTPStatus}
# A `Retry-After` with more digits than this is thousands of years away, and is ignored.
_MAX_RETRY_AFTER_DIGITS = 11


class Response:
    """A response that is filled in as it arrives, so that it holds whatever came before a connection broke."""

    def __init__(self, events: EventParser | None = None) -> None:
        """If the response is a successful event stream, it goes to `events`. Any other body is kept in `body`."""
        self._events = events
        self.status = 0
        """0 until the status line and all the headers have arrived."""
        self.headers: dict[str, str] = {}
        """By lower-case name. The values of a repeated header are joined with commas."""
        self.body = Collector()
        self.is_event_stream = False
        self.complete = False
        """Whether the body arrived to its end."""

    def start(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.status = status
        for name, value in headers:
            name = name.lower()
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        content_type = self.headers.get("content-type", "").lower()
        if self._events and self.is_success and content_type.startswith("text/event-stream"):
            self.is_event_stream = True
            self._events.start_response()

    def feed(self, chunk: bytes) -> None:
        if self._events and self.is_event_stream:
            self._events.feed(chunk)
        else:
            self.body.add(chunk)

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def retry_after(self) -> float | None:
        """The seconds that `Retry-After` asks us to wait. The header holds either a number or a date."""
        text = self.headers.get("retry-after", "").strip()
        try:
            if text.replace(".", "", 1).isdecimal():
                return float(text) if len(text) <= _MAX_RETRY_AFTER_DIGITS else None
            return max(0.0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
        except (ValueError, OverflowError):
            return None

    def __str__(self) -> str:
        text = f"HTTP {self.status} {_STATUS_PHRASES.get(self.status, '')}".strip()
        seconds = self.retry_after
        return text if seconds is None else f"{text}, retry after {seconds:.0f} s"
