"""The tools of all downstream servers, and the names under which callers see them."""

import difflib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence

from onceward.capabilities import presets
from onceward.capabilities.interfaces import TOOLS_CHANGED, Downstream
from onceward.capabilities.tool import Scope, Tool
from onceward.common.values import InputError, Json, digest, encode, fingerprint
from onceward.policy.config.layering import layers_for
from onceward.policy.config.patterns import is_glob, matches
from onceward.policy.config.root import Config
from onceward.policy.step import Step

log = logging.getLogger(__name__)

# Model providers refuse a longer tool name.
MAX_NAME = 64
# The prefix of Onceward's own tools.
RESERVED = "onceward_"
# At this similarity `create_tiket` is taken for a misspelling of `create_ticket`, and `close_ticket` is not.
NEAR_MISS = 0.86


class Catalog:
    """An index of the servers' tools, which follows each server's changes to its list."""

    def __init__(
        self,
        config: Config,
        servers: Sequence[Downstream],
        *,
        home: str | None,
        tenants: Mapping[str, Sequence[Downstream]] | None = None,
    ) -> None:
        """`home` is the namespace to use in the default ledger, and None when the user has named a ledger.

        `tenants` gives the servers of each tenant that has connections of its own. Each gets a separate catalog,
        because what a server lists for one tenant may hold what the others must not see.
        """
        self.config = config
        self.servers = {server.name: server for server in servers}
        self.realm = config.namespace or home or ""
        # Every tool, hidden ones included, by its server's name and then its own.
        self._by_server: dict[str, dict[str, Tool]] = {}
        # The tools that callers see, by the names that they see.
        self._by_listed_name: dict[str, Tool] = {}
        for server in servers:
            presets.check_name(server)
            # First in line, so that the other listeners find the catalog up to date.
            server.listeners.insert(0, self._on_notification)
            self._index(server)
        self._tenants = {tenant: Catalog(config, own, home=home) for tenant, own in (tenants or {}).items()}
        self.routes: dict[str, Downstream] = {self.route(server): server for server in servers}
        """The servers of all tenants, by route."""
        self.first_release_routes = {self.route(server): self._first_release_route(server) for server in servers}
        """For each of those routes, the one that the first release gave to the same server's steps."""
        for catalog in self._tenants.values():
            self.routes |= catalog.routes
            self.first_release_routes |= catalog.first_release_routes
        self.served = self.routes | {old: self.routes[route] for route, old in self.first_release_routes.items()}
        """The servers by every route whose steps they take."""

    def close(self) -> None:
        for catalog in (self, *self._tenants.values()):
            for server in catalog.servers.values():
                server.listeners.remove(catalog._on_notification)

    def of(self, tenant: str) -> "Catalog":
        """The catalog that a tenant's calls use."""
        return self._tenants.get(tenant, self)

    def namespace(self, server: Downstream) -> str:
        return self.realm or server.name

    def route(self, server: Downstream) -> str:
        return fingerprint(self.namespace(server), server.name, server.target.identity)[:16]

    def _first_release_route(self, server: Downstream) -> str:
        return fingerprint(self.namespace(server), server.name, server.target.first_release_name)[:16]

    def prefix(self, server: str) -> str:
        """What is put before the names of a server's tools and prompts."""
        configured = self.servers[server].config.prefix
        if configured is not None:
            return configured
        return f"{server}_" if len(self.servers) > 1 else ""

    def __iter__(self) -> Iterator[Tool]:
        """The tools that are not hidden."""
        return iter(self._by_listed_name.values())

    def find(self, listed_name: str) -> Tool | None:
        """A tool as a caller names it."""
        return self._by_listed_name.get(listed_name)

    def find_even_if_hidden(self, name: str) -> Tool | None:
        """A tool as a caller names it, or would name it if it were listed."""
        unlisted = (
            tools.get(name.removeprefix(self.prefix(server)))
            for server, tools in self._by_server.items()
            if name.startswith(self.prefix(server))
        )
        return self.find(name) or next(filter(None, unlisted), None)

    def named(self, server: str, name: str) -> Tool | None:
        """A tool, hidden or not, as a contract names it: `NAME` on this server, or `SERVER/NAME`."""
        other_server, _, other_name = name.partition("/")
        return self._by_server.get(server, {}).get(name) or self._by_server.get(other_server, {}).get(other_name)

    def for_step(self, step: Step, name: str) -> Tool | None:
        """A tool as a step's contract names it, or None if the step's server now writes to another system."""
        catalog = self.of(step.tenant)
        server = catalog.served.get(step.route)
        if server is None or server is not catalog.servers.get(step.server):
            return None
        return catalog.named(step.server, name)

    def check(self) -> None:
        """Log the `warnings`."""
        for warning in self.warnings():
            log.warning("%s", warning)

    def warnings(self) -> Iterator[str]:
        """Compare the configuration with the tools that the servers list.

        Raises `InputError` for a preset that does not fit its server, and for a contract whose name looks like a
        misspelling, since either would leave a tool without the protection that the user meant it to have.
        """
        catalogs = self._tenants.values() or [self]
        yield from dict.fromkeys(warning for catalog in catalogs for warning in catalog._own_warnings())

    def _own_warnings(self) -> Iterator[str]:
        for server in self.servers.values():
            presets.check_fit(server)
        tools = [tool for by_name in self._by_server.values() for tool in by_name.values()]
        for tool in tools:
            yield from tool.loosenings()
        if observed := sum(tool.observed for tool in tools):
            yield f"`observe` is on for {observed} of {len(tools)} tools, whose calls are recorded and not guarded"
        spellings = self._spellings_without_contract(tools)
        for pattern in self.config.tools:
            if not any(matches(pattern, tool.server.name, tool.name) for tool in tools):
                self._refuse_misspelling(pattern, spellings)
                yield f"the contract for `{pattern}` matches no tool that is listed now"

    def _spellings_without_contract(self, tools: Sequence[Tool]) -> dict[str, Tool]:
        """The tools that no entry names, under each name by which a user might mean them, in lower case."""
        spellings = {}
        for tool in tools:
            layers = layers_for(self.config, tool.server.name, tool.name)
            if all(is_glob(layer.pattern) for layer in layers):
                for spelling in (tool.name, tool.listed_name, f"{tool.server.name}/{tool.name}"):
                    spellings[spelling.lower()] = tool
        return spellings

    def _refuse_misspelling(self, pattern: str, spellings: dict[str, Tool]) -> None:
        server = self.servers.get(pattern.partition("/")[0])
        # A server that has not answered yet may well have a tool of that very name.
        if is_glob(pattern) or (server is not None and not server.info):
            return
        nearest = difflib.get_close_matches(pattern.lower(), spellings, 1, NEAR_MISS)
        if nearest:
            tool = spellings[nearest[0]]
            meant = tool.name if len(self.servers) == 1 else f"{tool.server.name}/{tool.name}"
            raise InputError(f"there is a contract for `{pattern}` but no such tool; did you mean `{meant}`?")

    def _on_notification(self, server: Downstream, method: str, params: Json) -> None:
        if method == TOOLS_CHANGED:
            self._index(server)

    def _index(self, server: Downstream) -> None:
        """Take in the tools that a server lists now."""
        scope = Scope(self.realm, self.namespace(server), self.route(server))
        preset = presets.applied(server)
        tools: dict[str, Tool] = {}
        for source in server.tools:
            if isinstance(source.get("name"), str):
                tools[source["name"]] = Tool(self.config, scope, server, source, preset, tools)
        self._by_server[server.name] = tools
        self._assign_names()

    def _assign_names(self) -> None:
        """A name stays with the tool that has it, so that a server which joins late cannot take another's calls."""
        earlier_names = {(tool.server.name, tool.name): name for name, tool in self._by_listed_name.items()}
        tools = [tool for server in self.servers for tool in self._by_server.get(server, {}).values()]
        shown = [tool for tool in tools if not tool.hidden]
        kept_names = [earlier_names.get((tool.server.name, tool.name)) for tool in shown]
        taken = {name for name in kept_names if name is not None}
        for tool, kept_name in zip(shown, kept_names, strict=True):
            tool.listed_name = kept_name or self._free_name(tool, taken)
            taken.add(tool.listed_name)
        self._by_listed_name = {tool.listed_name: tool for tool in shown}

    def _free_name(self, tool: Tool, taken: set[str]) -> str:
        """The tool's name with its prefix. One that clashes or is too long ends in a hash instead."""
        prefix = self.prefix(tool.server.name)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", prefix + tool.name) if prefix else tool.name
        too_long = bool(prefix) and len(name) > MAX_NAME
        if name in taken or name.startswith(RESERVED) or too_long:
            suffix = "_" + digest(encode([tool.server.name, tool.name]))[:8]
            return name[: MAX_NAME - len(suffix)] + suffix
        return name
