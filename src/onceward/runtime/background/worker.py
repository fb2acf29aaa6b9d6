"""The background worker: whatever is due and has no caller driving it, here or in a process that has died."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from onceward.lifecycle import recovery, runs
from onceward.lifecycle.recovery import ClaimedStep
from onceward.runtime.background.outbox_worker import OutboxWorker
from onceward.runtime.background.reconciler import Reconciler
from onceward.runtime.background.tasks import Signal
from onceward.runtime.services import Services
from onceward.runtime.write.sender import Sender
from onceward.store.tables import outbox
from onceward.store.tables import runs as run_table
from onceward.store.tables.steps import schedule
from onceward.store.tables.steps.schedule import Capacity
from onceward.store.tx import StoreError, Tx

log = logging.getLogger(__name__)

# How soon another process's death, or a decision made elsewhere, is noticed.
POLL = 0.25
# Work that is due and could not be taken is another process's for now.
SHORTEST_PAUSE = 0.02
# For each server. Retries have their own limit in the configuration.
FIRST_SENDS = 64
LOOKS = 8
SWEEP = 10.0


class Worker:
    def __init__(self, services: Services, sender: Sender, reconciler: Reconciler, courier: OutboxWorker) -> None:
        self._services, self._sender, self._reconciler, self._courier = services, sender, reconciler, courier
        self._busy: Counter[tuple[str, str]] = Counter()
        self._signal = Signal()
        self._stopping = False
        self._swept = services.store.clock()
        services.store.listeners.append(self._committed)
        services.store.on_work.append(self._signal.wake)
        for server in services.catalog.routes.values():
            server.listeners.append(lambda *_: self._signal.wake())

    async def run(self) -> None:
        complaint = None
        while not self._stopping:
            try:
                pause, complaint = await self._round(), None
            except Exception as error:
                if complaint != str(error):
                    log.warning("the worker is held up: %s", error, exc_info=not isinstance(error, StoreError))
                pause, complaint = 4 * POLL, str(error)
            await self._signal.sleep(pause)

    def stop(self) -> None:
        self._stopping = True
        self._signal.wake()

    async def _round(self) -> float:
        """Start what is due, and return how long to sleep."""
        services, store = self._services, self._services.store
        rooms, addresses = {route: self._room(route) for route in services.catalog.routes}, self._courier.addresses()
        dead, steps_due, letters_due = await store.read(self._survey, rooms, addresses)
        if dead:
            await store.write(recovery.recover_dead_processes, store.dead, services.random.random())
        if steps_due <= 0:
            for claimed in await store.write(recovery.claim_due, rooms, services.random.random()):
                self._start(claimed)
        if letters_due <= 0:
            for letter in await store.write(outbox.take, addresses, self._courier.room):
                self._courier.start(letter).add_done_callback(self._signal.wake)
        if abs(store.clock() - self._swept) > SWEEP:
            self._swept = store.clock()
            await self._sweep()
        soonest = min(steps_due, letters_due, POLL)
        return soonest if soonest > 0 else SHORTEST_PAUSE

    async def _sweep(self) -> None:
        services = self._services
        served = [route for route, server in services.catalog.routes.items() if not server.problem]
        if await services.store.read(schedule.stranded, served):
            await services.store.write(recovery.escalate_stranded, served)
        if services.config.runs:
            await services.store.write(runs.expire_all, await services.store.read(run_table.ids_with_max_duration))

    def _survey(self, tx: Tx, rooms: Mapping[str, Capacity], addresses: Sequence[str]) -> tuple[bool, float, float]:
        steps_due, letters_due = recovery.next_due(tx, rooms), outbox.next_due(tx, addresses)
        dead = bool(self._services.store.dead(tx))
        return dead, POLL if steps_due is None else steps_due, POLL if letters_due is None else letters_due

    def _room(self, route: str) -> Capacity:
        server, busy = self._services.catalog.routes[route], self._busy
        looks = LOOKS - busy[route, "looks"]
        if server.problem:
            return Capacity(0, 0, looks)
        resends = self._services.config.max_concurrent_retries - busy[route, "resends"]
        return Capacity(
            FIRST_SENDS - busy[route, "first_sends"], self._services.breaker.retries_allowed(route, resends), looks
        )

    def _start(self, claimed: ClaimedStep) -> None:
        services, step = self._services, claimed.step
        kind = (step.route, recovery.capacity_used_by(step))
        if kind[1] == "resends":
            services.breaker.start_pause(step.route)

        async def carry_out() -> None:
            try:
                await (
                    self._sender.send_claimed(step, claimed.intent)
                    if step.task == "send"
                    else self._reconciler.look(claimed)
                )
            except StoreError:
                await services.background.write_until_committed(recovery.release_claim, step, POLL)
            finally:
                self._busy[kind] -= 1
                self._signal.wake()

        self._busy[kind] += 1
        services.background.spawn(carry_out(), awaited_at_shutdown=False)

    def _committed(self, tx: Tx) -> None:
        if tx.left_work:
            self._signal.wake()
