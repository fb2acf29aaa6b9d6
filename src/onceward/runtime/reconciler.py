"""Asking a downstream, through its own read tools, what became of a write."""

import asyncio
import math
from collections import OrderedDict

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, visible
from onceward.lifecycle import dispatch, reconciliation
from onceward.lifecycle.recovery import ClaimedStep
from onceward.policy import expressions, lookups
from onceward.policy.config.resolved import Lookup, Reconcile, ResolvedContract
from onceward.policy.expressions import ExpressionError
from onceward.policy.intent import Intent, call_variables
from onceward.policy.lookups import Finding, Reading
from onceward.policy.repeats import Presence
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.runtime.found_lookups import FoundLookups
from onceward.runtime.lookup_reader import LookupReader
from onceward.runtime.reads import ReadHandler
from onceward.runtime.services import Services
from onceward.store.tables import contracts, payloads

# The seconds that a step's lookups share between them. They must end well before the claim on the step lapses.
LOOKUP_SECONDS = dispatch.CLAIM_SECONDS / 2
# How many doubts' first lookups are remembered. Forgetting one only makes its step wait for `settle` again.
MAX_REMEMBERED_DOUBTS = 50_000
# A repeat waits at most this many seconds to learn that the earlier write is gone, and not merely slow to show.
LONGEST_WAIT_TO_SETTLE = 10
# The seconds that found lookups get when a caller is waiting who could go on without them.
BRIEF_LOOKUP_SECONDS = 6


class Reconciler:
    """Runs a contract's lookups. `policy.lookups` judges their answers, and `lifecycle` acts on the findings."""

    def __init__(self, services: Services, reads: ReadHandler) -> None:
        self._services = services
        self._reader = LookupReader(services, reads)
        self._found = FoundLookups(services, self._reader)
        self._first_lookup_at: OrderedDict[tuple[str, float | None], float] = OrderedDict()
        """When this process first looked into each doubt, on the monotonic clock, by step id and `settle_from`."""

    async def look_up(self, claimed: ClaimedStep) -> None:
        """Run a claimed step's lookups in order until one finds the write, and record the findings."""
        services = self._services
        step, intent, readings_before_send = claimed
        server = services.catalog.served.get(step.route)
        if server and server.config.exchanges_tokens and server.awaits_token_of(step.caller):
            kept = await services.store.write(dispatch.pass_on_lookup, step)
            if kept is None:
                return
            step = kept
        plan = await self._plan(step, intent)
        settles_in = self._settles_in(step, plan)
        if plan.found:
            timeout = BRIEF_LOOKUP_SECONDS if step.doubt == "mild" and step.caller_may_settle_doubt else LOOKUP_SECONDS
            findings = await self._found.look_up(
                step, intent.arguments, plan.found, readings_before_send, settled=settles_in == 0, timeout=timeout
            )
            settles_in = max([settles_in, *(each.reading.stale_for for each in findings if each.kind == "none")])
        else:
            findings = await self._run_lookups(plan, step, intent, readings_before_send, LOOKUP_SECONDS)
        await services.background.write_until_committed(
            reconciliation.record, step, plan, findings, settles_in=settles_in, chance=services.random.random()
        )

    def can_look_up(self, tool: Tool, contract: ResolvedContract) -> bool:
        """Whether `is_still_there` has any way of checking a step of this tool."""
        return contract.reconcile.can_look_up and not tool.server.problem

    async def is_still_there(self, step: Step) -> Presence | None:
        """Find out whether a confirmed step's effect is still there. Return None if the lookups cannot tell."""
        services = self._services
        intent = await services.store.read(payloads.intent, step)
        if intent.erased or intent.unreadable:
            return None  # A lookup for an erased or dropped value would find nothing, as if the effect were gone.
        readings = await services.store.read(payloads.readings, step)
        plan = await self._plan(step, intent)
        max_wait = services.reply_within(await services.store.read(contracts.of, step))
        if plan.found:
            return await self._found.presence(step, plan.found, min(max_wait, BRIEF_LOOKUP_SECONDS))

        async def look() -> Presence | None:
            return lookups.presence(await self._run_lookups(plan, step, intent, readings, max_wait))

        began = services.store.clock()
        found = await look()
        if found != "gone":
            return found
        # A write can stay unseen for as long as `settle`, so it is gone only if it is still missing after that.
        if plan.settle is None:
            return "unclear"
        # A slow answer may show how things stood when it was asked for, so it is the lookup's start that counts.
        settles_at = step.changed + plan.settle
        if began >= settles_at:
            return "gone"
        unsettled_for = max(settles_at - services.store.clock(), 0)
        if unsettled_for > min(max_wait, LONGEST_WAIT_TO_SETTLE):
            return None
        await asyncio.sleep(unsettled_for)
        return await look()

    async def _plan(self, step: Step, intent: Intent) -> Reconcile:
        planned = await self._services.store.read(contracts.of, step)
        tool = self._services.catalog.for_step(step, step.tool)
        return lookups.plan(planned, tool.contract_for(intent.arguments) if tool else None)

    async def _run_lookups(
        self, plan: Reconcile, step: Step, intent: Intent, readings_before_send: Json, timeout: float
    ) -> list[Finding]:
        """Run the lookups in order until one finds the write. They share `timeout` between them."""
        if not plan.lookups:
            return [Finding("failed", Reading("", error="its contract has no lookup"))]
        variables = call_variables(intent.arguments, step.key, step)
        findings: list[Finding] = []
        for lookup in plan.lookups:
            before = readings_before_send.get(lookups.name_of(lookup), {}) if lookup.before else {}
            reading = await self._read(lookup, step, variables, before, timeout / len(plan.lookups))
            finding = lookups.judge(lookup, reading, variables, intent, before or None)
            findings.append(finding)
            if finding.kind in ("found", "several"):
                break
        return findings

    async def read_before(self, step: Step, intent: Intent, contract: ResolvedContract) -> Json:
        """Run the lookups that need a reading ahead of a send, and return what to keep of each by its name.

        A lookup that fails does not hold up the write. It only means that a later doubt may need a person.
        """
        if contract.reconcile.found:
            return await self._found.read_before(step, intent.arguments)
        if not contract.reads_first:
            return {}
        wanted = [lookup for lookup in contract.reconcile.lookups if lookup.before]
        variables = call_variables(intent.arguments, step.key, step)
        readings = {}
        for lookup in wanted:
            reading = await self._read(lookup, step, variables, None, LOOKUP_SECONDS / len(wanted))
            readings[lookups.name_of(lookup)] = {} if reading.error else lookups.remembered(lookup, reading)
        return readings

    def _settles_in(self, step: Step, plan: Reconcile) -> float:
        """The seconds until a lookup that finds nothing proves that the write did not arrive, or 0 if it does now.

        `settle` must have passed on the ledger's clock, and also on this process's monotonic clock since its first
        lookup. So absence rests on two lookups that far apart, and no jump of a clock can shorten the wait.
        """
        now = self._services.loop.time()
        doubt = (step.id, step.settle_from)
        is_first = doubt not in self._first_lookup_at
        if is_first:
            self._first_lookup_at[doubt] = now
            if len(self._first_lookup_at) > MAX_REMEMBERED_DOUBTS:
                self._first_lookup_at.popitem(last=False)
        if plan.settle is None or step.due is None or step.settle_from is None:
            return math.inf
        claimed_at = step.due - dispatch.CLAIM_SECONDS
        on_ledger_clock = claimed_at - step.settle_from
        on_monotonic_clock = now - self._first_lookup_at[doubt]
        remaining = plan.settle - min(on_ledger_clock, on_monotonic_clock)
        return max(remaining, reconciliation.SHORTEST_PAUSE if is_first else 0)

    async def _read(self, lookup: Lookup, step: Step, variables: Json, before: Json | None, timeout: float) -> Reading:
        """Run one lookup. `before` is what was kept of it before the send, or None if the send is still to come."""
        try:
            reading = Reading(lookup.tool, expressions.render(lookup.arguments, variables))
        except ExpressionError as error:
            return Reading(lookup.tool, error=visible(str(error), 400))

        def add_page(reply: Answered, page: int, _asked_at: float) -> Json:
            return lookups.add_page(reading, lookup, reply, variables, page, before)

        await self._reader.read(reading, step, add_page, max_pages=lookup.max_pages, timeout=timeout)
        return reading
