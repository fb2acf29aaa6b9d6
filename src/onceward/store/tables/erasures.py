"""The queries with which secrets are erased from finished steps. Only `lifecycle/` may import this module.

Each step is examined for secrets once it is a minute old. A bookmark in `ow_meta` says how far that has got, so a new
step costs nothing here. `ow_erasures` lists the steps that must be examined again, and when.
"""

from typing import NamedTuple

from onceward.common.values import Json, dumps, object_or_empty
from onceward.policy.step import FOLLOW_UP, Step
from onceward.store.tables import meta, steps
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

MIN_AGE = 60
"""A step is first examined when it is this many seconds old. Nearly all steps have stopped changing by then."""

_BOOKMARK = "last_examined_for_secrets"


class SideRow(NamedTuple):
    """A row that a finished step can do without."""

    table: str
    body: Json


# The tables of such rows, each with the column that may hold a secret.
_SIDE_TABLES = {"ow_readings": "body", "ow_task_results": "body", "ow_questions": "answer"}


def is_old_enough(tx: Tx, step: Step) -> bool:
    # A step that is dated in the future was made under a wrong clock, and must not hold up the steps after it.
    return abs(tx.now - step.created) >= MIN_AGE


def never_examined(tx: Tx, limit: int) -> list[Step]:
    """Return the steps after the bookmark, oldest first."""
    # The bookmark is an id, because SQLite uses a `seq` again once the newest rows are pruned. If its step has been
    # pruned, so have nearly all before it, and the search begins again.
    last = steps.get(tx, meta.get(tx, _BOOKMARK) or "")
    return STEPS.select(tx, "WHERE seq > ? ORDER BY seq LIMIT ?", last.seq if last else 0, limit)


def move_bookmark(tx: Tx, step: Step) -> None:
    meta.put(tx, _BOOKMARK, step.id)


def examine_all_again(tx: Tx) -> None:
    meta.put(tx, _BOOKMARK, "")


def due(tx: Tx, limit: int) -> list[Step]:
    return STEPS.select(tx, "WHERE seq IN (SELECT step FROM ow_erasures WHERE due <= ? LIMIT ?)", tx.now, limit)


def schedule(tx: Tx, step: Step, at: float) -> None:
    query = "INSERT INTO ow_erasures VALUES (?,?) ON CONFLICT (step) DO UPDATE SET due = excluded.due"
    tx.execute(query, (step.seq, at))


def unschedule(tx: Tx, step: Step) -> None:
    tx.execute("DELETE FROM ow_erasures WHERE step = ?", (step.seq,))


def steps_made_from(tx: Tx, step: Step) -> list[Step]:
    """Return the step's compensations and follow-up tasks."""
    follow_ups = STEPS.select(tx, "WHERE caller_key = ? AND from_outbox = 1", FOLLOW_UP + step.id)
    return [*steps.compensations_of(tx, step), *follow_ups]


def has_undelivered_call(tx: Tx, step: Step) -> bool:
    """Whether the outbox has a compensation or follow-up task for the step that has not become a step itself."""
    query = "SELECT 1 FROM ow_outbox WHERE kind = 'call' AND step = ? AND "
    return any(tx.execute(query + state, (step.id,)).fetchone() for state in ("due IS NOT NULL", "state = 'dead'"))


def side_rows(tx: Tx, step: Step) -> list[SideRow]:
    found = []
    for table, column in _SIDE_TABLES.items():
        rows = tx.execute(f"SELECT {column} FROM {table} WHERE step = ? AND {column} IS NOT NULL", (step.seq,))
        found += [SideRow(table, object_or_empty(text)) for (text,) in rows.fetchall()]
    return found


def remove_side_rows(tx: Tx, step: Step, table: str) -> None:
    tx.execute(f"DELETE FROM {table} WHERE step = ?", (step.seq,))


def replace_event_data(tx: Tx, step: Step, number: int, data: Json) -> None:
    tx.execute("UPDATE ow_events SET data = ? WHERE step = ? AND number = ?", (dumps(data), step.seq, number))
