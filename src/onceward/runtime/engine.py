"""The runtime as a whole: it joins the parts together, starts and stops them, and takes every tool call."""

import asyncio
import logging
from collections.abc import Iterable
from random import Random, SystemRandom
from typing import Self

import anyio
from msgspec import structs

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.tool import Tool
from onceward.common.values import fingerprint
from onceward.lifecycle import recovery
from onceward.policy.config.root import Config
from onceward.policy.refusals import Refusal
from onceward.policy.replies import Answered
from onceward.runtime import answers, checks, notices
from onceward.runtime import hooks as user_hooks
from onceward.runtime.background import eraser, indexer
from onceward.runtime.background.notifier import DesktopNotifier
from onceward.runtime.background.outbox_worker import OutboxWorker
from onceward.runtime.background.pruner import Pruner
from onceward.runtime.background.worker import Worker
from onceward.runtime.breaker import Breaker
from onceward.runtime.builtin_tools.steps import StepTools
from onceward.runtime.calls import Call
from onceward.runtime.event_hooks import EventHooks
from onceward.runtime.limit_queue import LimitQueue
from onceward.runtime.observe import ObservedCalls
from onceward.runtime.reads import ReadHandler
from onceward.runtime.reconciler import Reconciler
from onceward.runtime.refusal_log import RefusalLog
from onceward.runtime.services import Services
from onceward.runtime.tasks import Background
from onceward.runtime.telemetry import exporters
from onceward.runtime.waiters import WaiterRegistry
from onceward.runtime.write.admit import WriteHandler
from onceward.runtime.write.sender import Sender
from onceward.runtime.write.wait import Responder
from onceward.store.store import Store
from onceward.store.tables import clients
from onceward.store.tables.keeps import Keep
from onceward.store.tx import StoreError, StoreUnavailable

log = logging.getLogger(__name__)

# How many seconds a starting proxy waits for its first write to the ledger, before it begins to serve reads anyway.
START_WAIT = 2.0


class Engine:
    """Handles tool calls, and runs the background work, for as long as it is entered with `async with`.

    On exit it gives the writes in flight `config.drain` seconds to end, so exit it before stopping the downstreams.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        catalog: Catalog,
        hooks: Iterable[object] = (),
        random: Random | None = None,
        *,
        home: str | None = None,
        on_desktop: bool = False,
    ) -> None:
        """`home` tells this proxy from others that share its namespaces, and stays the same when it is restarted.

        With `on_desktop`, it may show notifications on this machine.
        """
        background = Background(store)
        configured_hooks = [user_hooks.load(reference) for reference in config.hooks]
        services = Services(
            config=config,
            store=store,
            catalog=catalog,
            hooks=user_hooks.Hooks([*configured_hooks, *hooks], config.hook_timeout),
            random=random or SystemRandom(),
            background=background,
            waiters=WaiterRegistry(store, background),
            breaker=Breaker(),
            refusals=RefusalLog(store),
        )
        self.services = services
        limit_queue = LimitQueue(store)
        self._reads = ReadHandler(services, limit_queue)
        reconciler = Reconciler(services, self._reads)
        sender = Sender(services, reconciler)
        responder = Responder(services, sender)
        self._writes = WriteHandler(services, limit_queue, sender, responder, reconciler, self._reads)
        self._observed = ObservedCalls(services)
        self._outbox_worker = OutboxWorker(services, self._writes)
        self._worker = Worker(services, sender, reconciler, self._outbox_worker)
        self._event_hooks = EventHooks(services)
        self._name = fingerprint(home, config.tenant, config.principal)
        self._pruner = Pruner(store)
        self._notifier = DesktopNotifier(services) if on_desktop else None
        self.steps = StepTools(services, responder, self._writes)

    def reconfigure(self, config: Config, catalog: Catalog) -> None:
        """Use a new configuration from now on. The hooks are not reloaded, and calls in flight keep their contracts."""
        self.services.config = config
        self.services.catalog = catalog
        self._outbox_worker.configure()
        self._configure_pruner()
        self.services.background.spawn(self._pruner.record_now(), awaited_at_shutdown=False)

    async def __aenter__(self) -> Self:
        services = self.services
        store, background = services.store, services.background
        services.telemetry = exporters.start(store, background, services.hooks)
        # This comes before the first write, which may be the retry of a call that a dead process was handling.
        store.before_next_write(lambda tx: recovery.recover_dead_processes(tx, store.dead))
        self._configure_pruner()
        await self._enlist()
        background.spawn(self._worker.run())
        background.spawn(self._pruner.run(), awaited_at_shutdown=False)
        background.spawn(eraser.forever(store), awaited_at_shutdown=False)
        background.spawn(indexer.forever(store), awaited_at_shutdown=False)
        if self._notifier:
            background.spawn(self._notifier.run(), awaited_at_shutdown=False)
        return self

    async def _enlist(self) -> None:
        """Register with the ledger. If it is full or locked, go on without it, since reads do not need it."""
        try:
            async with asyncio.timeout(START_WAIT):
                await self.services.store.enlist()
        except TimeoutError:
            log.warning("the ledger is slow to answer; reads go on, and writes wait for it")
        except StoreUnavailable as error:
            log.warning("%s. Until then reads go on, and writes are refused", error)

    async def __aexit__(self, *_: object) -> None:
        services = self.services
        with anyio.CancelScope(shield=True):
            self._worker.stop()
            await services.background.finish(services.config.drain)
            try:
                # Whatever did not end in time is handed over just as if this process had died.
                await services.store.write(recovery.recover_dead_processes, lambda tx: [tx.process])
            except StoreError as error:
                log.warning("%s; the next process to open it will take over", error)
            if self._notifier:
                await self._notifier.tell_now()
            if services.telemetry:
                # That last commit may have made spans, which users' hooks see before they are exported.
                await services.background.finish(services.config.hook_timeout)
                await exporters.flush(services.telemetry)

    def _configure_pruner(self) -> None:
        config, catalog = self.services.config, self.services.catalog
        namespaces = sorted({catalog.realm, *(catalog.namespace(server) for server in catalog.routes.values())})
        now = self.services.store.clock()
        self._pruner.configure(Keep(self._name, namespaces, config.keep, config.repeat_window, now))

    async def call(self, tool: Tool, call: Call) -> Answered:
        """Handle a call to a downstream's tool. Cancel this to tell the runtime that the caller has left."""
        try:
            if tool.observed:
                return await self._observe(tool, call)
            if self.services.telemetry:
                return await self.services.telemetry.call(tool, call, self._handle)
            return await self._handle(tool, call)
        except asyncio.CancelledError:
            self._learn_from_cancellation(call)
            raise

    async def _observe(self, tool: Tool, call: Call) -> Answered:
        telemetry = self.services.telemetry
        if telemetry is None:
            return await self._observed.call(tool, call)
        # The span puts its context into the parameters that it is given, and that must not go downstream.
        traced = structs.replace(call, params=dict(call.params))
        return await telemetry.call(tool, traced, lambda tool, _: self._observed.call(tool, call))

    def _learn_from_cancellation(self, call: Call) -> None:
        """A client that cancels any call because it timed out can be trusted to have heard its other slow answers."""
        client = call.client
        if client and client.departure == "timeout" and (name := client.unproven_name):
            self.services.background.write_until_committed(clients.note_that_it_cancels, call.peer.caller, name)

    async def _handle(self, tool: Tool, call: Call) -> Answered:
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
        self.services.refusals.of_tool(tool, call, outcome)
        self._event_hooks.refused(tool, call, outcome)
        if contract.mode == "read" and outcome.code == "unavailable":
            # The usual notice says that the call was not sent, which may be untrue of a read.
            return answers.refused(outcome, notices.unread(outcome.reason))
        return answers.refused(outcome)
