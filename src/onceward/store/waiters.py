"""Who is waiting for a step, and what its caller has been told."""

from collections.abc import Sequence
from typing import NamedTuple

from onceward.policy.callers import Caller
from onceward.policy.replies import Answered
from onceward.policy.steps import Step, call_name
from onceward.policy.values import Json
from onceward.store import attempts, endings, questions, steps
from onceward.store.entry import Entry
from onceward.store.steps import STEPS
from onceward.store.tx import Tx

MAX_LISTED = 5
# Each waiter makes every change to its step cost more.
MAX_WAITERS = 1000


class Report(NamedTuple):
    """All that an answer about a step is made of."""

    step: Step
    now: float
    reply: Answered | None = None
    attached: Json = {}
    also_pending: Sequence[str] = ()


def report(tx: Tx, step: Step) -> Report:
    if step.state == "planned":
        return Report(step, tx.now, also_pending=[other.id for other in pending_beside(tx, step)])
    reply = steps.reply(tx, step)
    return Report(step, tx.now, reply, {} if reply else steps.match(tx, step))


def pending_beside(tx: Tx, step: Step) -> list[Step]:
    """The caller's other steps that await approval on this tool: one may be a correction of another."""
    return STEPS.select(
        tx,
        "WHERE queue = 'approval' AND principal = ? AND tool = ? AND tenant = ? AND route = ? AND id != ? "
        f"ORDER BY seq DESC LIMIT {MAX_LISTED}",
        *(step.principal, step.tool, step.tenant, step.route, step.id),
    )


def add(step: Step, waiter: str) -> None:
    """A call that finds no room is answered with the step as it stands."""
    if step.waiters.count(":") < MAX_WAITERS:
        step.waiters = f"{step.waiters} {waiter}".strip()


def join(tx: Tx, caller: Caller, step_id: str, waiter: str) -> Step | None:
    if step := steps.owned(tx, caller, step_id):
        with Entry(tx, step):
            add(step, waiter)
    return step


def tell(tx: Tx, step_id: str, waiter: str, *, replay: bool = False) -> Report | None:
    """A waiter answers its caller with the step as it now stands.

    `replay` says that its call repeats a step that had already ended. Only that answer counts as a notice about
    repeating: a caller that had to wait may have timed out, as the one before it did.
    """
    if (step := steps.get(tx, step_id)) is None:
        return None
    with Entry(tx, step) as entry:
        step.drop_waiter(waiter)
        endings.drop_if_unwanted(entry)
        step.told = 1
        if step.final:
            step.seen_at = step.seen_at or tx.now
        if replay and step.state == "confirmed":
            step.warned = 1
            entry.note("result_replayed")
        elif step.state == "needs_reconciliation" and entry.terms.repeat == "run":
            step.warned = 1
    return report(tx, step)


def leave(tx: Tx, waiter: str, step_id: str | None) -> Step | None:
    """A waiter's caller is gone, and has been told nothing.

    With no `step_id` it left before it learned the outcome of its admission, so it has sent nothing.
    """
    step = steps.get(tx, step_id) if step_id else STEPS.first(tx, "WHERE open = 1 AND waiters LIKE ?", f"%{waiter}%")
    if step is None:
        return None
    with Entry(tx, step) as entry:
        if waiter not in step.waiters.split():
            # The answer that was recorded for it never went out.
            step.told, step.seen_at, step.warned = 0, None, 0
        entry.note("caller_left")
        step.drop_waiter(waiter)
        own = waiter == call_name(tx.process, step.id) and step.owner == tx.process and step.fence == 1
        if step_id is None and own and not (step.queued or step.approval):
            attempts.unsend(entry, "its caller left first")
        abandoned(entry)
    return step


def abandoned(entry: Entry) -> None:
    """Act on the loss of a waiter."""
    if entry.step.question and not entry.step.waiters:
        questions.close(entry, {"error": "the caller left"})
    endings.drop_if_unwanted(entry)
