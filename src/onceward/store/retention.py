"""Removing the rows that are finished and older than `keep`, in batches small enough not to hold up a write."""

import asyncio
from collections import Counter
from contextlib import suppress

from onceward.store.base import Store
from onceward.store.tables import pruning
from onceward.store.tables.pruning import OldRows, Rules, Scope
from onceward.store.tx import DiskFull

__all__ = ["Scope", "prune"]


async def prune(
    store: Store, keep: float | None = None, scope: Scope | None = None, *, pause: float = 0, dry: bool = False
) -> Counter[str]:
    """Prune once, and return how many `steps`, `runs`, `refusals` and `letters` (delivered messages) were removed.

    See `Rules` for `keep` and `scope`. A `dry` run removes nothing, and does not count runs.
    """
    rules = await store.read(lambda tx: Rules(tx.now, keep, scope))
    removed: Counter[str] = Counter()
    removed["steps"] = await _prune_table(store, await store.read(pruning.old_steps, rules), pause=pause, dry=dry)
    removed["letters"] = await _prune_table(store, await store.read(pruning.old_messages, rules), pause=pause, dry=dry)
    removed["refusals"] = await _prune_table(store, await store.read(pruning.old_refusals, rules), pause=pause, dry=dry)
    if not dry:
        while roots := await store.read(pruning.find_old_runs, rules):
            removed["runs"] += await store.write_to_free_space(pruning.remove_runs, roots, rules)
            await asyncio.sleep(pause)
        # These rows are too small to be worth the space that is set aside for a full disk.
        with suppress(DiskFull):
            while await store.write_unsynced(pruning.remove_expired):
                await asyncio.sleep(pause)
    # The unary plus leaves out the counts that are zero.
    return +removed


async def _prune_table(store: Store, old: OldRows, *, pause: float, dry: bool) -> int:
    count = 0
    after: int | None = 0
    while after is not None:
        found, after = await store.read(pruning.find_batch, old, after)
        if dry:
            count += len(found)
        elif found:
            count += await store.write_to_free_space(pruning.remove_batch, old, found)
        await asyncio.sleep(pause)
    return count
