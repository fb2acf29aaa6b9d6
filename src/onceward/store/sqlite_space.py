"""A SQLite ledger's use of the disk: the space that is set aside for a full disk, and giving unused space back."""

import errno
import math
import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onceward.store.sql import Executor

MIB = 1 << 20
# Enough to copy a full write-ahead log into the database file, and then to log the removal of a batch of steps.
MAX_RESERVE = 8 * MIB
# Enough for the index of the log, which SQLite must create before it can read, and for a few small commits.
ROOM_TO_OPEN = MIB // 4
# How many unused pages one transaction gives back.
_PAGES_AT_ONCE = 256
# Rewriting a file with no more data than this holds the write lock for far less time than a write may wait for it.
_QUICK_TO_REWRITE = 128 * MIB
_INCREMENTAL = 2


def means_disk_full(error: OSError | sqlite3.Error) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


class Reserve:
    """A file that only takes up space. Even removing rows writes to the disk, so a full disk needs some to give up."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last_target = 0

    def grow_with(self, ledger_bytes: int) -> None:
        """Set aside as much as the ledger takes, up to `MAX_RESERVE`, but never over half of the disk's free space."""
        target = min(math.ceil(ledger_bytes / MIB) * MIB, MAX_RESERVE)
        if target <= self._last_target:
            return
        self._last_target = target
        with suppress(OSError):
            self._path.touch(0o600)
            size = self._path.stat().st_size
            affordable = (shutil.disk_usage(self._path).free + size) // 2
            # Zeros would take no space on a file system that compresses.
            with self._path.open("ab") as file:
                file.write(os.urandom(max(min(target, affordable) - size, 0)))

    def release(self, amount: int = MAX_RESERVE) -> None:
        """Give space back to the disk. This process sets none aside again until `allow_growth` is called."""
        self._last_target = MAX_RESERVE
        with suppress(OSError):
            os.truncate(self._path, max(self._path.stat().st_size - amount, 0))

    def allow_growth(self) -> None:
        self._last_target = 0


class Usage(NamedTuple):
    used_bytes: int
    unused_bytes: int
    can_shrink: bool
    """Whether the file can give back a few pages at a time. One that the first release made cannot, until rewritten."""
    has_other_tables: bool
    """Whether an application keeps tables in the file. Rewriting it could renumber their rows."""

    def should_rewrite(self, *, may_block_writers: bool) -> bool:
        if self.can_shrink or self.has_other_tables or not self.unused_bytes:
            return False
        return may_block_writers or self.used_bytes <= _QUICK_TO_REWRITE


def usage(tx: Executor) -> Usage:
    page_size, pages, unused_pages, vacuum_mode = [
        tx.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_size", "page_count", "freelist_count", "auto_vacuum")
    ]
    other_tables = "SELECT 1 FROM sqlite_master WHERE tbl_name NOT GLOB 'ow_*' AND tbl_name NOT GLOB 'sqlite_*'"
    return Usage(
        used_bytes=(pages - unused_pages) * page_size,
        unused_bytes=unused_pages * page_size,
        can_shrink=vacuum_mode == _INCREMENTAL,
        has_other_tables=bool(tx.execute(other_tables).fetchall()),
    )


def make_shrinkable(connection: Executor) -> None:
    """This takes effect in an empty file, and in any other when it is next rewritten."""
    connection.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")


def rewrite(connection: Executor) -> None:
    make_shrinkable(connection)
    connection.execute("VACUUM")


def give_back_pages(tx: Executor) -> bool:
    """Move a batch of unused pages to the end of the file, and cut them off. Returns whether there are more."""
    (unused_pages,) = tx.execute("PRAGMA freelist_count").fetchone()
    # Python runs only the first step of a statement that has no result columns, and each step frees one page.
    for _ in range(min(unused_pages, _PAGES_AT_ONCE)):
        tx.execute("PRAGMA incremental_vacuum(1)").fetchall()
    return bool(unused_pages > _PAGES_AT_ONCE)
