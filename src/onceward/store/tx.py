"""Transaction functions, and the `Tx` that each is given.

All access to the ledger is through plain functions that take a `Tx`, and either driver can run them. Such a function
follows these rules:

- It may assume that nothing else is writing the ledger while it runs.
- It changes nothing outside the `Tx`, because it may be rolled back and run again. A run that is thrown away may even
  have been given guessed results for its queries (see `postgres/speculation.py`).
- Its SQL is what SQLite and Postgres have in common, with `?` for each parameter.
- It returns an expected refusal as a value. An exception rolls back what it did.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from onceward.common.values import InputError, Json
from onceward.policy.step import Step
from onceward.store.sql import Connection

HOUR = 3600
# On Postgres, each commit that other processes may care about is announced on this channel.
NOTIFY_CHANNEL = "onceward"
# The announcement ends with this word if the commit left something for a worker to do.
NOTIFY_WORK = "work"


class StoreError(InputError):
    """The ledger cannot be read or written. After a failed write, the commit may or may not have happened."""


class StoreUnavailable(StoreError):
    """The disk is full, or another process holds the lock. Nothing was committed, and a proxy starts despite it."""


class DiskFull(StoreUnavailable):
    pass


class Event(Struct, frozen=True):
    step: Step
    number: int
    """Its position in the step's history."""
    name: str
    state: str
    """The state that the step was in after it."""
    data: Json


class Buffer(Protocol):
    """State that the functions of one transaction share, so that it is read once and written back once."""

    def flush(self) -> None: ...


B = TypeVar("B", bound=Buffer)


class Tx:
    """One database transaction. All the functions of a batch share it."""

    def __init__(self, connection: Connection, now: float, process: str) -> None:
        self.execute = connection.execute
        self.insert = connection.insert
        self.now = now
        """The ledger's time when the transaction began, in seconds since 1970."""
        self.process = process
        """The id of the process that is running the transaction."""
        self.changed: list[Step] = []
        """The steps that the transaction has created or changed, for the store's listeners."""
        self.events: list[Event] = []
        """The events that the transaction has added, for the store's listeners."""
        self.announced: list[str] = []
        """The ids of the steps that the transaction has asked a person to look at, for the store's listeners."""
        self.posted = False
        """Whether work became due that `changed` does not show, such as a new outbox message."""
        self.freed = False
        """Whether a concurrency slot was released."""
        self._buffers: dict[object, Any] = {}

    def buffer(self, kind: Callable[["Tx"], B]) -> B:
        """The transaction's one instance of a buffer class. It is flushed just before the commit."""
        if kind not in self._buffers:
            self._buffers[kind] = kind(self)
        found: B = self._buffers[kind]
        return found

    @property
    def left_work(self) -> bool:
        """Whether the transaction left something new for a worker to do, in any process."""
        return self.posted or any(step.due is not None and step.owner is None for step in self.changed)

    def run(self, functions: Sequence["Function"]) -> tuple["Tx", list[Any]]:
        """Run a batch of functions in order, and return this transaction with their results."""
        results = [function(self) for function in functions]
        self.flush()
        return self, results

    def flush(self) -> None:
        """Write what the buffers have kept in memory."""
        # Buffers are removed as they are flushed. Each refers back to this object, and the cycle would keep the whole
        # batch in memory until the next garbage collection.
        while self._buffers:
            _, buffer = self._buffers.popitem()
            buffer.flush()


Function = Callable[[Tx], Any]
