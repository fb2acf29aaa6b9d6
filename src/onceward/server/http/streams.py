"""Messages on their way to an HTTP client, as one JSON body or as server-sent events."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any

from starlette.types import Receive, Send

from onceward.common.values import Json, dump

Headers = Sequence[tuple[bytes, bytes]]

# Seconds. Clients and reverse proxies give up on a response that stays silent for about a minute.
_PING_EVERY = 15
# Messages that a client may leave unread before it misses notifications, and that are kept for it to resume.
_MAX_BACKLOG = 1000
_MAX_KEPT = 64
# The Python SDK's client refuses an event of 1 MiB, and takes JSON of any size.
_MAX_EVENT = 2**19
_EVENT = b"event: message\ndata: %s\n\n"
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


async def send_whole(send: Send, status: int, message: Json, headers: Headers, *, as_event: bool) -> None:
    body, kind = dump(message), b"application/json"
    if as_event and len(body) < _MAX_EVENT:
        body, kind = _EVENT % body, b"text/event-stream"
    fields = [(b"content-type", kind), (b"content-length", b"%d" % len(body)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": body})


class Stream:
    """One response at a time carries it. If it has a `name`, its events have ids and a later one can resume it."""

    def __init__(self) -> None:
        self.name: str | None = None
        self.queue: deque[Json] = deque()
        self.ended = False
        self._sent: deque[tuple[int, bytes]] = deque(maxlen=_MAX_KEPT)
        self._count = 0
        self._released = False
        self._carrier: asyncio.Future[Any] | None = None
        self._changed: asyncio.Future[None] | None = None

    @property
    def carried(self) -> bool:
        return self._carrier is not None and not self._carrier.done()

    @property
    def delivered(self) -> bool:
        return self.ended and not self.queue

    def put(self, message: Json) -> None:
        if "id" in message or len(self.queue) < _MAX_BACKLOG:
            self.queue.append(message)
            self._wake()

    def put_until_response(self, message: Json) -> None:
        self.ended = self.ended or "method" not in message
        self.put(message)

    def end(self, _: object = None) -> None:
        self.ended = True
        self._wake()

    def release(self) -> None:
        self._released = True
        self._wake()

    def _wake(self, _: object = None) -> None:
        if self._changed and not self._changed.done():
            self._changed.set_result(None)

    def attach(self, receive: Receive) -> asyncio.Future[Any]:
        """Take over from any earlier response. The future is done once this one's client has gone."""
        if self._carrier:
            self._carrier.cancel()
            self._wake()

        async def disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        self._carrier = asyncio.create_task(disconnected())
        self._carrier.add_done_callback(self._wake)
        return self._carrier

    async def wait(self) -> None:
        """Wait until there is something to do, even if only to show that we are still here."""
        if not (self.queue or self.ended or self._released):
            loop = asyncio.get_running_loop()
            self._changed = loop.create_future()
            timer = loop.call_later(_PING_EVERY, self._wake)
            try:
                await self._changed
            finally:
                timer.cancel()

    def missed_since(self, count: int) -> bytes:
        return b"".join(event for number, event in self._sent if number > count)

    def priming(self) -> bytes:
        """An event that gives the client an id to resume from, and the milliseconds to wait before it does."""
        return f"id: {self.name}-0\nretry: 500\ndata: \n\n".encode()

    def _event(self, message: Json) -> bytes:
        event = _EVENT % dump(message)
        if self.name:
            self._count += 1
            event = f"id: {self.name}-{self._count}\n".encode() + event
            self._sent.append((self._count, event))
        return event

    async def carry(self, send: Send, gone: asyncio.Future[Any], first: bytes = b"", headers: Headers = ()) -> bool:
        """Send events until the stream ends or is released, or else return False when the client has gone."""
        await send({"type": "http.response.start", "status": 200, "headers": [*_EVENT_HEADERS, *headers]})
        while not gone.done():
            body = first + b"".join(self._event(self.queue.popleft()) for _ in range(len(self.queue)))
            last, first, self._released = self.ended or self._released, b"", False
            await send({"type": "http.response.body", "body": body or b": ping\n\n", "more_body": not last})
            if last:
                return True
            await self.wait()
        await send({"type": "http.response.body"})
        return False
