"""Connecting to servers for just long enough to learn their tools."""

import asyncio
from typing import NamedTuple

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.server_set import ServerSet
from onceward.capabilities.tool import Tool
from onceward.common.waits import happens
from onceward.policy.config.root import Config


class Survey(NamedTuple):
    catalog: Catalog
    problems: dict[str, str]
    """The servers that did not list their tools, with the reason."""

    def tools(self, server: str) -> list[Tool]:
        return [tool for tool in self.catalog if tool.server.name == server]


async def survey(config: Config, timeout: float) -> Survey:
    """No tool is called. A server with `tenants` is seen as `config.tenant` sees it, or else its first."""
    servers = {
        name: it.for_tenant(config.tenant if config.tenant in it.tenants else next(iter(it.tenants)))
        if it.tenants
        else it
        for name, it in config.servers.items()
    }
    async with ServerSet(servers, {}, ClientProfile()) as fleet:
        await asyncio.gather(*[happens(server.listed, timeout) for server in fleet.servers])
        problems = {
            server.name: server.problem or f"{server.name} did not list its tools within {timeout:g} s"
            for server in fleet.servers
            if server.problem or not server.listed.is_set()
        }
        return Survey(Catalog(config, fleet.servers, home=None), problems)
