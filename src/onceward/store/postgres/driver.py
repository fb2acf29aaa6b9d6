"""The store on Postgres: a connection that writes, one that reads, and a lease."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from onceward.store import migrate
from onceward.store.postgres.batching import Pipeline
from onceward.store.postgres.connection import Address
from onceward.store.postgres.notify import Listener, announced
from onceward.store.postgres.session import ADVISORY_LOCKS, NOW, Session, presence_key
from onceward.store.postgres.session_thread import SessionThread
from onceward.store.postgres.speculation import Speculation, SpeculationFailed
from onceward.store.store import Store
from onceward.store.tx import Connection, Function, StoreError, Tx

T = TypeVar("T")

RENEWALS_PER_LEASE = 4
# A restart of the server drops every process's lock, so each has a whole lease from then to come back.
_PROCESSES = f"""SELECT id, heard > started, GREATEST(heard, started) + lease < {NOW}
FROM ow_processes, date_part('epoch', pg_postmaster_start_time()) AS started WHERE id != ?"""
_PRESENT = f"SELECT (classid::bigint << 32) | objid::bigint FROM {ADVISORY_LOCKS} AND objsubid = 1"


class PostgresStore(Store):
    def __init__(self, url: str, *, create: bool = True, clock: Callable[[], float] | None = None) -> None:
        super().__init__(clock or (lambda: time.time() + self.writing.offset))
        self.address = Address(url)
        self.writing = Session(self.address, writes=True)
        self._reading = Session(self.address, writes=False)
        self._lanes = {session: SessionThread(session) for session in (self.writing, self._reading)}
        self._create, self._own_clock = create, clock
        self._rehearsals = Speculation()
        self._news: Listener | None = None
        self._renewing: asyncio.Task[None] | None = None

    async def open(self) -> None:
        def is_current(tx: Tx) -> bool:
            made = tx.execute("SELECT to_regclass('ow_meta') IS NOT NULL").fetchone()[0]
            if not (made or self._create):
                raise StoreError(f"there is no ledger at {self.address.name}")
            return bool(made) and migrate.is_current(tx, self.address.name)

        if not await self._on(self._reading, "open", lambda: self._look(is_current)):
            await self._on(self.writing, "open", lambda: self.writing.transaction(self._migrate, slow=True))
        self.writing.offset = self._reading.offset

    async def enlist(self) -> None:
        self.writing.process = self.process
        await self.write(_nothing)
        self._renewing = asyncio.create_task(self._renew())
        self._listen()

    def dead(self, tx: Tx) -> list[str]:
        """One that is killed drops its lock at once. One that is frozen or cut off keeps it, and its lease runs out."""
        others = tx.execute(_PROCESSES, (self.process,)).fetchall()
        present = {key for (key,) in tx.execute(_PRESENT).fetchall()} if others else set()
        return [name for name, locked, lapsed in others if lapsed or (locked and presence_key(name) not in present)]

    async def changed(self) -> None:
        await self._listen().wait()

    async def _commit(self, functions: Sequence[Function], durable: bool) -> tuple[Tx, list[Any]]:
        return await self._on(self.writing, "write", lambda: self._run(functions, durable))

    async def _read(self, work: Callable[[Tx], T]) -> T:
        return await self._on(self._reading, "read", lambda: self._look(work))

    async def close(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        await super().close()

    async def _disconnect(self) -> None:
        if self._news:
            self._news.close()
        lanes, self._lanes = self._lanes, {}
        for lane in lanes.values():
            await lane.close()

    async def _on(self, session: Session, verb: str, function: Callable[[], T]) -> T:
        if not self._lanes:
            raise StoreError(f"the ledger {self.address.name} is closed")
        with self.address.translated(verb):
            return await self._lanes[session].run(function)

    def _run(self, functions: Sequence[Function], durable: bool) -> tuple[Tx, list[Any]]:
        def rehearsed(pipeline: Pipeline, now: float) -> tuple[Tx, list[Any]]:
            tx, results = self._rehearsals.run(pipeline, lambda script: self._tx(script, now), functions)
            return announced(pipeline, tx), results

        def plain(pipeline: Pipeline, now: float) -> tuple[Tx, list[Any]]:
            tx, results = self._tx(pipeline, now).run(functions)
            return announced(pipeline, tx), results

        if self._rehearsals.suit(functions):
            with suppress(SpeculationFailed):
                return self.writing.transaction(rehearsed, durable=durable)
        return self.writing.transaction(plain, durable=durable)

    def _look(self, work: Callable[[Tx], T]) -> T:
        return self._reading.transaction(lambda pipeline, now: work(self._tx(pipeline, now)))

    def _tx(self, connection: Connection, now: float) -> Tx:
        return Tx(connection, self._own_clock() if self._own_clock else now, self.process)

    def _migrate(self, pipeline: Pipeline, now: float) -> None:
        migrate.migrate(self._tx(pipeline, now), _spell, self.address.name)

    def _listen(self) -> Listener:
        self._news = self._news or Listener(self.address, self.writing.patience, self.process, self.on_work)
        return self._news

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self.writing.lease / RENEWALS_PER_LEASE)
            # The worker, which meets the same trouble, reports it.
            with suppress(StoreError):
                await self.write_unsynced(_nothing)


def _nothing(tx: Tx) -> None:
    """Beginning a transaction is what renews the lease."""


def _spell(script: str) -> str:
    # Text is compared byte by byte, as in SQLite, whatever the database's locale.
    return re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', script).format(
        serial="BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY", key="BIGINT PRIMARY KEY", clustered=""
    )
