"""Taking a claimed step through its last hooks and its commit into the air."""

from onceward.capabilities.catalog import Tool
from onceward.common.values import visible
from onceward.lifecycle import dispatch
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.hook_types import RequireApproval, Stop
from onceward.policy.step import Intent, Step, call_variables
from onceward.runtime.background.reconciler import Reconciler
from onceward.runtime.hooks import Name, write_record
from onceward.runtime.services import Services
from onceward.runtime.write import checks
from onceward.runtime.write.attempt import Attempt, Stamp, stamp
from onceward.store.tables import steps
from onceward.store.tx import StoreError


class Sender:
    def __init__(self, services: Services, reconciler: Reconciler) -> None:
        self._services, self._reconciler = services, reconciler
        self._cancellable: dict[str, Attempt] = {}

    def launch(self, tool: Tool, contract: ResolvedContract, step: Step, intent: Intent, allowed: Stamp) -> None:
        """Send a step whose attempt has been committed."""
        flight = Attempt(self._services, tool, contract, step, intent, allowed)
        if contract.on_cancel == "forward":
            self._cancellable[step.id] = flight
            flight.task.add_done_callback(lambda _: self._cancellable.pop(step.id, None))

    def abandoned(self, step: Step) -> None:
        if not step.waiters and (flight := self._cancellable.get(step.id)):
            flight.cancel("its caller cancelled it while it was running")

    async def resume(self, step: Step, intent: Intent) -> None:
        """Send a step that the worker claimed, and return when its attempt has ended or timed out."""
        services = self._services
        tool = services.catalog.for_step(step, step.tool)
        planned = await services.store.read(steps.contract_of, step)
        contract = tool.contract_for(intent.arguments) if tool else planned
        change = _change(step, intent, planned, contract, tool)
        cleared = await services.store.write(dispatch.check_before_send, step, contract, change)
        if cleared and tool and await self.commit(tool, planned if step.doubt_attempt else contract, cleared, intent):
            await services.waiters.watch(cleared, lambda later: later.fence != step.fence or later.owner is None)

    async def commit(self, tool: Tool, contract: ResolvedContract, step: Step, intent: Intent) -> bool:
        """Run users' last hooks and the readings on a cleared step, commit its attempt and launch it."""
        services, record = self._services, write_record(step, intent)
        if step.approver and not step.attempts:
            await services.hooks.inform("on_resume", record)
        refusal = None
        names: tuple[Name, ...] = ("on_retry", "before_side_effect_commit")
        for name in names if step.attempts else names[1:]:
            if not refusal and (refused := await services.hooks.refusal(name, record)):
                refusal = Stop("denied", visible(str(refused.reason), 300))
        # After a doubt the first readings stand, since the earlier attempt may land at any time.
        first = contract.reads_first and not refusal and not step.doubt_attempt
        readings = await self._reconciler.read_before(step, intent, contract) if first else {}
        allowed = stamp(services)
        try:
            dispatched = await services.store.write(dispatch.commit_attempt, step, refusal, readings)
        except StoreError as error:
            await services.background.write_until_committed(dispatch.cancel_unsent_attempt, step, str(error))
            return False
        if dispatched:
            self.launch(tool, contract, dispatched, intent, allowed)
        return dispatched is not None


def _change(
    step: Step, intent: Intent, planned: ResolvedContract, contract: ResolvedContract, tool: Tool | None
) -> Stop | RequireApproval | None:
    """What today's tool and contract have against sending a step that was planned earlier."""
    if tool is None or contract.mode == "deny":
        return Stop("replaced", "its tool is no longer offered")
    if contract.send_key != planned.send_key:
        return Stop("replaced", "its contract now changes what would be sent")
    scope = call_variables(intent.arguments, step.key, step)
    checked = checks.by_contract(checks.ON_FINAL_ARGUMENTS, checks.Checked(intent.arguments), scope, tool, contract)
    if checked.refusal:
        return Stop("validation_failure", checked.refusal.reason)
    wanted = checked.approval or (RequireApproval("it was held for approval", step.role) if step.approval else None)
    covered = wanted and wanted.role in (None, step.role) and step.approved_via in contract.approval_via
    if wanted is None or step.reason == "released" or covered:
        return None
    return Stop("replaced", "its contract now requires an approval") if step.attempts else wanted
