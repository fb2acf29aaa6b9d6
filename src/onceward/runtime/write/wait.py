"""A caller's wait for its step: putting questions to it, and answering when waiting longer cannot help."""

import asyncio
from collections.abc import Callable

from onceward.capabilities.client_profile import unaskable
from onceward.capabilities.interfaces import PROGRESS, CannotAsk, Peer
from onceward.common.values import Json
from onceward.lifecycle import approvals, elicitations, waiters
from onceward.lifecycle.waiters import StepReport
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.runtime import answers, notices
from onceward.runtime.services import Services
from onceward.runtime.write import approval_form
from onceward.runtime.write.attempt import TOKEN_LENGTH
from onceward.runtime.write.sender import Sender
from onceward.runtime.write.waiters import Waiter
from onceward.store.tx import StoreError

HEARTBEAT = 5.0


class Waiting:
    def __init__(self, services: Services, sender: Sender) -> None:
        self._services, self._sender = services, sender

    async def attend(
        self, waiter: Waiter, patience: float, *, form: approvals.Answer | None = None, polling: bool = False
    ) -> Answered:
        """Stay with a step that has this visit among its waiters, and answer for it.

        `patience` bounds the time that it spends not running. `form` is the answer that an approval form has had.
        A `polling` caller is asked nothing, waits for an approval too, and waits no longer than `patience` at all.
        """
        if waiter.waiter_id not in waiter.step.waiters:
            patience, polling = 0, True
        self._services.waiters.add(waiter)
        try:
            return await self._attend(waiter, patience, form, polling)
        except StoreError:
            self.leave(waiter.waiter_id, waiter.step.id, cancels=not polling)
            return answers.about(
                self._services, StepReport(waiter.step, self._services.store.clock()), repeat=not waiter.author
            )
        except BaseException:
            self.leave(waiter.waiter_id, waiter.step.id, cancels=not polling)
            raise
        finally:
            self._services.waiters.remove(waiter)

    def leave(self, waiter_id: str, step_id: str | None, *, cancels: bool = False) -> None:
        """`cancels` says that the write itself was cancelled, and not a look at it."""
        # Not in the task: a reworded retry may be right behind the cancellation.
        left = self._services.background.write_until_committed(waiters.leave, waiter_id, step_id)

        async def leave() -> None:
            if (step := await left) and cancels:
                self._sender.abandoned(step)

        self._services.background.spawn(leave())

    async def _attend(self, waiter: Waiter, patience: float, form: approvals.Answer | None, polling: bool) -> Answered:
        services, loop = self._services, asyncio.get_running_loop()
        peer = None if polling else waiter.peer
        while True:
            step, now = waiter.step, services.store.clock()
            if (
                waiter.reply
                and step.confirmed_attempt
                and not waiter.reply.is_error
                and waiter.waiter_id not in step.waiters
            ):
                return answers.succeeded(waiter.reply, step.summary())
            if waiter.unrecorded:
                services.background.write_until_committed(waiters.record_answer, step.id, waiter.waiter_id)
                return answers.unrecorded(step, waiter.unrecorded, waiter.reply)
            if peer and step.question:
                if handed := await self._put_question(waiter, peer, step.question):
                    return handed
            elif peer and step.state == "planned" and form is None:
                if isinstance(outcome := await self._put_form(waiter, peer), Answered):
                    return outcome
                form = outcome
            elif (pause := _pause(step, now, patience, polling)) is None:
                break
            elif _running(step, now) and not polling:
                await waiter.signal.sleep(pause)
            else:
                began = loop.time()
                await self._sleep(waiter, pause)
                patience -= loop.time() - began
        report = await self._tell(waiter)
        return answers.about(services, report, repeat=not waiter.author, declined=form == "no")

    async def _tell(self, waiter: Waiter) -> StepReport:
        told = await self._services.store.write(
            waiters.record_answer, waiter.step.id, waiter.waiter_id, replay=waiter.replay
        )
        return told or StepReport(waiter.step, self._services.store.clock())

    async def _sleep(self, waiter: Waiter, seconds: float) -> None:
        if not _running(waiter.step, self._services.store.clock()):
            waiter.notify(PROGRESS, {"message": notices.waiting(waiter.step)})
        await waiter.signal.sleep(min(seconds, HEARTBEAT))

    async def _put_form(self, waiter: Waiter, peer: Peer) -> approvals.Answer | Answered:
        services, step = self._services, waiter.step
        if (
            requests := await services.store.read(
                approval_form.build, step, peer.capabilities, services.config.link_to(step.id)
            )
        ) is None:
            return "none"
        if peer.stateless:
            await services.store.write(elicitations.put_form, step, token := services.token(TOKEN_LENGTH), requests)
            await self._tell(waiter)
            return answers.input_required(requests, token)
        answer = await self._ask(waiter, peer, requests, lambda later: later.state == "planned")
        resumed = await services.store.write(approvals.answer_form, step.id, step.approval, answer.get("responses"))
        if resumed is None or resumed.answer is None:
            return "none"
        waiter.update(resumed.step)
        waiter.author |= resumed.answer == "yes"
        return resumed.answer

    async def _put_question(self, waiter: Waiter, peer: Peer, token: str) -> Answered | None:
        services = self._services
        question = await services.store.read(elicitations.get, token)
        requests = question.requests if question and question.answer is None else None
        if requests is not None and peer.stateless and not unaskable(requests, peer.capabilities):
            await self._tell(waiter)
            return answers.input_required(requests, token)
        if requests is not None:
            answer = await self._ask(waiter, peer, requests, lambda later: later.question == token)
            await services.store.write(elicitations.answer, waiter.step.id, token, answer)
        if waiter.step.question == token:
            await waiter.signal.sleep(HEARTBEAT)
        return None

    async def _ask(self, waiter: Waiter, peer: Peer, requests: Json, still: Callable[[Step], bool]) -> Json:
        """Ask the caller, for as long as the question stands."""
        asking = asyncio.ensure_future(peer.ask(requests))
        asking.add_done_callback(waiter.signal.wake)
        try:
            while not asking.done() and still(waiter.step):
                await self._sleep(waiter, HEARTBEAT)
            return {"responses": asking.result()} if asking.done() else {"error": "it was answered elsewhere"}
        except CannotAsk as error:
            return {"error": str(error)}
        finally:
            asking.cancel()


def _running(step: Step, now: float) -> bool:
    """Past its due time a send is stalled, and waiting for it takes patience like any other wait."""
    return step.owner is not None and step.task in ("send", "time_out") and now < (step.due or 0)


def _pause(step: Step, now: float, patience: float, polling: bool) -> float | None:
    """How long to wait for the step's next change, or None to answer now."""
    if step.final or step.due is None:
        return None
    if polling:
        return patience if patience > 0 and not step.question else None
    if _running(step, now):
        return step.due - now
    if step.state == "planned" or patience <= 0:
        return None
    return patience if step.owner or step.waiting_for_limit or step.due - now < patience else None
