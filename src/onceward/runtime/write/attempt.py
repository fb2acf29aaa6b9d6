"""One attempt at a write: the request to the downstream, its timeout, and the record of how it ended."""

import asyncio
import logging

from onceward.capabilities.interfaces import PROGRESS, CannotAsk
from onceward.capabilities.tool import Tool
from onceward.common.values import Json
from onceward.lifecycle import attempts, elicitations
from onceward.policy import outcomes, send_checks
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.intent import Intent, call_variables
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.replies import Answered, NeverSent, Reply, Silent
from onceward.policy.step import Step
from onceward.runtime.services import Services
from onceward.runtime.write.send_window import ClockReading, SendWindow
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)

# An attempt that has timed out keeps listening for this many seconds, because a late reply still settles the doubt.
LATE_REPLY_SECONDS = 6 * 3600
# The length of the random token that names a question or a form. It goes to clients, so it must be unguessable.
QUESTION_TOKEN_LENGTH = 32
# A timer can fire this many seconds early, which is not worth setting another timer for.
_TIMER_TOLERANCE = 0.01


class Attempt:
    """Sends one `tools/call` for an attempt that the ledger has committed, and records its outcome.

    Making an `Attempt` starts it, as a background task that does not depend on any caller. It is also the `Peer` of
    its request: the downstream's progress and questions come here, and go on to whichever callers are waiting.
    """

    stateless = False
    wants_progress = True

    def __init__(
        self,
        services: Services,
        tool: Tool,
        contract: ResolvedContract,
        step: Step,
        intent: Intent,
        allowed_at: ClockReading,
    ) -> None:
        self._services = services
        self._tool = tool
        self.contract = contract
        self._step = step
        self.caller = step.caller
        self._intent = intent
        window_seconds = send_checks.send_window(contract)
        self._window = SendWindow(services, step, allowed_at, window_seconds)
        self._half_window = window_seconds / 2
        self._may_have_left = False
        """The transport has been allowed to write the request's last bytes."""
        self._postponed = False
        """The request was held back because its time had passed, or because its server's process had been replaced."""
        self._loop = services.loop
        self._began = self._loop.time()
        self._last_activity = self._began
        """The timeout counts from here, so the request's departure, progress and questions restart it."""
        self._timer: asyncio.TimerHandle | None = None
        """It calls `_at_half_window`, and after that `_check_timeout`."""
        self._question_lock: asyncio.Lock | None = None
        """A step holds one question at a time. Few attempts have any, so the lock is made for the first."""
        self._cancel_reason: str | None = None
        self._request_ended = False
        self._tool_started = False
        """The downstream has reported progress or asked a question, so it did not turn the request away unread."""
        self._timed_out = False
        self.task = services.background.spawn(self._send_and_record())

    @property
    def capabilities(self) -> Json:
        """The capabilities of the first client that is waiting for the step, since it would get any question."""
        for waiter in self._services.waiters.for_step(self._step.id):
            if waiter.peer:
                return waiter.peer.capabilities
        return {}

    def notify(self, method: str, params: Json) -> None:
        """Pass the downstream's progress or log message on to the callers that wait in this process."""
        self._last_activity = self._loop.time()
        if method == PROGRESS:
            self._tool_started = True
        for waiter in self._services.waiters.for_step(self._step.id):
            waiter.notify(method, params)

    async def ask(self, requests: Json) -> Json:
        """Put the downstream's question to the step's caller, and return the responses. Raises `CannotAsk`."""
        self._tool_started = True
        if self._timed_out:
            # The step may be found absent and sent again, and an answer would let this attempt write as well.
            raise CannotAsk("the write has timed out")
        if not requests:
            return {}
        awaited_at_shutdown = self._services.background.awaited_at_shutdown
        self._question_lock = self._question_lock or asyncio.Lock()
        async with self._question_lock:
            self._last_activity = self._loop.time()
            # A shutdown does not wait for a person to answer.
            awaited_at_shutdown.discard(self.task)
            try:
                answer = await self._ask_through_ledger(requests)
            except StoreError as error:
                raise CannotAsk(str(error)) from error
            finally:
                self._last_activity = self._loop.time()
                if not self.task.done():
                    awaited_at_shutdown.add(self.task)
        if "responses" not in answer:
            raise CannotAsk(answer["error"])
        responses: Json = answer["responses"]
        return responses

    def cancel(self, reason: str) -> None:
        """Stop waiting for the reply, and tell the downstream so. The outcome is unknown if the request has left."""
        if not self._request_ended:
            self._cancel_reason = reason
            self.task.cancel()

    async def _ask_through_ledger(self, requests: Json) -> Json:
        """Store the question with the step, so that a caller in any process can answer it, and wait for that."""
        services, step = self._services, self._step
        token = services.token(QUESTION_TOKEN_LENGTH)
        asking = await services.store.write(elicitations.put, step.id, step.attempts, token, requests)
        if asking is None:
            raise CannotAsk("no caller is waiting for this write")
        await services.waiters.watch(asking, until=lambda later: later.question != token)
        return await services.store.write(elicitations.collect, token)

    async def _send_and_record(self) -> None:
        step, intent = self._step, self._intent
        params = intent.params | {"name": step.tool, "arguments": intent.arguments}
        telemetry = self._services.telemetry
        span = telemetry.begin_attempt(step, params) if telemetry else None
        reply: Reply
        try:
            reply = await self._request(params)
        except asyncio.CancelledError:
            if self._cancel_reason is None:
                # The process is stopping. Recovery will find the step still dispatched, and treat it as in doubt.
                raise
            self.task.uncancel()
            reply = Silent(self._cancel_reason) if self._may_have_left else NeverSent(self._cancel_reason)
        except Exception as error:
            log.exception("sending step %s failed", step.id)
            reply = Silent(f"the proxy failed during the send ({type(error).__name__})")
        finally:
            self._request_ended = True
            if self._timer:
                self._timer.cancel()
        # A shutdown waits for the outcome to be recorded, even if it had stopped waiting for the reply.
        self._services.background.awaited_at_shutdown.add(self.task)
        variables = call_variables(intent.arguments, step.key, self.caller)
        sent = outcomes.Sent(step.tool, variables, self._tool_started, intent.program_key)
        outcome = outcomes.classify(reply, self.contract, sent)
        if self._cancel_reason:
            outcome = outcome._replace(cancelled=True)
        if self._postponed and outcome.never_sent:
            outcome = outcome._replace(postponed=True)
        if telemetry and span:
            telemetry.end_attempt(span, step, outcome)
        await self._record(outcome, reply if isinstance(reply, Answered) else None)

    async def _request(self, params: Json) -> Reply:
        """Send the request. If half of its send window passes before it has left, ask for more time."""
        time_to_spare = self._window.seconds_left() - self._half_window
        if time_to_spare > 0:
            self._timer = self._loop.call_later(time_to_spare, self._at_half_window)
        else:
            # The commit itself was slow, as it is behind thousands of others.
            self._start_timeout()
            await self._window.extend()
        return await self._tool.server.request(
            "tools/call", params, tenant=self._step.tenant, peer=self, may_send=self._may_send
        )

    def _at_half_window(self) -> None:
        self._start_timeout()
        if not self._may_have_left:
            self._services.background.spawn(self._window.extend())

    def _start_timeout(self) -> None:
        seconds_left = self._began + self.contract.timeout - self._loop.time()
        self._timer = self._loop.call_later(seconds_left, self._check_timeout)

    def _may_send(self) -> bool:
        """Whether the request may still leave. The transport asks this just before its last bytes."""
        if self._cancel_reason:
            return False
        server_was_restarted = self._step.launch not in (None, self._tool.server.launch)
        if self._window.seconds_left() < 0 or server_was_restarted:
            self._postponed = True
            return False
        self._may_have_left = True
        self._last_activity = self._loop.time()
        return True

    def _check_timeout(self) -> None:
        """Extend the attempt if the downstream has been active, or else record that it has timed out."""
        background, step = self._services.background, self._step
        timeout = self.contract.timeout
        remaining = self._last_activity + timeout - self._loop.time()
        if remaining > _TIMER_TOLERANCE:
            self._timer = self._loop.call_later(remaining, self._check_timeout)
            background.write_until_committed(attempts.extend, step.id, step.attempts, remaining)
            return
        if not self._may_have_left:
            self._postponed = True
            self.cancel(f"{step.server} did not take the request within {timeout:g} s")
            return
        self._timed_out = True
        self._timer = self._loop.call_later(LATE_REPLY_SECONDS, self.cancel, "no late reply came")
        background.awaited_at_shutdown.discard(self.task)
        background.spawn(self._record(outcomes.silence(f"no reply for {timeout:g} s"), None))

    async def _record(self, outcome: AttemptOutcome, reply: Answered | None) -> None:
        """Commit the outcome. If the step's author waits here, the same commit can note that it has its answer."""
        services, step = self._services, self._step
        if not outcome.postponed:
            services.breaker.observe(step.route, outcome)
        author = services.waiters.author_of(step.id)
        if author:
            author.reply = reply
        succeeded = outcome.outcome == "success"
        jitter = 0.0 if succeeded else services.random.random()
        waiter_id, slow_client = (author.waiter_id, author.slow_client) if author else (None, None)
        # A success that a power cut takes from the ledger becomes a doubt, as if the cut had come a moment sooner. That
        # is safe, so its caller need not wait for the disk. A late success must wait, because it may be all that keeps
        # a step that was found absent from being sent again.
        may_sync_later = author is not None and succeeded and not self._timed_out
        write = services.store.write_synced_soon if may_sync_later else services.store.write
        try:
            await write(attempts.record, step, outcome, reply, jitter, waiter_id, slow_client)
        except StoreError:
            # The caller need not wait for the ledger to come back to learn what happened.
            if author:
                author.unrecorded_outcome = outcome
                author.signal.wake()
            await services.background.write_until_committed(attempts.record, step, outcome, reply, jitter)
