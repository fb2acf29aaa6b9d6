"""A proxy that can be killed, stalled or stopped."""

import asyncio
import contextlib
from random import Random

from onceward.runtime.engine import Engine
from onceward.server.mcp.tools import ToolRouter
from onceward.store.tx import StoreError

from .ledger import SimulatedStore
from .loop import Haltable

LEASE = 15
"""Where the ledger has leases, as on Postgres, a process that is silent for this many seconds is taken for dead."""
# Leases are renewed until the longest stall is over. After that, renewing them would only cost time.
_RENEW_AFTER_FAULTS = 200


async def before_side_effect_commit(write):
    """A user's hook. With it, a claim and its attempt are two commits, with time between them."""
    await asyncio.sleep(0.02)


class Process(Haltable):
    def __init__(self, episode):
        super().__init__()
        self._episode = episode
        self.name = f"{len(episode.processes):012x}"
        self.store = SimulatedStore(episode, self.name, self)
        self.router = None
        """Takes calls. It is None before the proxy has started, and after it has begun to stop."""
        self.disconnected = episode.loop.create_future()
        """Done when its callers lose their connections."""
        self.calls = set()
        self._dead = False
        self._stalled_at = 0.0
        self._asked_to_stop = asyncio.Event()
        episode.processes[self.name] = self
        episode.running.append(self)
        self._main = self.start(self._run())

    async def _run(self):
        episode = self._episode
        catalog = episode.random.choice(episode.catalogs)
        hooks = [before_side_effect_commit] if episode.has_hook else []
        # A proxy that cannot write the ledger as it starts gives up, and is replaced like any that dies.
        with contextlib.suppress(StoreError):
            async with Engine(catalog.config, self.store, catalog, hooks, Random(episode.random.random())) as engine:
                self.router = ToolRouter(engine)
                engine.services.background.spawn(self._renew_lease(), awaited_at_shutdown=False)
                await self._asked_to_stop.wait()
                self._disconnect()
                for call in self.calls:
                    call.cancel()
                await asyncio.sleep(0.01)
        self.kill()

    async def _renew_lease(self):
        while self._episode.now < self._episode.faults_ended + _RENEW_AFTER_FAULTS:
            await asyncio.sleep(LEASE / 4)
            if self.store.lease_lost:
                with contextlib.suppress(StoreError):
                    await self.store.write(lambda tx: None)

    def seems_dead(self):
        if self._episode.has_leases and self.halted and self._episode.now > self._stalled_at + LEASE:
            self.store.lease_lost = True
        return self._dead or self.store.lease_lost

    def maybe_die_or_stall(self):
        """This is called at the worst moments: just after a commit, and just after a send."""
        if self._episode.happens("kill"):
            self.kill()
        elif self._episode.happens("stall"):
            self.stall()

    def kill(self):
        """End it at once. Another process starts a little later."""
        if self._dead:
            return
        episode = self._episode
        self._dead = self.halted = True
        self._disconnect()
        episode.note_fault("crash", self.name)
        episode.running.remove(self)
        episode.loop.later(episode.random.uniform(0.1, 4), Process, episode)

    def stall(self):
        if self.halted:
            return
        episode = self._episode
        seconds = episode.random.choice([1, 7, 20, 45, 140]) * episode.random.uniform(0.8, 1.2)
        self.halted = True
        self._stalled_at = episode.now
        episode.note_fault("stall", self.name, lasting=seconds)
        episode.loop.later(seconds, lambda: self._dead or self.resume())

    def stop(self):
        """Shut it down in good order."""
        self._asked_to_stop.set()

    def _disconnect(self):
        self.router = None
        if not self.disconnected.done():
            self.disconnected.set_result(None)
