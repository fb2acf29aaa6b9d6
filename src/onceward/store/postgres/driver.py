"""The store on Postgres. It has one connection that writes, one that reads, and one that listens."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from onceward.store import migrate
from onceward.store.base import Store
from onceward.store.postgres import locks
from onceward.store.postgres.batching import Pipeline
from onceward.store.postgres.connection import Address
from onceward.store.postgres.notify import Listener, announce
from onceward.store.postgres.session import Session
from onceward.store.postgres.session_thread import SessionThread
from onceward.store.postgres.speculation import Speculation, SpeculationFailed
from onceward.store.sql import Condition, Connection
from onceward.store.tables import pauses, processes
from onceward.store.tx import Function, StoreError, Tx

T = TypeVar("T")

# An idle process renews its lease this often, so that a renewal or two can fail without the lease running out.
RENEWALS_PER_LEASE = 4


class PostgresStore(Store):
    has_replicas = True

    def __init__(self, url: str, *, create: bool = True, clock: Callable[[], float] | None = None) -> None:
        super().__init__(clock or (lambda: time.time() + self.write_session.clock_offset))
        self.address = Address(url)
        self.write_session = Session(self.address, writes=True)
        self._read_session = Session(self.address, writes=False)
        self._threads = {session: SessionThread(session) for session in (self.write_session, self._read_session)}
        self._create = create
        self._given_clock = clock
        self._speculation = Speculation()
        self._listener: Listener | None = None
        self._lease_renewal: asyncio.Task[None] | None = None

    async def open(self) -> None:
        if not await self._run_on(self._read_session, "open", lambda: self._read_snapshot(self._is_current)):
            await self._run_on(self.write_session, "open", lambda: self.write_session.upgrade(self._upgrade))
        self.write_session.clock_offset = self._read_session.clock_offset
        self.write_session.is_open = self._read_session.is_open = True

    async def enlist(self) -> None:
        self.write_session.process = self.process
        self._lease_renewal = asyncio.create_task(self._keep_renewing_lease())
        self._start_listener()
        await self.write(_renew_lease)

    def dead(self, tx: Tx) -> list[str]:
        """A killed process loses its liveness lock at once. A frozen or cut-off one keeps it, but its lease expires."""
        leases = processes.leases_of_others(tx)
        if not leases:
            return []
        held_keys = locks.held_liveness_keys(tx)
        dead = []
        for lease in leases:
            # A restart of the server releases every lock, so a missing lock counts only if it was taken after that.
            lost_its_lock = lease.renewed_since_restart and locks.liveness_key(lease.process) not in held_keys
            if lease.expired or lost_its_lock:
                dead.append(lease.process)
        return dead

    def match_words(self, terms: Sequence[str], prefix: str | None) -> Condition:
        parts = [f"'{term}'" for term in terms]
        if prefix:
            parts.append(f"'{prefix}':*")
        return Condition("terms @@ ?::tsquery", (" & ".join(parts),))

    async def changed(self) -> None:
        await self._start_listener().wait()

    async def close(self) -> None:
        if self._lease_renewal:
            self._lease_renewal.cancel()
        await super().close()

    async def _commit(self, functions: Sequence[Function], durable: bool) -> tuple[Tx, list[Any]]:
        return await self._run_on(self.write_session, "write", lambda: self._commit_batch(functions, durable))

    async def _read(self, work: Callable[[Tx], T]) -> T:
        return await self._run_on(self._read_session, "read", lambda: self._read_snapshot(work))

    async def _disconnect(self) -> None:
        if self._listener:
            self._listener.close()
        threads, self._threads = self._threads, {}
        for thread in threads.values():
            await thread.close()

    async def _run_on(self, session: Session, verb: str, function: Callable[[], T]) -> T:
        """Run a function on a session's thread. `verb` says what could not be done, if it fails."""
        if not self._threads:
            raise StoreError(f"the ledger {self.address.name} is closed")
        with self.address.as_store_errors(verb):
            return await self._threads[session].run(function)

    def _commit_batch(self, functions: Sequence[Function], durable: bool) -> tuple[Tx, list[Any]]:
        def speculatively(pipeline: Pipeline, now: float) -> tuple[Tx, list[Any]]:
            tx, results = self._speculation.run(pipeline, lambda recorder: self._new_tx(recorder, now), functions)
            announce(pipeline, tx)
            return tx, results

        def plainly(pipeline: Pipeline, now: float) -> tuple[Tx, list[Any]]:
            tx = self._new_tx(pipeline, now)
            # Each new write needs these two. They go with its first query, which saves two round trips under the lock.
            pauses.read_ahead(tx)
            pipeline.read_next_seq_ahead()
            _, results = tx.run(functions)
            announce(pipeline, tx)
            return tx, results

        if self._speculation.should_try(functions):
            with suppress(SpeculationFailed):
                return self.write_session.transaction(speculatively, durable=durable)
        return self.write_session.transaction(plainly, durable=durable)

    def _read_snapshot(self, work: Callable[[Tx], T]) -> T:
        return self._read_session.transaction(lambda pipeline, now: work(self._new_tx(pipeline, now)))

    def _new_tx(self, connection: Connection, database_time: float) -> Tx:
        now = self._given_clock() if self._given_clock else database_time
        return Tx(connection, now, self.process)

    def _is_current(self, tx: Tx) -> bool:
        (exists,) = tx.execute("SELECT to_regclass('ow_meta') IS NOT NULL").fetchone()
        if exists:
            return migrate.is_current(tx, self.address.name)
        if not self._create:
            raise StoreError(f"there is no ledger at {self.address.name}")
        return False

    def _upgrade(self, pipeline: Pipeline) -> None:
        migrate.upgrade(pipeline, _to_dialect, self.address.name)

    def _start_listener(self) -> Listener:
        if self._listener is None:
            self._listener = Listener(self.address, self.write_session.silence_timeout, self.process, self.on_work)
        return self._listener

    async def _keep_renewing_lease(self) -> None:
        while True:
            await asyncio.sleep(self.write_session.lease / RENEWALS_PER_LEASE)
            # The worker meets the same failure, and logs it.
            with suppress(StoreError):
                await self.write_unsynced(_renew_lease)


def _renew_lease(tx: Tx) -> None:
    """There is nothing to do here, because the session renews the lease in any write transaction."""


def _to_dialect(statement: str) -> str:
    # Text is compared byte by byte, as in SQLite, whatever the database's locale.
    statement = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement)
    return statement.format(
        serial="BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
        key="BIGINT PRIMARY KEY",
        clustered="",
        # The key has the name that FTS5 gives it, so that both databases take the same statements.
        create_words_table="CREATE TABLE ow_words (rowid BIGINT PRIMARY KEY, terms tsvector NOT NULL)",
        # Each query reads all of the list of recent entries, so that is kept to the fewest kilobytes allowed.
        create_words_index="CREATE INDEX ow_words_terms ON ow_words USING gin (terms) "
        "WITH (gin_pending_list_limit = 64)",
        # Postgres quotes the name of a table that it cannot find. A function with RAISE would give a neater message,
        # but `pg_dump --table` leaves functions out, so such a backup could not be restored.
        fail_with_restart_message=f"""'"{migrate.RESTART_MESSAGE}"'::text::regclass::oid::bigint""",
    )
