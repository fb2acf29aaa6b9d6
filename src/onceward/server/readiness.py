"""When tools may be listed and called: once the servers have listed theirs and the contracts are seen to fit."""

import asyncio
import logging
from collections.abc import Callable

from onceward.capabilities.catalog import RESERVED, Catalog
from onceward.capabilities.server_set import ServerSet
from onceward.capabilities.supervisor import Supervisor
from onceward.capabilities.tool import Tool
from onceward.common.values import InputError

log = logging.getLogger(__name__)

# Seconds that a call waits for the listing after an announced change.
_RELIST_WITHIN = 60
# And for a routine one. A read waits longer, since it goes unguarded if it has become a write.
_READ_WAITS = 10
_WRITE_WAITS = 1


class Readiness:
    def __init__(self, fleet: ServerSet, catalog: Catalog, *, sole: bool) -> None:
        self.settled = asyncio.Event()
        self.fatal: InputError | None = None
        """Why the proxy must stop."""
        self._sole = sole
        self.use(fleet, catalog)

    def use(self, fleet: ServerSet, catalog: Catalog) -> None:
        self.fleet, self._catalog = fleet, catalog

    async def run(self, stop: Callable[[], None]) -> None:
        servers = self.fleet.running
        try:
            await self.fleet.listed()
            if servers and all(map(self._hopeless, servers)):
                raise InputError("\n".join(server.problem or "" for server in servers))
            self._catalog.check()
            self.settled.set()
            await asyncio.gather(*[self._follow(server) for server in servers if server.problem])
        except InputError as error:
            self.fatal = error
            self.settled.set()
            await asyncio.sleep(0.05)  # The requests that waited are answered with the reason.
            stop()

    def _hopeless(self, server: Supervisor) -> bool:
        """A client on stdio would have seen a command fail without us. A URL may be down only for now."""
        return server.failure is not None and (server.failure.lasting or bool(self._sole and server.config.command))

    async def _follow(self, server: Supervisor) -> None:
        log.warning("%s; its tools will be listed when it is up", first := server.problem)
        await server.listed.wait()
        if server.problem not in (first, None):
            log.warning("%s", server.problem)
        while not await server.ready(3600):
            await asyncio.sleep(0)
        self._catalog.check()

    async def wait(self) -> None:
        await self.settled.wait()
        if self.fatal:
            raise self.fatal

    async def greeted(self) -> None:
        await self.fleet.greeted()
        if not any(server.info for server in self.fleet.running):
            await self.wait()

    async def tool(self, name: str, tenant: str) -> Tool | None:
        """A tool as its server would list it now, since a stale listing could pass a write off as a read."""
        await self.wait()
        if (listed := self._catalog.of(tenant).find(name)) is None:
            if not name.startswith(RESERVED):
                await self.fleet.refresh(tenant)
                await asyncio.gather(*[each.ready(1) for each in self.fleet.of(tenant).values() if not each.problem])
            return self._catalog.of(tenant).find(name)
        server = self.fleet.of(tenant)[listed.server.name]
        # Not every server announces a change, and one at a URL that keeps no session can be replaced without a sign.
        await server.refresh(_READ_WAITS if listed.contract.mode == "read" else _WRITE_WAITS, old_only=True)
        if server.problem is None:
            if not await server.ready(_RELIST_WITHIN) and server.problem is None:
                raise InputError(f"{server.name} has changed its tools and does not list them. Nothing was run.")
        elif listed.contract.mode == "read" and not server.failure:
            await server.ready(_READ_WAITS)
        return self._catalog.of(tenant).find(name)
