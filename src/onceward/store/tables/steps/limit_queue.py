"""The queue of steps that wait for each limit, oldest first. Only the first is tried, and it wakes the next.

Each route has its own queue, so that a step which no running proxy can send does not hold up those that one can.
"""

from collections.abc import Sequence

from onceward.policy.step import Step
from onceward.store.tables.table import marks
from onceward.store.tx import Tx

# Waking a step sets its `due` time and leaves its version alone. The same transaction may have read the step already,
# and could not save it if the version had changed. Only steps with no owner are woken, so no process that relies on
# the version holds one of them in memory.
_WAKE = "UPDATE ow_steps_v2 SET due = ? WHERE owner IS NULL AND"


def has_earlier(tx: Tx, limit: str, step: Step) -> bool:
    """Whether an older step waits for this limit."""
    query = "SELECT 1 FROM ow_steps_v2 WHERE waiting_for_limit = ? AND seq < ? AND route = ? LIMIT 1"
    return bool(tx.execute(query, (limit, step.seq, step.route)).fetchone())


def wake_first(tx: Tx, limit: str, route: str) -> None:
    first = "SELECT seq FROM ow_steps_v2 WHERE waiting_for_limit = ? AND route = ? ORDER BY seq LIMIT 1"
    if tx.execute(f"{_WAKE} seq = ({first})", (tx.now, limit, route)).rowcount:
        tx.posted = True


def wake_all(tx: Tx, limit: str) -> None:
    if tx.execute(f"{_WAKE} waiting_for_limit = ?", (tx.now, limit)).rowcount:
        tx.posted = True


def backdate_queues_of(tx: Tx, step_ids: Sequence[str], due: float) -> None:
    """Make every step that queues with one of these due no later than the given time."""
    their_queues = f"SELECT waiting_for_limit, route FROM ow_steps_v2 WHERE id IN ({marks(step_ids)})"
    query = f"{_WAKE} waiting_for_limit IS NOT NULL AND due > ? AND (waiting_for_limit, route) IN ({their_queues})"
    tx.execute(query, (due, due, *step_ids))
