"""Sends messages to an HTTP client, as one JSON body or as a stream of server-sent events."""

import asyncio
from collections import deque
from collections.abc import Sequence

from msgspec import Struct
from starlette.types import Scope, Send

from onceward.common.values import Json
from onceward.protocol.jsonrpc import member
from onceward.server import backlog
from onceward.server.backlog import Backlog
from onceward.server.web_connection import Disconnect, watch_for_disconnect

Headers = Sequence[tuple[bytes, bytes]]

# Clients and reverse proxies give up on a response that stays silent for about a minute.
_PING_INTERVAL_SECONDS = 15
# Many clients never open their session's own stream. One with no response attached queues this many notifications.
_MAX_UNATTACHED = 1000
# The latest events are kept, to be sent again to a client that resumes the stream. The very last is kept at any size.
_MAX_REPLAYED = 64
_MAX_REPLAYED_BYTES = 4 << 20
# The web server takes a body of any size into its buffer, and only then waits for the client. So it is given pieces.
_PIECE_BYTES = 2**18
# The Python SDK's client refuses an event of 1 MiB but accepts a JSON body of any size.
_MAX_EVENT_BYTES = 2**19
_EVENT = b"event: message\ndata: %s\n\n"
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Queued(Struct, frozen=True):
    data: bytes
    is_response: bool
    error_code: object
    """The code, if it is an error response."""


class Stream:
    """A queue of messages for a client. It can outlive an HTTP response, but only one is attached to it at a time."""

    def __init__(self, callers_backlog: Backlog) -> None:
        self.id: str | None = None
        """Set if the client can resume the stream. Its events then have ids of the form `STREAM-NUMBER`."""
        self.queue: deque[Queued] = deque()
        self.ended = False
        """Whether its last message has been queued."""
        self._recent_events: deque[tuple[int, bytes]] = deque()
        self._recent_bytes = 0
        self._unread_bytes = 0
        """The size of the queue, and of what is being sent."""
        self._backlog = callers_backlog
        self._event_count = 0
        self._pause_requested = False
        self._disconnect: Disconnect | None = None
        self._wakeup: asyncio.Future[None] | None = None

    @property
    def connected(self) -> bool:
        return self._disconnect is not None and not self._disconnect.done()

    @property
    def fully_sent(self) -> bool:
        return self.ended and not self.queue

    def put(self, message: Json) -> None:
        if "id" not in message and not self.connected and len(self.queue) >= _MAX_UNATTACHED:
            return
        if data := backlog.encode(message, on_stream=self._unread_bytes, in_all=self._backlog.size):
            self.queue.append(Queued(data, "method" not in message, member(message, "error").get("code")))
            self._count_unread(len(data) + backlog.OVERHEAD)
            self._wake()

    def _count_unread(self, change: int) -> None:
        self._unread_bytes += change
        self._backlog.size += change

    def release(self) -> None:
        """Stop counting this stream in its caller's backlog. Call this when no client can come back for it."""
        held = self._unread_bytes + self._recent_bytes
        self._backlog.size -= held
        self._backlog = Backlog(held)

    def put_until_response(self, message: Json) -> None:
        """Queue a message of one request. The request's response ends the stream."""
        if "method" not in message:
            self.ended = True
        self.put(message)

    def end(self) -> None:
        self.ended = True
        self._wake()

    def pause(self) -> None:
        """End the attached response but not the stream, so that the client reconnects for the rest."""
        self._pause_requested = True
        self._wake()

    def _wake(self, _: object = None) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    def attach(self, scope: Scope) -> Disconnect:
        """Attach an HTTP response in place of any earlier one.

        The caller cancels the returned future when the response ends. So does another response that takes over.
        """
        if self._disconnect:
            self._disconnect.cancel()
            self._wake()
        self._disconnect = watch_for_disconnect(scope)
        self._disconnect.add_done_callback(self._wake)
        return self._disconnect

    async def wait(self) -> None:
        """Wait until there is something to send, the client disconnects, or it is time for a keep-alive ping."""
        if self.queue or self.ended or self._pause_requested:
            return
        loop = asyncio.get_running_loop()
        self._wakeup = loop.create_future()
        timer = loop.call_later(_PING_INTERVAL_SECONDS, self._wake)
        try:
            await self._wakeup
        finally:
            timer.cancel()

    def events_after(self, last_seen: int) -> bytes:
        return b"".join(event for number, event in self._recent_events if number > last_seen)

    def priming_event(self) -> bytes:
        """Return an empty event that gives the client an id to resume from, and the milliseconds to wait first."""
        return f"id: {self.id}-0\nretry: 500\ndata: \n\n".encode()

    def _take_events(self) -> bytes:
        """Take about one piece's worth of messages from the queue, and return them as events."""
        events = []
        size = 0
        while self.queue and size < _PIECE_BYTES:
            event = _EVENT % self._take()
            if self.id:
                self._event_count += 1
                event = f"id: {self.id}-{self._event_count}\n".encode() + event
                self._keep_for_replay(event)
            events.append(event)
            size += len(event)
        return b"".join(events)

    def _take(self) -> bytes:
        data = self.queue.popleft().data
        self._count_unread(-len(data) - backlog.OVERHEAD)
        return data

    def _keep_for_replay(self, event: bytes) -> None:
        recent = self._recent_events
        size = self._recent_bytes + len(event)
        while recent and (len(recent) >= _MAX_REPLAYED or size > _MAX_REPLAYED_BYTES):
            _, oldest = recent.popleft()
            size -= len(oldest)
        recent.append((self._event_count, event))
        self._backlog.size += size - self._recent_bytes
        self._recent_bytes = size

    async def _send_body(self, send: Send, body: bytes, *, is_last: bool) -> None:
        self._count_unread(len(body))
        try:
            for start in range(0, len(body), _PIECE_BYTES):
                end = start + _PIECE_BYTES
                more_body = end < len(body) or not is_last
                await send({"type": "http.response.body", "body": body[start:end], "more_body": more_body})
        finally:
            self._count_unread(-len(body))

    async def send_single_message(self, send: Send, status: int, headers: Headers, *, as_event: bool) -> None:
        """Send the first message as a whole HTTP response. A large one goes as JSON even if `as_event` is set."""
        body = self._take()
        content_type = b"application/json"
        if as_event and len(body) < _MAX_EVENT_BYTES:
            body = _EVENT % body
            content_type = b"text/event-stream"
        all_headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *headers]
        await send({"type": "http.response.start", "status": status, "headers": all_headers})
        await self._send_body(send, body, is_last=True)

    async def send_events(
        self, send: Send, disconnect: Disconnect, preamble: bytes = b"", headers: Headers = ()
    ) -> bool:
        """Send the stream as an HTTP response that begins with `preamble`.

        Return True once the stream has ended or been paused, and False if the response lost its client before that.
        """
        await send({"type": "http.response.start", "status": 200, "headers": [*_EVENT_HEADERS, *headers]})
        while not disconnect.done():
            body = preamble + self._take_events()
            preamble = b""
            is_last = not self.queue and (self.ended or self._pause_requested)
            if is_last:
                self._pause_requested = False
            await self._send_body(send, body or b": ping\n\n", is_last=is_last)
            if is_last:
                return True
            await self.wait()
        await send({"type": "http.response.body"})
        return False
