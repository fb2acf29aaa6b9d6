"""A process's way to the ledger. The real driver runs each transaction; delays, failures and deaths are drawn."""

import asyncio
import contextlib
from unittest import mock

from onceward.store import sqlite
from onceward.store.store import Store, open_store
from onceward.store.tx import StoreError

from .record import Commit

ENLIST = "INSERT INTO ow_processes (id, heard) VALUES (?,0) ON CONFLICT DO NOTHING"


@contextlib.contextmanager
def driver_at(location, clock):
    """The real driver, with its threads' work done on the caller's, since threads would race with virtual time."""
    driver = open_store(location, clock=clock)

    async def run_on_sqlite(role, function):
        return function(driver._connections[role]._conn)

    async def run_on_postgres(session, verb, function):
        return function()

    with mock.patch.dict(sqlite._OPTIONS, check_same_thread=False):
        asyncio.run(driver.open())
    driver._run_on = run_on_sqlite if isinstance(driver, sqlite.SqliteStore) else run_on_postgres
    try:
        yield driver
    finally:
        asyncio.run(driver.close())


class Link(Store):
    def __init__(self, episode, name, owner=None):
        """With no `owner`, it is a person's, and never fails."""
        super().__init__(episode.clock)
        self.process, self._episode, self._owner = name, episode, owner
        self.lapsed = False
        """Others may take it for dead until its next commit, which enlists it again, as on Postgres."""
        self.news = asyncio.Event()

    async def open(self):
        pass

    async def _disconnect(self):
        pass

    async def enlist(self):
        await self.write(self._enlist)

    def _enlist(self, tx):
        tx.execute(ENLIST, (self.process,))

    def dead(self, tx):
        others = tx.execute("SELECT id FROM ow_processes WHERE id != ? ORDER BY id", (self.process,)).fetchall()
        return [name for (name,) in others if self._episode.processes[name].seems_dead()]

    async def changed(self):
        await self.news.wait()
        await asyncio.sleep(0.05)
        self.news.clear()

    async def _commit(self, functions, durable):
        episode, driver = self._episode, self._episode.driver
        await asyncio.sleep(episode.random.uniform(0.0002, 0.002))
        self._may_fail("before")
        first, driver.process = [self._enlist] * self.lapsed, self.process
        # Nothing here can cut the power, so a sync would only take time.
        tx, results = await driver._commit([*first, *functions], False)
        self.lapsed = False
        for step in tx.changed:
            events = [f"{it.name} ({it.state})" for it in tx.events if it.step is step]
            commit = Commit(
                episode.now,
                self.process,
                step.attempts,
                (step.caller_answered, step.stopped_calls, step.repeat_notice_given),
                events,
            )
            episode.record.commits.setdefault(step.id, []).append(commit)
        for process in episode.running if tx.changed else ():
            if process is not self._owner:
                process.store.news.set()
        if self._owner and tx.changed:
            self._owner.tempt_fate()
        await asyncio.sleep(episode.random.uniform(0.0005, 0.005))
        try:
            self._may_fail("after")
        except StoreError:
            self.news.set()
            raise
        return tx, results[len(first) :]

    async def _read(self, work):
        await asyncio.sleep(0.0003)
        self._episode.driver.process = self.process
        return await self._episode.driver._read(work)

    def _may_fail(self, when):
        episode = self._episode
        if self._owner and (episode.now < episode.outage_until or episode.happens(f"fail_{when}_commit")):
            episode.trouble("outage", self.process)
            # On Postgres, a process that has lost its connection has lost the lock that shows it alive.
            self.lapsed |= episode.leases
            raise StoreError("cannot write the ledger: the connection was lost")
