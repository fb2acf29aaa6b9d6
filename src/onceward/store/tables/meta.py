"""The table `ow_meta`: facts about the ledger as a whole.

Every release reads this table to learn whether it can use the others, so its shape can never change.
"""

from onceward.store.sql import Executor

CREATE = "CREATE TABLE IF NOT EXISTS ow_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)"


def format_number(tx: Executor) -> int:
    """The ledger's format, or 0 if its other tables have not been created yet."""
    return int(get(tx, "format") or 0)


def set_format_number(tx: Executor, number: int) -> None:
    put(tx, "format", str(number))


def moved_to(tx: Executor) -> str | None:
    """The ledger that this one has been moved to by `onceward migrate`, or merged into, if there is one."""
    return get(tx, "moved") or None


def set_moved_to(tx: Executor, place: str | None) -> None:
    put(tx, "moved", place or "")


def touch(tx: Executor) -> None:
    """Change a counter. Only a commit that changes something is synced, or makes SQLite cut back its log."""
    put(tx, "touched", str(int(get(tx, "touched") or 0) + 1))


def get(tx: Executor, name: str) -> str | None:
    row = tx.execute("SELECT value FROM ow_meta WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def put(tx: Executor, name: str, value: str) -> None:
    query = "INSERT INTO ow_meta VALUES (?,?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    tx.execute(query, (name, value))
