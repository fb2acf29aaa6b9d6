"""One attempt in the air: the send, its timeout, its questions, and the record of what became of it."""

import asyncio
import logging

from onceward.capabilities.catalog import Tool
from onceward.capabilities.interfaces import PROGRESS, CannotAsk
from onceward.common.values import Json
from onceward.lifecycle import attempts, elicitations
from onceward.policy import outcomes, send_checks
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.replies import Answered, Reply, Silent
from onceward.policy.step import Intent, Step, call_variables
from onceward.runtime.services import Services
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)

# How long after its timeout an attempt's reply is still listened for.
LATE_REPLY = 6 * 3600
TOKEN_LENGTH = 32
Stamp = tuple[float, float]


def stamp(services: Services) -> Stamp:
    """Taken before the commit that allows a send. The wall clock can jump; the other stops while a laptop sleeps."""
    return services.store.clock(), asyncio.get_running_loop().time()


class Attempt:
    """To the downstream, it stands for the step's caller."""

    stateless = False
    wants_progress = True

    def __init__(
        self, services: Services, tool: Tool, contract: ResolvedContract, step: Step, intent: Intent, allowed: Stamp
    ) -> None:
        self._services, self._tool, self._contract, self._step, self._intent = services, tool, contract, step, intent
        self._allowed = allowed
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._timer = self._loop.call_later(contract.timeout, self._check_silence)
        self._turn: asyncio.Lock | None = None
        self._ended: str | None = None
        self._landing = False
        self._begun = False
        self._given_up = False
        self.task = services.background.spawn(self._fly())

    @property
    def caller(self) -> Caller:
        return Caller(self._step.tenant, self._step.principal)

    @property
    def capabilities(self) -> Json:
        return next(
            (waiter.peer.capabilities for waiter in self._services.waiters.at(self._step.id) if waiter.peer), {}
        )

    def notify(self, method: str, params: Json) -> None:
        self._heard = self._loop.time()
        self._begun |= method == PROGRESS
        for waiter in self._services.waiters.at(self._step.id):
            waiter.notify(method, params)

    async def ask(self, requests: Json) -> Json:
        """Ask through the ledger, so that the caller may answer from any process."""
        self._begun = True
        if self._given_up:
            # The step may be found absent and sent again, so this attempt must not be led on to its write.
            raise CannotAsk("the write has timed out")
        if not requests:
            return {}
        services, step, token = self._services, self._step, self._services.token(TOKEN_LENGTH)
        self._turn = self._turn or asyncio.Lock()
        async with self._turn:
            self._heard = self._loop.time()
            # A shutdown does not wait for a person.
            services.background.awaited_at_shutdown.discard(self.task)
            try:
                if (
                    asked := await services.store.write(elicitations.put, step.id, step.attempts, token, requests)
                ) is None:
                    raise CannotAsk("no caller is waiting for this write")
                await services.waiters.watch(asked, lambda later: later.question != token)
                answer = await services.store.write(elicitations.collect, token)
            except StoreError as error:
                raise CannotAsk(str(error)) from error
            finally:
                self._heard = self._loop.time()
                if not self.task.done():
                    services.background.awaited_at_shutdown.add(self.task)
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
        telemetry = self._services.telemetry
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
        self._services.background.awaited_at_shutdown.add(self.task)
        scope = call_variables(intent.arguments, step.key, step)
        verdict = outcomes.classify(reply, self._contract, step.tool, scope, paused=self._begun)
        if telemetry and span:
            telemetry.end_attempt(span, step, verdict)
        await self._record(verdict, reply if isinstance(reply, Answered) else None)

    def _in_time(self) -> bool:
        wall, steady = self._allowed
        return max(self._services.store.clock() - wall, self._loop.time() - steady) <= send_checks.send_window(
            self._contract
        )

    def _check_silence(self) -> None:
        services, step, timeout = self._services, self._step, self._contract.timeout
        if (left := self._heard + timeout - self._loop.time()) > 0.01:
            self._timer = self._loop.call_later(left, self._check_silence)
            services.background.write_until_committed(attempts.extend, step.id, step.attempts, left)
        else:
            self._given_up = True
            self._timer = self._loop.call_later(LATE_REPLY, self.cancel, "no late reply came")
            services.background.awaited_at_shutdown.discard(self.task)
            services.background.spawn(self._record(outcomes.silence(f"no reply for {timeout:g} s"), None))

    async def _record(self, verdict: AttemptOutcome, reply: Answered | None) -> None:
        services, step = self._services, self._step
        services.breaker.observe(step.route, verdict)
        author = next((waiter for waiter in services.waiters.at(step.id) if waiter.author), None)
        if author:
            author.reply = reply
        record = (step, verdict, reply, services.random.random())
        try:
            await services.store.write(attempts.record, *record, author.waiter_id if author else None)
        except StoreError:
            if author:
                author.unrecorded = verdict
                author.signal.wake()
            await services.background.write_until_committed(attempts.record, *record)
