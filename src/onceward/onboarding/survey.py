"""Connecting to servers for just long enough to list their tools, and to try their lookups if that is asked for."""

import asyncio
from typing import NamedTuple

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.server_set import ServerSet
from onceward.capabilities.tool import Tool
from onceward.common.values import Json
from onceward.common.waits import happens
from onceward.onboarding import lookup_fit
from onceward.policy import lookups
from onceward.policy.config.resolved import Lookup
from onceward.policy.config.root import Config
from onceward.policy.config.servers import ServerConfig
from onceward.policy.replies import Answered


class LookupName(NamedTuple):
    """Identifies one lookup of one write tool."""

    server: str
    tool: str
    lookup: str

    @classmethod
    def of(cls, write: Tool, lookup: Lookup) -> "LookupName":
        return cls(write.server.name, write.name, lookups.name_of(lookup))


class Survey(NamedTuple):
    catalog: Catalog
    problems: dict[str, str]
    """The reason for each server that did not list its tools, by the server's name."""
    real_answers: dict[LookupName, Answered]
    """What the read of each lookup that was tried has answered."""

    def tools(self, server: str) -> list[Tool]:
        return [tool for tool in self.catalog if tool.server.name == server]

    def preset_name(self, server: str) -> str | None:
        """Return the name of the preset that applies to a server, if one does."""
        return next((tool.preset.name for tool in self.tools(server) if tool.preset), None)


async def survey_servers(config: Config, timeout: float, *, try_lookups: bool = False) -> Survey:
    """Start all the servers at once, and give each `timeout` seconds to list its tools.

    No tool is called, except the reads of the configuration's own lookups if `try_lookups` is true.
    """
    settings = {name: _for_one_tenant(server, config.tenant) for name, server in config.servers.items()}
    async with ServerSet(settings, {}, ClientProfile()) as server_set:
        await asyncio.gather(*[happens(server.listed, timeout) for server in server_set.servers])
        problems = {}
        for server in server_set.servers:
            if server.problem:
                problems[server.name] = server.problem
            elif not server.listed.is_set():
                problems[server.name] = f"{server.name} did not list its tools within {timeout:g} s"
        catalog = Catalog(config, server_set.servers, home=None)
        return Survey(catalog, problems, await _try_lookups(catalog, timeout) if try_lookups else {})


async def _try_lookups(catalog: Catalog, timeout: float) -> dict[LookupName, Answered]:
    answers = {}
    for write in catalog:
        written = {LookupName.of(write, each): each for contract in write.writes for each in contract.reconcile.lookups}
        for name, lookup in written.items():
            read = catalog.named(write.server.name, lookup.tool)
            if read is None or lookup_fit.is_presets(lookup, write):
                continue
            arguments = lookup_fit.arguments_to_try(lookup, write, read)
            if arguments is not None and read.contract_for(arguments).mode == "read":
                answers[name] = await _call(read, arguments, catalog.config.tenant, timeout)
    return answers


async def _call(read: Tool, arguments: Json, tenant: str, timeout: float) -> Answered:
    """Call a read. If no answer comes, return an error that says why."""
    try:
        async with asyncio.timeout(timeout):
            reply = await read.server.request("tools/call", {"name": read.name, "arguments": arguments}, tenant=tenant)
    except TimeoutError:
        return Answered(error={"message": f"nothing within {timeout:g} s"})
    return reply if isinstance(reply, Answered) else Answered(error={"message": reply.reason})


def _for_one_tenant(server: ServerConfig, preferred: str) -> ServerConfig:
    """If a server has credentials for each tenant, choose those of the preferred tenant, or else the first ones."""
    if not server.tenants:
        return server
    tenant = preferred if preferred in server.tenants else next(iter(server.tenants))
    return server.for_tenant(tenant)
