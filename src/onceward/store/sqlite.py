"""The SQLite driver: one file, any number of processes."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import aiosqlite

from onceward.store import migrate
from onceward.store.file_locks import Lock, is_held
from onceward.store.store import LOCK_TIMEOUT, Store
from onceward.store.tx import Function, StoreError, Tx

T = TypeVar("T")

# SQLite cannot announce another process's commit, so those who wait for one look this often.
POLL = 0.05
# The log is folded into the file past this size, and cut back to it. Overwriting a log syncs faster than growing one.
WAL_LIMIT = 4 << 20
# Errors of the file or the system, as opposed to those of our own SQL.
_TROUBLE = (sqlite3.OperationalError, OSError)


class _Connection(sqlite3.Connection):
    def insert(self, sql: str, parameters: Sequence[Any], /) -> int:
        return self.execute(sql, parameters).lastrowid or 0


class SqliteStore(Store):
    def __init__(
        self, location: str, *, create: bool = True, clock: Callable[[], float] = time.time, moving: bool = False
    ) -> None:
        """Only with `moving` is a ledger opened that has been moved to Postgres."""
        super().__init__(clock)
        # Resolved, so that every name for the file leads to the same locks.
        self.path = Path(os.path.expanduser(location)).resolve()  # noqa: PTH111 - pathlib raises on `~.name`
        self._create, self._moving = create, moving
        self._locks = Path(f"{self.path}.locks")
        self._names = (str(self.path), f"{self.path}-wal")
        self._write_lock: Lock | None = None
        self._own_lock: Lock | None = None
        self._threads: list[aiosqlite.Connection] = []
        self._durable = True
        self._opened: list[int] = []
        self._fold_next = False
        self.listeners.append(self._fold_soon)

    async def open(self) -> None:
        with self._translated("open"):
            if self.path.is_dir():
                raise StoreError(f"cannot open the ledger {self.path}: it is a directory")
            if not self.path.exists():
                if not self._create:
                    raise StoreError(f"there is no ledger at {self.path}")
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # SQLite gives its other files this file's mode. Closing a file that it has open would drop its locks.
                with suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            self._locks.mkdir(mode=0o700, exist_ok=True)
            self._write_lock = Lock(self._locks / "write")
            for _ in ("writer", "reader"):
                self._threads.append(await aiosqlite.connect(self.path, **_OPTIONS))
            await self._hop(0, self._prepare)
        self._opened = [file.st_ino for file in self._files()]
        if not self._moving:
            await self.read(migrate.refuse_if_moved, str(self.path))

    async def enlist(self) -> None:
        with self._translated("write"):
            self._own_lock = Lock(self._locks / self.process)
            self._own_lock.acquire()
        await self.write(self._enlist)

    def _enlist(self, tx: Tx) -> None:
        migrate.refuse_if_moved(tx, str(self.path))
        tx.execute("INSERT INTO ow_processes (id, heard) VALUES (?,?)", (tx.process, tx.now))

    def dead(self, tx: Tx) -> list[str]:
        others = tx.execute("SELECT id FROM ow_processes WHERE id != ?", (self.process,)).fetchall()
        return [process for (process,) in others if not is_held(self._locks / process)]

    async def changed(self) -> None:
        await asyncio.sleep(POLL)

    async def _commit(self, functions: Sequence[Function], durable: bool) -> tuple[Tx, list[Any]]:
        def run(connection: _Connection) -> tuple[Tx, list[Any]]:
            with self._locked():
                # SQLite would go on writing to a file that has no name, and that no later process can find.
                files = self._files()
                if [file.st_ino for file in files] != self._opened:
                    raise StoreError(f"cannot write the ledger {self.path}: it has been removed or replaced")
                full = files[1].st_size > WAL_LIMIT
                if full and self._fold_next:
                    self._checkpoint(connection)
                self._fold_next = full and not self._fold_next
                if durable != self._durable:
                    connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    self._durable = durable
                return self._transaction(connection, "BEGIN IMMEDIATE", lambda tx: tx.run(functions))

        with self._translated("write"):
            return await self._hop(0, run)

    def _fold_soon(self, _: Tx) -> None:
        """An empty write does the checkpoint while the server or the client is at work, and no caller is waiting."""
        if self._fold_next:
            self.write(lambda _: None).cancel()

    async def _read(self, work: Callable[[Tx], T]) -> T:
        with self._translated("read"):
            return await self._hop(1, lambda connection: self._transaction(connection, "BEGIN", work))

    async def _disconnect(self) -> None:
        threads, self._threads = self._threads, []
        if self._write_lock:
            # Closing the last connection checkpoints. If another process keeps the lock, ours is not the last.
            await asyncio.to_thread(self._write_lock.acquire, 1)
            for thread in reversed(threads):
                await thread.close()
            self._write_lock.close()
        if self._own_lock:
            self._own_lock.close()
            self._own_lock.path.unlink(missing_ok=True)
        self._write_lock = self._own_lock = None

    async def _hop(self, thread: int, function: Callable[[_Connection], T]) -> T:
        """Run a whole function on a connection's thread. A hop for each statement would halve the throughput."""
        if not self._threads:
            raise StoreError(f"the ledger {self.path} is closed")
        connection = cast("Any", self._threads[thread])
        result: T = await connection._execute(function, connection._conn)
        return result

    def _files(self) -> list[os.stat_result]:
        try:
            return list(map(os.stat, self._names))
        except FileNotFoundError:
            return []

    def _transaction(self, connection: _Connection, begin: str, work: Callable[[Tx], T]) -> T:
        connection.execute(begin)
        try:
            result = work(Tx(connection, self.clock(), self.process))
            connection.execute("COMMIT")
        except BaseException:
            connection.rollback()
            raise
        return result

    def _prepare(self, connection: _Connection) -> None:
        for setting in _SETTINGS:
            connection.execute(f"PRAGMA {setting}")
        made = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'ow_meta'").fetchall() != []
        current = made and self._transaction(connection, "BEGIN", lambda tx: migrate.is_current(tx, str(self.path)))
        if current and connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            return
        # Processes that switch a new file to WAL together fail at once, whatever their busy timeout.
        with self._locked():
            if connection.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
                raise StoreError(f"cannot open the ledger {self.path}: its file system cannot hold a write-ahead log")
            self._transaction(connection, "BEGIN IMMEDIATE", lambda tx: migrate.migrate(tx, _spell, str(self.path)))

    def _checkpoint(self, connection: _Connection) -> None:
        """SQLite before 3.51.3 can lose pages when a checkpoint meets a write.

        Our lock keeps other proxies out, and SQLite's own write lock an application that shares the file.
        """
        connection.execute("BEGIN IMMEDIATE")
        try:
            other = sqlite3.connect(self.path, **_OPTIONS)
            try:
                other.execute("PRAGMA checkpoint_fullfsync = ON")
                other.execute("PRAGMA synchronous = FULL")
                other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            finally:
                other.close()
        finally:
            connection.rollback()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._write_lock or not self._write_lock.acquire(LOCK_TIMEOUT):
            raise StoreError(f"cannot write the ledger {self.path}: another process has held it for {LOCK_TIMEOUT} s")
        try:
            yield
        finally:
            self._write_lock.release()

    @contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            # A damaged file raises the base class itself.
            if not isinstance(error, _TROUBLE) and type(error) is not sqlite3.DatabaseError:
                raise
            cause = error.strerror if isinstance(error, OSError) else error
            raise StoreError(f"cannot {verb} the ledger {self.path}: {cause}") from error


_OPTIONS: dict[str, Any] = {
    "factory": _Connection,
    "isolation_level": None,
    "timeout": LOCK_TIMEOUT,
    "cached_statements": 512,
}
# NORMAL loses commits in a power cut, and on macOS so does a sync without `fullfsync`.
_SETTINGS = (
    *("synchronous = FULL", "fullfsync = ON", "checkpoint_fullfsync = ON"),
    *("wal_autocheckpoint = 0", f"journal_size_limit = {WAL_LIMIT}", "cache_size = -2048"),
)


def _spell(script: str) -> str:
    return script.format(serial="INTEGER PRIMARY KEY", key="INTEGER PRIMARY KEY", clustered="WITHOUT ROWID")
