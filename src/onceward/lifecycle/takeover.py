"""Noticing what dead or absent processes have left. A process that only looks at the ledger does this too."""

from collections.abc import Collection

from onceward.store.store import Store
from onceward.store.tx import Tx

# Work that has been due for this long has no proxy to do it.
OVERDUE = 300


def stranded(tx: Tx, served: Collection[str] = ()) -> list[str]:
    others = "".join(" AND route != ?" for _ in served)
    query = (
        f"SELECT id FROM ow_steps WHERE due < ? AND (escalated = 0 OR task NOT IN ('send', 'look')){others} LIMIT 500"
    )
    return [step_id for (step_id,) in tx.execute(query, (tx.now - OVERDUE, *served)).fetchall()]


async def recover_if_needed(store: Store) -> None:
    """A write whose proxy crashed then shows as a doubt, even with no proxy running."""
    if await store.read(store.dead) or await store.read(stranded):
        from onceward.lifecycle import recovery  # It needs pydantic, which would slow every command that only reads.

        await store.write(recovery.recover_dead_processes, store.dead)
        await store.write(recovery.escalate_stranded)
