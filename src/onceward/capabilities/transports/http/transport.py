"""Streamable HTTP in both eras, and the older HTTP+SSE for a server that turns out to speak that.

The link tells the era from each message. It never sends a tool call twice.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

import httpx2

from onceward.capabilities.transports.http import statuses
from onceward.capabilities.transports.http.channel import Response
from onceward.capabilities.transports.http.endpoint import Endpoint
from onceward.capabilities.transports.http.oauth import Tokens
from onceward.capabilities.transports.http.pool import Unreachable
from onceward.capabilities.transports.http.routing import Routing
from onceward.capabilities.transports.http.sse import Events
from onceward.capabilities.transports.interface import Receiver, TransportError
from onceward.common.values import Json, dump
from onceward.common.waits import happens
from onceward.policy.replies import NeverSent, Rejected, Silent
from onceward.protocol import versions
from onceward.protocol.jsonrpc import CANCELLED, RequestId, Unreadable, member

log = logging.getLogger(__name__)

_POST = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_GET = {"accept": "text/event-stream"}
_MAX_REDIRECTS = 3
# All in seconds.
_COME_BACK = (1, 1, 2, 5, 10, 30)
_SOONEST = 0.05
# For requests in flight when a session ends to get their own refusal, which is proof that they had no effect.
_LAST_WORDS = 3
# For a server to end a stream that has served its purpose, so that the connection can be used again.
_TIDY = 1
_ENDPOINT_WITHIN = 10


@dataclass(slots=True)
class _Call:
    method: str
    stateless: bool
    task: asyncio.Task[None] | None = None
    response: Response | None = None
    sent: bool = False
    answered: bool = False
    tidy: asyncio.TimerHandle | None = None

    def begun(self, response: Response) -> None:
        self.response = response


class HttpTransport:
    def __init__(self, url: str, headers: Mapping[str, str], tokens: Tokens | None) -> None:
        self._settings = url, headers, tokens
        self._calls: dict[RequestId, _Call] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._session: dict[str, str] = {}
        """The headers that the handshake settled."""
        self._messages_at: str | None = None
        """Where to post, if the server speaks HTTP+SSE."""
        self._initialized: asyncio.Task[None] | None = None
        self._over: str | None = None
        self._opened = False

    async def open(self, inbox: Receiver) -> None:
        self._inbox = inbox
        self._routing = Routing(inbox.input_schema)
        try:
            self._endpoint = Endpoint(*self._settings)
        except httpx2.InvalidURL as error:
            raise TransportError(
                f"cannot be reached, by its URL or the proxy settings: {error}", lasting=True
            ) from None
        self._opened = True

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("a fault in the link to a server", exc_info=task.exception())
            self._end("lost its connection to a fault in Onceward")

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        method = message.get("method")
        if method and "id" in message:
            call = self._calls[message["id"]] = _Call(method, versions.enveloped(member(message, "params")))
            call.task = self._spawn(self._request(call, message, may_send))
        elif method == CANCELLED:
            self._cancel(message)
        elif method == "notifications/initialized":
            self._initialized = self._spawn(self._open_session(message))
        else:
            self._spawn(self._tell(message))

    def _cancel(self, message: Json) -> None:
        call = self._calls.pop(message["params"]["requestId"], None)
        if call and call.task and (call.stateless or not call.sent):
            call.task.cancel()
        elif (call and call.task) or self._messages_at:
            task = call and call.task
            self._spawn(self._tell(message)).add_done_callback(lambda _: task and task.cancel())

    async def _tell(self, message: Json) -> None:
        await self._endpoint.fetch("POST", _POST | self._session, dump(message), target=self._messages_at)

    async def _open_session(self, initialized: Json) -> None:
        """Requests wait for this, since the server may speak on its own stream as soon as it has one of them."""
        if not self._messages_at:
            self._spawn(self._listen())
        await self._tell(initialized)
        self._initialized = None

    async def _request(self, call: _Call, message: Json, may_send: Callable[[], bool] | None) -> None:
        request_id = message["id"]

        def go() -> bool:
            call.sent = self._over is None and (may_send is None or may_send())
            return call.sent

        try:
            if self._initialized:
                await asyncio.wait([self._initialized])
            reply = await self._post(call, message, go)
            if call.tidy:
                call.tidy.cancel()
            if isinstance(reply, dict):
                self._inbox.received(reply, request_id)
            elif reply:
                self._inbox.failed(request_id, NeverSent(self._over) if self._over and not call.sent else reply)
                self._note(reply)
        finally:
            self._calls.pop(request_id, None)
            if self._over and not self._calls:
                self._end(self._over)

    async def _post(
        self, call: _Call, message: Json, go: Callable[[], bool]
    ) -> NeverSent | Rejected | Silent | Json | None:
        """Return what to report, or None if the answer has come or will come on the HTTP+SSE stream."""
        request_id, session = message["id"], self._session
        try:
            headers = _POST | (self._routing.headers(call.method, message["params"]) if call.stateless else session)
        except UnicodeEncodeError:
            return NeverSent("takes an argument in a header, which cannot hold a lone surrogate")
        events = Events(lambda incoming: self._received(incoming, request_id, call))
        redirects = 0
        while True:
            response = await self._endpoint.fetch(
                "POST",
                headers,
                dump(message),
                events,
                target=self._messages_at,
                may_send=go,
                begun=call.begun,
                once=call.method == "tools/call",
                attended=True,
            )
            if not isinstance(response, Response):
                return response
            if (
                call.method not in versions.GREETINGS
                or (redirects := redirects + 1) > _MAX_REDIRECTS
                or not self._moved(response)
            ):
                break
        body = response.body.finish() if response.body.size else None
        if response.status // 100 == 2:
            if self._messages_at:
                return None
            if response.complete and body is not None:
                self._received(body, request_id, call)
            elif response.streaming and not call.stateless:
                await self._resume(call, request_id, events, in_order=response.complete)
        elif (self._messages_at or "mcp-session-id" in headers) and statuses.session_ended(response, body):
            self._expire()
            return NeverSent("had ended the session, and turned the request away")
        elif call.method == "initialize" and response.status in (400, 404, 405) and await self._fall_back():
            return await self._post(call, message, go)
        return None if call.answered else statuses.verdict(response, body, request_id)

    def _moved(self, response: Response) -> bool:
        location = response.headers.get("location") if response.status in (301, 302, 307, 308) else None
        if target := location and self._endpoint.within_origin(location):
            self._endpoint.target = target
        return bool(target)

    def _received(self, message: Any, request_id: RequestId, call: _Call) -> None:
        if isinstance(message, Unreadable):
            final = message.body in ("result", "error") and message.id in (request_id, None)
        else:
            final = type(message) is dict and "method" not in message and message.get("id") in (request_id, None)
            final = final and "jsonrpc" in message
            if final and call.method == "initialize" and call.response:
                self._remember(call.response, member(message, "result").get("protocolVersion"))
        if final and not call.answered:
            call.answered = True
            if call.task and call.response and not call.response.complete:
                call.tidy = asyncio.get_running_loop().call_later(_TIDY, call.task.cancel)
        self._inbox.received(message, request_id)

    def _remember(self, response: Response, version: object) -> None:
        if isinstance(version, str) and version.isascii() and version.isprintable():
            self._session = {"mcp-protocol-version": version}
            if session := response.headers.get("mcp-session-id"):
                self._session["mcp-session-id"] = session

    async def _follow(
        self, events: Events, begun: Callable[[Response], None] | None = None
    ) -> Response | NeverSent | Rejected:
        resuming = {"last-event-id": events.last_id.decode("latin-1")} if events.last_id else {}
        return await self._endpoint.fetch("GET", _GET | self._session | resuming, events=events, begun=begun)

    async def _resume(self, call: _Call, request_id: RequestId, events: Events, *, in_order: bool) -> None:
        """Ask for the rest of a request's stream. The request itself is not sent again."""
        if in_order and events.last_id and not call.answered:
            self._inbox.released(request_id)
        failures = 0
        while events.last_id and not call.answered and failures < len(_COME_BACK) - 1:
            await asyncio.sleep(_pause(events, failures))
            response = await self._follow(events, call.begun)
            if isinstance(response, Response) and response.status // 100 in (3, 4) and response.status != 429:
                return
            failures = 0 if isinstance(response, Response) and response.streaming else failures + 1

    async def _listen(self) -> None:
        """Hold the stream on which the server says what belongs to no request, if it offers one."""
        events, failures, offered = Events(self._inbox.received), 0, False
        while True:
            response = await self._follow(events)
            if isinstance(response, Response) and response.streaming:
                self._inbox.interrupted()
                failures, offered = 0, True
            elif isinstance(response, Response) and 0 < response.status < 500 and response.status not in (409, 429):
                if not offered:
                    return
                if "mcp-session-id" in self._session and statuses.session_ended(response, response.body.finish()):
                    self._expire()
                    return
                failures, events.last_id = failures + 1, b""
            else:
                failures += 1
                self._note(response)
            await asyncio.sleep(_pause(events, failures))
            if offered:
                self._inbox.interrupted()

    async def _fall_back(self) -> bool:
        """Whether the server speaks HTTP+SSE, in which case its stream is now open."""
        if self._messages_at:
            return False
        named = asyncio.Event()

        def on_endpoint(reference: str) -> None:
            self._messages_at = self._messages_at or self._endpoint.within_origin(reference)
            named.set()

        async def listen() -> None:
            await self._follow(Events(self._inbox.received, on_endpoint))
            named.set()
            if self._messages_at:
                self._end("closed its connection")

        listening = self._spawn(listen())
        await happens(named, _ENDPOINT_WITHIN)
        if not self._messages_at:
            listening.cancel()
        return self._messages_at is not None

    def _note(self, outcome: object) -> None:
        """While the link is down, queued writes wait and spend no attempts. Requests in flight are not given up."""
        if isinstance(outcome, Unreachable) and not any(call.sent for call in self._calls.values()):
            self._end(outcome.reason)

    def _expire(self) -> None:
        self._over, self._session = "ended the session", {}
        asyncio.get_running_loop().call_later(_LAST_WORDS if self._calls else 0, self._end, self._over)

    def _end(self, reason: str) -> None:
        self._over = self._over or reason
        for request_id, call in list(self._calls.items()):
            if not call.sent:
                self._inbox.failed(request_id, NeverSent(self._over))
        self._inbox.closed(self._over)

    async def close(self) -> None:
        if not self._opened:
            return
        self._end("was stopped")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if "mcp-session-id" in self._session:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._endpoint.fetch("DELETE", dict(self._session)), _TIDY)
        self._endpoint.pool.close()


def _pause(events: Events, failures: int) -> float:
    wanted = _COME_BACK[0] if events.retry is None else max(events.retry, _SOONEST)
    return max(wanted, _COME_BACK[min(failures, len(_COME_BACK) - 1)]) if failures else wanted
