"""The person who works the queue, undoes steps and stops runs."""

import asyncio

from onceward.lifecycle import approvals, compensation, fanout, resolution
from onceward.policy.callers import Operator
from onceward.policy.refusals import Refusal
from onceward.store.tables import steps

from .ledger import SimulatedStore
from .record import Decision
from .tools import ALL_TOOLS, SETTLE

_OPERATOR = Operator("pat", "cli")


class Person:
    """Decides on what the queue showed a moment ago, and looks at the downstream first unless in a hurry."""

    def __init__(self, episode):
        self._episode = episode
        self._random = episode.random
        self._store = SimulatedStore(episode, "person")

    async def work(self):
        episode = self._episode
        while True:
            queued = await self._store.read(steps.STEPS.select, "WHERE inbox IN ('approval', 'person') ORDER BY seq")
            await asyncio.sleep(self._random.uniform(0, 6))
            for step in queued:
                if self._random.random() < 0.6:
                    await self._decide(step)
            if episode.happens("undo"):
                await self._undo_some_step()
            if episode.record.runs and episode.happens("stop_run"):
                await self._stop_some_run()

    async def _decide(self, step):
        record = self._episode.record
        began = self._episode.now
        if step.state == "planned":
            choice = "approve" if self._random.random() < 0.85 else "deny"
            approve = choice == "approve"
            outcome = await self._store.write(approvals.decide, step.id, step.approval, _OPERATOR, approve=approve)
        elif choice := self._choice_for_doubt(step):
            outcome = await self._store.write(resolution.resolve, step, _OPERATOR, choice)
        else:
            return
        if not isinstance(outcome, Refusal):
            record.decisions.append(Decision(began, "person", step.id, choice, record.steps[step.id].arguments))

    def _choice_for_doubt(self, step):
        """Return what to do with the step, or None if it is too soon to tell."""
        episode = self._episode
        if episode.happens("hasty_person"):
            return "retry"
        sends = [send for send in episode.record.sends if send.step == step.id]
        if any(episode.now < send.left + SETTLE for send in sends):
            return None
        if any(send.parts for send in sends):
            is_batch = ALL_TOOLS[step.tool].parts > 1
            return "stop" if is_batch else "applied"
        return self._random.choice(["not-applied", "retry", "stop"])

    async def _undo_some_step(self):
        """Ask for one of the latest steps that have a compensation to be undone, whatever its state."""
        undoable = [step for step in self._episode.record.steps.values() if "rollback" in ALL_TOOLS[step.tool].contract]
        if undoable:
            await self._store.write(compensation.request, self._random.choice(undoable[-5:]).id, _OPERATOR)

    async def _stop_some_run(self):
        episode = self._episode
        in_use = [call.run for call in episode.record.calls[-20:] if call.run]
        if in_use:
            run = episode.record.runs[self._random.choice(in_use)]
            await self._store.write(fanout.stop_by_operator, run.handle, _OPERATOR)
            run.stopped_by_operator = min(run.stopped_by_operator, episode.now)
