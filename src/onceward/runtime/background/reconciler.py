"""Asking a downstream, through its own read tools, what became of a write."""

import asyncio
from collections import OrderedDict

from onceward.common.values import Json, visible
from onceward.lifecycle import dispatch, reconciliation
from onceward.lifecycle.recovery import ClaimedStep
from onceward.policy import expressions, lookups
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import Lookup, Reconcile, ResolvedContract
from onceward.policy.expressions import ExpressionError
from onceward.policy.lookups import Finding, Reading
from onceward.policy.step import Intent, Refusal, Step, call_variables
from onceward.runtime.reads import ReadHandler
from onceward.runtime.services import Services
from onceward.store.tables import contracts

# All of a step's lookups must end well within its claim.
TIME_FOR_ALL = dispatch.CLAIM_SECONDS / 2
MAX_WATCHED = 50_000


class Reconciler:
    def __init__(self, services: Services, reads: ReadHandler) -> None:
        self._services, self._reads = services, reads
        self._first_look: OrderedDict[tuple[str, float | None], float] = OrderedDict()

    async def look(self, claimed: ClaimedStep) -> None:
        services, (step, intent, readings) = self._services, claimed
        planned = await services.store.read(contracts.of, step)
        tool = services.catalog.for_step(step, step.tool)
        plan = lookups.plan(planned, tool.contract_for(intent.arguments) if tool else None)
        settled, call = self._settled(step, plan), call_variables(intent.arguments, step.key, step)
        findings = [] if plan.lookups else [Finding("failed", Reading("", error="its contract has no lookup"))]
        for lookup in plan.lookups:
            before = readings.get(lookups.name_of(lookup), {}) if lookup.before else {}
            reading = await self._read(lookup, step, call, before, TIME_FOR_ALL / len(plan.lookups))
            findings.append(lookups.judge(lookup, reading, call, intent, before or None))
            if findings[-1].kind in ("found", "several"):
                break
        await services.background.write_until_committed(
            reconciliation.record, step, plan, findings, settled=settled, chance=services.random.random()
        )

    async def read_before(self, step: Step, intent: Intent, contract: ResolvedContract) -> Json:
        """A reading that fails does not hold up the write; it only leaves a later doubt to a person."""
        wanted = [lookup for lookup in contract.reconcile.lookups if lookup.before]
        readings, call = {}, call_variables(intent.arguments, step.key, step)
        for lookup in wanted:
            reading = await self._read(lookup, step, call, None, TIME_FOR_ALL / len(wanted))
            readings[lookups.name_of(lookup)] = {} if reading.error else lookups.remembered(lookup, reading)
        return readings

    def _settled(self, step: Step, plan: Reconcile) -> bool:
        """`settle` must have passed on the ledger's clock, and on this process's steady clock since its first look.

        So absence rests on two readings that far apart, and no jump of a clock can shorten the wait.
        """
        now, doubt = asyncio.get_running_loop().time(), (step.id, step.settle_from)
        if doubt not in self._first_look:
            self._first_look[doubt] = now
            if len(self._first_look) > MAX_WATCHED:
                self._first_look.popitem(last=False)
            return False
        if plan.settle is None or step.due is None or step.settle_from is None:
            return False
        claimed_at = step.due - dispatch.CLAIM_SECONDS
        return min(claimed_at - step.settle_from, now - self._first_look[doubt]) >= plan.settle

    async def _read(self, lookup: Lookup, step: Step, call: Json, before: Json | None, seconds: float) -> Reading:
        reading = Reading(lookup.tool)
        try:
            async with asyncio.timeout(seconds):
                reading.error = await self._pages(reading, lookup, step, call, before)
        except TimeoutError:
            reading.error = f"{lookup.tool} did not answer within {seconds:g} s"
        except ExpressionError as error:
            reading.error = visible(str(error), 400)
        return reading

    async def _pages(self, reading: Reading, lookup: Lookup, step: Step, call: Json, before: Json | None) -> str | None:
        """Fill in the reading, or return why it failed."""
        if server := self._services.catalog.routes.get(step.route):
            await server.ready(self._services.config.reply_within)
        tool = self._services.catalog.for_step(step, lookup.tool)
        reading.query = arguments = expressions.render(lookup.arguments, call)
        if tool is None:
            return f"there is no tool {lookup.tool}"
        for page in range(1, lookup.max_pages + 1):
            if (contract := tool.contract_for(arguments)).mode != "read":
                return f"{lookup.tool} is not known to be a read; give it `mode: read` if it is one"
            caller = Caller(step.tenant, step.principal)
            reply = await self._reads.send(tool, contract, {"arguments": arguments}, caller, step.run, None)
            if isinstance(reply, Refusal):
                return visible(reply.reason, 400)
            if not (changes := lookups.add_page(reading, lookup, reply, call, page, before)):
                return None
            arguments = arguments | changes
        reading.complete = False
        return None
