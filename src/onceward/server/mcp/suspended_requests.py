"""Lets a server of the handshake era put questions to a stateless client.

Such a server asks by sending a request, which a stateless client cannot receive. So the proxy keeps its call to the
server open, and answers the client with `input_required`. When the client repeats its request with the answers, the
suspended call carries on.

Suspended requests live in memory. The questions of a write are not kept here but in the ledger.
"""

import asyncio
import contextlib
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
from onceward.server.mcp.errors import RpcError
from onceward.server.mcp.session import ClientRequest

Handler = Callable[[ClientRequest, Peer], Coroutine[Any, Any, Json]]
"""Returns the result of a request. It reaches the client through the `Peer`, which may outlive the request."""

# This tells our own `requestState` values from those of servers and of the ledger.
_STATE_PREFIX = "onceward-suspended-"
# A suspended request is kept for this many seconds, which is long enough for a person to fill in a form.
_KEEP_FOR = 3600
_MAX_SUSPENDED_PER_CALLER = 256
_MAX_UNATTACHED_QUESTIONS = 16


@dataclass(slots=True)
class _Question:
    request: Json
    answer: asyncio.Future[Json]


async def _post_and_wait(requests: Json, post: Callable[[_Question], None]) -> Json:
    """Post a question for each named request, and return all the answers by name."""
    loop = asyncio.get_running_loop()
    questions = [_Question(request, loop.create_future()) for request in requests.values()]
    for question in questions:
        post(question)
    answers = await asyncio.gather(*[question.answer for question in questions])
    return dict(zip(requests, answers, strict=True))


def _request_hash(request: ClientRequest) -> str:
    """Hash the parts of a request that must be the same when the client repeats it."""
    return fingerprint(request.method, [request.params.get(name) or None for name in ("name", "arguments", "uri")])


class _ResumableCall:
    """A handler that runs in a task of its own, and the `Peer` that collects its questions for the client."""

    stateless = True

    def __init__(self, request: ClientRequest, handler: Handler, earlier_questions: list[_Question]) -> None:
        """The handler starts once the client has answered `earlier_questions`."""
        self.request = request
        """The client's latest repeat of the request."""
        self.caller = request.caller
        self.capabilities = request.capabilities
        self.wants_progress = request.wants_progress
        self.questions: dict[str, _Question] = {}
        self.changed = asyncio.Event()
        """Set when there is a new question, and when the handler ends."""
        self._question_numbers = itertools.count(1)
        for question in earlier_questions:
            self._post(question)
        self.task = asyncio.create_task(self._run(request, handler, earlier_questions))
        self.task.add_done_callback(self._on_done)
        memory_lease.share(self.task)

    async def _run(self, request: ClientRequest, handler: Handler, earlier_questions: list[_Question]) -> Json:
        if earlier_questions:
            await asyncio.wait([question.answer for question in earlier_questions])
            # Give the server a moment to receive and apply those answers before it gets the request.
            await asyncio.sleep(0.05)
        return await handler(request, self)

    def _on_done(self, task: asyncio.Task[Json]) -> None:
        # If the client never comes back for a failure, asyncio would log it as a bug unless it has been retrieved.
        # Retrieving a cancellation makes the task drop its traceback, which refers back to this object and would
        # keep the arguments in memory until the next garbage collection.
        with contextlib.suppress(asyncio.CancelledError):
            task.exception()
        self.changed.set()

    def _post(self, question: _Question) -> None:
        self.questions[f"input-{next(self._question_numbers)}"] = question
        self.changed.set()

    async def ask(self, requests: Json) -> Json:
        check_askable(requests, self.capabilities)
        return await _post_and_wait(requests, self._post)

    def notify(self, method: str, params: Json) -> None:
        self.request.notify(method, params)

    def unanswered(self) -> Json:
        return {name: question.request for name, question in self.questions.items() if not question.answer.done()}

    def abandon(self) -> None:
        self.task.cancel()
        for name in self.unanswered():
            self.questions[name].answer.set_exception(CannotAsk("The client did not answer"))


class SuspendedRequests:
    def __init__(self) -> None:
        self._calls: dict[str, _ResumableCall] = {}
        """The suspended calls by their `requestState`, oldest first."""
        self._expiry_timers: dict[str, asyncio.TimerHandle] = {}
        self._unattached_questions: list[_Question] = []

    async def ask_with_next_request(self, requests: Json) -> Json:
        """Ask the proxy's only client a question that belongs to no request, by attaching it to the next one.

        A server that asks for the client's roots as it starts is the usual case.
        """
        self._unattached_questions = [question for question in self._unattached_questions if not question.answer.done()]
        if len(self._unattached_questions) >= _MAX_UNATTACHED_QUESTIONS:
            raise CannotAsk("Too many questions are waiting for the client")
        return await _post_and_wait(requests, self._unattached_questions.append)

    async def run(self, request: ClientRequest, handler: Handler) -> Json:
        """Start or resume a handler. Return its result, or `input_required` as soon as it has a question."""
        state = request.params.get("requestState")
        if state is None:
            call = _ResumableCall(request, handler, self._unattached_questions)
            self._unattached_questions = []
        elif isinstance(state, str) and state.startswith(_STATE_PREFIX):
            call = self._resume(state, request)
        else:
            # The state is a server's or the ledger's, so the handler deals with it.
            call = _ResumableCall(request, handler, [])
        try:
            while not (questions := call.unanswered()):
                if call.task.done():
                    return call.task.result()
                call.changed.clear()
                await call.changed.wait()
        except asyncio.CancelledError:
            call.abandon()
            raise
        return {"resultType": "input_required", "inputRequests": questions, "requestState": self._suspend(call)}

    def _suspend(self, call: _ResumableCall) -> str:
        """Keep a call, and return the `requestState` that resumes it once."""
        # The limit is on the credential, since a caller can name any number of conversations.
        holder = call.request.session.caller
        callers_states = [state for state, other in self._calls.items() if other.request.session.caller == holder]
        if len(callers_states) >= _MAX_SUSPENDED_PER_CALLER:
            self._abandon(callers_states[0])
        state = _STATE_PREFIX + secrets.token_urlsafe(24)
        self._calls[state] = call
        self._expiry_timers[state] = asyncio.get_running_loop().call_later(_KEEP_FOR, self._abandon, state)
        return state

    def _resume(self, state: str, request: ClientRequest) -> _ResumableCall:
        call = self._calls.get(state)
        if call is None or call.caller != request.caller or _request_hash(call.request) != _request_hash(request):
            raise RpcError(INVALID_PARAMS, "This `requestState` is used, expired or not for this request.")
        self._remove(state)
        call.request = request
        responses = member(request.params, "inputResponses")
        for name in call.unanswered().keys() & responses.keys():
            call.questions.pop(name).answer.set_result(responses[name])
        return call

    def _remove(self, state: str) -> _ResumableCall:
        self._expiry_timers.pop(state).cancel()
        return self._calls.pop(state)

    def _abandon(self, state: str) -> None:
        self._remove(state).abandon()

    def close(self) -> None:
        for state in list(self._calls):
            self._abandon(state)
