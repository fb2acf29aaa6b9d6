"""The store as its users see it: transaction functions in, results out, many to a commit."""

import asyncio
import importlib.util
import logging
import re
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import anyio

from onceward.common.system import is_postgres
from onceward.store.tx import Function, StoreError, Tx

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

# Bounds how long one batch holds the write lock against other processes.
MAX_BATCH = 256
# How long a write waits for other processes' before it fails.
LOCK_TIMEOUT = 10


class _Job(NamedTuple):
    function: Function
    durable: bool
    future: "asyncio.Future[Any]"


class Store(ABC):
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        """This process's idea of the ledger's clock."""
        self.process = secrets.token_hex(6)
        self.listeners: list[Callable[[Tx], None]] = []
        """Called after each commit of this process, before its functions' results are handed out."""
        self.on_work: list[Callable[[], None]] = []
        """Called when another process has left work for a worker, by a driver that can tell."""
        self._jobs: list[_Job] = []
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
        """Run a function, after all that were handed in before it, and sync it to disk.

        It runs even if the future is cancelled.
        """
        return self._submit(lambda tx: function(tx, *args, **kwargs), durable=True)

    def write_unsynced(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Future[T]":
        """The same, for a change that a power cut may lose."""
        return self._submit(lambda tx: function(tx, *args, **kwargs), durable=False)

    async def read(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function on one snapshot, without holding up writers."""
        return await self._read(lambda tx: function(tx, *args, **kwargs))

    @abstractmethod
    async def open(self) -> None:
        """Connect, and create or migrate the tables."""

    @abstractmethod
    async def enlist(self) -> None:
        """Make this process one that may own steps, and whose death others will notice."""

    @abstractmethod
    def dead(self, tx: Tx) -> list[str]:
        """The enlisted processes that are gone."""

    @abstractmethod
    async def changed(self) -> None:
        """Return soon after another process writes. It may return sooner."""

    @abstractmethod
    async def _commit(self, functions: Sequence[Function], durable: bool) -> tuple[Tx, list[Any]]:
        """Run the functions in one transaction. The database's errors are raised as `StoreError`."""

    @abstractmethod
    async def _read(self, work: Callable[[Tx], T]) -> T: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    async def close(self) -> None:
        if self._writer:
            await asyncio.shield(self._writer)
        await self._disconnect()

    def _submit(self, function: Callable[[Tx], T], *, durable: bool) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._jobs.append(_Job(function, durable, future))
        if self._writer is None:
            self._writer = loop.create_task(self._write_all())
        return future

    async def _write_all(self) -> None:
        """The one writer. It is never cancelled, so no transaction is left half open."""
        try:
            while self._jobs:
                batch, self._jobs = self._jobs[:MAX_BATCH], self._jobs[MAX_BATCH:]
                await self._write_batch(batch)
        finally:
            self._writer = None

    async def _write_batch(self, batch: list[_Job]) -> None:
        try:
            tx, results = await self._commit([job.function for job in batch], any(job.durable for job in batch))
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, StoreError):
                # One function raised and all were rolled back. Alone, only that one fails.
                for job in batch:
                    await self._write_batch([job])
                return
            for job in batch:
                if not job.future.done():
                    job.future.set_exception(error)
            return
        for listener in self.listeners:
            try:
                listener(tx)
            except Exception:
                log.exception("a listener to the ledger failed")
        for job, result in zip(batch, results, strict=True):
            if not job.future.done():
                job.future.set_result(result)


def open_store(location: str, *, create: bool = True, clock: Callable[[], float] | None = None) -> Store:
    """The ledger at a SQLite path or a Postgres URL, for `async with`.

    With `create=False`, one that is not there is an error. A `clock` stands in for the ledger's own.
    """
    if is_postgres(location):
        if importlib.util.find_spec("psycopg") is None:
            raise StoreError("a ledger on Postgres needs Onceward installed with its extra, onceward[postgres]")
        from onceward.store.postgres import PostgresStore

        return PostgresStore(location, create=create, clock=clock)
    # Any of these would otherwise become the name of a new file, password and all.
    if re.search(r"://|(^|/)\s*(?i:postgres(ql)?):|\b(dbname|password)\s*=|^\s*(host|service)\s*=", location):
        raise StoreError("a store is a SQLite path, or a URL that begins with postgresql://")
    from onceward.store.sqlite import SqliteStore

    return SqliteStore(location, create=create, clock=clock or time.time)
