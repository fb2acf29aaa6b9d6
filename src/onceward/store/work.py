"""Finding the steps that are due, and taking over from processes that have died."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from onceward.policy import guards
from onceward.policy.hooks import Standing
from onceward.policy.outcomes import silence
from onceward.policy.steps import Intent, Step, call_name
from onceward.policy.values import Json
from onceward.store import approvals, attempts, dispatch, endings, lines, slots, steps, waiters
from onceward.store.entry import Entry
from onceward.store.steps import STEPS
from onceward.store.tables import marks
from onceward.store.takeover import OVERDUE, stranded
from onceward.store.tx import Tx

# A step is left this long to the process where its caller waits, which can relay progress and questions.
FIRST_REFUSAL = 2.0


class Claimed(NamedTuple):
    step: Step
    intent: Intent
    readings: Json


class Room(NamedTuple):
    """What a process can take on for one route."""

    first_sends: int
    resends: int
    looks: int


def next_due(tx: Tx, rooms: Mapping[str, Room]) -> float | None:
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


def take(tx: Tx, rooms: Mapping[str, Room], chance: float) -> list[Claimed]:
    """Do the due tasks that need only the ledger, and claim those that need a downstream."""
    claimed = []
    for route, room in rooms.items():
        left = room._asdict()
        for step in STEPS.select(
            tx,
            f"WHERE route = ? AND due <= ? AND {_fits(room)} AND (waiters = '' OR waiters LIKE ? OR due <= ?) "
            "ORDER BY due, seq LIMIT 100",
            *(route, tx.now, f"%{call_name(tx.process)}%", tx.now - FIRST_REFUSAL),
        ):
            with Entry(tx, step) as entry:
                if _done_in_the_ledger(entry, chance):
                    continue
                if left[kind := kind_of(step)] > 0:
                    left[kind] -= 1
                    if step.owner:
                        endings.rest(entry, step.task)
                    dispatch.claim(entry)
                    claimed.append(Claimed(step, steps.intent(tx, step), steps.readings(tx, step)))
    return claimed


def _done_in_the_ledger(entry: Entry, chance: float) -> bool:
    """Do a due task, if it is one that needs no downstream."""
    step = entry.step
    match step.task:
        case "time_out":
            attempts.conclude(entry, step.attempts, silence("its proxy stalled during the send"), None, chance)
        case "expire":
            approvals.expire(entry)
        case "release":
            step.hold_until = None
            endings.rest(entry)
        case _:
            return False
    return True


def sweep(tx: Tx, served: Collection[str] = ()) -> None:
    """Bring to a person what has long been due on a route that no running proxy serves. It resumes if one does."""
    if overdue := stranded(tx, served):
        # Those behind them in a line are no better off, and would not fall due for up to an hour.
        lines.wake_with(tx, overdue, tx.now - OVERDUE - 1)
    for step_id in stranded(tx, served):
        if (step := steps.get(tx, step_id)) is None:
            continue
        with Entry(tx, step) as entry:
            if _done_in_the_ledger(entry, 0.5):
                continue
            standing = Standing(step, entry.terms, tx.now)
            if step.task == "send" and (stop := guards.first_stop(guards.BEFORE_SIDE_EFFECT_COMMIT, standing)):
                endings.fail(entry, stop)
            elif step.task == "verify":
                endings.rest(entry)
            else:
                step.escalated, step.detail = 1, "no running proxy can reach its server, at the target that it was for"


def kind_of(step: Step) -> str:
    """The field of `Room` that a step's task takes from."""
    return "looks" if step.task != "send" else "resends" if step.attempts else "first_sends"


def _fits(room: Room) -> str:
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


def put_back(tx: Tx, held: Step, after: float) -> None:
    """Give up a claim that could not be used."""
    if step := endings.claimed(tx, held):
        with Entry(tx, step) as entry:
            endings.rest(entry, step.task, after)


def reap(tx: Tx, dead: Callable[[Tx], list[str]], chance: float = 0.5) -> None:
    """Take over from each dead process. Its sends are in doubt, and its callers have been told nothing."""
    for process in dead(tx):
        for (step_id,) in tx.execute(
            "SELECT id FROM ow_steps WHERE open = 1 AND (owner = ? OR waiters LIKE ?)",
            (process, f"%{call_name(process)}%"),
        ).fetchall():
            if step := steps.get(tx, step_id):
                _orphan(tx, step, process, chance)
        slots.release_reads(tx, process)
        tx.execute("UPDATE ow_outbox SET owner = NULL, due = ? WHERE due IS NOT NULL AND owner = ?", (tx.now, process))
        tx.execute("DELETE FROM ow_processes WHERE id = ?", (process,))


def _orphan(tx: Tx, step: Step, process: str, chance: float) -> None:
    with Entry(tx, step) as entry:
        entry.note("process_lost", process=process)
        step.waiters = " ".join(waiter for waiter in step.waiters.split() if not waiter.startswith(process))
        if step.owner == process and step.state == "dispatched":
            attempts.conclude(entry, step.attempts, silence("the proxy stopped during the send"), None, chance)
        elif step.owner == process:
            endings.rest(entry, step.task)
        waiters.abandoned(entry)


def newer(tx: Tx, versions: Mapping[str, int]) -> list[Step]:
    """The steps that have changed since these versions."""
    ids = list(versions)
    found = []
    for start in range(0, len(ids), 500):
        chunk = ids[start : start + 500]
        rows = tx.execute(f"SELECT id, version FROM ow_steps WHERE id IN ({marks(chunk)})", chunk)
        found += [steps.get(tx, step_id) for step_id, version in rows.fetchall() if version > versions[step_id]]
    return [step for step in found if step]
