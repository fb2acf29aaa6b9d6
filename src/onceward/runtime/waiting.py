"""A caller's wait for its step: putting questions to it, and answering when waiting longer cannot help."""

import asyncio
from collections.abc import Callable

from onceward.capabilities.audience import unaskable
from onceward.capabilities.downstream import PROGRESS, CannotAsk, Peer
from onceward.policy.replies import Answered
from onceward.policy.steps import Step
from onceward.policy.values import Json
from onceward.runtime import answers, forms, notices
from onceward.runtime.core import Core
from onceward.runtime.flights import TOKEN_LENGTH
from onceward.runtime.sender import Sender
from onceward.runtime.visits import Visit
from onceward.store import approvals, questions, waiters
from onceward.store.tx import StoreError
from onceward.store.waiters import Report

HEARTBEAT = 5.0


class Waiting:
    def __init__(self, core: Core, sender: Sender) -> None:
        self._core, self._sender = core, sender

    async def attend(
        self, visit: Visit, patience: float, *, form: approvals.Answer | None = None, polling: bool = False
    ) -> Answered:
        """Stay with a step that has this visit among its waiters, and answer for it.

        `patience` bounds the time that it spends not running. `form` is the answer that an approval form has had.
        A `polling` caller is asked nothing, waits for an approval too, and waits no longer than `patience` at all.
        """
        if visit.waiter not in visit.step.waiters:
            patience, polling = 0, True
        self._core.visits.add(visit)
        try:
            return await self._attend(visit, patience, form, polling)
        except StoreError:
            self.leave(visit.waiter, visit.step.id, cancels=not polling)
            return answers.about(self._core, Report(visit.step, self._core.store.clock()), repeat=not visit.author)
        except BaseException:
            self.leave(visit.waiter, visit.step.id, cancels=not polling)
            raise
        finally:
            self._core.visits.remove(visit)

    def leave(self, waiter: str, step_id: str | None, *, cancels: bool = False) -> None:
        """`cancels` says that the write itself was cancelled, and not a look at it."""
        # Not in the task: a reworded retry may be right behind the cancellation.
        left = self._core.background.insist(waiters.leave, waiter, step_id)

        async def leave() -> None:
            if (step := await left) and cancels:
                self._sender.abandoned(step)

        self._core.background.spawn(leave())

    async def _attend(self, visit: Visit, patience: float, form: approvals.Answer | None, polling: bool) -> Answered:
        core, loop = self._core, asyncio.get_running_loop()
        peer = None if polling else visit.peer
        while True:
            step, now = visit.step, core.store.clock()
            if visit.reply and step.landed and not visit.reply.is_error and visit.waiter not in step.waiters:
                return answers.succeeded(visit.reply, step.summary())
            if visit.unrecorded:
                core.background.insist(waiters.tell, step.id, visit.waiter)
                return answers.unrecorded(step, visit.unrecorded, visit.reply)
            if peer and step.question:
                if handed := await self._put_question(visit, peer, step.question):
                    return handed
            elif peer and step.state == "planned" and form is None:
                if isinstance(outcome := await self._put_form(visit, peer), Answered):
                    return outcome
                form = outcome
            elif (pause := _pause(step, now, patience, polling)) is None:
                break
            elif _running(step, now) and not polling:
                await visit.signal.sleep(pause)
            else:
                began = loop.time()
                await self._sleep(visit, pause)
                patience -= loop.time() - began
        report = await self._tell(visit)
        return answers.about(core, report, repeat=not visit.author, declined=form == "no")

    async def _tell(self, visit: Visit) -> Report:
        told = await self._core.store.write(waiters.tell, visit.step.id, visit.waiter, replay=visit.replay)
        return told or Report(visit.step, self._core.store.clock())

    async def _sleep(self, visit: Visit, seconds: float) -> None:
        if not _running(visit.step, self._core.store.clock()):
            visit.notify(PROGRESS, {"message": notices.waiting(visit.step)})
        await visit.signal.sleep(min(seconds, HEARTBEAT))

    async def _put_form(self, visit: Visit, peer: Peer) -> approvals.Answer | Answered:
        core, step = self._core, visit.step
        if (
            requests := await core.store.read(forms.build, step, peer.capabilities, core.config.link_to(step.id))
        ) is None:
            return "none"
        if peer.stateless:
            await core.store.write(questions.put_form, step, token := core.token(TOKEN_LENGTH), requests)
            await self._tell(visit)
            return answers.input_required(requests, token)
        answer = await self._ask(visit, peer, requests, lambda later: later.state == "planned")
        resumed = await core.store.write(approvals.answer_form, step.id, step.approval, answer.get("responses"))
        if resumed is None or resumed.answer is None:
            return "none"
        visit.update(resumed.step)
        visit.author |= resumed.answer == "yes"
        return resumed.answer

    async def _put_question(self, visit: Visit, peer: Peer, token: str) -> Answered | None:
        core = self._core
        question = await core.store.read(questions.get, token)
        requests = question.requests if question and question.answer is None else None
        if requests is not None and peer.stateless and not unaskable(requests, peer.capabilities):
            await self._tell(visit)
            return answers.input_required(requests, token)
        if requests is not None:
            answer = await self._ask(visit, peer, requests, lambda later: later.question == token)
            await core.store.write(questions.answer, visit.step.id, token, answer)
        if visit.step.question == token:
            await visit.signal.sleep(HEARTBEAT)
        return None

    async def _ask(self, visit: Visit, peer: Peer, requests: Json, still: Callable[[Step], bool]) -> Json:
        """Ask the caller, for as long as the question stands."""
        asking = asyncio.ensure_future(peer.ask(requests))
        asking.add_done_callback(visit.signal.wake)
        try:
            while not asking.done() and still(visit.step):
                await self._sleep(visit, HEARTBEAT)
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
    return patience if step.owner or step.blocked or step.due - now < patience else None
