"""Telling users' hooks of what this process has committed or refused. They are told, and cannot object."""

from onceward.capabilities.catalog import Listed
from onceward.policy.hooks import BudgetExhausted
from onceward.policy.schemas import RUN_ARGUMENT
from onceward.policy.steps import Refusal, Step
from onceward.runtime.calls import Call
from onceward.runtime.core import Core
from onceward.runtime.hooks import write_record
from onceward.store import steps
from onceward.store.tx import Tx


class Observers:
    def __init__(self, core: Core) -> None:
        self._core = core
        if core.hooks["on_approval_pause"] or core.hooks["on_budget_exhausted"]:
            core.store.listeners.append(self._committed)

    def refused(self, tool: Listed, call: Call, refusal: Refusal) -> None:
        if refusal.code in ("rate_limited", "budget_exhausted"):
            caller, run = call.peer.caller, call.run or call.arguments.get(RUN_ARGUMENT)
            named = run if isinstance(run, str) else None
            self._exhausted(
                BudgetExhausted(tool.server.name, tool.name, caller.tenant, caller.principal, refusal.reason, named)
            )

    def _committed(self, tx: Tx) -> None:
        for event in tx.events:
            step = event.step
            if event.name == "approval_requested":
                self._core.background.spawn(self._paused(step))
            elif event.name == "step_failed" and step.code == "budget_exhausted":
                who = (step.server, step.tool, step.tenant, step.principal)
                self._exhausted(BudgetExhausted(*who, step.detail or "", step.run, step.id))

    async def _paused(self, step: Step) -> None:
        intent = await self._core.store.read(steps.intent, step)
        await self._core.hooks.inform("on_approval_pause", write_record(step, intent))

    def _exhausted(self, record: BudgetExhausted) -> None:
        if self._core.hooks["on_budget_exhausted"]:
            self._core.background.spawn(self._core.hooks.inform("on_budget_exhausted", record))
