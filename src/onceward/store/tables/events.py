"""The table `ow_events`: the history of each step, which is only ever added to.

`Tx` imports this module to save its events, so the functions here take an `Executor`. A `Tx` is one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onceward.common.values import Json, dumps
from onceward.policy.step import Step
from onceward.store.sql import Executor

# Each number of rows makes a different statement for the drivers to prepare and cache, so the number is kept small.
_ROWS_PER_STATEMENT = 32


class Event(NamedTuple):
    step: Step
    number: int
    """Its position in the step's history."""
    name: str
    state: str
    """The state that the step was in after it."""
    data: Json


def append(tx: Executor, events: Sequence[Event], now: float) -> None:
    for start in range(0, len(events), _ROWS_PER_STATEMENT):
        chunk = events[start : start + _ROWS_PER_STATEMENT]
        values: list[object] = []
        for event in chunk:
            values += (event.step.seq, event.number, now, event.name, event.state, dumps(event.data))
        rows = ",".join(["(?,?,?,?,?,?)"] * len(chunk))
        tx.execute(f"INSERT INTO ow_events (step, number, at, name, state, data) VALUES {rows}", values)
