"""The background work that erases secrets which no step needs any more.

Each step's stored contract says how long it needs them, so any process can do this for the whole ledger.
"""

import asyncio
import logging

from onceward.lifecycle import erasure, misleading_steps
from onceward.store.base import Store
from onceward.store.tables import outbox
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)

# The seconds before a proxy first erases, and between its later rounds.
FIRST_ROUND = 5.0
ROUND_EVERY = 60.0
# The seconds that a proxy waits between batches, so that erasing takes a small share of its time.
PAUSE = 0.05
# Each batch of a round has this many more steps than the last, so that erasing keeps up with a high rate of writes.
BATCH_GROWTH = 5


async def forever(store: Store) -> None:
    """Erase every minute, until cancelled."""
    await asyncio.sleep(FIRST_ROUND)
    has_old_copies = False
    while True:
        try:
            has_old_copies |= await erase(store, pause=PAUSE) > 0
            if has_old_copies:
                has_old_copies = not await store.discard_old_copies()
        except StoreError as error:
            log.warning("erasing secrets is held up: %s", error)
        await asyncio.sleep(ROUND_EVERY)


async def erase(store: Store, *, pause: float = 0) -> int:
    """Erase all that is due, and return from how many steps and outbox messages."""
    count = 0
    while await store.read(outbox.may_have_old_arguments):
        count += await store.write_unsynced(outbox.drop_old_arguments)
        await asyncio.sleep(pause)
    size = erasure.BATCH
    while (batch := await store.read(erasure.examine, size)).findings:
        count += await store.write_unsynced(erasure.carry_out, batch)
        # A batch that ran out of time has fewer findings than its size, and so keeps the next one small.
        size = min(len(batch.findings) + BATCH_GROWTH, erasure.LARGEST_BATCH)
        await asyncio.sleep(pause)
    # Any process may have erased a step whose arguments this one remembers.
    misleading_steps.forget_arguments()
    return count
