"""Waiting with a caller for its step, and answering when the step has ended or waiting longer cannot help."""

import asyncio
from collections.abc import Callable

from onceward.capabilities.client_profile import unaskable
from onceward.capabilities.interfaces import PROGRESS, CannotAsk, Peer
from onceward.common.values import Json
from onceward.lifecycle import approvals, elicitations, waiters
from onceward.lifecycle.waiters import StepReport
from onceward.policy.conversations import may_see_neighbours
from onceward.policy.kinds.kind import HARMLESS_KINDS
from onceward.policy.replies import Answered
from onceward.policy.step import SLOW_ANSWER, Step
from onceward.runtime import answers, notices
from onceward.runtime.calls import Client
from onceward.runtime.services import Services
from onceward.runtime.waiters import Waiter
from onceward.runtime.write import approval_form
from onceward.runtime.write.attempt import QUESTION_TOKEN_LENGTH
from onceward.runtime.write.sender import Sender
from onceward.store.tables import questions
from onceward.store.tx import StoreError

# A caller whose step is not running gets a progress notification this often, so that its client does not time out.
HEARTBEAT_SECONDS = 5.0


class Responder:
    """Gives each `Waiter` its answer. On the way it shows the caller approval forms and the downstream's questions.

    It sends nothing downstream, and only follows what the ledger says of the step.
    """

    def __init__(self, services: Services, sender: Sender) -> None:
        self._services = services
        self._sender = sender

    async def wait_and_answer(
        self, waiter: Waiter, max_wait: float, *, form_answer: approvals.Answer | None = None, polling: bool = False
    ) -> Answered:
        """Wait for a step that the ledger has added this waiter to, and return the caller's result.

        `max_wait` limits the seconds spent while no attempt is running, such as in a backoff. A running attempt has
        its own timeout. `form_answer` is what the caller has already answered to the approval form; with None, the
        form is still to be shown.

        A `polling` caller only wants to know the step's status. It is asked nothing, it also waits for an approval,
        and `max_wait` limits its whole wait.
        """
        if waiter.waiter_id not in waiter.step.waiters:
            # The step had too many waiters to take this one, so it is answered at once.
            max_wait = 0
            polling = True
        self._services.waiters.add(waiter)
        timer = self._watch_for_long_wait(waiter)
        try:
            return await self._wait(waiter, max_wait, form_answer, polling)
        except StoreError:
            self.leave(waiter.waiter_id, waiter.step.id, waiter.client, owns_write=not polling)
            return answers.about(self._services, self._last_known(waiter), repeat=not waiter.is_author)
        except BaseException:
            self.leave(waiter.waiter_id, waiter.step.id, waiter.client, owns_write=not polling)
            raise
        finally:
            self._services.waiters.remove(waiter)
            if timer:
                timer.cancel()

    def _watch_for_long_wait(self, waiter: Waiter) -> asyncio.TimerHandle | None:
        """Tell the ledger once a client that is not known to cancel has waited long enough to have given up."""
        client = waiter.client
        name = client.unproven_name if client else None
        if client is None or name is None or waiter.step.kind in HARMLESS_KINDS:
            return None
        write = self._services.background.write_until_committed
        seconds_left = SLOW_ANSWER - client.waited
        return self._services.loop.call_later(seconds_left, write, waiters.note_long_wait, waiter.step.id, name)

    def leave(self, waiter_id: str, step_id: str | None, client: Client | None, *, owns_write: bool) -> None:
        """Record that a caller left with no answer. `step_id` is None if it left before it learned of its step.

        `owns_write` says that the caller gave up the write itself, and not just a request for its status.
        """
        stopped = owns_write and client is not None and client.departure == "stop"
        # The write is queued here and not in the task below, so that it commits before the caller's retry is admitted.
        recorded = self._services.background.write_until_committed(waiters.leave, waiter_id, step_id, stopped=stopped)

        async def forward_cancellation() -> None:
            step = await recorded
            if step and step_id and owns_write:
                self._sender.forward_cancellation(step, stopped=stopped)

        self._services.background.spawn(forward_cancellation())

    async def _wait(
        self, waiter: Waiter, max_wait: float, form_answer: approvals.Answer | None, polling: bool
    ) -> Answered:
        services = self._services
        peer_to_ask = None if polling else waiter.peer
        while True:
            if result := self._result_of_own_attempt(waiter):
                return result
            step = waiter.step
            if peer_to_ask and step.question:
                if input_required := await self._relay_question(waiter, peer_to_ask, step.question):
                    return input_required
                continue
            if peer_to_ask and step.state == "planned" and form_answer is None:
                shown = await self._show_approval_form(waiter, peer_to_ask)
                if isinstance(shown, Answered):
                    return shown
                form_answer = shown
                continue

            now = services.store.clock()
            seconds = _seconds_to_wait(step, now, max_wait, polling)
            if seconds is None:
                break
            if _is_running(step, now) and not polling:
                await waiter.signal.sleep(seconds)
            else:
                began = services.loop.time()
                await self._sleep_with_heartbeat(waiter, seconds)
                max_wait -= services.loop.time() - began
        report = await self._record_answer(waiter)
        if not (waiter.peer and may_see_neighbours(waiter.peer.caller, report.step)):
            report = report._replace(also_pending=())
        return answers.about(
            services, report, repeat=not waiter.is_author, declined=form_answer == "no", key=waiter.key
        )

    def _result_of_own_attempt(self, waiter: Waiter) -> Answered | None:
        """The answer, if an attempt in this process has left one that needs no further wait for the ledger."""
        step, reply = waiter.step, waiter.reply
        # This is the usual end of a write: the commit that confirmed the step also noted this waiter as answered.
        if reply and step.confirmed_attempt and not reply.is_error and waiter.waiter_id not in step.waiters:
            return answers.succeeded(reply, step.summary())
        if waiter.unrecorded_outcome:
            self._services.background.write_until_committed(waiters.record_answer, step.id, waiter.waiter_id)
            return answers.unrecorded(step, waiter.unrecorded_outcome, reply)
        return None

    async def _record_answer(self, waiter: Waiter) -> StepReport:
        """Note in the ledger that this caller is being answered, and return what to tell it."""
        report = await self._services.store.write(
            waiters.record_answer,
            waiter.step.id,
            waiter.waiter_id,
            replay=waiter.is_replay,
            slow_client=waiter.slow_client,
        )
        return report or self._last_known(waiter)

    def _last_known(self, waiter: Waiter) -> StepReport:
        return StepReport(waiter.step, self._services.store.clock())

    async def _sleep_with_heartbeat(self, waiter: Waiter, seconds: float) -> None:
        """Tell the caller what its step is waiting for, and sleep until a change or the next heartbeat."""
        if not _is_running(waiter.step, self._services.store.clock()):
            waiter.notify(PROGRESS, {"message": notices.waiting(waiter.step)})
        await waiter.signal.sleep(min(seconds, HEARTBEAT_SECONDS))

    async def _show_approval_form(self, waiter: Waiter, peer: Peer) -> approvals.Answer | Answered:
        """Return the user's answer to the form. A stateless client gets a result with the form, and calls again."""
        services, step = self._services, waiter.step
        console_url = services.config.link_to(step.id)
        requests = await services.store.read(approval_form.build, step, peer.caller, peer.capabilities, console_url)
        if requests is None:
            return "none"
        if peer.stateless:
            token = services.token(QUESTION_TOKEN_LENGTH)
            await services.store.write(approvals.offer_form, step, token, requests)
            await self._record_answer(waiter)
            return answers.input_required(requests, token)
        answer = await self._ask(waiter, peer, requests, still_open=lambda later: later.state == "planned")
        resumed = await services.store.write(approvals.answer_form, step.id, step.approval, answer.get("responses"))
        if resumed is None or resumed.answer is None:
            return "none"
        waiter.update(resumed.step)
        if resumed.answer == "yes":
            # This call set the write going, so its result must not be presented as that of a repeat.
            waiter.is_author = True
        return resumed.answer

    async def _relay_question(self, waiter: Waiter, peer: Peer, token: str) -> Answered | None:
        """Put the downstream's question to the caller. A stateless client gets a result with it, and calls again."""
        store = self._services.store
        question = await store.read(questions.get, token)
        if question and question.answer is None:
            requests = question.requests
            if peer.stateless and not unaskable(requests, peer.capabilities):
                await self._record_answer(waiter)
                return answers.input_required(requests, token)
            answer = await self._ask(waiter, peer, requests, still_open=lambda later: later.question == token)
            await store.write(elicitations.answer, waiter.step.id, token, answer)
        if waiter.step.question == token:
            # The question has been answered, but the new version of the step has not reached this waiter yet.
            await waiter.signal.sleep(HEARTBEAT_SECONDS)
        return None

    async def _ask(self, waiter: Waiter, peer: Peer, requests: Json, still_open: Callable[[Step], bool]) -> Json:
        """Ask the caller for as long as the question is open. The result has either `responses` or an `error`."""
        asking = asyncio.ensure_future(peer.ask(requests))
        asking.add_done_callback(waiter.signal.wake)
        try:
            while not asking.done() and still_open(waiter.step):
                await self._sleep_with_heartbeat(waiter, HEARTBEAT_SECONDS)
            return {"responses": asking.result()} if asking.done() else {"error": "it was answered elsewhere"}
        except CannotAsk as error:
            return {"error": str(error)}
        finally:
            asking.cancel()


def _is_running(step: Step, now: float) -> bool:
    """Whether some process is sending the step. A send that is past its due time has stalled, and does not count."""
    return step.owner is not None and step.task in ("send", "time_out") and now < (step.due or 0)


def _seconds_to_wait(step: Step, now: float, max_wait: float, polling: bool) -> float | None:
    """How long to wait for the step's next change, or None to answer the caller now."""
    if step.final or step.due is None:
        # Nothing more will happen to it by itself.
        return None
    if polling:
        return max_wait if max_wait > 0 and not step.question else None
    if _is_running(step, now):
        return step.due - now
    if step.state == "planned" or max_wait <= 0:
        return None
    may_change_in_time = step.owner or step.waiting_for_limit or step.due - now < max_wait
    return max_wait if may_change_in_time else None
