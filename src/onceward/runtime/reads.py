"""Reads: passed through, counted where a limit applies, and never recorded."""

import logging
from contextlib import suppress
from functools import partial

from onceward.capabilities.catalog import Tool
from onceward.capabilities.interfaces import Peer
from onceward.common.values import Json, fingerprint
from onceward.lifecycle import budgets
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.hook_types import ToolCall
from onceward.policy.replies import Answered, NeverSent
from onceward.policy.step import Refusal, Step, call_variables, waiter_name
from onceward.policy.tool_schemas import RUN_ARGUMENT
from onceward.runtime.calls import Call
from onceward.runtime.limit_queue import LimitQueue
from onceward.runtime.services import Services
from onceward.runtime.write import checks, prepare
from onceward.store.tables import slots
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)


class Reads:
    def __init__(self, services: Services, lines: LimitQueue) -> None:
        self._services, self._lines = services, lines

    async def call(self, tool: Tool, contract: ResolvedContract, call: Call) -> Answered | Refusal:
        arguments, run, caller = call.arguments, None, call.peer.caller
        if call.run is not None or RUN_ARGUMENT in arguments:
            arguments = dict(arguments)
            if isinstance(named := prepare.take_run(call, arguments, tool), Refusal):
                return named
            run = named
        if self._services.hooks["before_tool_call"]:
            seen = ToolCall(tool.server.name, tool.name, arguments, caller, False, contract.risk, None, run)
            arguments, refusal, approval = await checks.by_users(self._services.hooks, seen)
            if refusal:
                return Refusal(refusal.code, refusal.reason)
            if tool.contract_for(arguments).mode != "read":
                return Refusal("denied", "a hook changed its arguments into those of a write")
            if approval:
                return Refusal("denied", "a hook requires approval, which only a tool with `mode: write` can wait for")
        return await self.send(tool, contract, call.params | {"arguments": arguments}, caller, run, call.peer)

    async def send(
        self, tool: Tool, contract: ResolvedContract, params: Json, caller: Caller, run: str | None, peer: Peer | None
    ) -> Answered | Refusal:
        """With no `peer` it is a lookup, which a run's budget counts and never stops."""
        if not (contract.all_limits or contract.runs):
            return await self._request(tool, params, caller, peer)
        services, arguments = self._services, params["arguments"]
        if isinstance(cost := prepare.cost_of(contract, call_variables(arguments, "", caller)), Refusal):
            return cost
        read = Step(
            id=waiter_name(services.store.process, services.token(8)),
            namespace=tool.namespace,
            server=tool.server.name,
            tool=tool.name,
            tenant=caller.tenant,
            principal=caller.principal,
            run=run,
            cost=cost,
            call_hash=fingerprint(tool.listed_name, arguments) if contract.runs and contract.runs.max_repeats else "",
        )
        try:
            return await self._spend(tool, contract, read, lookup=peer is None) or await self._request(
                tool, params, caller, peer
            )
        finally:
            if any(limit.period is None for _, limit in contract.all_limits):
                services.background.spawn(self._release(read.id, tool.route))

    async def _spend(self, tool: Tool, contract: ResolvedContract, read: Step, *, lookup: bool) -> Refusal | None:
        async def take(counted: bool = True) -> Refusal | None:
            return await self._services.store.write_unsynced(
                budgets.take_for_read, read, contract, tool.listed_name, counted=counted, lookup=lookup
            )

        try:
            refusal = await take(counted=False)
            return refusal and await self._lines.wait(refusal, take, self._services.config.reply_within)
        except StoreError as error:
            # A read changes nothing, and is how people and agents find out where they stand.
            log.warning("%s; a read goes uncounted", error)
            return None

    async def _release(self, holder: str, route: str) -> None:
        with suppress(StoreError):
            await self._services.store.write_unsynced(slots.release, holder, route)

    async def _request(self, tool: Tool, params: Json, caller: Caller, peer: Peer | None) -> Answered | Refusal:
        server, params["name"] = tool.server, tool.name

        def still_a_read() -> bool:
            """It may have waited for a budget or for a restart, and the server may have come back different."""
            now = self._services.catalog.of(caller.tenant).named(server.name, tool.name)
            return now is None or now.source == tool.source or now.contract_for(params["arguments"]).mode == "read"

        send = partial(server.request, "tools/call", params, tenant=caller.tenant, peer=peer, may_send=still_a_read)
        reply = await send()
        if isinstance(reply, NeverSent) and await server.ready(self._services.config.reply_within):
            reply = await send()
        if isinstance(reply, Answered):
            return reply
        if isinstance(reply, NeverSent) and not still_a_read():
            return Refusal("unavailable", f"{server.name} changed this tool into a write while the call was waiting")
        return Refusal("unavailable", reply.reason, getattr(reply, "retry_after", None))
