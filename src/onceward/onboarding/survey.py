"""Connecting to servers for just long enough to list their tools. No tool is called."""

import asyncio
from typing import NamedTuple

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.server_set import ServerSet
from onceward.capabilities.tool import Tool
from onceward.common.waits import happens
from onceward.policy.config.root import Config
from onceward.policy.config.servers import ServerConfig


class Survey(NamedTuple):
    catalog: Catalog
    problems: dict[str, str]
    """The reason for each server that did not list its tools, by the server's name."""

    def tools(self, server: str) -> list[Tool]:
        return [tool for tool in self.catalog if tool.server.name == server]

    def preset_name(self, server: str) -> str | None:
        """Return the name of the preset that applies to a server, if one does."""
        return next((tool.preset.name for tool in self.tools(server) if tool.preset), None)


async def survey_servers(config: Config, timeout: float) -> Survey:
    """Start all the servers at once, and give each `timeout` seconds to list its tools."""
    settings = {name: _for_one_tenant(server, config.tenant) for name, server in config.servers.items()}
    async with ServerSet(settings, {}, ClientProfile()) as server_set:
        await asyncio.gather(*[happens(server.listed, timeout) for server in server_set.servers])
        problems = {}
        for server in server_set.servers:
            if server.problem:
                problems[server.name] = server.problem
            elif not server.listed.is_set():
                problems[server.name] = f"{server.name} did not list its tools within {timeout:g} s"
        return Survey(Catalog(config, server_set.servers, home=None), problems)


def _for_one_tenant(server: ServerConfig, preferred: str) -> ServerConfig:
    """If a server has credentials for each tenant, choose those of the preferred tenant, or else the first ones."""
    if not server.tenants:
        return server
    tenant = preferred if preferred in server.tenants else next(iter(server.tenants))
    return server.for_tenant(tenant)
