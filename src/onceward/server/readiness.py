"""Decides when tools may be listed and called.

At startup, that is once the servers have listed their tools and the contracts have been checked against those. Later,
a call may wait for a fresh list, because a stale one could let a tool that has become a write pass as a read.
"""

import asyncio
import logging
from collections.abc import Callable

from onceward.capabilities.catalog import RESERVED, Catalog
from onceward.capabilities.server_set import ServerSet
from onceward.capabilities.supervisor import Supervisor
from onceward.capabilities.tool import Tool
from onceward.common.values import InputError

log = logging.getLogger(__name__)

# How many seconds a call waits for the new list after a server has announced that its tools changed.
_ANNOUNCED_CHANGE_TIMEOUT = 60
# How many seconds a call waits for the routine refresh of an old list. A read waits longer, because it would be sent
# with no protection if the tool had become a write.
_READ_REFRESH_TIMEOUT = 10
_WRITE_REFRESH_TIMEOUT = 1


class Readiness:
    def __init__(self, servers: ServerSet, catalog: Catalog, *, single_client: bool) -> None:
        self.settled = asyncio.Event()
        """Set once startup has either succeeded or failed."""
        self.fatal_error: InputError | None = None
        """Why the proxy must stop, if it must."""
        self._single_client = single_client
        self.reconfigure(servers, catalog)

    def reconfigure(self, servers: ServerSet, catalog: Catalog) -> None:
        self.servers = servers
        self._catalog = catalog

    async def check_startup(self, stop_proxy: Callable[[], None]) -> None:
        """Follow the servers as they start. Stop the proxy if none can work, or if a contract does not fit its tool."""
        running = self.servers.running
        try:
            await self.servers.listed()
            if running and all(self._has_failed_for_good(server) for server in running):
                raise InputError("\n".join(server.problem or "" for server in running))
            self._catalog.check()
            self.settled.set()
            await asyncio.gather(*[self._check_once_up(server) for server in running if server.problem])
        except InputError as error:
            self.fatal_error = error
            self.settled.set()
            # Let the requests that were waiting be answered with the reason first.
            await asyncio.sleep(0.05)
            stop_proxy()

    def _has_failed_for_good(self, server: Supervisor) -> bool:
        """A URL may be down only for now. But on stdio a command that fails is final, as it is without a proxy."""
        if server.failure is None:
            return False
        return server.failure.permanent or bool(self._single_client and server.config.command)

    async def _check_once_up(self, server: Supervisor) -> None:
        """Wait for a server that was not up at startup, and then check the contracts against its tools."""
        first_problem = server.problem
        log.warning("%s; its tools will be listed when it is up", first_problem)
        await server.listed.wait()
        if server.problem not in (first_problem, None):
            log.warning("%s", server.problem)
        while not await server.ready(3600):
            await asyncio.sleep(0)
        self._catalog.check()

    async def wait(self) -> None:
        """Wait for startup, and raise `InputError` if it failed."""
        await self.settled.wait()
        if self.fatal_error:
            raise self.fatal_error

    async def wait_for_handshakes(self) -> None:
        """Wait until the servers have described themselves. If none has, wait for startup to fail or succeed."""
        await self.servers.greeted()
        if not any(server.info for server in self.servers.running):
            await self.wait()

    async def find_tool(self, name: str, tenant: str) -> Tool | None:
        """Return a tool as its server would list it now."""
        await self.wait()
        if tool := self._catalog.of(tenant).find(name):
            await self._refresh_server_of(tool, tenant)
        elif not name.startswith(RESERVED):
            # A server may have added this tool without announcing it.
            await self.servers.refresh(tenant)
            working = [server for server in self.servers.of(tenant).values() if not server.problem]
            await asyncio.gather(*[server.ready(1) for server in working])
        return self._catalog.of(tenant).find(name)

    async def _refresh_server_of(self, tool: Tool, tenant: str) -> None:
        server = self.servers.of(tenant)[tool.server.name]
        is_read = tool.contract.mode == "read"
        # Not every server announces changes, and one at a URL that keeps no session can be replaced unnoticed.
        await server.refresh(_READ_REFRESH_TIMEOUT if is_read else _WRITE_REFRESH_TIMEOUT, old_only=True)
        if server.problem is None:
            list_is_current = await server.ready(_ANNOUNCED_CHANGE_TIMEOUT)
            if not list_is_current and server.problem is None:
                raise InputError(f"{server.name} has changed its tools and does not list them. Nothing was run.")
        elif is_read and not server.failure:
            # The server is restarting, and may come back with different tools.
            await server.ready(_READ_REFRESH_TIMEOUT)
