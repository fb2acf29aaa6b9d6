"""Taking a step that this process has claimed through its last checks, and starting its attempt."""

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, visible
from onceward.lifecycle import approvals, dispatch
from onceward.policy.approval_needs import ApprovalRequest
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.intent import Intent, call_variables
from onceward.policy.refusals import Stop
from onceward.policy.step import Step
from onceward.runtime import checks
from onceward.runtime.hooks import write_record
from onceward.runtime.reconciler import Reconciler
from onceward.runtime.services import Services
from onceward.runtime.write.attempt import Attempt
from onceward.runtime.write.send_window import ClockReading, read_clocks
from onceward.store.tables import contracts
from onceward.store.tx import StoreError


class Sender:
    """Starts every `Attempt`. There are three ways in, and each ends by calling the next.

    - `send_claimed` is for the worker, whose step may have been planned long ago and must be checked again.
    - `commit_and_start` is for a step that has passed those checks, or has only just been admitted.
    - `start_attempt` is for a step whose attempt is committed already. Admission does that for most writes.
    """

    def __init__(self, services: Services, reconciler: Reconciler) -> None:
        self._services = services
        self._reconciler = reconciler
        self._running: dict[str, Attempt] = {}
        """This process's latest attempt for each step, while it runs."""

    async def send_claimed(self, step: Step, intent: Intent) -> None:
        """Send a step that the worker claimed, if it may be sent. Return when the attempt has ended or timed out."""
        services = self._services
        tool = services.catalog.for_step(step, step.tool)
        planned = await services.store.read(contracts.of, step)
        current = tool.contract_for(intent.arguments) if tool else planned
        objection = _objection(step, intent, planned, current, tool)
        if tool and not objection and tool.server.config.exchanges_tokens and tool.server.awaits_token_of(step.caller):
            await services.store.write(dispatch.wait_for_token, step)
            return
        cleared = await services.store.write(dispatch.check_before_send, step, current, objection)
        if cleared is None or tool is None:
            return
        # A step that has been in doubt keeps the contract that its earlier attempts were made under.
        contract = planned if step.doubt_attempt else current
        if await self.commit_and_start(tool, contract, cleared, intent):
            await services.waiters.watch(cleared, until=lambda later: later.fence != step.fence or later.owner is None)

    async def commit_and_start(self, tool: Tool, contract: ResolvedContract, step: Step, intent: Intent) -> bool:
        """Run users' last hooks and any lookups that come first, commit an attempt, and say whether it started."""
        services = self._services
        stop = await self._run_user_hooks(step, intent)
        readings: Json = {}
        # Once a step has been in doubt its first readings stand, since new ones might include its own earlier write.
        if not stop and not step.doubt_attempt:
            readings = await self._reconciler.read_before(step, intent, contract)
        allowed_at = read_clocks(services)
        try:
            dispatched = await services.store.write(dispatch.commit_attempt, step, stop, readings)
        except StoreError as error:
            await services.background.write_until_committed(dispatch.cancel_unsent_attempt, step, str(error))
            return False
        if dispatched is None:
            return False
        self.start_attempt(tool, contract, dispatched, intent, allowed_at)
        return True

    def start_attempt(
        self, tool: Tool, contract: ResolvedContract, step: Step, intent: Intent, allowed_at: ClockReading
    ) -> None:
        """Start sending a step whose attempt the ledger has committed."""
        attempt = Attempt(self._services, tool, contract, step, intent, allowed_at)
        self._running[step.id] = attempt

        def forget(_: object) -> None:
            if self._running.get(step.id) is attempt:
                del self._running[step.id]

        attempt.task.add_done_callback(forget)

    def forward_cancellation(self, step: Step, *, stopped: bool) -> None:
        """Pass a caller's cancellation downstream, unless another caller is waiting.

        By default that is done only if a person `stopped` the call. After a timeout the write is left to finish, so
        that the caller's retry can collect its result.
        """
        attempt = self._running.get(step.id)
        if attempt is None or step.waiters:
            return
        on_cancel = attempt.contract.on_cancel
        if on_cancel == "forward" or (on_cancel is None and stopped and not step.outlives_caller):
            attempt.cancel("its caller cancelled it while it was running")

    async def _run_user_hooks(self, step: Step, intent: Intent) -> Stop | None:
        hooks = self._services.hooks
        record = write_record(step, intent)
        refusal = None
        if step.counted_attempts:
            refusal = await hooks.refusal("on_retry", record)
        elif step.approver:
            await hooks.inform("on_resume", record)
        refusal = refusal or await hooks.refusal("before_side_effect_commit", record)
        return Stop("denied", visible(str(refusal.reason), 300)) if refusal else None


def _objection(
    step: Step, intent: Intent, planned: ResolvedContract, current: ResolvedContract, tool: Tool | None
) -> Stop | ApprovalRequest | None:
    """What the current tool and contract have against sending a step that was planned earlier, if anything."""
    if tool is None or current.mode == "deny":
        return Stop("replaced", "its tool is no longer offered")
    if current.send_key != planned.send_key:
        return Stop("replaced", "its contract now changes what would be sent")
    variables = call_variables(intent.arguments, step.key, step)
    unchecked = checks.CheckResult(intent.arguments)
    result = checks.run_contract_checks(checks.ON_FINAL_ARGUMENTS, unchecked, variables, tool, current)
    if result.refusal:
        return Stop("validation_failure", result.refusal.reason)

    required = None if step.reason == "released" else approvals.needed_again(step, current, result.approval)
    if required is None:
        return None
    # Only a step that has never been sent can go back to waiting for an approval.
    return Stop("replaced", "its contract now requires an approval") if step.attempts else required
