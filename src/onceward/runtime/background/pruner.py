"""The background work that keeps the ledger small.

Every proxy prunes the whole ledger, each namespace by the `keep` that its own proxies have recorded. It removes old
rows, drops large payloads from steps that stay, and gives the unused space back to the disk.
"""

import asyncio
import logging

from onceward.lifecycle import large_payloads
from onceward.store import retention
from onceward.store.base import Store
from onceward.store.tables import keeps, pruning
from onceward.store.tables.keeps import Keep
from onceward.store.tables.pruning import Rules, Scope
from onceward.store.tx import StoreError, Tx

log = logging.getLogger(__name__)

# The seconds before a proxy first prunes. One that lives only a moment leaves the work to one that stays.
FIRST_SWEEP = 20.0
# How often a proxy looks at the clock. Timers stand still while a laptop sleeps, so one long sleep would not do.
TICK = 60.0
# The seconds that a proxy waits between batches, so that pruning takes a small share of the writer's time.
PAUSE = 0.02
# The most steps whose large payloads are read in one transaction.
PAYLOAD_BATCH = 10


class Pruner:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._wanted: Keep | None = None

    def configure(self, wanted: Keep) -> None:
        """Have this recorded by the next write, and so before this process creates or removes another step."""
        self._wanted = wanted
        self._store.before_next_write(self._record)

    async def record_now(self) -> None:
        """Other proxies go by the old `keep` until the new one is in the ledger."""
        await self._store.write(self._record)

    def _record(self, tx: Tx) -> None:
        if self._wanted:
            keeps.record(tx, self._wanted)

    async def run(self) -> None:
        """Prune every hour, until cancelled."""
        await asyncio.sleep(FIRST_SWEEP)
        last_sweep = 0.0
        while True:
            # The clock may have been set back, and then too it is time to sweep.
            if abs(self._store.clock() - last_sweep) >= keeps.RENEW_EVERY:
                last_sweep = self._store.clock()
                await self._sweep()
            await asyncio.sleep(TICK)

    async def _sweep(self) -> None:
        store = self._store
        store.before_next_write(self._record)
        try:
            await retention.prune(store, pause=PAUSE)
            await drop_large_payloads(store, pause=PAUSE)
            await store.shrink(pause=PAUSE)
        except StoreError as error:
            log.warning("pruning is held up: %s", error)


async def drop_large_payloads(
    store: Store, keep: float | None = None, scope: Scope | None = None, *, pause: float = 0
) -> int:
    """Drop the large payloads that are no longer needed, and return from how many steps. See `Rules` for the rest."""
    rules = await store.read(lambda tx: Rules(tx.now, keep, scope))
    count = 0
    after = 0
    while examined := await store.read(pruning.next_with_large_payloads, after):
        after = examined[-1]
        past_keep, finished_early = await store.read(pruning.split_by_age, rules, examined)
        old_enough = [step.seq for step in (*past_keep, *finished_early)]
        for start in range(0, len(old_enough), PAYLOAD_BATCH):
            if drops := await store.read(large_payloads.plan, rules, old_enough[start : start + PAYLOAD_BATCH]):
                count += await store.write_to_free_space(large_payloads.carry_out, drops)
            await asyncio.sleep(pause)
    return count
