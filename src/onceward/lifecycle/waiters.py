"""Who is waiting for a step, and what its caller has been told."""

from collections.abc import Sequence
from typing import NamedTuple

from onceward.common.values import Json
from onceward.lifecycle import attempts, elicitations, transitions
from onceward.lifecycle.change import StepChange
from onceward.policy.callers import Caller
from onceward.policy.replies import Answered
from onceward.policy.step import Step, waiter_name
from onceward.store.tables import steps
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

MAX_LISTED = 5
# Each waiter makes every change to its step cost more.
MAX_WAITERS = 1000


class StepReport(NamedTuple):
    """All that an answer about a step is made of."""

    step: Step
    now: float
    reply: Answered | None = None
    attached: Json = {}
    also_pending: Sequence[str] = ()


def report(tx: Tx, step: Step) -> StepReport:
    if step.state == "planned":
        return StepReport(step, tx.now, also_pending=[other.id for other in pending_beside(tx, step)])
    reply = steps.reply(tx, step)
    return StepReport(step, tx.now, reply, {} if reply else steps.match(tx, step))


def pending_beside(tx: Tx, step: Step) -> list[Step]:
    """The caller's other steps that await approval on this tool: one may be a correction of another."""
    return STEPS.select(
        tx,
        "WHERE inbox = 'approval' AND principal = ? AND tool = ? AND tenant = ? AND route = ? AND id != ? "
        f"ORDER BY seq DESC LIMIT {MAX_LISTED}",
        *(step.principal, step.tool, step.tenant, step.route, step.id),
    )


def add(step: Step, waiter_id: str) -> None:
    """A call that finds no room is answered with the step as it stands."""
    if step.waiters.count(":") < MAX_WAITERS:
        step.waiters = f"{step.waiters} {waiter_id}".strip()


def join(tx: Tx, caller: Caller, step_id: str, waiter_id: str) -> Step | None:
    if step := steps.owned(tx, caller, step_id):
        with StepChange(tx, step):
            add(step, waiter_id)
    return step


def record_answer(tx: Tx, step_id: str, waiter_id: str, *, replay: bool = False) -> StepReport | None:
    """A waiter answers its caller with the step as it now stands.

    `replay` says that its call repeats a step that had already ended. Only that answer counts as a notice about
    repeating: a caller that had to wait may have timed out, as the one before it did.
    """
    if (step := steps.get(tx, step_id)) is None:
        return None
    with StepChange(tx, step) as change:
        step.drop_waiter(waiter_id)
        transitions.drop_if_unwanted(change)
        step.caller_answered = 1
        if step.final:
            step.outcome_seen_at = step.outcome_seen_at or tx.now
        if replay and step.state == "confirmed":
            step.repeat_notice_given = 1
            change.note("result_replayed")
        elif step.state == "needs_reconciliation" and change.contract.repeat == "run":
            step.repeat_notice_given = 1
    return report(tx, step)


def leave(tx: Tx, waiter_id: str, step_id: str | None) -> Step | None:
    """A waiter's caller is gone, and has been told nothing.

    With no `step_id` it left before it learned the outcome of its admission, so it has sent nothing.
    """
    step = steps.get(tx, step_id) if step_id else STEPS.first(tx, "WHERE open = 1 AND waiters LIKE ?", f"%{waiter_id}%")
    if step is None:
        return None
    with StepChange(tx, step) as change:
        if waiter_id not in step.waiters.split():
            # The answer that was recorded for it never went out.
            step.caller_answered, step.outcome_seen_at, step.repeat_notice_given = 0, None, 0
        change.note("caller_left")
        step.drop_waiter(waiter_id)
        own = waiter_id == waiter_name(tx.process, step.id) and step.owner == tx.process and step.fence == 1
        if step_id is None and own and not (step.outlives_caller or step.approval):
            attempts.unsend(change, "its caller left first")
        abandoned(change)
    return step


def abandoned(change: StepChange) -> None:
    """Act on the loss of a waiter."""
    if change.step.question and not change.step.waiters:
        elicitations.close(change, {"error": "the caller left"})
    transitions.drop_if_unwanted(change)
