"""The JSON-RPC conversation with one client, whatever transport carries it. Messages are plain dicts."""

import asyncio
import itertools
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from onceward.capabilities.client_profile import Declined, check_askable
from onceward.capabilities.connection import RELEASED
from onceward.capabilities.interfaces import PROGRESS, CannotAsk
from onceward.common.values import Json
from onceward.policy import clients
from onceward.policy.callers import Caller
from onceward.protocol import versions
from onceward.protocol.jsonrpc import (
    CANCELLED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    RequestId,
    failure,
    is_id,
    member,
    notification,
    without,
)
from onceward.runtime import memory_lease
from onceward.server.mcp.errors import BATCHING_VERSION, MAX_BATCH, RpcError, error_if_malformed, is_unreadable_response

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 10_000
"""How many requests one session may have running."""
_CONNECTION_ENDED = (
    "The connection ended before the answer. A write that was sent is recorded: make the same call for its outcome"
)

SendMessage = Callable[[Json], None]
"""Queues a message for the client, without waiting for it to be delivered."""


class ClientRequest:
    """One request from a client.

    It is also the call's `Client`, and the `Peer` through which
    the rest of the proxy sends that client notifications and questions.
    """

    def __init__(self, session: "Session", message: Json, send: SendMessage, headers: Mapping[str, str] | None) -> None:
        self.session = session
        self.caller = session.caller
        """Once the request is validated, this also has the end user and the conversation that it names."""
        self.id: RequestId = message["id"]
        self.method: str = message["method"]
        self.params = member(message, "params")
        self.meta = member(self.params, "_meta")
        self.send = send
        """Sends the response, and any other message that belongs to this request."""
        self.headers = headers
        """The HTTP headers, or None on any other transport."""
        self.stateless = session.stateless or (versions.VERSION in self.meta and self.method != "initialize")
        self.capabilities = member(self.meta, versions.CAPABILITIES) if self.stateless else session.capabilities
        self.wants_progress = is_id(self.meta.get("progressToken"))
        self.validated = False
        """Whether it has passed the checks of its protocol version."""
        self.may_write = False
        """Whether it may be a write. If so, the ledger must learn at once when the client disconnects."""
        self.pending = True
        """True until it is answered or cancelled."""
        self.pause_stream: Callable[[], None] | None = None
        """Ends the HTTP response so that the client reconnects for the rest. None if the client cannot resume."""
        self.departure: clients.Departure | None = None
        """Why the client cancelled it, if it has."""
        self._arrived = time.monotonic()

    @property
    def waited(self) -> float:
        return time.monotonic() - self._arrived

    @property
    def unproven_name(self) -> str | None:
        if not self.stateless:
            return clients.unproven_name(self.session.client_info, self.session.name)
        if self.headers is not None:
            return None  # On stateless HTTP a client gives up by closing the response, which the proxy sees.
        return clients.unproven_name(member(self.meta, versions.CLIENT_INFO), self.session.name)

    def forwarded_params(self, *dropped: str) -> Json:
        """Return the parameters to send to a server, without those in `dropped` and those meant for the proxy.

        The protocol version stays in `_meta`, because it decides in which era the request is sent on.
        """
        params = without(self.params, "_meta", "task", *dropped)
        meta = {name: value for name, value in self.meta.items() if not name.startswith(("progressToken", "onceward/"))}
        return {**params, "_meta": meta} if meta else params

    async def ask(self, requests: Json) -> Json:
        return await self.session.ask(requests, self.send if self.pending else self.session.send)

    def notify(self, method: str, params: Json) -> None:
        if not self.pending:
            return
        if method == PROGRESS:
            if self.wants_progress:
                self.send(notification(method, {**params, "progressToken": self.meta["progressToken"]}))
        elif method == RELEASED:
            if self.pause_stream:
                self.pause_stream()
        elif method != versions.LOG or self._wants_log(params):
            self.send(notification(method, params))

    def _wants_log(self, params: Json) -> bool:
        level = self.meta.get(versions.LOG_LEVEL) if self.stateless else self.session.log_level
        return versions.meets_log_level(params, level)


class RunningRequest(NamedTuple):
    request: ClientRequest
    task: asyncio.Task[None]


class MessageHandler(Protocol):
    """What a session hands its client's messages to. `Dispatcher` implements it."""

    async def answer(self, request: ClientRequest) -> Json:
        """Return the request's result, or raise `RpcError`."""

    def handle_notification(self, method: str, params: Json) -> None: ...

    def session_closed(self, session: "Session") -> None: ...


def _drop_tracebacks(error: BaseException | None) -> None:
    """Let go of the frames that an exception has passed through, which hold a request's arguments.

    A frame often leads back to the exception, through a task or a local variable. Such a cycle stays in memory until
    the next garbage collection, and Python schedules those by the number of objects, however large they are.
    """
    while error:
        error.__traceback__ = None
        error = error.__context__


class Session:
    """Runs each of a client's requests in a task, and matches the client's responses to our own requests."""

    def __init__(self, handler: MessageHandler, caller: Caller, send: SendMessage, *, stateless: bool = False) -> None:
        self._handler = handler
        self.caller = caller
        self.send = send
        """Sends a message that belongs to no request."""
        self.stateless = stateless
        """Whether it takes only requests of the stateless era. Otherwise it takes those of both eras."""
        self.name = None if stateless else secrets.token_hex(6)
        """The name under which the ledger records this session."""
        self.version: str | None = None
        """The protocol version agreed in the handshake, or None before it."""
        self.client_info: Json = {}
        self.capabilities: Json = {}
        self.log_level = "debug"
        self.running: dict[RequestId, RunningRequest] = {}
        self._question_ids = itertools.count(1)
        self._awaited_responses: dict[RequestId, asyncio.Future[Json]] = {}
        self._closed = False

    def split_batch(self, message: Any) -> list[Any]:
        """Return the messages of a batch that this session may send. Anything else comes back as a list of one."""
        is_allowed_batch = type(message) is list and self.version == BATCHING_VERSION and 0 < len(message) <= MAX_BATCH
        return list(message) if is_allowed_batch else [message]

    def receive(
        self, message: Any, send: SendMessage | None = None, headers: Mapping[str, str] | None = None
    ) -> RunningRequest | None:
        """Handle one message as the parser gave it, and return the request that it started, if any.

        The response, and anything else that belongs to this message, goes to `send`.
        """
        send = send or self.send
        if error := error_if_malformed(message):
            if is_unreadable_response(message):
                self._handle_response(failure(message.id, INTERNAL_ERROR, f"The client's answer {message.problem}"))
            send(error)
        elif "method" not in message:
            self._handle_response(message)
        elif "id" not in message:
            self._handle_notification(message["method"], member(message, "params"))
        elif message["id"] in self.running:
            send(failure(message["id"], INVALID_REQUEST, "A request with this `id` is still running."))
        elif len(self.running) >= MAX_IN_FLIGHT:
            send(failure(message["id"], INTERNAL_ERROR, f"{MAX_IN_FLIGHT} requests are running. Nothing was run."))
        else:
            return self._start(ClientRequest(self, message, send, headers))
        return None

    def _start(self, request: ClientRequest) -> RunningRequest:
        running = RunningRequest(request, asyncio.create_task(self._respond(request)))
        self.running[request.id] = running
        memory_lease.share(running.task)
        return running

    async def _respond(self, request: ClientRequest) -> None:
        try:
            response = {"jsonrpc": "2.0", "id": request.id, "result": await self._handler.answer(request)}
        except RpcError as problem:
            response = {"jsonrpc": "2.0", "id": request.id, "error": problem.error}
            _drop_tracebacks(problem)
        except asyncio.CancelledError as cancellation:
            _drop_tracebacks(cancellation)
            raise
        except Exception as error:
            log.exception("Could not answer a request")
            _drop_tracebacks(error)
            response = failure(request.id, INTERNAL_ERROR, "Onceward failed on this request; its log says why.")
        if request.pending:
            request.pending = False
            del self.running[request.id]
            request.send(response)

    def cancel(self, request_id: RequestId, *, respond: bool = False) -> None:
        """Stop working on a request. Set `respond` if the client did not ask for this and still expects a response."""
        running = self.running.pop(request_id, None)
        if running is None:
            return
        request = running.request
        request.pending = False
        running.task.cancel()
        if not respond:
            return
        if request.method == "subscriptions/listen":
            # A subscription that the server ends has a result, not an error.
            result = {"resultType": "complete", "_meta": {versions.SUBSCRIPTION: request_id}}
            request.send({"jsonrpc": "2.0", "id": request_id, "result": result})
        else:
            request.send(failure(request_id, INTERNAL_ERROR, _CONNECTION_ENDED))

    def _handle_notification(self, method: str, params: Json) -> None:
        if method != CANCELLED:
            self._handler.handle_notification(method, params)
        elif is_id(params.get("requestId")) and (running := self.running.get(params["requestId"])):
            running.request.departure = clients.departure(params.get("reason"))
            self.cancel(params["requestId"])

    def _handle_response(self, response: Json) -> None:
        if not is_id(response.get("id")):
            return
        awaited = self._awaited_responses.get(response["id"])
        if awaited and not awaited.done():
            awaited.set_result(response)

    async def ask(self, requests: Json, send: SendMessage) -> Json:
        """Send named requests to a client of the handshake era, one at a time, and return its results by name."""
        if self.version is None:
            raise CannotAsk("The client cannot be asked now")
        check_askable(requests, self.capabilities)
        return {name: await self._ask_one(question, send) for name, question in requests.items()}

    async def _ask_one(self, question: Json, send: SendMessage) -> Json:
        if self._closed:
            raise CannotAsk("The client has left")
        params = member(question, "params")
        if params.get("mode") == "url":
            # The handshake era requires an id on a URL elicitation, and a stateless server gives none.
            question = {**question, "params": {"elicitationId": secrets.token_hex(8), **params}}
        question_id = next(self._question_ids)
        awaited = self._awaited_responses[question_id] = asyncio.get_running_loop().create_future()
        send({**question, "jsonrpc": "2.0", "id": question_id})
        try:
            response = await awaited
        except asyncio.CancelledError:
            self.send(notification(CANCELLED, {"requestId": question_id}))
            raise
        finally:
            del self._awaited_responses[question_id]
        result = response.get("result")
        if type(result) is not dict:
            raise Declined({"code": INTERNAL_ERROR, "message": "The client gave no answer"} | member(response, "error"))
        return result

    async def drain(self, timeout: float) -> None:
        """Wait for the running requests to finish, except for subscriptions, which never end by themselves."""
        tasks = [task for request, task in self.running.values() if request.method != "subscriptions/listen"]
        if tasks:
            await asyncio.wait(tasks, timeout=timeout)

    def close(self) -> None:
        self._closed = True
        for request_id in list(self.running):
            self.cancel(request_id, respond=True)
        for question_id in self._awaited_responses:
            self._handle_response(failure(question_id, INTERNAL_ERROR, "The client has left"))
        self._handler.session_closed(self)
