"""The drill's own dealings with the real servers: preparing a sample write, and counting its effects."""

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

ANSWER_WITHIN = 60
MAX_PAGES = 200


class Trouble(Exception):
    """A scenario could not be carried out, so it shows nothing about the guard."""


class Servers:
    """The real servers, with no proxy in between."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        # Each scenario has its own ledger, so no guard keeps one scenario's write from meeting another's.
        self._turns = {tool.server.name: asyncio.Lock() for tool in catalog if tool.contract.resource}

    async def request(self, server: str, params: Json) -> Reply:
        async with self._turns.get(server) or contextlib.nullcontext():
            return await self.catalog.servers[server].request("tools/call", params, tenant=self.catalog.config.tenant)

    async def call(self, server: str, name: str, arguments: Json) -> Answered:
        if (tool := self.catalog.named(server, name)) is None:
            raise Trouble(f"there is no tool {name} on the servers named with --server")
        try:
            async with asyncio.timeout(ANSWER_WITHIN):
                reply = await self.request(tool.server.name, {"name": tool.name, "arguments": arguments})
        except TimeoutError:
            raise Trouble(f"{name} did not answer within {ANSWER_WITHIN} s") from None
        if not isinstance(reply, Answered):
            raise Trouble(reply.reason)
        return reply


def variables(tool: Tool, drill: Drill, given: Mapping[str, str]) -> Json:
    """What a tool's samples start from. `SERVER.NAME` wins over `NAME`."""
    scope: Json = {"server": tool.server.config.model_dump(include={"args", "env", "cwd", "url"}), "vars": {}}
    for name, variable in drill.variables.items():
        value = given.get(f"{tool.server.name}.{name}", given.get(name))
        if value is None and variable.default is not None:
            with contextlib.suppress(ExpressionError):
                value = expressions.render(variable.default, scope)
        if value is None:
            raise Trouble(f"it needs --var {name}=VALUE ({variable.about})")
        scope["vars"][name] = value
    return scope


@dataclass
class Sample:
    """One intent."""

    servers: Servers
    tool: Tool
    drill: Drill
    scope: Json

    @classmethod
    async def prepare(cls, servers: Servers, tool: Tool, drill: Drill, scope: Json) -> "Sample":
        sample = cls(servers, tool, drill, scope | {"token": f"drill{secrets.token_hex(6)}", "vars": {**scope["vars"]}})
        for item in drill.setup:
            await sample._set_up(item)
        sample.scope["args"] = expressions.render(drill.arguments, sample.scope)
        sample.cut_short(sample.arguments)  # A slip in the template shows here, and not in the middle of a send.
        if found := await sample.effects():
            raise Trouble(f"its `drill.count` gives {found} before anything is written; it must count only `token`")
        return sample

    @property
    def arguments(self) -> Json:
        arguments: Json = self.scope["args"]
        return arguments

    def cut_short(self, sent: Json) -> Json:
        """The part of a batch that arrives."""
        return sent | expressions.render(self.drill.partial or {}, self.scope | {"args": sent})

    async def _set_up(self, item: SetUp) -> None:
        if item.tool:
            arguments = expressions.render(item.arguments, self.scope)
            reply = await self.servers.call(self.tool.server.name, item.tool, arguments)
            if reply.is_error:
                raise Trouble(f"its set-up call {item.tool} answered: {visible(reply.text, 200)}")
            seen = self.scope | reply.variables()
            self.scope["vars"] |= {name: expressions.evaluate(source, seen) for name, source in item.keep.items()}
            return
        path = Path(self.tool.server.config.cwd or ".") / str(expressions.render(item.file, self.scope))
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(expressions.as_text(expressions.render(item.text, self.scope)))
        except OSError as error:
            raise Trouble(f"its set-up cannot create {path}: {error.strerror}") from None

    async def effects(self) -> int:
        count, total = self.drill.count, 0
        arguments = expressions.render(count.arguments, self.scope)
        for page in range(1, MAX_PAGES + 1):
            reply = await self._read(count, arguments)
            seen = self.scope | reply.variables() | {"page": page}
            if count.absent_when and expressions.is_true(count.absent_when, seen, on_failure=False):
                return total
            if reply.is_error:
                raise Trouble(f"its `drill.count` answered: {visible(reply.text, 200)}")
            found = expressions.evaluate(count.effects, seen)
            if type(found) not in (list, int):
                raise Trouble(f"`{count.effects}` gave neither a list nor a whole number")
            total += found if isinstance(found, int) else len(found)
            if not (count.next_page and (changes := expressions.typed(count.next_page, seen, dict))):
                return total
            arguments |= changes
        raise Trouble(f"its `drill.count` has more than {MAX_PAGES} pages")

    async def _read(self, count: Counting, arguments: Json) -> Answered:
        if count.tool:
            return await self.servers.call(self.tool.server.name, count.tool, arguments)
        try:
            async with httpx2.AsyncClient(timeout=ANSWER_WITHIN) as client:
                url = httpx2.URL(str(expressions.render(count.url, self.scope)))
                response = await client.get(url.copy_merge_params(arguments))
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Trouble(f"the URL of its `drill.count` cannot be read ({type(error).__name__})") from None
        if response.is_success:
            return Answered({"content": [{"type": "text", "text": response.text}]})
        return Answered(error={"code": response.status_code, "message": f"HTTP {response.status_code}"})
