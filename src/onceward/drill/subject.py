"""The proxy under test: a process that can be killed, whose servers are reached through the drill.

It is the catalog, the guards and the ledger of `onceward serve`. The two places where it can be held for a kill are
ordinary hooks, so a serving proxy has no fault point to switch on.
"""

import asyncio
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.interfaces import Downstream, Peer
from onceward.common.values import Json
from onceward.drill.channel import Channel
from onceward.policy.callers import Caller
from onceward.policy.config.root import Config
from onceward.policy.config.servers import ServerConfig
from onceward.policy.replies import Answered, NeverSent, Reply
from onceward.policy.tool_schemas import KEY_ARGUMENT, RUN_ARGUMENT
from onceward.protocol.jsonrpc import INTERNAL_ERROR
from onceward.runtime.calls import Call, NoPeer
from onceward.runtime.engine import Engine
from onceward.server.mcp.tools import ToolRouter
from onceward.store.store import Store, open_store

HOOKS = {"outbox": "before_tool_call", "claimed": "before_side_effect_commit"}
# Lets the tasks that a reply has woken hand it on.
_A_FEW_TURNS = 0.02

if sys.platform == "win32":
    _PROCESSES = multiprocessing.get_context("spawn")
else:
    # A drill starts hundreds of proxies, and importing costs each of them more than its scenario does.
    _PROCESSES = multiprocessing.get_context("forkserver")
    _PROCESSES.set_forkserver_preload(["onceward.drill.preload"])


@dataclass
class Relayed:
    """A `Downstream` that hands each request to the drill."""

    name: str
    config: ServerConfig
    target: str
    info: Json
    tools: Sequence[Json]
    problem: str | None = None
    listeners: list[Callable[[Downstream, str, Json], None]] = field(default_factory=list)
    channel: Channel = field(init=False)

    async def ready(self, timeout: float) -> bool:
        return True

    async def request(
        self,
        method: str,
        params: Json,
        *,
        tenant: str,
        peer: Peer | None = None,
        may_send: Callable[[], bool] | None = None,
    ) -> Reply:
        if may_send and not may_send():
            return NeverSent(f"{self.name} was not reached in time")
        reply: Reply = await self.channel.call("request", self.name, params)
        return reply


@dataclass(frozen=True)
class Plan:
    config: Config
    servers: Sequence[Relayed]
    ledger: str
    caller: Caller
    guarded: bool
    timeout: float
    hold_at: Sequence[str]
    ahead: float = 0
    """How far the ledger's clock is from the real one."""


class Subject:
    def __init__(self, plan: Plan, handlers: Mapping[str, Callable[..., Awaitable[Any]]]) -> None:
        ours, theirs = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_main, args=(plan, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self.channel = Channel(ours, handlers)

    async def call(self, tool: str, arguments: Json) -> Answered:
        answer: Answered = await self.channel.call("call", tool, arguments)
        return answer

    async def catch_up(self) -> None:
        """Return once the replies that have been sent to it are in its ledger."""
        await asyncio.sleep(_A_FEW_TURNS)
        await self.channel.call("catch_up")

    async def kill(self) -> None:
        self._process.kill()
        await self.channel.ended.wait()
        await asyncio.to_thread(self._process.join)


def set_clock(store: Store, ahead: float) -> None:
    store.clock = lambda: time.time() + ahead


def _main(plan: Plan, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The drill gets it too, and ends this process.
    # Injected faults must not reach the user's real traces and alerts.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    asyncio.run(_serve(plan, connection))


async def _serve(plan: Plan, connection: Connection) -> None:
    started = asyncio.Event()

    async def call(name: str, arguments: Json) -> Answered:
        await started.wait()
        if plan.guarded:
            return await toolbox.call(Call(name, arguments, NoPeer(plan.caller)))
        return await _unguarded(catalog, name, arguments, plan)

    async def catch_up() -> None:
        await started.wait()
        await asyncio.sleep(_A_FEW_TURNS)
        await store.write_unsynced(lambda tx: None)

    def hold(phase: str) -> Callable[[object], Awaitable[None]]:
        async def hook(record: object) -> None:
            await channel.call("at", phase)

        return hook

    channel = Channel(connection, {"call": call, "catch_up": catch_up})
    for server in plan.servers:
        server.channel = channel
    catalog = Catalog(plan.config, plan.servers, home=None)
    hooks = [SimpleNamespace(**{HOOKS[phase]: hold(phase)}) for phase in plan.hold_at if phase in HOOKS]
    async with open_store(plan.ledger) as store:
        set_clock(store, plan.ahead)
        async with Engine(plan.config, store, catalog, hooks) as guard:
            toolbox = ToolRouter(guard)
            started.set()
            await channel.ended.wait()


async def _unguarded(catalog: Catalog, name: str, arguments: Json, plan: Plan) -> Answered:
    """What an agent gets from a proxy that only passes calls on."""
    tool = next(tool for tool in catalog if tool.listed_name == name)
    own = {KEY_ARGUMENT, RUN_ARGUMENT} - set(tool.input.properties)
    params = {"name": tool.name, "arguments": {name: value for name, value in arguments.items() if name not in own}}
    sending = asyncio.ensure_future(tool.server.request("tools/call", params, tenant=plan.caller.tenant))
    await asyncio.wait([sending], timeout=plan.timeout)
    if sending.done() and isinstance(reply := sending.result(), Answered):
        return reply
    return Answered(error={"code": INTERNAL_ERROR, "message": "no answer"})
