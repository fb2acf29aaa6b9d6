"""The path of a read. It is counted against any limits and passed downstream, and the ledger keeps no step for it."""

import logging
from contextlib import suppress
from functools import partial

from onceward.capabilities.interfaces import Peer
from onceward.capabilities.tool import Tool
from onceward.common.values import Json, fingerprint
from onceward.lifecycle import budgets
from onceward.policy import costs
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.hook_types import ToolCall
from onceward.policy.intent import call_variables
from onceward.policy.refusals import Refusal
from onceward.policy.replies import Answered, NeverSent
from onceward.policy.step import Step, waiter_name
from onceward.policy.tool_schemas import KEY_ARGUMENT, RUN_ARGUMENT
from onceward.protocol.jsonrpc import without
from onceward.runtime import call_fields, checks
from onceward.runtime.calls import Call
from onceward.runtime.limit_queue import LimitQueue
from onceward.runtime.services import Services
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)


async def check_read(
    services: Services, tool: Tool, contract: ResolvedContract, call: Call
) -> tuple[Json, str | None] | Refusal:
    """Pass a caller's read through users' hooks. Return the arguments to send, and the handle of its run."""
    arguments = call.arguments
    caller = call.peer.caller
    if KEY_ARGUMENT in arguments and KEY_ARGUMENT not in tool.input.properties:
        arguments = without(arguments, KEY_ARGUMENT)
    run: str | Refusal | None = None
    if call.run is not None or RUN_ARGUMENT in arguments:
        arguments = dict(arguments)
        run = call_fields.pop_run_handle(call, arguments, tool)
    if isinstance(run, Refusal):
        return run
    if services.hooks["before_tool_call"]:
        record = ToolCall(tool.server.name, tool.name, arguments, caller, is_write=False, risk=contract.risk, run=run)
        arguments, refusal, approval = await checks.run_user_hooks(services.hooks, record)
        if refusal:
            return Refusal(refusal.code, refusal.reason)
        if tool.contract_for(arguments).mode != "read":
            return Refusal("denied", "a hook changed its arguments into those of a write")
        if approval:
            return Refusal("denied", "a hook requires approval, which only a tool with `mode: write` can wait for")
    return arguments, run


class ReadHandler:
    """Handles callers' calls to read tools, and the lookups that the proxy makes itself."""

    def __init__(self, services: Services, limit_queue: LimitQueue) -> None:
        self._services = services
        self._limit_queue = limit_queue

    async def call(self, tool: Tool, contract: ResolvedContract, call: Call) -> Answered | Refusal:
        """Check a caller's read, and send it."""
        checked = await check_read(self._services, tool, contract, call)
        if isinstance(checked, Refusal):
            return checked
        arguments, run = checked
        caller = call.peer.caller
        return await self.send(tool, contract, call.params | {"arguments": arguments}, caller, run, call.peer)

    async def send(
        self, tool: Tool, contract: ResolvedContract, params: Json, caller: Caller, run: str | None, peer: Peer | None
    ) -> Answered | Refusal:
        """Spend a read's budgets and send it.

        A read with no `peer` is one of the proxy's lookups. It counts against its run's budget and its cost limits,
        but those never stop it.
        """
        if not (contract.all_limits or contract.cost_limits or contract.runs):
            return await self._request(tool, params, caller, peer)
        services = self._services
        arguments = params["arguments"]
        cost = costs.cost_of(contract, call_variables(arguments, "", caller))
        if isinstance(cost, Refusal):
            if peer is not None:
                return cost
            cost = costs.Cost()
        detects_loops = contract.runs and contract.runs.max_repeats
        # Budgets are spent by steps, so the read is described as one. This step is never stored.
        spender = Step(
            id=waiter_name(services.store.process, services.token(8)),
            namespace=tool.namespace,
            server=tool.server.name,
            tool=tool.name,
            tenant=caller.tenant,
            principal=caller.principal,
            end_user=caller.end_user,
            conversation=caller.conversation,
            run=run,
            cost=cost.amount,
            cost_by=cost.by,
            call_hash=fingerprint(tool.listed_name, arguments) if detects_loops else "",
        )
        try:
            if refusal := await self._spend_budgets(tool, contract, spender, is_lookup=peer is None):
                return refusal
            return await self._request(tool, params, caller, peer)
        finally:
            limits_concurrency = any(limit.period is None for _, limit in contract.all_limits)
            if limits_concurrency:
                services.background.spawn(self._release_slots(spender.id, tool.route))

    async def _spend_budgets(
        self, tool: Tool, contract: ResolvedContract, spender: Step, *, is_lookup: bool
    ) -> Refusal | None:
        """Take the read's share of each limit, waiting for room for as long as a caller may be kept waiting."""

        async def take(already_counted: bool = True) -> Refusal | None:
            # Only the first try counts as a call of the run.
            return await self._services.store.write_unsynced(
                budgets.take_for_read, spender, contract, tool.listed_name, counted=already_counted, lookup=is_lookup
            )

        try:
            refusal = await take(already_counted=False)
            if refusal is None:
                return None
            return await self._limit_queue.wait(refusal, take, self._services.reply_within(contract))
        except StoreError as error:
            # Reads go on while the ledger is down. They change nothing, and they are how people find out what happened.
            log.warning("%s; a read goes uncounted", error)
            return None

    async def _release_slots(self, holder: str, route: str) -> None:
        with suppress(StoreError):
            await self._services.store.write_unsynced(budgets.release_slots, holder, route)

    async def _request(self, tool: Tool, params: Json, caller: Caller, peer: Peer | None) -> Answered | Refusal:
        """Send the request. If the server was down, wait for it to come back and send it once more."""
        server = tool.server
        params["name"] = tool.name

        def still_a_read() -> bool:
            """While the call waited for a budget or a restart, the server may have changed what this tool does."""
            current = self._services.catalog.of(caller.tenant).named(server.name, tool.name)
            if current is None or current.source == tool.source:
                return True
            return current.contract_for(params["arguments"]).mode == "read"

        send = partial(
            server.request, "tools/call", params, tenant=caller.tenant, caller=caller, peer=peer, may_send=still_a_read
        )
        reply = await send()
        if isinstance(reply, NeverSent) and await server.ready(self._services.config.reply_within):
            reply = await send()
        if isinstance(reply, Answered):
            return reply
        if isinstance(reply, NeverSent) and not still_a_read():
            return Refusal("unavailable", f"{server.name} changed this tool into a write while the call was waiting")
        return Refusal("unavailable", reply.reason, getattr(reply, "retry_after", None))
