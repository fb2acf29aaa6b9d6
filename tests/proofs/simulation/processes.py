"""A proxy that can be killed, stalled or stopped."""

import asyncio
import contextlib
import functools
from random import Random

from onceward.capabilities.catalog import Catalog
from onceward.policy.config.root import Config
from onceward.runtime.engine import Engine
from onceward.server.mcp.tools import ToolRouter
from onceward.store.tx import StoreError

from . import contracts
from .downstream import Connection
from .ledger import Link
from .loop import Host

LEASE = 15


@functools.cache
def _config(timeout):
    return Config.model_validate(contracts.config(timeout))


async def before_side_effect_commit(write):
    """With this hook a claim and its attempt are two commits, with time between them."""
    await asyncio.sleep(0.02)


class Process(Host):
    def __init__(self, episode):
        super().__init__()
        self._episode = episode
        self.name = f"{len(episode.processes):012x}"
        self.store = Link(episode, self.name, self)
        self.toolbox = None
        self.gone = episode.loop.create_future()
        """Done when its callers lose their connections."""
        self.calls = set()
        self._dead = False
        self._stalled_at = 0.0
        self._leave = asyncio.Event()
        episode.processes[self.name] = self
        episode.running.append(self)
        self._life = self.start(self._live())

    async def _live(self):
        episode = self._episode
        config = _config(episode.random.choice([10, 12]))
        catalog = Catalog(config, [Connection(episode, self)], home=None)
        hooks = [before_side_effect_commit] * episode.hooked
        try:
            async with Engine(config, self.store, catalog, hooks, Random(episode.random.random())) as guard:
                self.toolbox = ToolRouter(guard)
                guard.services.background.spawn(self._renew(), awaited_at_shutdown=False)
                await self._leave.wait()
                self._disconnect()
                for call in self.calls:
                    call.cancel()
                await asyncio.sleep(0.01)
        except StoreError:
            pass
        self.kill()

    async def _renew(self):
        while self._episode.now < self._episode.peace + 200:
            await asyncio.sleep(LEASE / 4)
            if self.store.lapsed:
                with contextlib.suppress(StoreError):
                    await self.store.write(lambda tx: None)

    def seems_dead(self):
        self.store.lapsed |= self._episode.leases and self.halted and self._episode.now > self._stalled_at + LEASE
        return self._dead or self.store.lapsed

    def tempt_fate(self):
        """Called at the worst moments: after a commit, and after a send."""
        if self._episode.happens("kill"):
            self.kill()
        elif self._episode.happens("stall"):
            self.stall()

    def kill(self):
        if not self._dead:
            episode = self._episode
            self._dead = self.halted = True
            self._disconnect()
            episode.trouble("crash", self.name)
            episode.running.remove(self)
            episode.loop.later(episode.random.uniform(0.1, 4), Process, episode)

    def stall(self):
        if not self.halted:
            episode = self._episode
            seconds = episode.random.choice([1, 7, 20, 45, 140]) * episode.random.uniform(0.8, 1.2)
            self.halted, self._stalled_at = True, episode.now
            episode.trouble("stall", self.name, lasting=seconds)
            episode.loop.later(seconds, lambda: self._dead or self.thaw())

    def stop(self):
        self._leave.set()

    def _disconnect(self):
        self.toolbox = None
        if not self.gone.done():
            self.gone.set_result(None)
