"""JSON-RPC with one server over one link: which reply belongs to which request, and who may hear what it says."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onceward.capabilities.client_profile import ClientProfile, Declined, relayable
from onceward.capabilities.interfaces import PROGRESS, CannotAsk, Peer
from onceward.capabilities.transports.interface import Transport
from onceward.common.values import Json
from onceward.policy.replies import Answered, NeverSent, Rejected, Reply, Silent
from onceward.protocol import versions
from onceward.protocol.jsonrpc import (
    CANCELLED,
    INTERNAL_ERROR,
    RequestId,
    Unreadable,
    failure,
    is_id,
    member,
    notification,
    without,
)

log = logging.getLogger(__name__)

OMITTED = "onceward/result-omitted"
"""In the `_meta` of a result that stands in for one past the limits."""
RELEASED = "onceward/released"
"""Tells a peer that the server would rather not hold a connection while it works."""
INTERRUPTED = "onceward/interrupted"
"""Stands for whatever notifications were lost while the server had no way to send them."""
# Seconds for which a cancelled request may still be the cause of a question.
_LINGER = 600
# The requests that run on somebody's behalf, and so can cause questions.
_WORK = ("tools/call", "prompts/get", "resources/read")


@dataclass(slots=True)
class _Open:
    method: str
    peer: Peer | None
    reply: asyncio.Future[Reply]
    questions: int = 0
    refusals: tuple[object, ...] = ()
    """The codes of the client's errors for questions that it may have caused."""


def _whose(peer: Peer | None) -> tuple[str, str] | None:
    """Without roles, which a write's stand-in for its caller lacks."""
    return (peer.caller.tenant, peer.caller.principal) if peer else None


class Connection:
    """A link's `Inbox`."""

    def __init__(
        self,
        name: str,
        link: Transport,
        audience: ClientProfile,
        on_notification: Callable[[str, Json], None],
        input_schema: Callable[[str], Json | None],
    ) -> None:
        self.name = name
        self.stateless = False
        self._link = link
        self._audience = audience
        self._on_notification = on_notification
        self._input_schema = input_schema
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._open: dict[RequestId, _Open] = {}
        self._questions: dict[RequestId, asyncio.Task[None]] = {}
        self._served: set[object] = set()
        self._abandoned: dict[object, float] = {}
        self._warned = False
        self.over: asyncio.Future[str] = self._loop.create_future()
        """Why the link ended."""

    async def request(
        self, method: str, params: Json, peer: Peer | None = None, may_send: Callable[[], bool] | None = None
    ) -> Reply:
        if self.over.done():
            return NeverSent(f"{self.name} {self.over.result()}")
        request_id = next(self._ids)
        entry = self._open[request_id] = _Open(method, peer, self._loop.create_future())
        if peer and not self._audience.sole:
            self._served.add(_whose(peer))
        message = {
            "jsonrpc": "2.0",
            "id": request_id,
            "method": method,
            "params": self._dress(params, request_id, peer),
        }
        self._link.send(message, lambda: not entry.reply.done() and (may_send is None or may_send()))
        try:
            return await entry.reply
        except asyncio.CancelledError:
            if entry.reply.cancelled() and method not in versions.GREETINGS:
                self.notify(CANCELLED, {"requestId": request_id})
                if method in _WORK:
                    self._abandoned[_whose(peer)] = time.monotonic() + _LINGER
            raise
        finally:
            del self._open[request_id]

    def _dress(self, params: Json, request_id: int, peer: Peer | None) -> Json:
        """Put a request into this server's era, whichever it was made in."""
        meta = member(params, "_meta")
        if self.stateless:
            audience = self._audience
            # A stateless server logs only on request, and a client of the handshake era expects logs unasked.
            logs = {versions.LOG_LEVEL: audience.log_level or "debug"} if peer and versions.VERSION not in meta else {}
            capabilities = relayable(peer.capabilities) if peer else audience.capabilities if audience.sole else {}
            meta = {versions.CLIENT_INFO: audience.info, **logs, **meta, versions.CAPABILITIES: capabilities}
            meta[versions.VERSION] = versions.STATELESS_VERSION
        elif versions.VERSION in meta:
            meta = without(meta, versions.VERSION, versions.CLIENT_INFO, versions.CAPABILITIES, versions.LOG_LEVEL)
            params = without(params, "_meta", "inputResponses", "requestState")
        if peer and peer.wants_progress:
            meta = {**meta, "progressToken": request_id}
        return {**params, "_meta": meta} if meta else params

    def notify(self, method: str, params: Json) -> None:
        if not self.over.done():
            self._link.send(notification(method, params))

    def input_schema(self, tool: str) -> Json | None:
        return self._input_schema(tool)

    def failed(self, request_id: RequestId, reply: NeverSent | Rejected | Silent) -> None:
        reason = f"{self.name} {reply.reason}"
        if isinstance(reply, Rejected):
            self._settle(request_id, Rejected(reason, reply.status, reply.retry_after))
        else:
            self._settle(request_id, type(reply)(reason))

    def released(self, request_id: RequestId) -> None:
        if (entry := self._open.get(request_id)) and entry.peer:
            entry.peer.notify(RELEASED, {})

    def interrupted(self) -> None:
        self._on_notification(INTERRUPTED, {})

    def closed(self, reason: str) -> None:
        if not self.over.done():
            self.over.set_result(reason)
        for request_id in self._open:
            self.failed(request_id, Silent(f"{reason} before it answered"))
        for question in self._questions.values():
            question.cancel()

    def _settle(self, request_id: RequestId, reply: Reply) -> None:
        entry = self._open.get(request_id)
        if entry and not entry.reply.done():
            entry.reply.set_result(reply)

    def received(self, message: Any, related: RequestId | None = None) -> None:
        if isinstance(message, Unreadable):
            self._unreadable(message, related)
        elif type(message) is not dict or "jsonrpc" not in message:
            self._warn("is not JSON-RPC")
        elif type(method := message.get("method")) is not str:
            self._response(message, message["id"] if is_id(message.get("id")) else related)
        elif not is_id(question_id := message.get("id")):
            self._notification(method, member(message, "params"), related)
        elif method == "ping":
            self._link.send({"jsonrpc": "2.0", "id": question_id, "result": {}})
        else:
            task = self._questions[message["id"]] = self._loop.create_task(self._question(message, related))
            task.add_done_callback(lambda _: self._questions.pop(message["id"], None))

    def _response(self, message: Json, request_id: RequestId | None) -> None:
        if request_id is None:
            self._warn("answers no request")
        elif type(error := message.get("error")) is dict:
            if (entry := self._open.get(request_id)) and error.get("code") in entry.refusals:
                # SDKs let the client's error end the tool that asked. Its code must not pass for "never ran".
                error = {**error, "code": INTERNAL_ERROR}
            self._settle(request_id, Answered(error=error))
        elif type(result := message.get("result")) is dict:
            self._settle(request_id, Answered(result))
        else:
            self.failed(request_id, Silent("sent a reply with neither a result nor an error"))

    def _unreadable(self, message: Unreadable, related: RequestId | None) -> None:
        request_id = related if message.id is None else message.id
        if message.body == "params" and message.past_limit and message.id is not None:
            self._link.send(failure(message.id, INTERNAL_ERROR, f"The request {message.problem}"))
        elif message.body not in ("result", "error") or request_id not in self._open:
            self._warn(message.problem)
        elif not message.past_limit:
            self.failed(request_id, Silent(f"sent a reply that {message.problem}"))
        elif message.body == "result" and self._open[request_id].method == "tools/call":
            ending = "an error" if message.failed else "success"
            text = f"[onceward] The tool reported {ending}, but its result {message.problem} and is left out."
            result = {"content": [{"type": "text", "text": text}], "isError": message.failed, "_meta": {OMITTED: True}}
            self._settle(request_id, Answered(result))
        else:
            text = f"The reply of {self.name} {message.problem}"
            self._settle(request_id, Answered(error={"code": INTERNAL_ERROR, "message": text}))

    def _warn(self, problem: str) -> None:
        # Once, and without the text, which may hold anything.
        if not self._warned:
            log.warning("%s wrote a line that %s; such lines are skipped", self.name, problem)
        self._warned = True

    def _notification(self, method: str, params: Json, related: RequestId | None) -> None:
        if method == PROGRESS:
            token = params.get("progressToken")
            if is_id(token) and (entry := self._open.get(params["progressToken"])) and entry.peer:
                entry.peer.notify(method, without(params, "progressToken"))
        elif method == CANCELLED:
            self._cancelled(params.get("requestId"))
        elif (
            method in versions.LIST_CHANGES
            or method == versions.UPDATED
            or method.startswith("notifications/subscriptions/")
        ):
            self._on_notification(method, params)
        # Unlike a question, a log line may tell of a request that ended long ago.
        elif (related is not None or len(self._served) <= 1) and (entry := self._cause(related)) and entry.peer:
            entry.peer.notify(method, params)
        elif self._audience.sole:
            self._on_notification(method, params)

    def _cancelled(self, request_id: Any) -> None:
        """A server takes back its own question or, in the stateless era, ends our subscription."""
        if not is_id(request_id):
            return
        if question := self._questions.get(request_id):
            question.cancel()
        elif (entry := self._open.get(request_id)) and entry.method == "subscriptions/listen":
            self.failed(request_id, Silent("ended the subscription"))

    def _cause(self, related: RequestId | None) -> _Open | None:
        """The request that a message belongs to, or at least one of the same caller. None if that is in doubt."""
        if related is not None:
            return self._open.get(related)
        running = [entry for entry in self._open.values() if entry.method in _WORK and not entry.reply.done()]
        if not self._audience.sole:
            now = time.monotonic()
            self._abandoned = {caller: until for caller, until in self._abandoned.items() if until > now}
            suspects = {_whose(entry.peer) for entry in self._open.values() if entry.peer or entry.method in _WORK}
            if len(suspects.union(self._abandoned)) > 1:
                return None
        elif len(running) > 1 and not self._audience.stateless:
            return None
        return min((entry for entry in reversed(running) if entry.peer), key=lambda e: e.questions, default=None)

    async def _question(self, message: Json, related: RequestId | None) -> None:
        try:
            result = (await self._ask(without(message, "jsonrpc", "id"), related)).get("input")
            if type(result) is not dict:
                raise CannotAsk("The client gave no answer")
            self._link.send({"jsonrpc": "2.0", "id": message["id"], "result": result})
        except Declined as declined:
            for request_id, entry in self._open.items():
                if entry.method == "tools/call" and related in (None, request_id):
                    entry.refusals += (declined.error["code"],)
            self._link.send({"jsonrpc": "2.0", "id": message["id"], "error": declined.error})
        except CannotAsk as problem:
            self._link.send(failure(message["id"], INTERNAL_ERROR, str(problem)))

    async def _ask(self, request: Json, related: RequestId | None) -> Json:
        audience = self._audience
        # Roots belong to the client and not to a call, so they do not pause a write.
        direct = request["method"] == "roots/list" and audience.sole and not audience.stateless
        entry = None if direct else self._cause(related)
        while entry and entry.peer:
            entry.questions += 1
            try:
                return await entry.peer.ask({"input": request})
            except CannotAsk:
                # A request that has ended without the answer was the wrong guess among its caller's.
                if related is not None or not entry.reply.done():
                    raise
            finally:
                entry.questions -= 1
            asked, entry = _whose(entry.peer), self._cause(None)
            if entry and _whose(entry.peer) != asked:
                break
        if audience.ask is None:
            raise CannotAsk("Onceward cannot tell which caller this request is for")
        return await audience.ask({"input": request})
