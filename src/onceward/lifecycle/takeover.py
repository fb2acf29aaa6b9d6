"""Recovery from a process that is no proxy, such as a command or the console.

A write whose proxy crashed then shows as a doubt, even with no proxy running.
"""

from onceward.store.store import Store
from onceward.store.tables.steps import schedule


async def recover_if_needed(store: Store) -> None:
    if await store.read(store.dead) or await store.read(schedule.stranded):
        # The rules of a step's life import libraries that would slow every command that only reads.
        from onceward.lifecycle import recovery

        await store.write(recovery.recover_dead_processes, store.dead)
        await store.write(recovery.escalate_stranded)
