"""What both drivers share: the `Store` interface, and group commit.

Writes that arrive while a commit is under way wait, and then all go into the next transaction. One sync to disk
therefore serves many callers. A commit costs about as much as a whole small write, so while callers write side by side,
the next commit also waits a moment for more writes to arrive. A caller that writes alone is not kept waiting.
"""

import asyncio
import logging
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import anyio
from msgspec import Struct

from onceward.store.sql import Condition
from onceward.store.tx import Function, StoreError, Tx

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

# The most functions in one transaction. This bounds how long other processes wait for the write lock.
MAX_BATCH = 256
# How many seconds a write waits for the write lock before it fails.
LOCK_TIMEOUT = 10
# A batch is taken to be complete once the event loop has turned this often and brought no write. An idle turn takes
# microseconds, and a message needs several to get from its socket to the queue.
_QUIET_TURNS = 8
# It is also complete after this long without a write, because turns are slow while the loop is busy with reads.
_QUIET_SECONDS = 0.001
# The most seconds that a batch is given to fill while writes keep coming.
_LONGEST_FILL = 0.01


class _QueuedWrite(Struct, frozen=True):
    function: Function
    durable: bool
    future: "asyncio.Future[Any]"


class Store(ABC):
    """One process's access to a ledger. Use it with `async with`."""

    has_replicas = False
    """Whether this is the kind of ledger that replicas behind a load balancer share."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        """The ledger's time, as nearly as this process knows it outside a transaction."""
        self.process = secrets.token_hex(6)
        """The id that stands for this process in the ledger."""
        self.listeners: list[Callable[[Tx], None]] = []
        """Called after each commit of this process, before the callers get their results."""
        self.on_work: list[Callable[[], None]] = []
        """Called when another process has left work for a worker. Only the Postgres driver can tell."""
        self._queue: list[_QueuedWrite] = []
        self._last_batch_size = 0
        self._timer: Callable[[], float] = time.perf_counter
        """Times the filling of a batch. The event loop's clock may count only whole milliseconds."""
        self._prerequisites: list[Function] = []
        self._writer: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.close()

    def write(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Future[T]":
        """Run a transaction function after all earlier writes of this process, and sync the commit to disk.

        The function runs even if the future is cancelled.
        """
        return self._submit(lambda tx: function(tx, *args, **kwargs), durable=True)

    def write_unsynced(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Future[T]":
        """Like `write`, but for a change that it is acceptable to lose in a power cut."""
        return self._submit(lambda tx: function(tx, *args, **kwargs), durable=False)

    def write_synced_soon(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Future[T]":
        """Like `write`, but a driver may give the result just before the sync, if only a power cut could undo it."""
        return self.write(function, *args, **kwargs)

    def before_next_write(self, function: Function) -> None:
        """Have a function run ahead of every write, in the same transaction, until one of them has committed.

        A commit that failed may have happened all the same, so the function must be safe to run twice.
        """
        self._prerequisites.append(function)

    async def write_to_free_space(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `write_unsynced`, for a function that removes data. A driver may let it run even on a full disk."""
        return await self.write_unsynced(function, *args, **kwargs)

    async def shrink(self, *, pause: float = 0, may_block_writers: bool = False) -> None:  # noqa: B027
        """Give unused space back to the disk, in short transactions with `pause` seconds between them.

        With `may_block_writers`, it may also take one long one. Postgres needs none of this, having its autovacuum.
        """

    async def read(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a transaction function on one snapshot of the ledger, without holding up writers."""
        return await self._read(lambda tx: function(tx, *args, **kwargs))

    async def discard_old_copies(self) -> bool:
        """Remove what the database's files still hold of erased values. Return False if that must be tried again.

        Postgres does this by itself, when it vacuums.
        """
        return True

    async def close(self) -> None:
        """Finish the queued writes, and then disconnect."""
        if self._writer:
            await asyncio.shield(self._writer)
        await self._disconnect()

    @abstractmethod
    async def open(self) -> None:
        """Connect, and create the tables or upgrade them to this release's format."""

    @abstractmethod
    async def enlist(self) -> None:
        """Register this process as one that may own steps. Other processes will then notice if it dies.

        If this fails, the process is registered by the first of its writes that commits.
        """

    @abstractmethod
    def dead(self, tx: Tx) -> list[str]:
        """The ids of the enlisted processes that have died."""

    @abstractmethod
    def match_words(self, terms: Sequence[str], prefix: str | None) -> Condition:
        """The `Matcher` of `tables/steps/words.py`. The databases have no SQL in common for full-text search."""

    @abstractmethod
    async def changed(self) -> None:
        """Wait until another process may have written. This can return although none has."""

    @abstractmethod
    async def _commit(self, functions: Sequence[Function], durable: bool) -> tuple[Tx, list[Any]]:
        """Run the functions in one transaction. A failure of the database itself is raised as `StoreError`."""

    @abstractmethod
    async def _read(self, work: Callable[[Tx], T]) -> T: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    def _submit(self, function: Callable[[Tx], T], *, durable: bool) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._queue.append(_QueuedWrite(function, durable, future))
        if self._writer is None:
            self._writer = loop.create_task(self._write_all())
        return future

    async def _write_all(self) -> None:
        """Empty the queue. Only one such task runs, and it is never cancelled, so no transaction is left open."""
        try:
            while self._queue:
                callers_write_side_by_side = len(self._queue) > 1 or self._last_batch_size > 1
                if callers_write_side_by_side:
                    await self._let_batch_fill()
                batch = self._queue[:MAX_BATCH]
                del self._queue[:MAX_BATCH]
                self._last_batch_size = len(batch)
                await self._write_batch(batch)
        finally:
            self._writer = None

    async def _let_batch_fill(self) -> None:
        deadline = self._timer() + _LONGEST_FILL
        while len(self._queue) < MAX_BATCH and self._timer() < deadline:
            if not await self._another_write_arrives():
                return

    async def _another_write_arrives(self) -> bool:
        size = len(self._queue)
        deadline = self._timer() + _QUIET_SECONDS
        for _ in range(_QUIET_TURNS):
            await asyncio.sleep(0)
            if len(self._queue) > size or self._timer() > deadline:
                break
        return len(self._queue) > size

    async def _write_batch(self, batch: list[_QueuedWrite]) -> None:
        prerequisites = list(self._prerequisites)
        functions = prerequisites + [write.function for write in batch]
        durable = any(write.durable for write in batch)
        try:
            tx, results = await self._commit(functions, durable)
        except Exception as error:
            await self._handle_failure(batch, error)
            return
        del self._prerequisites[: len(prerequisites)]
        del results[: len(prerequisites)]
        for listener in self.listeners:
            try:
                listener(tx)
            except Exception:
                log.exception("a listener to the ledger failed")
        for write, result in zip(batch, results, strict=True):
            if not write.future.done():
                write.future.set_result(result)

    async def _handle_failure(self, batch: list[_QueuedWrite], error: Exception) -> None:
        if len(batch) > 1 and not isinstance(error, StoreError):
            # One function raised, and the whole batch was rolled back. Run each by itself, so that only that one fails.
            for write in batch:
                await self._write_batch([write])
            return
        for write in batch:
            if not write.future.done():
                write.future.set_exception(error)
