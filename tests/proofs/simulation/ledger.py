"""How a simulated process reaches the ledger. The real driver runs each transaction, amid delays and failures."""

import asyncio
import contextlib
from unittest import mock

from onceward.store import sqlite, sqlite_file
from onceward.store.store import Store, open_store
from onceward.store.tables import payloads
from onceward.store.tx import StoreError

from .downstream import CALL_META
from .record import Commit, Step


@contextlib.contextmanager
def driver_at(location, clock):
    """Open the real driver, but do its work on the calling thread, since threads would race with virtual time."""
    driver = open_store(location, clock=clock)

    async def run_on_sqlite(role, function):
        return function(driver._connections[role]._conn)

    async def run_on_postgres(session, verb, function):
        return function()

    with mock.patch.dict(sqlite_file.OPTIONS, check_same_thread=False):
        asyncio.run(driver.open())
    driver._run_on = run_on_sqlite if isinstance(driver, sqlite.SqliteStore) else run_on_postgres
    try:
        yield driver
    finally:
        asyncio.run(driver.close())


class SimulatedStore(Store):
    """One process's `Store`. All of them share the episode's one driver."""

    def __init__(self, episode, name, owner=None):
        """`owner` is the `Process`. A store with none is a person's, and never fails."""
        super().__init__(episode.clock)
        self.process = name
        self._timer = episode.clock  # Real time would make a seed play differently from run to run.
        self._episode = episode
        self._owner = owner
        self.lease_lost = False
        """Others may take its process for dead until its next commit, which enlists it again, as on Postgres."""
        self.changed_elsewhere = asyncio.Event()

    async def open(self):
        pass

    async def _disconnect(self):
        pass

    async def enlist(self):
        await self.write(self._enlist)

    def _enlist(self, tx):
        tx.execute("INSERT INTO ow_processes (id, heard) VALUES (?,0) ON CONFLICT DO NOTHING", (self.process,))

    def dead(self, tx):
        others = tx.execute("SELECT id FROM ow_processes WHERE id != ? ORDER BY id", (self.process,)).fetchall()
        return [name for (name,) in others if self._episode.processes[name].seems_dead()]

    def match_words(self, terms, prefix):
        return self._episode.driver.match_words(terms, prefix)

    async def changed(self):
        await self.changed_elsewhere.wait()
        await asyncio.sleep(0.05)
        self.changed_elsewhere.clear()

    async def _commit(self, functions, durable):
        episode = self._episode
        await asyncio.sleep(episode.random.uniform(0.0002, 0.002))
        self._maybe_fail("fail_before_commit")

        enlisting = [self._enlist] if self.lease_lost else []
        episode.driver.process = self.process
        # Nothing here can cut the power, so a sync would only take time.
        tx, results = await episode.driver._commit([*enlisting, *functions], False)
        self.lease_lost = False
        if tx.changed:
            await self._record_changes(tx)
            for process in episode.running:
                if process is not self._owner:
                    process.store.changed_elsewhere.set()
            if self._owner:
                self._owner.maybe_die_or_stall()

        await asyncio.sleep(episode.random.uniform(0.0005, 0.005))
        try:
            self._maybe_fail("fail_after_commit")
        except StoreError:
            self.changed_elsewhere.set()
            raise
        return tx, results[len(enlisting) :]

    async def _record_changes(self, tx):
        record = self._episode.record
        for step in tx.changed:
            if step.id not in record.steps:
                record.steps[step.id] = await self._describe(step)
            commit = Commit(
                at=self._episode.now,
                process=self.process,
                state=step.state,
                attempts=step.attempts,
                events=[event.name for event in tx.events if event.step is step],
                waiters=step.waiters,
                caller_answered=step.caller_answered,
                outcome_seen_at=step.outcome_seen_at,
                stopped_calls=step.stopped_calls,
                repeat_notice_given=step.repeat_notice_given,
                rewording_cleared=step.rewording_cleared,
            )
            record.steps[step.id].commits.append(commit)

    async def _describe(self, step):
        stored = await self._episode.driver._read(lambda tx: payloads.intent(tx, step))
        call = stored.params.get("_meta", {}).get(CALL_META)
        intent = None if call is None else self._episode.record.calls[call].intent
        return Step(step.id, step.tool, stored.arguments, call, intent)

    async def _read(self, work):
        await asyncio.sleep(0.0003)
        self._episode.driver.process = self.process
        return await self._episode.driver._read(work)

    def _maybe_fail(self, fault):
        episode = self._episode
        if self._owner and (episode.now < episode.ledger_down_until or episode.happens(fault)):
            episode.note_fault("outage", self.process)
            # On Postgres, a process that has lost its connection has lost the lock that shows it alive.
            self.lease_lost |= episode.has_leases
            raise StoreError("cannot write the ledger: the connection was lost")
