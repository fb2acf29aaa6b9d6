"""Limits on what is in flight: concurrency, and one write at a time on a resource."""

from collections.abc import Iterable

from onceward.policy.step import FOREVER, waiter_name
from onceward.store.tables.steps import limit_queue
from onceward.store.tx import Tx

RESOURCE = "resource "


def is_free(tx: Tx, name: str, most: int, holder: str) -> bool:
    query = "SELECT COUNT(*) FROM ow_slots WHERE name = ? AND holder != ? AND until > ?"
    return bool(tx.execute(query, (name, holder, tx.now)).fetchone()[0] < most)


def take(tx: Tx, names: Iterable[str], holder: str, until: float = FOREVER) -> None:
    for name in names:
        tx.execute(
            "INSERT INTO ow_slots VALUES (?,?,?) ON CONFLICT (name, holder) DO UPDATE SET until = excluded.until",
            (name, holder, until),
        )


def release(tx: Tx, holder: str, route: str, *, keep_resource_until: float = 0) -> bool:
    """Free a holder's slots and wake the step that is first in line for each. Returns whether one was kept."""
    kept = False
    for (name,) in tx.execute("SELECT name FROM ow_slots WHERE holder = ?", (holder,)).fetchall():
        if keep_resource_until > tx.now and name.startswith(RESOURCE):
            take(tx, [name], holder, keep_resource_until)
            kept = True
        else:
            tx.execute("DELETE FROM ow_slots WHERE name = ? AND holder = ?", (name, holder))
            limit_queue.wake_first(tx, name, route)
            tx.freed = True
    return kept


def release_reads(tx: Tx, process: str) -> None:
    tx.execute("DELETE FROM ow_slots WHERE holder LIKE ?", (f"{waiter_name(process)}%",))
