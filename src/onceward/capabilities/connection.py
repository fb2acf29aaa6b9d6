"""JSON-RPC with one server over one transport. It matches replies to requests, and passes on the server's messages.

A "question" is a request that the server makes of its client: elicitation, sampling or a listing of roots.
"""

import asyncio
import itertools
import logging
from collections.abc import Callable
from typing import Any

from onceward.capabilities.attribution import Attribution, OpenRequest
from onceward.capabilities.client_profile import ClientProfile, Declined, relayable_capabilities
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
"""A key in `_meta` that marks a result as a substitute for one that was too large or too deep."""
RELEASED = "onceward/released"
"""An internal notification to a peer: the server has closed the request's stream, and so should we with the caller."""
INTERRUPTED = "onceward/interrupted"
"""An internal notification to the supervisor: some of the server's notifications may have been lost."""


class Connection:
    """The supervisor calls `request` and `notify`. The other public methods make this the transport's `Receiver`."""

    def __init__(
        self,
        name: str,
        transport: Transport,
        profile: ClientProfile,
        on_notification: Callable[[str, Json], None],
        input_schema: Callable[[str], Json | None],
    ) -> None:
        """`on_notification` gets the notifications that belong to no request."""
        self.name = name
        self.stateless = False
        """The era that requests are sent in. The greeting sets it."""
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[str] = self._loop.create_future()
        """Done when the transport has closed, with the reason."""
        self._transport = transport
        self._profile = profile
        self._on_notification = on_notification
        self._input_schema = input_schema
        self._request_ids = itertools.count(1)
        self._open_requests: dict[RequestId, OpenRequest] = {}
        self._attribution = Attribution(profile, self._open_requests)
        self._questions: dict[RequestId, asyncio.Task[None]] = {}
        """The tasks that are getting answers to the server's questions, by the server's id for each."""
        self._warned = False

    async def request(
        self, method: str, params: Json, peer: Peer | None = None, may_send: Callable[[], bool] | None = None
    ) -> Reply:
        if self.ended.done():
            return NeverSent(f"{self.name} {self.ended.result()}")
        request_id = next(self._request_ids)
        request = OpenRequest(method, peer, self._loop.create_future())
        self._open_requests[request_id] = request
        self._attribution.note_started(request)

        def still_wanted() -> bool:
            return not request.reply.done() and (may_send is None or may_send())

        params = self._params_for_server(params, request_id, peer)
        self._transport.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}, still_wanted)
        try:
            return await request.reply
        except asyncio.CancelledError:
            # The protocol does not allow a greeting to be cancelled.
            if request.reply.cancelled() and method not in versions.GREETINGS:
                self.notify(CANCELLED, {"requestId": request_id})
                self._attribution.note_cancelled(request)
            raise
        finally:
            del self._open_requests[request_id]

    def notify(self, method: str, params: Json) -> None:
        if not self.ended.done():
            self._transport.send(notification(method, params))

    def _params_for_server(self, params: Json, request_id: int, peer: Peer | None) -> Json:
        """Put a request's parameters into this server's era, whichever era the caller used."""
        meta = member(params, "_meta")
        if self.stateless:
            meta = self._stateless_meta(meta, peer)
        elif versions.VERSION in meta:
            meta = without(meta, versions.VERSION, versions.CLIENT_INFO, versions.CAPABILITIES, versions.LOG_LEVEL)
            params = without(params, "_meta", "inputResponses", "requestState")
        if peer and peer.wants_progress:
            meta = {**meta, "progressToken": request_id}
        return {**params, "_meta": meta} if meta else params

    def _stateless_meta(self, callers_meta: Json, peer: Peer | None) -> Json:
        profile = self._profile
        defaults: Json = {versions.CLIENT_INFO: profile.info}
        if peer and versions.VERSION not in callers_meta:
            # A stateless server logs only on request, but a caller of the handshake era expects logs without asking.
            defaults[versions.LOG_LEVEL] = profile.log_level or "debug"
        if peer:
            capabilities = relayable_capabilities(peer.capabilities)
        else:
            capabilities = profile.capabilities if profile.sole else {}
        return {
            **defaults,
            **callers_meta,
            versions.CAPABILITIES: capabilities,
            versions.VERSION: versions.STATELESS_VERSION,
        }

    # What the transport reports

    def received(self, message: Any, related: RequestId | None = None) -> None:
        if isinstance(message, Unreadable):
            self._on_unreadable(message, related)
            return
        if type(message) is not dict or "jsonrpc" not in message:
            self._warn_once("is not JSON-RPC")
            return
        method = message.get("method")
        has_id = is_id(message.get("id"))
        if type(method) is not str:
            self._on_response(message, message["id"] if has_id else related)
        elif not has_id:
            self._on_server_notification(method, member(message, "params"), related)
        elif method == "ping":
            self._transport.send({"jsonrpc": "2.0", "id": message["id"], "result": {}})
        else:
            task = self._loop.create_task(self._answer_question(message, related))
            self._questions[message["id"]] = task
            task.add_done_callback(lambda _: self._questions.pop(message["id"], None))

    def failed(self, request_id: RequestId, reply: NeverSent | Rejected | Silent) -> None:
        reason = f"{self.name} {reply.reason}"
        if isinstance(reply, Rejected):
            self._set_reply(request_id, Rejected(reason, reply.status, reply.retry_after))
        else:
            self._set_reply(request_id, type(reply)(reason))

    def released(self, request_id: RequestId) -> None:
        request = self._open_requests.get(request_id)
        if request and request.peer:
            request.peer.notify(RELEASED, {})

    def interrupted(self) -> None:
        self._on_notification(INTERRUPTED, {})

    def closed(self, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)
        for request_id in self._open_requests:
            self.failed(request_id, Silent(f"{reason} before it answered"))
        for question in self._questions.values():
            question.cancel()

    def input_schema(self, tool: str) -> Json | None:
        return self._input_schema(tool)

    # Responses

    def _set_reply(self, request_id: RequestId, reply: Reply) -> None:
        """Only the first reply to a request counts."""
        request = self._open_requests.get(request_id)
        if request and not request.reply.done():
            request.reply.set_result(reply)

    def _on_response(self, message: Json, request_id: RequestId | None) -> None:
        error = message.get("error")
        result = message.get("result")
        if request_id is None:
            self._warn_once("answers no request")
        elif type(error) is dict:
            request = self._open_requests.get(request_id)
            if request and error.get("code") in request.declined_codes:
                # When a client declines a question, the SDKs end the tool that asked with the client's own error. A
                # code such as "method not found" must not then be taken as proof that the tool never ran.
                error = {**error, "code": INTERNAL_ERROR}
            self._set_reply(request_id, Answered(error=error))
        elif type(result) is dict:
            self._set_reply(request_id, Answered(result))
        else:
            self.failed(request_id, Silent("sent a reply with neither a result nor an error"))

    def _on_unreadable(self, message: Unreadable, related: RequestId | None) -> None:
        request_id = related if message.id is None else message.id
        if message.body == "params" and message.past_limit and message.id is not None:
            self._transport.send(failure(message.id, INTERNAL_ERROR, f"The request {message.problem}"))
        elif message.body not in ("result", "error") or request_id not in self._open_requests:
            self._warn_once(message.problem)
        elif not message.past_limit:
            self.failed(request_id, Silent(f"sent a reply that {message.problem}"))
        elif message.body == "result" and self._open_requests[request_id].method == "tools/call":
            self._set_reply(request_id, Answered(_omitted_result(message)))
        else:
            text = f"The reply of {self.name} {message.problem}"
            self._set_reply(request_id, Answered(error={"code": INTERNAL_ERROR, "message": text}))

    def _warn_once(self, problem: str) -> None:
        # The line itself is not logged, since it may hold a secret.
        if not self._warned:
            log.warning("%s wrote a line that %s; such lines are skipped", self.name, problem)
        self._warned = True

    # The server's notifications

    def _on_server_notification(self, method: str, params: Json, related: RequestId | None) -> None:
        if method == PROGRESS:
            self._on_progress(params)
        elif method == CANCELLED:
            self._on_cancelled(params.get("requestId"))
        elif _is_for_subscribers(method):
            self._on_notification(method, params)
        else:
            request = self._attribution.cause_of_notification(related)
            if request and request.peer:
                request.peer.notify(method, params)
            elif self._profile.sole:
                self._on_notification(method, params)

    def _on_progress(self, params: Json) -> None:
        token: Any = params.get("progressToken")  # We use a request's id as its progress token.
        request = self._open_requests.get(token) if is_id(token) else None
        if request and request.peer:
            request.peer.notify(PROGRESS, without(params, "progressToken"))

    def _on_cancelled(self, request_id: Any) -> None:
        """The server takes back its own question or, in the stateless era, ends our subscription."""
        if not is_id(request_id):
            return
        request = self._open_requests.get(request_id)
        if request_id in self._questions:
            self._questions[request_id].cancel()
        elif request and request.method == "subscriptions/listen":
            self.failed(request_id, Silent("ended the subscription"))

    # The server's questions

    async def _answer_question(self, message: Json, related: RequestId | None) -> None:
        try:
            answers = await self._ask_caller(without(message, "jsonrpc", "id"), related)
            result = answers.get("input")
            if type(result) is not dict:
                raise CannotAsk("The client gave no answer")
            self._transport.send({"jsonrpc": "2.0", "id": message["id"], "result": result})
        except Declined as declined:
            for request_id, request in self._open_requests.items():
                if request.method == "tools/call" and related in (None, request_id):
                    request.declined_codes += (declined.error["code"],)
            self._transport.send({"jsonrpc": "2.0", "id": message["id"], "error": declined.error})
        except CannotAsk as problem:
            self._transport.send(failure(message["id"], INTERNAL_ERROR, str(problem)))

    async def _ask_caller(self, question: Json, related: RequestId | None) -> Json:
        """Put a question to the caller that caused it, or else to the sole client. The answer is under "input"."""
        profile = self._profile
        # Roots belong to the client and not to a call, so asking for them does not pause a write.
        ask_directly = question["method"] == "roots/list" and profile.sole and not profile.stateless
        request = None if ask_directly else self._attribution.cause_of_question(related)
        while request and request.peer:
            request.open_questions += 1
            try:
                return await request.peer.ask({"input": question})
            except CannotAsk:
                guessed_wrong = related is None and request.reply.done()
                if not guessed_wrong:
                    raise
            finally:
                request.open_questions -= 1
            # That request ended without needing the answer, so try another of the same caller.
            principal = request.principal
            request = self._attribution.cause_of_question(None)
            if request and request.principal != principal:
                break
        if profile.ask is None:
            raise CannotAsk("Onceward cannot tell which caller this request is for")
        return await profile.ask({"input": question})


def _is_for_subscribers(method: str) -> bool:
    """Whether a notification is about the server itself, and so is never meant for one caller."""
    return (
        method in versions.LIST_CHANGES
        or method == versions.UPDATED
        or method.startswith("notifications/subscriptions/")
    )


def _omitted_result(message: Unreadable) -> Json:
    """A substitute for a tool's result that is past the limits. It keeps whether the tool succeeded."""
    outcome = "an error" if message.failed else "success"
    text = f"[onceward] The tool reported {outcome}, but its result {message.problem} and is left out."
    return {"content": [{"type": "text", "text": text}], "isError": message.failed, "_meta": {OMITTED: True}}
