"""Telling users' hooks of what this process has committed or refused. They are told, and cannot object."""

from onceward.capabilities.tool import Tool
from onceward.policy.hook_types import BudgetExhausted
from onceward.policy.step import Refusal, Step
from onceward.policy.tool_schemas import RUN_ARGUMENT
from onceward.runtime.calls import Call
from onceward.runtime.hooks import write_record
from onceward.runtime.services import Services
from onceward.store.tables import payloads
from onceward.store.tx import Tx


class Observers:
    def __init__(self, services: Services) -> None:
        self._services = services
        if services.hooks["on_approval_pause"] or services.hooks["on_budget_exhausted"]:
            services.store.listeners.append(self._committed)

    def refused(self, tool: Tool, call: Call, refusal: Refusal) -> None:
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
                self._services.background.spawn(self._paused(step))
            elif event.name == "step_failed" and step.code == "budget_exhausted":
                who = (step.server, step.tool, step.tenant, step.principal)
                self._exhausted(BudgetExhausted(*who, step.detail or "", step.run, step.id))

    async def _paused(self, step: Step) -> None:
        intent = await self._services.store.read(payloads.intent, step)
        await self._services.hooks.inform("on_approval_pause", write_record(step, intent))

    def _exhausted(self, record: BudgetExhausted) -> None:
        if self._services.hooks["on_budget_exhausted"]:
            self._services.background.spawn(self._services.hooks.inform("on_budget_exhausted", record))
