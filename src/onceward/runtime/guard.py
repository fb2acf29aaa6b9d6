"""The runtime as a whole: started, called and stopped."""

import logging
from collections.abc import Iterable
from random import Random, SystemRandom
from typing import Self

import anyio

from onceward.capabilities.catalog import Catalog, Listed
from onceward.policy.config import Config
from onceward.policy.replies import Answered
from onceward.policy.steps import Refusal
from onceward.runtime import answers, checks, exporters, notices
from onceward.runtime import hooks as user_hooks
from onceward.runtime.background import Background
from onceward.runtime.breaker import Breaker
from onceward.runtime.calls import Call
from onceward.runtime.core import Core
from onceward.runtime.courier import Courier
from onceward.runtime.lines import Lines
from onceward.runtime.observers import Observers
from onceward.runtime.own_steps import OwnSteps
from onceward.runtime.reads import Reads
from onceward.runtime.reconciler import Reconciler
from onceward.runtime.sender import Sender
from onceward.runtime.visits import Visits
from onceward.runtime.waiting import Waiting
from onceward.runtime.worker import Worker
from onceward.runtime.writes import Writes
from onceward.store import retention, work
from onceward.store.ledger import Store
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)


class Guard:
    """Leaving it gives the writes in flight `config.drain` seconds, so leave it before stopping the downstreams."""

    def __init__(
        self, config: Config, store: Store, catalog: Catalog, hooks: Iterable[object] = (), random: Random | None = None
    ) -> None:
        background = Background(store)
        self.core = core = Core(
            config,
            store,
            catalog,
            user_hooks.Hooks([*map(user_hooks.load, config.hooks), *hooks], config.hook_timeout),
            random or SystemRandom(),
            background,
            Visits(store, background),
            Breaker(),
        )
        lines = Lines(store)
        self._reads = Reads(core, lines)
        reconciler = Reconciler(core, self._reads)
        sender = Sender(core, reconciler)
        waiting = Waiting(core, sender)
        self._writes = Writes(core, lines, sender, waiting)
        self._courier = Courier(core, self._writes)
        self._worker = Worker(core, sender, reconciler, self._courier)
        self._observers = Observers(core)
        self.steps = OwnSteps(core, waiting, self._writes)

    def reconfigure(self, config: Config, catalog: Catalog) -> None:
        """The hooks stay as they are, and so do the terms of the calls in flight."""
        self.core.config, self.core.catalog = config, catalog
        self._courier.configure()

    async def __aenter__(self) -> Self:
        store = self.core.store
        self.core.telemetry = exporters.start(store, self.core.background, self.core.hooks)
        await store.enlist()
        # Before the first call, which may be the retry of one that a dead process took with it.
        await store.write(work.reap, store.dead)
        self.core.background.spawn(self._worker.run())
        self.core.background.spawn(retention.forever(store, self.core.config.keep, self._own_rows()), owed=False)
        return self

    async def __aexit__(self, *_: object) -> None:
        core = self.core
        with anyio.CancelScope(shield=True):
            self._worker.stop()
            await core.background.finish(core.config.drain)
            try:
                await core.store.write(work.reap, lambda tx: [tx.process])
            except StoreError as error:
                log.warning("%s; the next process to open it will take over", error)
            if core.telemetry:
                await core.background.finish(core.config.hook_timeout)
                await exporters.flush()

    def _own_rows(self) -> retention.Scope:
        catalog = self.core.catalog
        servers = catalog.servers.values()
        return retention.Scope([*map(catalog.namespace, servers)], catalog.realm, [*catalog.routes])

    async def call(self, tool: Listed, call: Call) -> Answered:
        """Cancelling this is how the runtime learns that the caller has left."""
        if self.core.telemetry:
            return await self.core.telemetry.call(tool, call, self._call)
        return await self._call(tool, call)

    async def _call(self, tool: Listed, call: Call) -> Answered:
        terms = tool.terms_for(call.arguments)
        outcome: Answered | Refusal
        if terms.mode == "read":
            outcome = await self._reads.call(tool, terms, call)
        elif terms.mode == "deny":
            outcome = Refusal("denied", checks.FORBIDDEN.reason)
        else:
            outcome = await self._writes.call(tool, terms, call)
        if isinstance(outcome, Answered):
            return outcome
        self._observers.refused(tool, call, outcome)
        unread = terms.mode == "read" and outcome.code == "unavailable"
        return answers.refused(outcome, notices.unread(outcome) if unread else None)
