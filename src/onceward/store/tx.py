"""What a transaction function is given.

A transaction function takes a `Tx`, and any driver can run it. It runs as if it were alone, and may be run again
after a rollback, so it changes nothing outside the `Tx`. Its SQL is what SQLite and Postgres share, with `?` for
each parameter. It reports an expected refusal as a value: an exception rolls it back. A run that is thrown away may
have been given made-up answers to its queries.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from onceward.common.values import InputError, Json, dumps
from onceward.policy.step import Step

HOUR = 3600
# On Postgres a commit is announced on this channel, with this word if it left something for a worker.
CHANNEL, WORK = "onceward", "work"
_EVENTS_PER_STATEMENT = 32


class StoreError(InputError):
    """The ledger cannot be read or written. After a failed write, the commit may or may not have happened."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor: ...

    def insert(self, sql: str, parameters: Sequence[Any], /) -> int:
        """Insert one row into a table that has a `seq`, and return that."""


class Event(NamedTuple):
    step: Step
    number: int
    name: str
    state: str
    data: Json


class Buffer(Protocol):
    """State that the functions of one batch share, read once and written back once."""

    def flush(self) -> None: ...


B = TypeVar("B", bound=Buffer)


class Tx:
    def __init__(self, connection: Connection, now: float, process: str) -> None:
        self.execute = connection.execute
        self.insert = connection.insert
        self.now = now
        self.process = process
        self.changed: list[Step] = []
        self.events: list[Event] = []
        self.posted = False
        """Work became due that `changed` does not show."""
        self.freed = False
        """A slot was released."""
        self._tallies: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._buffers: dict[object, Any] = {}

    def buffer(self, kind: Callable[["Tx"], B]) -> B:
        if kind not in self._buffers:
            self._buffers[kind] = kind(self)
        found: B = self._buffers[kind]
        return found

    def tally(self, tenant: str, name: str) -> None:
        """Count something by the hour. Tallies outlive the steps that they count."""
        self._tallies[tenant, name] += 1

    @property
    def left_work(self) -> bool:
        """There is something new for a worker, in any process."""
        return self.posted or any(step.due is not None and step.owner is None for step in self.changed)

    def run(self, functions: Sequence["Function"]) -> tuple["Tx", list[Any]]:
        results = [function(self) for function in functions]
        self.flush()
        return self, results

    def flush(self) -> None:
        # A buffer refers back to us, and would keep the whole batch alive until the next collection.
        while self._buffers:
            self._buffers.popitem()[1].flush()
        for start in range(0, len(self.events), _EVENTS_PER_STATEMENT):
            events = self.events[start : start + _EVENTS_PER_STATEMENT]
            rows = ",".join(["(?,?,?,?,?,?)"] * len(events))
            values = [v for e in events for v in (e.step.seq, e.number, self.now, e.name, e.state, dumps(e.data))]
            self.execute(f"INSERT INTO ow_events (step, number, at, name, state, data) VALUES {rows}", values)
        for (tenant, name), amount in self._tallies.items():
            self.execute(
                "INSERT INTO ow_tallies (hour, tenant, name, amount) VALUES (?,?,?,?) "
                "ON CONFLICT (hour, tenant, name) DO UPDATE SET amount = ow_tallies.amount + excluded.amount",
                (int(self.now // HOUR), tenant, name, amount),
            )


Function = Callable[[Tx], Any]
