"""Steps that wait for a limit stand in line for it, oldest first. Only the first is tried, and it wakes the next.

A line is kept for each route, since a step that no running proxy can send must not hold up those that one can.
"""

from collections.abc import Sequence

from onceward.policy.step import Step
from onceward.store.tables.table import marks
from onceward.store.tx import HOUR, Tx

SHORTEST_RECHECK = 60.0
BEHIND = "earlier writes wait for the same limit"
# The version stays, since the same transaction may have read the step already, and would then fail to save it.
# `steps.latest` goes by the version, and is not misled: giving up a step changes that.
_WAKE = "UPDATE ow_steps SET due = ? WHERE owner IS NULL AND"


def recheck_after(step: Step, now: float) -> float:
    """How long until a step that is not first is tried all the same.

    That is soon if it can expire. Otherwise it is ever more seldom, so that a long line costs an idle proxy nothing.
    """
    can_expire = step.expires or step.approval or step.attempts
    return SHORTEST_RECHECK if can_expire else min(max(SHORTEST_RECHECK, now - step.created), HOUR)


def has_earlier(tx: Tx, line: str, step: Step) -> bool:
    query = "SELECT 1 FROM ow_steps WHERE waiting_for_limit = ? AND seq < ? AND route = ? LIMIT 1"
    return bool(tx.execute(query, (line, step.seq, step.route)).fetchone())


def wake_first(tx: Tx, line: str, route: str) -> None:
    first = "SELECT seq FROM ow_steps WHERE waiting_for_limit = ? AND route = ? ORDER BY seq LIMIT 1"
    tx.posted |= tx.execute(f"{_WAKE} seq = ({first})", (tx.now, line, route)).rowcount > 0


def wake_all(tx: Tx, line: str) -> None:
    tx.posted |= tx.execute(f"{_WAKE} waiting_for_limit = ?", (tx.now, line)).rowcount > 0


def wake_with(tx: Tx, step_ids: Sequence[str], since: float) -> None:
    """Make all that stand in line with these steps due since then."""
    theirs = f"SELECT waiting_for_limit, route FROM ow_steps WHERE id IN ({marks(step_ids)})"
    tx.execute(
        f"{_WAKE} waiting_for_limit IS NOT NULL AND due > ? AND (waiting_for_limit, route) IN ({theirs})",
        (since, since, *step_ids),
    )
