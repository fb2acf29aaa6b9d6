"""Running the hooks that are only told of an event, `on_approval_pause` and `on_budget_exhausted`, after the fact."""

from onceward.capabilities.tool import Tool
from onceward.policy.hook_types import BudgetExhausted
from onceward.policy.refusals import Refusal
from onceward.policy.step import Step
from onceward.policy.tool_schemas import RUN_ARGUMENT
from onceward.runtime.calls import Call
from onceward.runtime.hooks import write_record
from onceward.runtime.services import Services
from onceward.store.tables import payloads
from onceward.store.tx import Tx


class EventHooks:
    """Watches this process's commits and refusals. The hooks run in the background, so they delay no call."""

    def __init__(self, services: Services) -> None:
        self._services = services
        if services.hooks["on_approval_pause"] or services.hooks["on_budget_exhausted"]:
            services.store.listeners.append(self._on_commit)

    def refused(self, tool: Tool, call: Call, refusal: Refusal) -> None:
        """Report a call that was refused before it had a step, and so left no event."""
        if refusal.code not in ("rate_limited", "budget_exhausted"):
            return
        caller = call.peer.caller
        run = call.run or call.arguments.get(RUN_ARGUMENT)
        record = BudgetExhausted(
            server=tool.server.name,
            tool=tool.name,
            tenant=caller.tenant,
            principal=caller.principal,
            reason=refusal.reason,
            run=run if isinstance(run, str) else None,
        )
        self._report_budget_exhausted(record)

    def _on_commit(self, tx: Tx) -> None:
        for event in tx.events:
            step = event.step
            if event.name == "approval_requested":
                self._services.background.spawn(self._report_approval_pause(step))
            elif event.name == "step_failed" and step.code == "budget_exhausted":
                record = BudgetExhausted(
                    server=step.server,
                    tool=step.tool,
                    tenant=step.tenant,
                    principal=step.principal,
                    reason=step.detail or "",
                    run=step.run,
                    step=step.id,
                )
                self._report_budget_exhausted(record)

    async def _report_approval_pause(self, step: Step) -> None:
        intent = await self._services.store.read(payloads.intent, step)
        await self._services.hooks.inform("on_approval_pause", write_record(step, intent))

    def _report_budget_exhausted(self, record: BudgetExhausted) -> None:
        if self._services.hooks["on_budget_exhausted"]:
            self._services.background.spawn(self._services.hooks.inform("on_budget_exhausted", record))
