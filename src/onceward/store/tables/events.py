"""The table `ow_events`: the history of each step, which is only ever added to."""

from collections.abc import Sequence
from typing import NamedTuple

from onceward.common.values import Json, dumps, object_or_empty
from onceward.policy.step import Step
from onceward.store.tx import Event, Tx

# Each number of rows makes a different statement for the drivers to prepare and cache, so the number is kept small.
_ROWS_PER_STATEMENT = 32


def add(tx: Tx, events: Sequence[Event]) -> None:
    """Add events. Those of a whole batch of transactions are inserted together, just before its commit."""
    tx.events += events
    tx.buffer(_Inserter)


class _Inserter:
    def __init__(self, tx: Tx) -> None:
        self._tx = tx

    def flush(self) -> None:
        tx = self._tx
        for start in range(0, len(tx.events), _ROWS_PER_STATEMENT):
            chunk = tx.events[start : start + _ROWS_PER_STATEMENT]
            values: list[object] = []
            for event in chunk:
                values += (event.step.seq, event.number, tx.now, event.name, event.state, dumps(event.data))
            rows = ",".join(["(?,?,?,?,?,?)"] * len(chunk))
            tx.execute(f"INSERT INTO ow_events (step, number, at, name, state, data) VALUES {rows}", values)


class EventRow(NamedTuple):
    """An event as it is read back."""

    number: int
    at: float
    name: str
    state: str
    data: Json


_SELECT = "SELECT number, at, name, state, data FROM ow_events WHERE step = ?"


def count(tx: Tx, step: Step) -> int:
    return int(tx.execute("SELECT COUNT(*) FROM ow_events WHERE step = ?", (step.seq,)).fetchone()[0])


def history(tx: Tx, step: Step) -> list[EventRow]:
    """Return all of a step's events, oldest first."""
    return _read(tx, f"{_SELECT} ORDER BY number", step.seq)


def both_ends(tx: Tx, step: Step, at_each_end: int) -> list[EventRow]:
    """Return the first and the last events of a long history, oldest first."""
    first = _read(tx, f"{_SELECT} ORDER BY number LIMIT ?", step.seq, at_each_end)
    last = _read(tx, f"{_SELECT} ORDER BY number DESC LIMIT ?", step.seq, at_each_end)
    return [*first, *reversed(last)]


def _read(tx: Tx, query: str, *parameters: object) -> list[EventRow]:
    rows = tx.execute(query, parameters).fetchall()
    return [EventRow(number, at, name, state, object_or_empty(data)) for number, at, name, state, data in rows]
