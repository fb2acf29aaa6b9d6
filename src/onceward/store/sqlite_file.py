"""What the SQLite driver does with its file and a connection to it: settings, upgrades, checkpoints and errors.

These functions block, and take no lock file. `sqlite.py` decides when they run, and on which thread.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from onceward.store import migrate, sqlite_search, sqlite_space
from onceward.store.base import LOCK_TIMEOUT
from onceward.store.tx import DiskFull, StoreError, StoreUnavailable

# The write-ahead log is checkpointed when it has more bytes than this, and is then cut back to this size. It is not
# cut to nothing, because overwriting a file syncs faster than growing one.
WAL_LIMIT = 4 << 20


class Connection(sqlite3.Connection):
    def insert(self, sql: str, parameters: Sequence[Any], /) -> int:
        return self.execute(sql, parameters).lastrowid or 0


OPTIONS: dict[str, Any] = {
    "factory": Connection,
    "isolation_level": None,
    "timeout": LOCK_TIMEOUT,
    "cached_statements": 512,
}
_PRAGMAS = (
    # With NORMAL, a power cut loses commits. On macOS, so does a sync without `fullfsync`.
    "synchronous = FULL",
    "fullfsync = ON",
    "checkpoint_fullfsync = ON",
    # The driver does the checkpoints itself. See `checkpoint`.
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {WAL_LIMIT}",
    # Overwrite what is deleted, since it may be a secret.
    "secure_delete = ON",
    # A negative size is in KiB.
    "cache_size = -2048",
)


def set_pragmas(connection: Connection) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def find_or_create(path: Path, *, create: bool) -> None:
    if path.is_dir():
        raise StoreError(f"cannot open the ledger {path}: it is a directory")
    if path.exists():
        # SQLite would say only "unable to open database file".
        if not os.access(path, os.R_OK):
            raise StoreError(f"cannot open the ledger {path}: this user may not read it; check its owner and mode")
        return
    if not create:
        raise StoreError(f"there is no ledger at {path}")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The file is made here to choose its mode, which SQLite copies to its other files. An existing file must not
    # be opened this way: closing it would release the locks that SQLite holds on it in this process.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def is_ready(connection: Connection, path: Path) -> bool:
    """Whether the ledger already has the current format and a write-ahead log."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'ow_meta'").fetchall():
        return False
    if not migrate.is_current(connection, str(path)):
        return False
    return bool(connection.execute("PRAGMA journal_mode").fetchone() == ("wal",))


def upgrade(connection: Connection, path: Path) -> None:
    """Create the tables or bring them up to date. The caller must hold the write lock."""
    if connection.execute("PRAGMA page_count").fetchone() == (0,):
        sqlite_space.make_shrinkable(connection)
    if connection.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
        raise StoreError(f"cannot open the ledger {path}: its file system cannot hold a write-ahead log")
    with in_transaction(connection, "BEGIN IMMEDIATE"):
        migrate.upgrade(connection, _to_dialect, str(path))


@contextmanager
def in_transaction(connection: Connection, begin: str) -> Iterator[None]:
    connection.execute(begin)
    try:
        yield
        connection.execute("COMMIT")
    except BaseException:
        connection.rollback()
        raise


def checkpoint(connection: Connection, path: Path) -> None:
    """Copy the log into the database file, while nothing else can write.

    SQLite before 3.51.3 can lose pages when one connection checkpoints while another writes. Our lock file keeps
    other proxies out. The empty transaction keeps out an application that shares the file. A connection cannot
    checkpoint inside its own transaction, so a second one does it.
    """
    connection.execute("BEGIN IMMEDIATE")
    try:
        with closing(sqlite3.connect(path, **OPTIONS)) as second:
            second.execute("PRAGMA checkpoint_fullfsync = ON")
            second.execute("PRAGMA synchronous = FULL")
            second.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    except sqlite3.OperationalError as error:
        # The log keeps its pages. The next write may still fit, and may be the one that makes room.
        if not sqlite_space.means_disk_full(error):
            raise
    finally:
        connection.rollback()


@contextmanager
def as_store_errors(verb: str, path: Path) -> Iterator[None]:
    """Raise failures of the file or the system as `StoreError`. Others, such as a broken constraint, are bugs."""
    try:
        yield
    except OSError as error:
        kind = DiskFull if sqlite_space.means_disk_full(error) else StoreError
        raise kind(f"cannot {verb} the ledger {path}: {error.strerror}") from error
    except sqlite3.DatabaseError as error:
        # A damaged file raises the base class itself.
        if type(error) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
            raise
        failed = f"cannot {verb} the ledger {path}"
        if sqlite_space.means_disk_full(error):
            raise DiskFull(f"{failed}: the disk is full; free some space, or run `onceward prune`") from error
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise StoreUnavailable(f"{failed}: {error}") from error
        raise StoreError(f"{failed}: {error}") from error


def _to_dialect(statement: str) -> str:
    return statement.format(
        serial="INTEGER PRIMARY KEY",
        key="INTEGER PRIMARY KEY",
        clustered="WITHOUT ROWID",
        create_words_table=sqlite_search.CREATE_TABLE,
        create_words_index="",
        fail_with_restart_message=failing_expression(migrate.RESTART_MESSAGE),
    )


def failing_expression(message: str) -> str:
    """Return SQL that fails with an error that quotes this message, as SQLite does for a JSON path that is not valid.

    RAISE would not do: it works only in a trigger, and a proxy takes its error for a bug and does not show the message.
    """
    return f"json_extract('[]', '{message}')"
