"""Pruning: removing what is finished and older than `keep`, in batches small enough not to hold up a write.

A proxy prunes only the rows in its own `Scope`. Another proxy that shares the ledger may keep its steps for longer, and
relies on them to recognise a repeated key.
"""

import asyncio
import logging
from collections import Counter

from onceward.store.base import Store
from onceward.store.tables import pruning
from onceward.store.tables.pruning import OldRows, Scope
from onceward.store.tx import StoreError

__all__ = ["Scope", "forever", "prune"]

log = logging.getLogger(__name__)

# The seconds before a proxy first prunes. One that lives only a moment leaves the work to one that stays.
FIRST_SWEEP = 30.0
SWEEP_EVERY = 3600.0
# The seconds that a proxy waits between batches, so that pruning takes a small share of the writer's time.
PAUSE = 0.05


async def forever(store: Store, keep: float, scope: Scope) -> None:
    """Prune every hour, until cancelled."""
    await asyncio.sleep(FIRST_SWEEP)
    while True:
        try:
            await prune(store, keep, scope, pause=PAUSE)
        except StoreError as error:
            log.warning("pruning is held up: %s", error)
        await asyncio.sleep(SWEEP_EVERY)


async def prune(store: Store, keep: float, scope: Scope | None, *, pause: float = 0, dry: bool = False) -> Counter[str]:
    """Prune once, and return how many `steps`, `runs` and `letters` (delivered outbox messages) were removed.

    With no `scope`, the whole ledger is pruned. A `dry` run removes nothing, and counts only steps and letters.
    """
    cutoff = await store.read(lambda tx: tx.now - keep)
    removed: Counter[str] = Counter()
    old_rows = {"steps": pruning.old_steps(cutoff, scope), "letters": pruning.old_messages(cutoff, scope)}
    for kind, old in old_rows.items():
        if count := await _prune_table(store, old, pause=pause, dry=dry):
            removed[kind] = count
    if dry:
        return removed
    while roots := await store.read(pruning.find_old_runs, cutoff, scope):
        removed["runs"] += await store.write_unsynced(pruning.remove_runs, roots, cutoff)
        await asyncio.sleep(pause)
    while await store.write_unsynced(pruning.remove_expired):
        await asyncio.sleep(pause)
    return removed


async def _prune_table(store: Store, old: OldRows, *, pause: float, dry: bool) -> int:
    count = 0
    after: int | None = 0
    while after is not None:
        found, after = await store.read(pruning.find_batch, old, after)
        if dry:
            count += len(found)
        elif found:
            count += await store.write_unsynced(pruning.remove_batch, old, found)
        await asyncio.sleep(pause)
    return count
