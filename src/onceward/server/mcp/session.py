"""JSON-RPC with one client, whatever carries it. The SDK's server runs behind it, and messages stay plain dicts."""

import asyncio
import itertools
import logging
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from onceward.capabilities.client_profile import Declined, check_askable
from onceward.capabilities.interfaces import CannotAsk
from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.protocol import versions
from onceward.protocol.jsonrpc import (
    CANCELLED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    RequestId,
    Unreadable,
    failure,
    is_id,
    member,
    notification,
)
from onceward.runtime import memory_lease
from onceward.server.mcp.request import ClientRequest, Outlet, RpcError

if TYPE_CHECKING:
    from onceward.server.mcp.dispatcher import Dispatcher

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 10_000
MAX_BATCH = 100
_BATCHING_VERSION = "2025-03-26"
CUT_OFF = (
    "The connection ended before the answer. A write that was sent is recorded: make the same call for its outcome"
)


def refusal(message: Any) -> Json | None:
    """The error for anything that is not one well-formed JSON-RPC message."""
    if isinstance(message, Unreadable):
        code = INVALID_REQUEST if message.past_limit else PARSE_ERROR
        request_id = None if message.body in ("result", "error") else message.id
        return failure(request_id, code, f"The message {message.problem}. Nothing was run.")
    if type(message) is not dict:
        batches = f"batches, of up to {MAX_BATCH}, are for MCP {_BATCHING_VERSION} only"
        return failure(None, INVALID_REQUEST, f"A message must be one JSON object; {batches}.")
    if "method" not in message and ("result" in message or "error" in message):
        return None
    if message.get("jsonrpc") != "2.0":
        problem = '`jsonrpc` must be "2.0"'
    elif type(message.get("method")) is not str:
        problem = "`method` must be a string"
    elif "id" in message and not is_id(message["id"]):
        problem = "`id` must be a string or an integer"
    elif message.get("params") is not None and type(message["params"]) is not dict:
        problem = "`params` must be an object"
    else:
        return None
    return failure(message["id"] if is_id(message.get("id")) else None, INVALID_REQUEST, f"Invalid request: {problem}.")


class Session:
    def __init__(self, front: "Dispatcher", caller: Caller, send: Outlet, *, stateless: bool = False) -> None:
        """`send` takes what belongs to no request. A `stateless` session refuses the handshake era."""
        self.front = front
        self.caller = caller
        self.send = send
        self.stateless = stateless
        self.name = None if stateless else secrets.token_hex(6)
        """What the ledger calls it."""
        self.version: str | None = None
        """Set by the handshake."""
        self.capabilities: Json = {}
        self.log_level = "debug"
        self.running: dict[RequestId, tuple[ClientRequest, asyncio.Task[None]]] = {}
        self._ids = itertools.count(1)
        self._asked: dict[RequestId, asyncio.Future[Json]] = {}
        self._closed = False

    def unbatched(self, message: Any) -> list[Any]:
        """A batch's messages, each to be answered by itself, in the one revision that has batches."""
        allowed = type(message) is list and self.version == _BATCHING_VERSION and 0 < len(message) <= MAX_BATCH
        return list(message) if allowed else [message]

    def receive(
        self, message: Any, outlet: Outlet | None = None, headers: Mapping[str, str] | None = None
    ) -> tuple[ClientRequest, asyncio.Task[None]] | None:
        """Take what `messages.parse` gave. Whatever answers or belongs to it goes to `outlet`."""
        outlet = outlet or self.send
        if error := refusal(message):
            if isinstance(message, Unreadable) and message.body in ("result", "error"):
                self._answered(failure(message.id, INTERNAL_ERROR, f"The client's answer {message.problem}"))
            outlet(error)
        elif "method" not in message:
            self._answered(message)
        elif "id" not in message:
            self._notified(message["method"], member(message, "params"))
        elif message["id"] in self.running:
            outlet(failure(message["id"], INVALID_REQUEST, "A request with this `id` is still running."))
        elif len(self.running) >= MAX_IN_FLIGHT:
            outlet(failure(message["id"], INTERNAL_ERROR, f"{MAX_IN_FLIGHT} requests are running. Nothing was run."))
        else:
            exchange = ClientRequest(self, message, outlet, headers)
            running = self.running[exchange.id] = exchange, asyncio.create_task(self._serve(exchange))
            memory_lease.share(running[1])
            return running
        return None

    async def _serve(self, exchange: ClientRequest) -> None:
        try:
            response = {"jsonrpc": "2.0", "id": exchange.id, "result": await self.front.answer(exchange)}
        except RpcError as problem:
            response = {"jsonrpc": "2.0", "id": exchange.id, "error": problem.error}
        except Exception:
            log.exception("Could not answer a request")
            response = failure(exchange.id, INTERNAL_ERROR, "Onceward failed on this request; its log says why.")
        if exchange.open:
            exchange.open = False
            del self.running[exchange.id]
            exchange.outlet(response)

    def cancel(self, request_id: RequestId, *, tell: bool = False) -> None:
        """Stop waiting for a request. A client that did not ask for this may be told."""
        if running := self.running.pop(request_id, None):
            exchange, task = running
            exchange.open = False
            task.cancel()
            if tell and exchange.method == "subscriptions/listen":
                ending = {"resultType": "complete", "_meta": {versions.SUBSCRIPTION: request_id}}
                exchange.outlet({"jsonrpc": "2.0", "id": request_id, "result": ending})
            elif tell:
                exchange.outlet(failure(request_id, INTERNAL_ERROR, CUT_OFF))

    def _notified(self, method: str, params: Json) -> None:
        if method == CANCELLED:
            if is_id(params.get("requestId")):
                self.cancel(params["requestId"])
        else:
            self.front.notified(method, params)

    def _answered(self, response: Json) -> None:
        if is_id(response.get("id")) and (answer := self._asked.get(response["id"])) and not answer.done():
            answer.set_result(response)

    async def ask(self, requests: Json, outlet: Outlet) -> Json:
        """Put `inputRequests` to a client of the handshake era, one at a time."""
        if self.version is None:
            raise CannotAsk("The client cannot be asked now")
        check_askable(requests, self.capabilities)
        return {name: await self._ask(request, outlet) for name, request in requests.items()}

    async def _ask(self, request: Json, outlet: Outlet) -> Json:
        if self._closed:
            raise CannotAsk("The client has left")
        question_id = next(self._ids)
        if (params := member(request, "params")).get("mode") == "url":
            # Only the handshake era names these.
            request = {**request, "params": {"elicitationId": secrets.token_hex(8), **params}}
        answer = self._asked[question_id] = asyncio.get_running_loop().create_future()
        outlet({**request, "jsonrpc": "2.0", "id": question_id})
        try:
            response = await answer
        except asyncio.CancelledError:
            self.send(notification(CANCELLED, {"requestId": question_id}))
            raise
        finally:
            del self._asked[question_id]
        if type(result := response.get("result")) is not dict:
            raise Declined({"code": INTERNAL_ERROR, "message": "The client gave no answer"} | member(response, "error"))
        return result

    async def finish(self, timeout: float) -> None:
        """Give the requests that will end by themselves some time to do so."""
        if tasks := [task for exchange, task in self.running.values() if exchange.method != "subscriptions/listen"]:
            await asyncio.wait(tasks, timeout=timeout)

    def close(self) -> None:
        self._closed = True
        for request_id in list(self.running):
            self.cancel(request_id, tell=True)
        for question_id in self._asked:
            self._answered(failure(question_id, INTERNAL_ERROR, "The client has left"))
        self.front.subscriptions.forget(self)
