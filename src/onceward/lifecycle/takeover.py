"""Recovery from a process that is no proxy, such as a command or the console.

A write whose proxy crashed then shows as a doubt, even with no proxy running.
"""

import logging

from onceward.store.store import Store
from onceward.store.tables.steps import schedule
from onceward.store.tx import StoreUnavailable

log = logging.getLogger(__name__)


async def recover_if_needed(store: Store) -> None:
    if await store.read(store.dead) or await store.read(schedule.stranded):
        # The rules of a step's life import libraries that would slow every command that only reads.
        from onceward.lifecycle import recovery

        try:
            await store.write(recovery.recover_dead_processes, store.dead)
            await store.write(recovery.escalate_stranded)
        except StoreUnavailable as error:
            # The ledger can still be read, and that is how a person finds out what is wrong.
            log.warning("%s. Until then, the steps of a proxy that has ended may be shown as under way", error)
