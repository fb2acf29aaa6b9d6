"""Finding the steps whose task is due."""

from collections.abc import Collection
from typing import NamedTuple

from onceward.policy.step import Step, waiter_name
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

OVERDUE = 300
"""Work that has been due for this many seconds is taken to have no proxy that can do it."""

# A due step is left this long to the process where its caller waits, which can relay progress and questions.
_WAITERS_HEAD_START = 2.0


class Capacity(NamedTuple):
    """How many more tasks of each sort a process can take on for one route."""

    first_sends: int
    resends: int
    looks: int


def next_due(tx: Tx, route: str, capacity: Capacity) -> float | None:
    """Return the time of the route's earliest task that there is capacity for."""
    query = (
        f"SELECT due FROM ow_steps_v2 WHERE route = ? AND due IS NOT NULL AND {_fits(capacity)} ORDER BY due LIMIT 1"
    )
    row = tx.execute(query, (route,)).fetchone()
    return row[0] if row else None


def due_now(tx: Tx, route: str, capacity: Capacity) -> list[Step]:
    """Return the route's due steps that this process may take, earliest first."""
    clause = (
        f"WHERE route = ? AND due <= ? AND {_fits(capacity)} AND (waiters = '' OR waiters LIKE ? OR due <= ?) "
        "ORDER BY due, seq LIMIT 100"
    )
    return STEPS.select(tx, clause, route, tx.now, f"%{waiter_name(tx.process)}%", tx.now - _WAITERS_HEAD_START)


def stranded(tx: Tx, served: Collection[str] = ()) -> list[str]:
    """Return the ids of overdue steps that no person has been told of, leaving out those on the `served` routes."""
    not_served = " AND route != ?" * len(served)
    query = (
        "SELECT id FROM ow_steps_v2 WHERE due < ? AND (escalated = 0 OR task NOT IN ('send', 'look'))"
        f"{not_served} LIMIT 500"
    )
    return [step_id for (step_id,) in tx.execute(query, (tx.now - OVERDUE, *served)).fetchall()]


def _fits(capacity: Capacity) -> str:
    """Build the condition that leaves out each sort of task for which there is no capacity."""
    full = []
    if capacity.first_sends <= 0:
        full.append("task = 'send' AND attempts = 0")
    if capacity.resends <= 0:
        full.append("task = 'send' AND attempts > 0")
    if capacity.looks <= 0:
        full.append("task IN ('look', 'verify')")
    return f"NOT ({' OR '.join(full)})" if full else "1 = 1"
