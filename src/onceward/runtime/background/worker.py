"""The background worker, which starts the work that is due and takes over the steps of processes that died."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.interfaces import Downstream
from onceward.common.values import encode, visible
from onceward.lifecycle import recovery, runs, stranding
from onceward.lifecycle.recovery import ClaimedStep
from onceward.policy.redaction import hide_secrets
from onceward.runtime.background.outbox_worker import OutboxWorker
from onceward.runtime.reconciler import Reconciler
from onceward.runtime.services import Services
from onceward.runtime.tasks import Signal
from onceward.runtime.write.sender import Sender
from onceward.store.tables import runs as run_table
from onceward.store.tables import targets
from onceward.store.tables.steps import schedule
from onceward.store.tables.steps.schedule import Capacity
from onceward.store.tx import StoreError, Tx

log = logging.getLogger(__name__)

# The longest sleep, in seconds, and so how soon another process's death or decision is noticed.
POLL = 0.25
# The sleep after a round that found work due. Without it the worker would spin on work that it cannot take yet.
SHORTEST_PAUSE = 0.02
# The seconds between searches for stranded steps and expired runs.
SWEEP = 10.0
# How many of each may run at once for one server. The limit for retries is `max_concurrent_retries`.
MAX_FIRST_SENDS = 64
MAX_LOOKUPS = 8


class _Outlook(NamedTuple):
    """What a read of the ledger says that there is to do. Only then is a write needed."""

    has_dead_processes: bool
    steps_due_in: float
    messages_due_in: float


class Worker:
    """Each process has one. They share the ledger's work by claiming it."""

    def __init__(self, services: Services, sender: Sender, reconciler: Reconciler, outbox_worker: OutboxWorker) -> None:
        self._services = services
        self._sender = sender
        self._reconciler = reconciler
        self._outbox_worker = outbox_worker
        self._running: Counter[tuple[str, str]] = Counter()
        """How many steps are being worked on, by route and by the name of their kind in `Capacity`."""
        self._registered: set[targets.Served] = set()
        """What the ledger says of this process's routes."""
        self._signal = Signal()
        self._stopping = False
        self._last_sweep = services.store.clock()
        services.store.listeners.append(self._on_commit)
        services.store.on_work.append(self._signal.wake)
        # A server that comes up may have steps waiting for it.
        for server in services.catalog.routes.values():
            server.listeners.append(lambda *_: self._signal.wake())

    async def run(self) -> None:
        """Work until `stop` is called. An error is logged once, however many rounds in a row it spoils."""
        last_error = None
        while not self._stopping:
            try:
                pause = await self._round()
                last_error = None
            except Exception as error:
                if str(error) != last_error:
                    log.warning("the worker is held up: %s", error, exc_info=not isinstance(error, StoreError))
                pause = 4 * POLL
                last_error = str(error)
            await self._signal.sleep(pause)

    def stop(self) -> None:
        self._stopping = True
        self._signal.wake()

    async def _round(self) -> float:
        """Start what is due, and return how many seconds to sleep."""
        services, store = self._services, self._services.store
        routes_changed = await self._register_routes()
        capacities = {route: self._capacity(route) for route in services.catalog.served}
        addresses = self._outbox_worker.capacities()
        outlook = await store.read(self._outlook, capacities, addresses)
        if outlook.has_dead_processes:
            await store.write(recovery.recover_dead_processes, store.dead, services.random.random())
        if outlook.steps_due_in <= 0:
            for claimed in await store.write(recovery.claim_due, capacities, services.random.random()):
                self._start(claimed)
        if outlook.messages_due_in <= 0:
            for message in await store.write(self._outbox_worker.take, addresses):
                self._outbox_worker.start(message).add_done_callback(self._signal.wake)
        if routes_changed or outlook.has_dead_processes:
            await self._escalate_where_targets_have_gone()
        # The clock may have been set back, and then too it is time to sweep.
        if abs(store.clock() - self._last_sweep) > SWEEP:
            self._last_sweep = store.clock()
            await self._sweep()
        soonest = min(outlook.steps_due_in, outlook.messages_due_in, POLL)
        return soonest if soonest > 0 else SHORTEST_PAUSE

    async def _register_routes(self) -> bool:
        """Tell the other processes which routes this one has, if that has changed, and return whether it had."""
        store, catalog = self._services.store, self._services.catalog
        served = {_served(store.process, route, server) for route, server in catalog.served.items()}
        if served == self._registered:
            return False
        # A server that has `tenants` is only a placeholder for the tenants that cannot use it.
        descriptions = [
            _describe(catalog, server) for server in catalog.routes.values() if server.config.tenants is None
        ]
        await store.write(targets.register, served, descriptions)
        self._registered = served
        return True

    async def _escalate_where_targets_have_gone(self) -> None:
        if await self._services.store.read(stranding.unreported):
            await self._services.store.write(stranding.escalate_all)

    async def _sweep(self) -> None:
        """Bring to a person the steps that no process is taking, and stop the runs whose time is up."""
        services = self._services
        # A process that was taken for dead has lost its rows.
        self._registered = await services.store.read(targets.served_by_this_process)
        await self._register_routes()
        await self._escalate_where_targets_have_gone()
        routes_up = [route for route, server in services.catalog.served.items() if not server.problem]
        if await services.store.read(schedule.stranded, routes_up):
            await services.store.write(recovery.escalate_stranded, routes_up)
        if services.config.runs:
            await services.store.write(runs.expire_all, await services.store.read(run_table.ids_with_max_duration))

    def _outlook(self, tx: Tx, capacities: Mapping[str, Capacity], addresses: Mapping[str, int]) -> _Outlook:
        steps_due_in = recovery.next_due(tx, capacities)
        messages_due_in = self._outbox_worker.next_due(tx, addresses)
        return _Outlook(
            has_dead_processes=bool(self._services.store.dead(tx)),
            steps_due_in=POLL if steps_due_in is None else steps_due_in,
            messages_due_in=POLL if messages_due_in is None else messages_due_in,
        )

    def _capacity(self, route: str) -> Capacity:
        """How much more work of each kind may start for a server."""
        services = self._services
        lookups = MAX_LOOKUPS - self._running[route, "looks"]
        if services.catalog.served[route].problem:
            # Lookups go on while the server is down, so that their failures bring the step to a person.
            return Capacity(0, 0, lookups)
        first_sends = MAX_FIRST_SENDS - self._running[route, "first_sends"]
        resends = services.config.max_concurrent_retries - self._running[route, "resends"]
        return Capacity(first_sends, services.breaker.retries_allowed(route, resends), lookups)

    def _start(self, claimed: ClaimedStep) -> None:
        route = claimed.step.route
        kind = recovery.capacity_used_by(claimed.step)
        if kind == "resends":
            self._services.breaker.start_pause(route)
        self._running[route, kind] += 1
        self._services.background.spawn(self._work_on(claimed, kind), awaited_at_shutdown=False)

    async def _work_on(self, claimed: ClaimedStep, kind: str) -> None:
        step = claimed.step
        try:
            if step.task == "send":
                await self._sender.send_claimed(step, claimed.intent)
            else:
                await self._reconciler.look_up(claimed)
        except StoreError:
            await self._services.background.write_until_committed(recovery.release_claim, step, POLL)
        finally:
            self._running[step.route, kind] -= 1
            self._signal.wake()

    def _on_commit(self, tx: Tx) -> None:
        if tx.left_work:
            self._signal.wake()


def _served(process: str, route: str, server: Downstream) -> targets.Served:
    problem = visible(hide_secrets(server.problem), 300) if server.problem else None
    tools = encode([tool["name"] for tool in server.tools])
    return targets.Served(process, route, server.launch, int(not problem), problem, tools)


def _describe(catalog: Catalog, server: Downstream) -> targets.Description:
    target = server.target
    return targets.Description(
        catalog.route(server),
        catalog.namespace(server),
        server.name,
        target.tenant,
        target.words,
        target.checksums,
        int(not catalog.config.namespace),
    )
