"""The drill's own calls to the real servers: preparing a sample write, and counting its effects."""

import asyncio
import contextlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import httpx2

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.tool import Tool
from onceward.common.values import Json, visible
from onceward.policy import expressions
from onceward.policy.config.drill import Counting, Drill, SetUp
from onceward.policy.expressions import ExpressionError
from onceward.policy.replies import Answered, Reply

TIMEOUT_SECONDS = 60
MAX_PAGES = 200


class ScenarioError(Exception):
    """A scenario could not be carried out, so it shows nothing about the guard."""


class RealServers:
    """Calls the real servers directly, with no proxy in between."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        # A `resource` means that writes must not overlap. Each trial has its own ledger, so no proxy can ensure that
        # between trials, and such a server gets one request at a time instead.
        self._locks = {tool.server.name: asyncio.Lock() for tool in catalog if tool.contract.resource}

    async def request(self, server: str, params: Json) -> Reply:
        async with self._locks.get(server) or contextlib.nullcontext():
            return await self.catalog.servers[server].request("tools/call", params, tenant=self.catalog.config.tenant)

    async def call(self, server: str, name: str, arguments: Json) -> Answered:
        """Call a tool for the drill's own purposes. Anything but an answer raises `ScenarioError`."""
        tool = self.catalog.named(server, name)
        if tool is None:
            raise ScenarioError(f"there is no tool {name} on the servers named with --server")
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await self.request(tool.server.name, {"name": tool.name, "arguments": arguments})
        except TimeoutError:
            raise ScenarioError(f"{name} did not answer within {TIMEOUT_SECONDS} s") from None
        if not isinstance(reply, Answered):
            raise ScenarioError(reply.reason)
        return reply


def initial_variables(tool: Tool, drill: Drill, given: Mapping[str, str]) -> Json:
    """The expression variables that a tool's samples start with. Of those `given`, `SERVER.NAME` wins over `NAME`."""
    variables: Json = {"server": tool.server.config.model_dump(include={"args", "env", "cwd", "url"}), "vars": {}}
    for name, variable in drill.variables.items():
        value = given.get(f"{tool.server.name}.{name}", given.get(name))
        if value is None and variable.default is not None:
            with contextlib.suppress(ExpressionError):
                value = expressions.render(variable.default, variables)
        if value is None:
            raise ScenarioError(f"it needs --var {name}=VALUE ({variable.about})")
        variables["vars"][name] = value
    return variables


@dataclass
class Sample:
    """One write to drill with. Its arguments contain a random `token`, which sets its effects apart from any others."""

    servers: RealServers
    tool: Tool
    drill: Drill
    variables: Json
    """What the `drill`'s expressions see: `server`, `vars`, `token` and `args`."""

    @classmethod
    async def prepare(cls, servers: RealServers, tool: Tool, drill: Drill, variables: Json) -> "Sample":
        """Make a sample with a new token, run its set-up, and check that the server holds nothing of it yet."""
        # The set-up adds to `vars`, so each sample has its own copy.
        own = {"token": f"drill{secrets.token_hex(6)}", "vars": dict(variables["vars"])}
        sample = cls(servers, tool, drill, variables | own)
        for item in drill.setup:
            await sample._set_up(item)
        sample.variables["args"] = expressions.render(drill.arguments, sample.variables)
        # A mistake in `drill.partial` is raised here, and not in the middle of a send.
        sample.partial_arguments(sample.arguments)
        if found := await sample.count_effects():
            raise ScenarioError(
                f"its `drill.count` gives {found} before anything is written; it must count only `token`"
            )
        return sample

    @property
    def arguments(self) -> Json:
        arguments: Json = self.variables["args"]
        return arguments

    def partial_arguments(self, sent: Json) -> Json:
        """The arguments that reach the server when only part of a batch does."""
        return sent | expressions.render(self.drill.partial or {}, self.variables | {"args": sent})

    async def _set_up(self, item: SetUp) -> None:
        if item.tool:
            await self._call_for_set_up(item.tool, item)
        else:
            self._create_file(item)

    async def _call_for_set_up(self, tool: str, item: SetUp) -> None:
        arguments = expressions.render(item.arguments, self.variables)
        reply = await self.servers.call(self.tool.server.name, tool, arguments)
        if reply.is_error:
            raise ScenarioError(f"its set-up call {tool} answered: {visible(reply.text, 200)}")
        with_reply = self.variables | reply.variables()
        kept = {name: expressions.evaluate(source, with_reply) for name, source in item.keep.items()}
        self.variables["vars"] |= kept

    def _create_file(self, item: SetUp) -> None:
        path = Path(self.tool.server.config.cwd or ".") / str(expressions.render(item.file, self.variables))
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(expressions.as_text(expressions.render(item.text, self.variables)))
        except OSError as error:
            raise ScenarioError(f"its set-up cannot create {path}: {error.strerror}") from None

    async def count_effects(self) -> int:
        """Ask the server how many effects of this write it holds."""
        count = self.drill.count
        total = 0
        arguments = expressions.render(count.arguments, self.variables)
        for page in range(1, MAX_PAGES + 1):
            reply = await self._read(count, arguments)
            with_reply = self.variables | reply.variables() | {"page": page}
            if count.absent_when and expressions.is_true(count.absent_when, with_reply, on_failure=False):
                return total
            if reply.is_error:
                raise ScenarioError(f"its `drill.count` answered: {visible(reply.text, 200)}")
            found = expressions.evaluate(count.effects, with_reply)
            if type(found) not in (list, int):
                raise ScenarioError(f"`{count.effects}` gave neither a list nor a whole number")
            total += found if isinstance(found, int) else len(found)
            next_page = expressions.typed(count.next_page, with_reply, dict) if count.next_page else None
            if not next_page:
                return total
            arguments |= next_page
        raise ScenarioError(f"its `drill.count` has more than {MAX_PAGES} pages")

    async def _read(self, count: Counting, arguments: Json) -> Answered:
        """Read one page, from a tool or from a URL. An HTTP response is given the form of a tool's answer."""
        if count.tool:
            return await self.servers.call(self.tool.server.name, count.tool, arguments)
        try:
            async with httpx2.AsyncClient(timeout=TIMEOUT_SECONDS) as client:
                url = httpx2.URL(str(expressions.render(count.url, self.variables)))
                response = await client.get(url.copy_merge_params(arguments))
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ScenarioError(f"the URL of its `drill.count` cannot be read ({type(error).__name__})") from None
        if response.is_success:
            return Answered({"content": [{"type": "text", "text": response.text}]})
        return Answered(error={"code": response.status_code, "message": f"HTTP {response.status_code}"})
