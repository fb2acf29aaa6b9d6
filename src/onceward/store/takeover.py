"""Letting a process that only looks at the ledger notice those that have died."""

from onceward.store.ledger import Store


async def reap(store: Store) -> None:
    """A write whose proxy crashed then shows as a doubt, even with no proxy running."""
    if await store.read(store.dead):
        from onceward.store import work

        await store.write(work.reap, store.dead)
