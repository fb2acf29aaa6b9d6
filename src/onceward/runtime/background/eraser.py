"""The background work that erases secrets which no step needs any more.

Each step's stored contract says how long it needs them, so any process can do this for the whole ledger.
"""

import asyncio
import logging

from onceward.lifecycle import erasure
from onceward.store.base import Store
from onceward.store.tables import outbox
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)

# The seconds before a proxy first erases, and between its later rounds.
FIRST_ROUND = 5.0
ROUND_EVERY = 60.0
# The seconds that a proxy waits between batches, so that erasing takes a small share of its time.
PAUSE = 0.05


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
    while (batch := await store.read(erasure.examine)).findings:
        count += await store.write_unsynced(erasure.carry_out, batch)
        await asyncio.sleep(pause)
    return count
