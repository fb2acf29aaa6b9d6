"""Finding the steps that are due, and taking over from processes that have died."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from onceward.common.values import Json
from onceward.lifecycle import approvals, attempts, dispatch, transitions, waiters
from onceward.lifecycle.change import StepChange
from onceward.lifecycle.takeover import OVERDUE, stranded
from onceward.policy import send_checks
from onceward.policy.hook_types import SendContext
from onceward.policy.outcomes import silence
from onceward.policy.step import Intent, Step, waiter_name
from onceward.store.tables import slots, steps
from onceward.store.tables.steps import STEPS, limit_queue
from onceward.store.tables.table import marks
from onceward.store.tx import Tx

# A step is left this long to the process where its caller waits, which can relay progress and questions.
FIRST_REFUSAL = 2.0


class ClaimedStep(NamedTuple):
    step: Step
    intent: Intent
    readings: Json


class Capacity(NamedTuple):
    """What a process can take on for one route."""

    first_sends: int
    resends: int
    looks: int


def next_due(tx: Tx, rooms: Mapping[str, Capacity]) -> float | None:
    """Seconds until there is something to take; zero or less if there is now."""
    found = [
        row[0]
        for route, room in rooms.items()
        for row in tx.execute(
            f"SELECT due FROM ow_steps WHERE route = ? AND due IS NOT NULL AND {_fits(room)} ORDER BY due LIMIT 1",
            (route,),
        ).fetchall()
    ]
    return min(found) - tx.now if found else None


def claim_due(tx: Tx, rooms: Mapping[str, Capacity], chance: float) -> list[ClaimedStep]:
    """Do the due tasks that need only the ledger, and claim those that need a downstream."""
    claimed = []
    for route, room in rooms.items():
        left = room._asdict()
        for step in STEPS.select(
            tx,
            f"WHERE route = ? AND due <= ? AND {_fits(room)} AND (waiters = '' OR waiters LIKE ? OR due <= ?) "
            "ORDER BY due, seq LIMIT 100",
            *(route, tx.now, f"%{waiter_name(tx.process)}%", tx.now - FIRST_REFUSAL),
        ):
            with StepChange(tx, step) as change:
                if _done_in_the_ledger(change, chance):
                    continue
                if left[kind := kind_of(step)] > 0:
                    left[kind] -= 1
                    if step.owner:
                        transitions.release_and_schedule(change, step.task)
                    dispatch.claim(change)
                    claimed.append(ClaimedStep(step, steps.intent(tx, step), steps.readings(tx, step)))
    return claimed


def _done_in_the_ledger(change: StepChange, chance: float) -> bool:
    """Do a due task, if it is one that needs no downstream."""
    step = change.step
    match step.task:
        case "time_out":
            attempts.conclude(change, step.attempts, silence("its proxy stalled during the send"), None, chance)
        case "expire":
            approvals.expire(change)
        case "release":
            step.blocks_repeats_until = None
            transitions.release_and_schedule(change)
        case _:
            return False
    return True


def escalate_stranded(tx: Tx, served: Collection[str] = ()) -> None:
    """Bring to a person what has long been due on a route that no running proxy serves. It resumes if one does."""
    if overdue := stranded(tx, served):
        # Those behind them in a line are no better off, and would not fall due for up to an hour.
        limit_queue.wake_with(tx, overdue, tx.now - OVERDUE - 1)
    for step_id in stranded(tx, served):
        if (step := steps.get(tx, step_id)) is None:
            continue
        with StepChange(tx, step) as change:
            if _done_in_the_ledger(change, 0.5):
                continue
            standing = SendContext(step, change.contract, tx.now)
            if step.task == "send" and (
                stop := send_checks.first_stop(send_checks.BEFORE_SIDE_EFFECT_COMMIT, standing)
            ):
                transitions.fail(change, stop)
            elif step.task == "verify":
                transitions.release_and_schedule(change)
            else:
                step.escalated, step.detail = 1, "no running proxy can reach its server, at the target that it was for"


def kind_of(step: Step) -> str:
    """The field of `Capacity` that a step's task takes from."""
    return "looks" if step.task != "send" else "resends" if step.attempts else "first_sends"


def _fits(room: Capacity) -> str:
    full = [
        clause
        for clause, space in zip(
            ("task = 'send' AND attempts = 0", "task = 'send' AND attempts > 0", "task IN ('look', 'verify')"),
            room,
            strict=True,
        )
        if space <= 0
    ]
    return f"NOT ({' OR '.join(full) or '1 = 0'})"


def release_claim(tx: Tx, held: Step, after: float) -> None:
    """Give up a claim that could not be used."""
    if step := transitions.still_claimed(tx, held):
        with StepChange(tx, step) as change:
            transitions.release_and_schedule(change, step.task, after)


def recover_dead_processes(tx: Tx, dead: Callable[[Tx], list[str]], chance: float = 0.5) -> None:
    """Take over from each dead process. Its sends are in doubt, and its callers have been told nothing."""
    for process in dead(tx):
        for (step_id,) in tx.execute(
            "SELECT id FROM ow_steps WHERE open = 1 AND (owner = ? OR waiters LIKE ?)",
            (process, f"%{waiter_name(process)}%"),
        ).fetchall():
            if step := steps.get(tx, step_id):
                _orphan(tx, step, process, chance)
        slots.release_reads(tx, process)
        tx.execute("UPDATE ow_outbox SET owner = NULL, due = ? WHERE due IS NOT NULL AND owner = ?", (tx.now, process))
        tx.execute("DELETE FROM ow_processes WHERE id = ?", (process,))


def _orphan(tx: Tx, step: Step, process: str, chance: float) -> None:
    with StepChange(tx, step) as change:
        change.note("process_lost", process=process)
        step.waiters = " ".join(waiter_id for waiter_id in step.waiters.split() if not waiter_id.startswith(process))
        if step.owner == process and step.state == "dispatched":
            attempts.conclude(change, step.attempts, silence("the proxy stopped during the send"), None, chance)
        elif step.owner == process:
            transitions.release_and_schedule(change, step.task)
        waiters.abandoned(change)


def changed_since(tx: Tx, versions: Mapping[str, int]) -> list[Step]:
    """The steps that have changed since these versions."""
    ids = list(versions)
    found = []
    for start in range(0, len(ids), 500):
        chunk = ids[start : start + 500]
        rows = tx.execute(f"SELECT id, version FROM ow_steps WHERE id IN ({marks(chunk)})", chunk)
        found += [steps.get(tx, step_id) for step_id, version in rows.fetchall() if version > versions[step_id]]
    return [step for step in found if step]
