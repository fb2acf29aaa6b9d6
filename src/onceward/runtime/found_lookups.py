"""Running the lookups that were found in a server's listing. `policy.discovery` has their rules."""

from collections import defaultdict
from collections.abc import Sequence

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, fingerprint
from onceward.policy.discovery import candidates, search, verdict
from onceward.policy.discovery.freshness import Freshness
from onceward.policy.discovery.search import Search
from onceward.policy.discovery.times import Asked
from onceward.policy.discovery.verdict import Evidence, Write
from onceward.policy.hook_types import ToolCall
from onceward.policy.lookups import Finding, Reading
from onceward.policy.repeats import Presence
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.runtime import checks
from onceward.runtime.lookup_reader import LookupReader
from onceward.runtime.services import Services
from onceward.store.tables import payloads
from onceward.store.tables.steps import same_tool
from onceward.store.tx import Tx


class FoundLookups:
    def __init__(self, services: Services, reader: LookupReader) -> None:
        self._services = services
        self._reader = reader
        self._freshness: defaultdict[tuple[str, str], Freshness] = defaultdict(Freshness)
        """By route and read tool."""

    async def look_up(
        self, step: Step, arguments: Json, reads: Sequence[str], *, settled: bool, timeout: float
    ) -> list[Finding]:
        """Try these read tools in order until one decides. There is no finding if none can be asked about this call."""
        await self._reader.wait_for_server(step, timeout / 3)
        if self._services.catalog.for_step(step, step.tool) is None:
            return [Finding("failed", Reading(reads[0], error=f"{step.server} does not list {step.tool} now"))]
        sent = await self._services.store.read(same_tool.first_doubted_send, step)
        searches = self._searches(step, arguments, reads, sent or step.first_sent or 0)
        findings: list[Finding] = []
        for each in searches:
            # A third of the time is for the server to come up, a third for the readings and a third for their proof.
            finding = await self._find(each, step, settled, timeout / 3 / len(searches))
            if finding.kind in ("found", "several", "none"):
                # A lookup that is proved outweighs a guess that has shown nothing.
                return [*(earlier for earlier in findings if earlier.matches), finding]
            findings.append(finding)
        return findings

    async def presence(self, step: Step, reads: Sequence[str], timeout: float) -> Presence | None:
        """Say whether a confirmed step's object has gone from its listing, or return None if nothing shows that."""
        write = await self._services.store.read(_write_of, step)
        searches = self._searches(step, write.arguments, reads, step.first_sent or 0)
        if not searches:
            return None
        await self._read(searches[0], step, timeout)
        return verdict.presence(searches[0], write)

    def _searches(self, step: Step, arguments: Json, reads: Sequence[str], sent: float) -> list[Search]:
        tool = self._services.catalog.for_step(step, step.tool)
        found = candidates.for_write(tool.source, tool.server.tools) if tool else []
        searches = (
            Search.of(candidate, arguments, sent, self._freshness[step.route, candidate.name].readings)
            for candidate in found
            if candidate.name in reads
        )
        return list(filter(None, searches))

    async def _find(self, each: Search, step: Step, settled: bool, timeout: float) -> Finding:
        await self._read(each, step, timeout)
        # The other steps are read after the listing, so that whichever of them made a listed object is among them.
        others, has_all = await self._services.store.read(_other_writes, step)
        each.reading.unsure = not has_all
        discreet = self._hides_values(step, step.tool) or self._hides_values(step, each.reading.tool)
        evidence = Evidence(each, step, others)
        finding = evidence.finding(discreet=discreet)
        if settled and finding.kind == "inconclusive" and (witness := evidence.witness()):
            write, elsewhere = witness
            await self._read(elsewhere, step, timeout)
            is_proved = Evidence(elsewhere, step, [write]).shows(write)
            return evidence.finding(proved_elsewhere=is_proved, discreet=discreet)
        return finding

    async def _read(self, each: Search, step: Step, timeout: float) -> None:
        def add_page(reply: Answered, _page: int, asked_at: float) -> Json:
            return each.add_page(reply, Asked(asked_at, self._services.store.clock()))

        reading = each.reading
        freshness = self._freshness[step.route, reading.tool]
        freshness.readings += 1
        await self._reader.read(
            reading, step, add_page, max_pages=search.MAX_PAGES, timeout=timeout, objection=self._objection
        )
        if not reading.error:
            query = fingerprint(step.tenant, reading.query)
            freshness.note(query, each.digest, each.ended)
            if freshness.may_predate(query, each.sent, each.ended) and not self._has_own_settle(step):
                reading.complete = False

    def _has_own_settle(self, step: Step) -> bool:
        """Whether the user has said for how long a write can stay unseen, which covers any cache."""
        tool = self._services.catalog.for_step(step, step.tool)
        return tool is not None and tool.settings.reconcile.settle is not None

    async def _objection(self, read: Tool, arguments: Json, step: Step) -> str | None:
        """Nobody chose this read, so it is made only if the step's caller could have made it with no question asked."""
        write = self._services.catalog.for_step(step, step.tool)
        if write is None or not read.may_be_called_unasked(arguments, write.contract.roles):
            return f"{read.name} may not be called to look up a write"
        hooks = self._services.hooks
        if hooks["before_tool_call"]:
            caller = step.caller
            risk = read.contract.risk
            call = ToolCall(step.server, read.name, arguments, caller, is_write=False, risk=risk, run=step.run)
            allowed_arguments, refusal, approval = await checks.run_user_hooks(hooks, call)
            if refusal or approval or allowed_arguments != arguments:
                return f"a hook does not let {read.name} be called as it is"
        return None

    def _hides_values(self, step: Step, tool_name: str) -> bool:
        """A listing may give a hidden value under another name or in prose, where it could not be picked out."""
        tool = self._services.catalog.for_step(step, tool_name)
        return tool is None or bool(tool.contract.redact)


def _write_of(tx: Tx, step: Step) -> Write:
    reply = payloads.reply_variables(tx, step)
    intent = payloads.intent(tx, step)
    is_whole = not intent.erased and not intent.unreadable
    return Write(step, intent.arguments, reply["result"] or reply["text"], is_whole)


def _other_writes(tx: Tx, step: Step) -> tuple[list[Write], bool]:
    """Return the tool's other steps, newest first, and whether those include all that came after this one."""
    later = same_tool.later(tx, step)
    others = [*reversed(later), *same_tool.earlier(tx, step)]
    return [_write_of(tx, other) for other in others], len(later) < same_tool.MAX_LATER
