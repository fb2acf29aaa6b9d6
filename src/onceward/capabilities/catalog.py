"""The tools of all downstream servers, under the names and terms that callers get."""

import difflib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from onceward.capabilities import presets
from onceward.capabilities.interfaces import TOOLS_CHANGED, Downstream
from onceward.common.values import InputError, Json, digest, encode, fingerprint, visible
from onceward.policy import expressions, tool_schemas
from onceward.policy.callers import Caller
from onceward.policy.config import resolved
from onceward.policy.config.contracts import Case, Contract, overlaid
from onceward.policy.config.patterns import is_glob, matches
from onceward.policy.config.presets import Applied, loosened
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.config.root import Config
from onceward.policy.step import Step
from onceward.policy.tool_schemas import Schema
from onceward.protocol.jsonrpc import member

log = logging.getLogger(__name__)

MAX_NAME = 64
RESERVED = "onceward_"
# At this similarity `create_tiket` names `create_ticket`, and `close_ticket` does not.
NEAR_MISS = 0.86
_UNFIT = Case.model_construct(when="true", mode="deny")


def _case_for(arguments: Json, cases: list[Case]) -> Case | None:
    for case in cases:
        try:
            if expressions.typed(case.when, {"args": arguments}, bool):
                return case
        except expressions.Unfit:
            log.warning("a call is refused, since `%s` cannot be evaluated on such arguments", case.when)
            return _UNFIT
        except expressions.ExpressionError as error:
            if case.mode == "deny":
                log.warning("a call is refused, since %s", visible(str(error)))
                return case
    return None


class Tool:
    """One downstream tool."""

    def __init__(self, catalog: "Catalog", server: Downstream, source: Json, preset: Applied | None) -> None:
        self._config = catalog.config
        self._realm = catalog.realm
        self.server = server
        self.source = source
        self.name: str = source["name"]
        self.listed_name = self.name
        self.namespace = catalog.namespace(server)
        self.route = catalog.route(server)
        self.input = Schema(source.get("inputSchema"))
        self.preset = preset
        self._entries = catalog.config.contracts_for(server.name, self.name)
        self._base = preset.contract_for(self.name) if preset else None
        self._cases: dict[tuple[int, int], ResolvedContract] = {}

    @cached_property
    def contract(self) -> ResolvedContract:
        return self._resolve(None, None)

    def contract_for(self, arguments: Json) -> ResolvedContract:
        """The terms for one call. A case that fails applies only if it denies; unfit arguments are denied."""
        if self._case_lists == ([], []):
            return self.contract
        theirs, ours = (_case_for(arguments, cases) for cases in self._case_lists)
        if theirs is _UNFIT:
            ours = theirs
        if (chosen := (id(theirs), id(ours))) not in self._cases:
            self._cases[chosen] = self._resolve(theirs, ours)
        return self._cases[chosen]

    def variants(self) -> list[tuple[str | None, ResolvedContract]]:
        """Its terms where no case applies, and then under each case with that case's condition."""
        theirs, ours = self._case_lists
        return [
            (None, self.contract),
            *((case.when, self._resolve(case, None)) for case in theirs),
            *((case.when, self._resolve(None, case)) for case in ours),
        ]

    def loosenings(self) -> list[str]:
        """What the user's globs undo of its preset's care."""
        return loosened(self.name, self._base, self._entries) if self._base else []

    @cached_property
    def _case_lists(self) -> tuple[list[Case], list[Case]]:
        """The preset's and the user's."""
        given = [contract.cases for _, contract in self._entries if "cases" in contract.model_fields_set]
        return self._base.cases if self._base else [], given[-1] if given else []

    def _resolve(self, presets_case: Case | None, users_case: Case | None) -> ResolvedContract:
        hints = member(self.source, "annotations")
        entries = [*self._entries, *([(self.name, overlaid(Contract(), users_case))] if users_case else [])]

        def resolve(entries: Sequence[tuple[str, Contract]]) -> ResolvedContract:
            return resolved.resolve(self._config, self._realm, entries, hints)

        if self.preset and self._base:
            entries = self.preset.laid_under(self.name, presets_case, entries, resolve(entries))
        return resolve(entries)

    @cached_property
    def hidden(self) -> bool:
        """Callers can neither see nor call it, though contracts may use it."""
        config = self.server.config
        allowed = config.allow is None or any(fnmatchcase(self.name, glob) for glob in config.allow)
        return not allowed or any(fnmatchcase(self.name, glob) for glob in config.deny) or self.contract.mode == "deny"

    def open_to(self, caller: Caller) -> bool:
        return not (roles := self.contract.roles) or not caller.roles.isdisjoint(roles)

    @cached_property
    def definition(self) -> Json:
        listed = self.source | {
            "name": self.listed_name,
            "inputSchema": tool_schemas.listed_input(self.input, self.contract),
        }
        if self.contract.mode != "read" and (output := tool_schemas.listed_output(listed.pop("outputSchema", None))):
            listed["outputSchema"] = output
        return listed


class Catalog:
    def __init__(
        self,
        config: Config,
        servers: Sequence[Downstream],
        *,
        home: str | None,
        tenants: Mapping[str, Sequence[Downstream]] | None = None,
    ) -> None:
        """`home` is the namespace to use in the default store, and None with an explicit one.

        `tenants` are those with connections of their own, whose listings may hold what others must not see.
        """
        self.config = config
        self.servers = {server.name: server for server in servers}
        self.realm = config.namespace or home or ""
        self._by_server: dict[str, dict[str, Tool]] = {}
        self._by_name: dict[str, Tool] = {}
        for server in servers:
            presets.check_name(server)
            server.listeners.insert(0, self._notified)
            self._index(server)
        self._tenants = {tenant: Catalog(config, own, home=home) for tenant, own in (tenants or {}).items()}
        self.routes: dict[str, Downstream] = {self.route(server): server for server in servers}
        """Every tenant's servers."""
        for own in self._tenants.values():
            self.routes |= own.routes

    def of(self, tenant: str) -> "Catalog":
        return self._tenants.get(tenant, self)

    def for_step(self, step: Step, name: str) -> Tool | None:
        """`named`, unless the step's tenant now reaches its server at another target."""
        own = self.of(step.tenant)
        server = own.routes.get(step.route)
        return own.named(step.server, name) if server and server is own.servers.get(step.server) else None

    def close(self) -> None:
        for own in (self, *self._tenants.values()):
            for server in own.servers.values():
                server.listeners.remove(own._notified)

    def namespace(self, server: Downstream) -> str:
        return self.realm or server.name

    def route(self, server: Downstream) -> str:
        return fingerprint(self.namespace(server), server.name, server.target)[:16]

    def prefix(self, server: str) -> str:
        given = self.servers[server].config.prefix
        return given if given is not None else f"{server}_" if len(self.servers) > 1 else ""

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._by_name.values())

    def find(self, listed_name: str) -> Tool | None:
        return self._by_name.get(listed_name)

    def named(self, server: str, name: str) -> Tool | None:
        """A tool as a contract names it: `NAME` on this server, or `SERVER/NAME`."""
        other, _, rest = name.partition("/")
        return self._by_server.get(server, {}).get(name) or self._by_server.get(other, {}).get(rest)

    def check(self) -> None:
        for warning in self.warnings():
            log.warning("%s", warning)

    def warnings(self) -> Iterator[str]:
        """Report contracts that match no tool, and refuse one that looks like a slip for a real tool's name."""
        yield from dict.fromkeys(warning for own in self._tenants.values() or [self] for warning in own._warnings())

    def _warnings(self) -> Iterator[str]:
        tools = [tool for named in self._by_server.values() for tool in named.values()]
        spellings = {
            spelling.lower(): tool
            for tool in tools
            if not any(not is_glob(pattern) for pattern, _ in self.config.contracts_for(tool.server.name, tool.name))
            for spelling in (tool.name, tool.listed_name, f"{tool.server.name}/{tool.name}")
        }
        for server in self.servers.values():
            presets.check_fit(server)
        for tool in tools:
            yield from tool.loosenings()
        silent = [name for name, server in self.servers.items() if not server.info]
        for pattern in self.config.tools:
            if any(matches(pattern, tool.server.name, tool.name) for tool in tools):
                continue
            near = [] if is_glob(pattern) else difflib.get_close_matches(pattern.lower(), spellings, 1, NEAR_MISS)
            if near and pattern.partition("/")[0] not in silent:
                tool = spellings[near[0]]
                meant = tool.name if len(self.servers) == 1 else f"{tool.server.name}/{tool.name}"
                raise InputError(f"there is a contract for `{pattern}` but no such tool; did you mean `{meant}`?")
            yield f"the contract for `{pattern}` matches no tool that is listed now"

    def _notified(self, server: Downstream, method: str, params: Json) -> None:
        if method == TOOLS_CHANGED:
            self._index(server)

    def _index(self, server: Downstream) -> None:
        sources = [tool for tool in server.tools if isinstance(tool.get("name"), str)]
        preset = presets.applied(server)
        self._by_server[server.name] = {source["name"]: Tool(self, server, source, preset) for source in sources}
        # A name stays with the tool that has it, so that a server which joins late cannot take another's calls.
        owners = {(tool.server.name, tool.name): name for name, tool in self._by_name.items()}
        shown = [tool for name in self.servers for tool in self._by_server.get(name, {}).values() if not tool.hidden]
        taken = {owners.get((tool.server.name, tool.name)) for tool in shown}
        for tool in shown:
            tool.listed_name = owners.get((tool.server.name, tool.name)) or self._free_name(tool, taken)
            taken.add(tool.listed_name)
        self._by_name = {tool.listed_name: tool for tool in shown}

    def _free_name(self, tool: Tool, taken: set[str | None]) -> str:
        prefix = self.prefix(tool.server.name)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", prefix + tool.name) if prefix else tool.name
        if name in taken or name.startswith(RESERVED) or (prefix and len(name) > MAX_NAME):
            return f"{name[: MAX_NAME - 9]}_{digest(encode([tool.server.name, tool.name]))[:8]}"
        return name
