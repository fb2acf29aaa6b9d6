"""Taking a claimed step through its last hooks and its commit into the air."""

from onceward.capabilities.catalog import Listed
from onceward.policy.hooks import RequireApproval, Stop
from onceward.policy.steps import Intent, Step, call_variables
from onceward.policy.terms import Terms
from onceward.policy.values import visible
from onceward.runtime import checks
from onceward.runtime.core import Core
from onceward.runtime.flights import Flight, Stamp, stamp
from onceward.runtime.hooks import Name, write_record
from onceward.runtime.reconciler import Reconciler
from onceward.store import dispatch, steps
from onceward.store.tx import StoreError


class Sender:
    def __init__(self, core: Core, reconciler: Reconciler) -> None:
        self._core, self._reconciler = core, reconciler
        self._cancellable: dict[str, Flight] = {}

    def launch(self, tool: Listed, terms: Terms, step: Step, intent: Intent, allowed: Stamp) -> None:
        """Send a step whose attempt has been committed."""
        flight = Flight(self._core, tool, terms, step, intent, allowed)
        if terms.contract.on_cancel == "forward":
            self._cancellable[step.id] = flight
            flight.task.add_done_callback(lambda _: self._cancellable.pop(step.id, None))

    def abandoned(self, step: Step) -> None:
        if not step.waiters and (flight := self._cancellable.get(step.id)):
            flight.cancel("its caller cancelled it while it was running")

    async def resume(self, step: Step, intent: Intent) -> None:
        """Send a step that the worker claimed, and return when its attempt has ended or timed out."""
        core = self._core
        tool = core.catalog.for_step(step, step.tool)
        planned = await core.store.read(steps.terms, step)
        terms = tool.terms_for(intent.arguments) if tool else planned
        change = _change(step, intent, planned, terms, tool)
        cleared = await core.store.write(dispatch.clear, step, terms, change)
        if cleared and tool and await self.commit(tool, planned if step.doubted else terms, cleared, intent):
            await core.visits.watch(cleared, lambda later: later.fence != step.fence or later.owner is None)

    async def commit(self, tool: Listed, terms: Terms, step: Step, intent: Intent) -> bool:
        """Run users' last hooks and the readings on a cleared step, commit its attempt and launch it."""
        core, record = self._core, write_record(step, intent)
        if step.approver and not step.attempts:
            await core.hooks.inform("on_resume", record)
        refusal = None
        names: tuple[Name, ...] = ("on_retry", "before_side_effect_commit")
        for name in names if step.attempts else names[1:]:
            if not refusal and (refused := await core.hooks.refusal(name, record)):
                refusal = Stop("denied", visible(str(refused.reason), 300))
        # After a doubt the first readings stand, since the earlier attempt may land at any time.
        first = terms.reads_first and not refusal and not step.doubted
        readings = await self._reconciler.read_before(step, intent, terms) if first else {}
        allowed = stamp(core)
        try:
            dispatched = await core.store.write(dispatch.dispatch, step, refusal, readings)
        except StoreError as error:
            await core.background.insist(dispatch.take_back, step, str(error))
            return False
        if dispatched:
            self.launch(tool, terms, dispatched, intent, allowed)
        return dispatched is not None


def _change(
    step: Step, intent: Intent, planned: Terms, terms: Terms, tool: Listed | None
) -> Stop | RequireApproval | None:
    """What today's tool and contract have against sending a step that was planned earlier."""
    if tool is None or terms.mode == "deny":
        return Stop("replaced", "its tool is no longer offered")
    if terms.contract.send_key != planned.contract.send_key:
        return Stop("replaced", "its contract now changes what would be sent")
    scope = call_variables(intent.arguments, step.key, step)
    checked = checks.by_contract(checks.ON_FINAL_ARGUMENTS, checks.Checked(intent.arguments), scope, tool, terms)
    if checked.refusal:
        return Stop("validation_failure", checked.refusal.reason)
    wanted = checked.approval or (RequireApproval("it was held for approval", step.role) if step.approval else None)
    covered = wanted and wanted.role in (None, step.role) and step.approved_via in terms.approval_via
    if wanted is None or step.reason == "released" or covered:
        return None
    return Stop("replaced", "its contract now requires an approval") if step.attempts else wanted
