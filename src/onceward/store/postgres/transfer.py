"""Moving a ledger from SQLite to Postgres, whole or not at all.

The old one is marked as moved before anything is copied, so that there are never two that a proxy would use.
"""

from collections.abc import Sequence
from contextlib import suppress

from onceward.store import migrate
from onceward.store.postgres.batching import Pipeline, storable
from onceward.store.postgres.driver import PostgresStore
from onceward.store.sqlite import SqliteStore
from onceward.store.tx import StoreError, Tx


async def transfer(source: SqliteStore, target: PostgresStore) -> dict[str, int]:
    """Returns each table's count of rows."""
    (place,) = await target.read(lambda tx: tx.execute("SELECT current_schema()").fetchone())
    tables, name = await source.read(_tables), f"{target.address.name} (schema {place})"
    await target.read(_refuse_unless_empty, tables, name)
    await source.write(_retire, source, name)

    def copy(old: Tx) -> dict[str, int]:
        def fill(new: Pipeline, now: float) -> dict[str, int]:
            _refuse_unless_empty(Tx(new, now, target.process), tables, name)
            return {table: _copy(old, new, table) for table in tables}

        with target.address.translated("fill"):
            return target.writing.transaction(fill, slow=True)

    try:
        # As a write, so that nothing changes it meanwhile.
        return await source.write(copy)
    except StoreError as error:
        with suppress(StoreError):
            # As a write too, so that it comes after a commit whose answer was lost.
            await target.write(_refuse_unless_empty, tables, name)
            await source.write(lambda tx: migrate.note(tx, "moved", ""))
        if await source.read(migrate.noted, "moved"):
            raise StoreError(f"{error}\n{source.path} stays closed to proxies; run this command again") from None
        raise StoreError(f"{error}\nnothing was moved, and {source.path} can still be used") from None


def _tables(tx: Tx) -> list[str]:
    """An application's own tables stay where they are, and each ledger keeps its own record of its format."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'ow_*' AND name != 'ow_meta' ORDER BY 1"
    return [name for (name,) in tx.execute(query).fetchall()]


def _refuse_unless_empty(tx: Tx, tables: Sequence[str], name: str) -> None:
    for table in tables:
        if tx.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone():
            raise StoreError(f"the ledger {name} is not empty: its table {table} has rows")


def _retire(tx: Tx, source: SqliteStore, name: str) -> None:
    if migrate.noted(tx, "moved") != name:
        migrate.refuse_if_moved(tx, str(source.path))
    if tx.execute("SELECT COUNT(*) FROM ow_processes").fetchone()[0] > len(source.dead(tx)):
        raise StoreError(f"the ledger {source.path} is in use; stop every proxy that has it open")
    migrate.note(tx, "moved", name)


def _copy(old: Tx, new: Pipeline, table: str) -> int:
    names = [name for (name,) in old.execute("SELECT name FROM pragma_table_info(?)", (table,)).fetchall()]
    columns = ", ".join(names)
    with new.connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as stream:
        for row in iter(old.execute(f"SELECT {columns} FROM {table}").fetchone, None):
            stream.write_row([storable(value) for value in row])
    if "seq" in names:
        new.execute(f"SELECT setval(pg_get_serial_sequence(?, 'seq'), MAX(seq)) FROM {table}", (table,))
    had, has = (side.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0] for side in (old, new))
    if had != has:
        raise StoreError(f"{table} has {had} rows, and its copy has {has}")
    new.execute(f"ANALYZE {table}").fetchall()
    return int(has)
