"""One attempt in the air: the send, its timeout, its questions, and the record of what became of it."""

import asyncio
import logging

from onceward.capabilities.catalog import Listed
from onceward.capabilities.downstream import PROGRESS, CannotAsk
from onceward.policy import guards, outcomes
from onceward.policy.callers import Caller
from onceward.policy.outcomes import Verdict
from onceward.policy.replies import Answered, Reply, Silent
from onceward.policy.steps import Intent, Step, call_variables
from onceward.policy.terms import Terms
from onceward.policy.values import Json
from onceward.runtime.core import Core
from onceward.store import attempts, questions
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)

# How long after its timeout an attempt's reply is still listened for.
LATE_REPLY = 6 * 3600
TOKEN_LENGTH = 32
Stamp = tuple[float, float]


def stamp(core: Core) -> Stamp:
    """Taken before the commit that allows a send. The wall clock can jump; the other stops while a laptop sleeps."""
    return core.store.clock(), asyncio.get_running_loop().time()


class Flight:
    """To the downstream, it stands for the step's caller."""

    stateless = False
    wants_progress = True

    def __init__(self, core: Core, tool: Listed, terms: Terms, step: Step, intent: Intent, allowed: Stamp) -> None:
        self._core, self._tool, self._terms, self._step, self._intent = core, tool, terms, step, intent
        self._allowed = allowed
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._timer = self._loop.call_later(terms.contract.timeout, self._check_silence)
        self._turn: asyncio.Lock | None = None
        self._ended: str | None = None
        self._landing = False
        self._begun = False
        self._given_up = False
        self.task = core.background.spawn(self._fly())

    @property
    def caller(self) -> Caller:
        return Caller(self._step.tenant, self._step.principal)

    @property
    def capabilities(self) -> Json:
        return next((visit.peer.capabilities for visit in self._core.visits.at(self._step.id) if visit.peer), {})

    def notify(self, method: str, params: Json) -> None:
        self._heard = self._loop.time()
        self._begun |= method == PROGRESS
        for visit in self._core.visits.at(self._step.id):
            visit.notify(method, params)

    async def ask(self, requests: Json) -> Json:
        """Ask through the ledger, so that the caller may answer from any process."""
        self._begun = True
        if self._given_up:
            # The step may be found absent and sent again, so this attempt must not be led on to its write.
            raise CannotAsk("the write has timed out")
        if not requests:
            return {}
        core, step, token = self._core, self._step, self._core.token(TOKEN_LENGTH)
        self._turn = self._turn or asyncio.Lock()
        async with self._turn:
            self._heard = self._loop.time()
            # A shutdown does not wait for a person.
            core.background.owed.discard(self.task)
            try:
                if (asked := await core.store.write(questions.put, step.id, step.attempts, token, requests)) is None:
                    raise CannotAsk("no caller is waiting for this write")
                await core.visits.watch(asked, lambda later: later.question != token)
                answer = await core.store.write(questions.collect, token)
            except StoreError as error:
                raise CannotAsk(str(error)) from error
            finally:
                self._heard = self._loop.time()
                if not self.task.done():
                    core.background.owed.add(self.task)
        if "responses" not in answer:
            raise CannotAsk(answer["error"])
        responses: Json = answer["responses"]
        return responses

    def cancel(self, reason: str) -> None:
        """Stop waiting, and tell the downstream so."""
        if not self._landing:
            self._ended = reason
            self.task.cancel()

    async def _fly(self) -> None:
        step, intent = self._step, self._intent
        params = intent.params | {"name": step.tool, "arguments": intent.arguments}
        telemetry = self._core.telemetry
        span = telemetry.begin_attempt(step, params) if telemetry else None
        reply: Reply
        try:
            reply = await self._tool.server.request(
                "tools/call", params, tenant=step.tenant, peer=self, may_send=self._in_time
            )
        except asyncio.CancelledError:
            if self._ended is None:
                raise
            self.task.uncancel()
            reply = Silent(self._ended)
        except Exception as error:
            log.exception("sending step %s failed", step.id)
            reply = Silent(f"the proxy failed during the send ({type(error).__name__})")
        finally:
            self._landing = True
            self._timer.cancel()
        self._core.background.owed.add(self.task)
        scope = call_variables(intent.arguments, step.key, step)
        verdict = outcomes.classify(reply, self._terms.contract, step.tool, scope, paused=self._begun)
        if telemetry and span:
            telemetry.end_attempt(span, step, verdict)
        await self._record(verdict, reply if isinstance(reply, Answered) else None)

    def _in_time(self) -> bool:
        wall, steady = self._allowed
        return max(self._core.store.clock() - wall, self._loop.time() - steady) <= guards.send_window(self._terms)

    def _check_silence(self) -> None:
        core, step, timeout = self._core, self._step, self._terms.contract.timeout
        if (left := self._heard + timeout - self._loop.time()) > 0.01:
            self._timer = self._loop.call_later(left, self._check_silence)
            core.background.insist(attempts.extend, step.id, step.attempts, left)
        else:
            self._given_up = True
            self._timer = self._loop.call_later(LATE_REPLY, self.cancel, "no late reply came")
            core.background.owed.discard(self.task)
            core.background.spawn(self._record(outcomes.silence(f"no reply for {timeout:g} s"), None))

    async def _record(self, verdict: Verdict, reply: Answered | None) -> None:
        core, step = self._core, self._step
        core.breaker.observe(step.route, verdict)
        author = next((visit for visit in core.visits.at(step.id) if visit.author), None)
        if author:
            author.reply = reply
        record = (step, verdict, reply, core.random.random())
        try:
            await core.store.write(attempts.record, *record, author.waiter if author else None)
        except StoreError:
            if author:
                author.unrecorded = verdict
                author.signal.wake()
            await core.background.insist(attempts.record, *record)
