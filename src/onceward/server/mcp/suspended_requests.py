"""Lets a server of the handshake era ask a stateless client, which takes no requests.

The server's request stays open here while the client is answered `input_required`, and the client's repeat of its
request picks it up again. Writes do not come here: their questions are kept in the ledger.
"""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from onceward.capabilities.client_profile import check_askable
from onceward.capabilities.interfaces import CannotAsk, Peer
from onceward.common.values import Json, fingerprint
from onceward.protocol.jsonrpc import INVALID_PARAMS, member
from onceward.runtime import memory_lease
from onceward.server.mcp.request import ClientRequest, RpcError

Work = Callable[[ClientRequest, Peer], Coroutine[Any, Any, Json]]

_PREFIX = "onceward-parked-"
# Seconds: long enough for a person to fill in a form.
_KEEP = 3600
_MAX_PARKED_BY_CALLER = 256
_MAX_WAITING = 16


@dataclass(slots=True)
class _Question:
    request: Json
    answer: asyncio.Future[Json]


async def _answers(requests: Json, post: Callable[[_Question], None]) -> Json:
    loop = asyncio.get_running_loop()
    questions = {name: _Question(request, loop.create_future()) for name, request in requests.items()}
    for question in questions.values():
        post(question)
    return dict(zip(questions, await asyncio.gather(*[each.answer for each in questions.values()]), strict=True))


def _subject(exchange: ClientRequest) -> str:
    return fingerprint(exchange.method, [exchange.params.get(name) or None for name in ("name", "arguments", "uri")])


class _Parked:
    """A `Peer` that outlives the request it began with."""

    stateless = True

    def __init__(self, exchange: ClientRequest, work: Work, first: list[_Question]) -> None:
        self.exchange = exchange
        self.caller = exchange.caller
        self.capabilities = exchange.capabilities
        self.wants_progress = exchange.wants_progress
        self.questions: dict[str, _Question] = {}
        self.changed = asyncio.Event()
        self._names = itertools.count(1)
        for question in first:
            self._post(question)
        self.task = asyncio.create_task(self._run(exchange, work, first))
        self.task.add_done_callback(self._ended)
        memory_lease.share(self.task)

    def _ended(self, task: asyncio.Task[Json]) -> None:
        if not task.cancelled():
            task.exception()  # Or else one that the client never comes back for would be logged as a bug.
        self.changed.set()

    async def _run(self, exchange: ClientRequest, work: Work, first: list[_Question]) -> Json:
        if first:
            await asyncio.wait([question.answer for question in first])
            await asyncio.sleep(0.05)  # The answers go out, and the server takes them in, before the request does.
        return await work(exchange, self)

    def _post(self, question: _Question) -> None:
        self.questions[f"input-{next(self._names)}"] = question
        self.changed.set()

    async def ask(self, requests: Json) -> Json:
        check_askable(requests, self.capabilities)
        return await _answers(requests, self._post)

    def notify(self, method: str, params: Json) -> None:
        self.exchange.notify(method, params)

    def unanswered(self) -> Json:
        return {name: question.request for name, question in self.questions.items() if not question.answer.done()}

    def abandon(self) -> None:
        self.task.cancel()
        for name in self.unanswered():
            self.questions[name].answer.set_exception(CannotAsk("The client did not answer"))


class SuspendedRequests:
    def __init__(self) -> None:
        self._parked: dict[str, tuple[_Parked, asyncio.TimerHandle]] = {}
        self._waiting: list[_Question] = []

    async def ask_with_next_request(self, requests: Json) -> Json:
        """For the sole client, when a question belongs to no request, as when a server starts and wants its roots."""
        self._waiting = [question for question in self._waiting if not question.answer.done()]
        if len(self._waiting) >= _MAX_WAITING:
            raise CannotAsk("Too many questions are waiting for the client")
        return await _answers(requests, self._waiting.append)

    async def run(self, exchange: ClientRequest, work: Work) -> Json:
        state = exchange.params.get("requestState")
        if isinstance(state, str) and state.startswith(_PREFIX):
            parked = self._resume(state, exchange)
        elif state is None:
            parked, self._waiting = _Parked(exchange, work, self._waiting), []
        else:
            parked = _Parked(exchange, work, [])
        try:
            while not (requests := parked.unanswered()):
                if parked.task.done():
                    return parked.task.result()
                parked.changed.clear()
                await parked.changed.wait()
        except asyncio.CancelledError:
            parked.abandon()
            raise
        return {"resultType": "input_required", "inputRequests": requests, "requestState": self._park(parked)}

    def _park(self, parked: _Parked) -> str:
        own = [state for state, (other, _) in self._parked.items() if other.caller == parked.caller]
        if len(own) >= _MAX_PARKED_BY_CALLER:
            self._take(own[0]).abandon()
        state = _PREFIX + secrets.token_urlsafe(24)
        self._parked[state] = parked, asyncio.get_running_loop().call_later(_KEEP, lambda: self._take(state).abandon())
        return state

    def _take(self, state: str) -> _Parked:
        parked, timer = self._parked.pop(state)
        timer.cancel()
        return parked

    def _resume(self, state: str, exchange: ClientRequest) -> _Parked:
        parked = self._parked[state][0] if state in self._parked else None
        if parked is None or parked.caller != exchange.caller or _subject(parked.exchange) != _subject(exchange):
            raise RpcError(INVALID_PARAMS, "This `requestState` is used, expired or not for this request.")
        self._take(state).exchange = exchange
        responses = member(exchange.params, "inputResponses")
        for name in parked.unanswered().keys() & responses.keys():
            parked.questions.pop(name).answer.set_result(responses[name])
        return parked

    def close(self) -> None:
        for state in list(self._parked):
            self._take(state).abandon()
