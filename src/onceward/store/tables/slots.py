"""The queries on `ow_slots`. A slot is one place under a concurrency limit, or the lock on a resource.

Its holder is a step's id, or the `waiter_name` of a read.
"""

from collections.abc import Iterable

from onceward.policy.step import FOREVER, waiter_name
from onceward.store.tx import Tx


def is_free(tx: Tx, name: str, most: int, holder: str) -> bool:
    """Whether fewer than `most` others hold a slot of this name."""
    query = "SELECT COUNT(*) FROM ow_slots WHERE name = ? AND holder != ? AND until > ?"
    return bool(tx.execute(query, (name, holder, tx.now)).fetchone()[0] < most)


def take(tx: Tx, names: Iterable[str], holder: str, until: float = FOREVER) -> None:
    query = "INSERT INTO ow_slots VALUES (?,?,?) ON CONFLICT (name, holder) DO UPDATE SET until = excluded.until"
    for name in names:
        tx.execute(query, (name, holder, until))


def held_by(tx: Tx, holder: str) -> list[str]:
    return [name for (name,) in tx.execute("SELECT name FROM ow_slots WHERE holder = ?", (holder,)).fetchall()]


def free(tx: Tx, name: str, holder: str) -> None:
    tx.execute("DELETE FROM ow_slots WHERE name = ? AND holder = ?", (name, holder))
    tx.freed = True


def free_reads_of(tx: Tx, process: str) -> None:
    tx.execute("DELETE FROM ow_slots WHERE holder LIKE ?", (f"{waiter_name(process)}%",))
