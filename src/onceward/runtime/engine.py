"""The runtime as a whole: started, called and stopped."""

import logging
from collections.abc import Iterable
from random import Random, SystemRandom
from typing import Self

import anyio

from onceward.capabilities.catalog import Catalog, Tool
from onceward.lifecycle import recovery
from onceward.policy.config.root import Config
from onceward.policy.replies import Answered
from onceward.policy.step import Refusal
from onceward.runtime import answers, notices
from onceward.runtime import hooks as user_hooks
from onceward.runtime.background.outbox_worker import OutboxWorker
from onceward.runtime.background.reconciler import Reconciler
from onceward.runtime.background.tasks import Background
from onceward.runtime.background.worker import Worker
from onceward.runtime.builtin_tools.steps import StepTools
from onceward.runtime.calls import Call
from onceward.runtime.limit_queue import LimitQueue
from onceward.runtime.observers import Observers
from onceward.runtime.reads import Reads
from onceward.runtime.services import Services
from onceward.runtime.telemetry import exporters
from onceward.runtime.write import checks
from onceward.runtime.write.admit import Writes
from onceward.runtime.write.breaker import Breaker
from onceward.runtime.write.sender import Sender
from onceward.runtime.write.wait import Waiting
from onceward.runtime.write.waiters import Waiters
from onceward.store import retention
from onceward.store.store import Store
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)


class Engine:
    """Leaving it gives the writes in flight `config.drain` seconds, so leave it before stopping the downstreams."""

    def __init__(
        self, config: Config, store: Store, catalog: Catalog, hooks: Iterable[object] = (), random: Random | None = None
    ) -> None:
        background = Background(store)
        self.services = services = Services(
            config,
            store,
            catalog,
            user_hooks.Hooks([*map(user_hooks.load, config.hooks), *hooks], config.hook_timeout),
            random or SystemRandom(),
            background,
            Waiters(store, background),
            Breaker(),
        )
        lines = LimitQueue(store)
        self._reads = Reads(services, lines)
        reconciler = Reconciler(services, self._reads)
        sender = Sender(services, reconciler)
        waiting = Waiting(services, sender)
        self._writes = Writes(services, lines, sender, waiting)
        self._courier = OutboxWorker(services, self._writes)
        self._worker = Worker(services, sender, reconciler, self._courier)
        self._observers = Observers(services)
        self.steps = StepTools(services, waiting, self._writes)

    def reconfigure(self, config: Config, catalog: Catalog) -> None:
        """The hooks stay as they are, and so do the terms of the calls in flight."""
        self.services.config, self.services.catalog = config, catalog
        self._courier.configure()

    async def __aenter__(self) -> Self:
        store = self.services.store
        self.services.telemetry = exporters.start(store, self.services.background, self.services.hooks)
        await store.enlist()
        # Before the first call, which may be the retry of one that a dead process took with it.
        await store.write(recovery.recover_dead_processes, store.dead)
        self.services.background.spawn(self._worker.run())
        self.services.background.spawn(
            retention.forever(store, self.services.config.keep, self._own_rows()), awaited_at_shutdown=False
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        services = self.services
        with anyio.CancelScope(shield=True):
            self._worker.stop()
            await services.background.finish(services.config.drain)
            try:
                await services.store.write(recovery.recover_dead_processes, lambda tx: [tx.process])
            except StoreError as error:
                log.warning("%s; the next process to open it will take over", error)
            if services.telemetry:
                await services.background.finish(services.config.hook_timeout)
                await exporters.flush()

    def _own_rows(self) -> retention.Scope:
        catalog = self.services.catalog
        servers = catalog.servers.values()
        return retention.Scope([*map(catalog.namespace, servers)], catalog.realm, [*catalog.routes])

    async def call(self, tool: Tool, call: Call) -> Answered:
        """Cancelling this is how the runtime learns that the caller has left."""
        if self.services.telemetry:
            return await self.services.telemetry.call(tool, call, self._call)
        return await self._call(tool, call)

    async def _call(self, tool: Tool, call: Call) -> Answered:
        contract = tool.contract_for(call.arguments)
        outcome: Answered | Refusal
        if contract.mode == "read":
            outcome = await self._reads.call(tool, contract, call)
        elif contract.mode == "deny":
            outcome = Refusal("denied", checks.FORBIDDEN.reason)
        else:
            outcome = await self._writes.call(tool, contract, call)
        if isinstance(outcome, Answered):
            return outcome
        self._observers.refused(tool, call, outcome)
        unread = contract.mode == "read" and outcome.code == "unavailable"
        return answers.refused(outcome, notices.unread(outcome) if unread else None)
