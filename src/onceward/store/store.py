"""The way into the store for the rest of the code: `open_store` chooses a driver, and returns a `Store`."""

import importlib.util
import re
import time
from collections.abc import Callable
from pathlib import Path

from onceward.common.system import is_postgres, merged_into, unmerged_ledgers
from onceward.store.base import Store
from onceward.store.tx import StoreError

__all__ = ["Store", "merge_earlier_defaults", "open_store"]

# A URL of another kind, a mistyped Postgres URL, or libpq's `name=value` form. Taken as a path, any of them would
# become the name of a new file, password and all.
_MEANT_AS_A_DATABASE = re.compile(r"://|(^|/)\s*(?i:postgres(ql)?):|\b(dbname|password)\s*=|^\s*(host|service)\s*=")


def open_store(
    location: str, *, create: bool = True, clock: Callable[[], float] | None = None, open_later: bool = False
) -> Store:
    """The ledger at a SQLite path or a Postgres URL, for `async with`.

    With `create=False`, a ledger that does not exist is an error. A `clock` replaces the ledger's own. With
    `open_later`, a file that cannot be opened because of a full disk or a lock is tried again each time it is used.
    """
    # Each driver is imported only when it is used, so that commands start quickly.
    if is_postgres(location):
        if importlib.util.find_spec("psycopg") is None:
            raise StoreError("a ledger on Postgres needs Onceward installed with its extra, onceward[postgres]")
        from onceward.store.postgres import PostgresStore

        return PostgresStore(location, create=create, clock=clock)
    if _MEANT_AS_A_DATABASE.search(location):
        raise StoreError("a store is a SQLite path, or a URL that begins with postgresql://")
    from onceward.store.sqlite import SqliteStore

    # A configuration that names a ledger goes on working after that ledger has been merged into the default one.
    if target := merged_into(Path(location)):
        location, create = str(target), False
    return SqliteStore(location, create=create, clock=clock or time.time, open_later=open_later)


async def merge_earlier_defaults() -> None:
    """Call this before opening the ledger of `default_store`, so that it has the steps of all earlier default ones."""
    if others := unmerged_ledgers():
        from onceward.store.merge import merge_into_default

        await merge_into_default(others)
