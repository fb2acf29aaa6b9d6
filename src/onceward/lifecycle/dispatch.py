"""Clearing an approved step and committing its attempt, which is the last thing before a send."""

from onceward.common.values import Json
from onceward.lifecycle import approvals, attempts, budgets, transitions
from onceward.lifecycle.change import StepChange
from onceward.policy import send_checks
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.hook_types import RequireApproval, SendContext, Stop
from onceward.policy.step import Step
from onceward.store.tables import pauses, steps
from onceward.store.tables.steps import limit_queue
from onceward.store.tx import Tx

# A claim that its owner has not used by then is stalled, and lapses.
CLAIM_SECONDS = 120
# A step that waits for a slot is woken when one is freed. This covers a slot that runs out instead.
BLOCKED_POLL = 2.0


def claim(change: StepChange) -> None:
    """It keeps its place in any line until it has been cleared."""
    step = change.step
    step.owner, step.fence, step.due = change.tx.process, step.fence + 1, change.tx.now + CLAIM_SECONDS


def begin_attempt(change: StepChange) -> None:
    step, now, contract = change.step, change.tx.now, change.contract
    step.attempts += 1
    step.first_sent = step.first_sent or now
    step.send_by = now + send_checks.send_window(contract)
    step.task, step.due = "time_out", now + contract.timeout + attempts.GRACE
    change.move("dispatch", None, "step_dispatched", attempt=step.attempts, process=change.tx.process)


def check_before_send(
    tx: Tx, held: Step, current: ResolvedContract, objection: Stop | RequireApproval | None
) -> Step | None:
    """Pass a claimed step through its guards and spend its budgets. Returns it if it may go on.

    `current` are today's terms, and `objection` is what they have against sending a step planned under others.
    """
    if (step := transitions.still_claimed(tx, held)) is None:
        return None
    with StepChange(tx, step) as change:
        if isinstance(objection, Stop):
            transitions.fail(change, objection)
            return None
        # A step that has been in doubt keeps the terms that its earlier sends were made under.
        if current.version != change.contract.version and not step.doubt_attempt:
            tx.buffer(steps.Contracts).keep(current)
            change.note("contract_changed", old=step.contract_version, new=current.version)
            step.contract_version, step.risk, step.recovery = current.version, current.risk, current.recovery
        if objection:
            change.move("ask_again", None, "tool_policy_decision", decision="approval_required")
            approvals.request(change, objection)
        elif _guards_pass(change):
            if (refusal := budgets.take(tx, step, current)) is None:
                step.waiting_for_limit, step.escalated = None, 0
                return step
            if refusal.limit is None:
                transitions.fail(change, Stop("budget", refusal.reason))
            else:
                pause = (
                    limit_queue.recheck_after(step, tx.now)
                    if refusal.limit == pauses.LIMIT_NAME
                    else refusal.retry_after
                )
                transitions.release_and_schedule(change, "send", pause or BLOCKED_POLL)
                step.waiting_for_limit, step.detail, step.escalated = refusal.limit, refusal.reason, 0
        return None


def commit_attempt(tx: Tx, held: Step, refusal: Stop | None, readings: Json) -> Step | None:
    """Commit the attempt of a cleared step, unless a hook refused it. Returns the step if it is to be sent."""
    if (step := transitions.still_claimed(tx, held)) is None:
        return None
    with StepChange(tx, step) as change:
        if refusal:
            transitions.fail(change, refusal)
        elif _guards_pass(change):
            if readings:
                steps.keep(tx, "ow_readings", step, readings)
            begin_attempt(change)
            return step
        return None


def cancel_unsent_attempt(tx: Tx, held: Step, reason: str) -> None:
    """The commit of an attempt failed, and may have happened all the same. Either way nothing was sent."""
    step = steps.get(tx, held.id)
    if step and (step.owner, step.fence) == (held.owner, held.fence):
        with StepChange(tx, step) as change:
            attempts.unsend(change, reason)


def _guards_pass(change: StepChange) -> bool:
    if stop := send_checks.first_stop(
        send_checks.BEFORE_SIDE_EFFECT_COMMIT, SendContext(change.step, change.contract, change.tx.now)
    ):
        transitions.fail(change, stop)
    return stop is None
