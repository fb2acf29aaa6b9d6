"""Running the lookups that were found in a server's listing. `policy.discovery` has their rules."""

import logging
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, fingerprint
from onceward.policy import lookups
from onceward.policy.discovery import ages, baseline, candidates, details, verdict
from onceward.policy.discovery.baseline import Baseline
from onceward.policy.discovery.freshness import Freshness
from onceward.policy.discovery.items import Item
from onceward.policy.discovery.search import MAX_PAGES, Search
from onceward.policy.discovery.times import Asked
from onceward.policy.discovery.verdict import Evidence, History, Write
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

log = logging.getLogger(__name__)

# The seconds for which a reading before a send may delay it.
BASELINE_SECONDS = 2
# Forgetting an absence only means that an undated object which appears later is not known to be new.
MAX_ABSENCES = 10_000


class _Absence(NamedTuple):
    """A read has shown, after a write was sent, that nothing matched the write.

    The write is named by its call and its key, and not by its step, so that this also holds for a step that repeats it.
    """

    call_hash: str
    key: str
    read: str
    sent: float


class FoundLookups:
    def __init__(self, services: Services, reader: LookupReader) -> None:
        self._services = services
        self._reader = reader
        self._freshness: defaultdict[tuple[str, str], Freshness] = defaultdict(Freshness)
        """By route and read tool."""
        self._longest_pages: Counter[tuple[str, ...]] = Counter()
        """The most objects that a page has had, by tenant, route, read tool and the names of its arguments."""
        self._absences: OrderedDict[_Absence, None] = OrderedDict()
        """A set, with its oldest member first."""

    async def look_up(
        self, step: Step, arguments: Json, reads: Sequence[str], baselines: Json, *, settled: bool, timeout: float
    ) -> list[Finding]:
        """Try these read tools in order until one decides. There is no finding if none can be asked about this call."""
        await self._reader.wait_for_server(step, timeout / 3)
        if self._services.catalog.for_step(step, step.tool) is None:
            return [Finding("failed", Reading(reads[0], error=f"{step.server} does not list {step.tool} now"))]
        sent = await self._services.store.read(same_tool.first_doubted_send, step)
        searches = self._searches(step, arguments, reads, sent or step.first_sent or 0)
        if sent and sent < (step.first_sent or 0):
            baselines = {}  # They were read after an earlier step had sent this write, and may include its object.
        findings: list[Finding] = []
        for search in searches:
            kept = baselines.get(baseline.name_of(search))
            before = Baseline(**kept) if kept else None
            # A third of the time is for the server to come up, a third for the readings and a third for their proof.
            finding = await self._find(search, step, arguments, before, settled, timeout / 3 / len(searches))
            if finding.kind in ("found", "several", "none"):
                # A lookup that is proved outweighs a guess that has shown nothing.
                return [*(earlier for earlier in findings if earlier.matches), finding]
            findings.append(finding)
        return findings

    async def read_before(self, step: Step, arguments: Json) -> Json:
        """If a recent doubt has shown that the step's tool needs a baseline, read one and return it under its name."""
        undated_tools, began = self._services.undated_tools, self._services.store.clock()
        with undated_tools.take(step, began) as read:
            if read is None or self._spends_a_budget(step, read):
                return {}
            try:
                for search in self._searches(step, arguments, [read], began):
                    if self._max_age(search, step) > ages.PRECISE:
                        continue  # It could fill a cache, from which callers would get a listing without this write.
                    await self._read(search, step, BASELINE_SECONDS)
                    if not search.reading.error:
                        return {baseline.name_of(search): asdict(Baseline.of(search, began))}
                    undated_tools.remove(step)
            except Exception:
                # Nobody asked for this reading, so not even a fault in it may keep the write from being sent.
                log.exception("the reading before step %s failed", step.id)
                undated_tools.remove(step)
        return {}

    def _spends_a_budget(self, step: Step, read: str) -> bool:
        """A reading that counts against a limit could wait for it, or leave a later call without its share."""
        tool = self._services.catalog.for_step(step, read)
        if tool is None:
            return True
        return bool(tool.contract.all_limits or tool.contract.cost_limits or (tool.contract.runs and step.run))

    async def presence(self, step: Step, reads: Sequence[str], timeout: float) -> Presence | None:
        """Say whether a confirmed step's object has gone from its listing, or return None if nothing shows that."""
        write = await self._services.store.read(_write_of, step)
        searches = self._searches(step, write.arguments, reads, step.first_sent or 0)
        if not searches:
            return None
        search = searches[0]
        await self._read(search, step, timeout)
        is_recent = search.ended - search.sent < self._max_age(search, step)
        if is_recent and self._repeats_older_answer(search, step, search.sent):
            return None
        return verdict.presence(search, write)

    def _searches(self, step: Step, arguments: Json, reads: Sequence[str], sent: float) -> list[Search]:
        tool = self._services.catalog.for_step(step, step.tool)
        found = candidates.for_write(tool.source, tool.server.tools) if tool else []
        searches = (
            Search.of(candidate, arguments, sent, partial(self._may_be_cached, step, candidate.name))
            for candidate in found
            if candidate.name in reads
        )
        return list(filter(None, searches))

    async def _find(
        self, search: Search, step: Step, arguments: Json, before: Baseline | None, settled: bool, timeout: float
    ) -> Finding:
        began = self._services.store.clock()
        await self._read(search, step, timeout)
        search.reading.stale_for = self._stale_for(search, step, before)
        # The other steps are read after the listing, so that whichever of them made a listed object is among them.
        others, has_all = await self._services.store.read(_other_writes, step)
        search.reading.unsure = not has_all
        discreet = self._hides_values(step, step.tool) or self._hides_values(step, search.reading.tool)
        absence = _Absence(step.call_hash, step.key, search.reading.tool, search.sent)
        history = History(was_absent=absence in self._absences)
        if before:
            max_age = self._freshness[step.route, search.reading.tool].max_age
            history = replace(history, unchanged=before.unchanged(search, max_age), added=before.added(search, max_age))
        evidence = Evidence(search, step, others, history)
        finding = evidence.finding(discreet=discreet)
        if finding.kind == "maybe" and (undated := evidence.undated_matches()):
            await self._read_times(undated, search, step, arguments, timeout)
            evidence = Evidence(search, step, others, history)
            finding = evidence.finding(discreet=discreet)
        elif _may_gain_by_witness(finding, evidence, settled) and (witness := evidence.witness()):
            write, elsewhere = witness
            await self._read(elsewhere, step, timeout)
            evidence.add_witness(write, elsewhere)
            finding = evidence.finding(discreet=discreet)

        if step.task == "look" and search.ended - began < BASELINE_SECONDS and evidence.needs_baseline():
            self._services.undated_tools.add(step, search.reading.tool, search.ended)
        is_final = settled and not search.reading.stale_for
        is_from_after_send = search.ended - self._max_age(search, step) >= search.sent - ages.PRECISE
        if finding.kind == "none" and (is_final or is_from_after_send) and not evidence.lists_a_match():
            self._remember(absence)
        return finding

    def _remember(self, absence: _Absence) -> None:
        """An object that a later reading shows must then be new, even if it has no date."""
        self._absences[absence] = None
        if len(self._absences) > MAX_ABSENCES:
            self._absences.popitem(last=False)

    async def _read_times(
        self, matches: Sequence[Item], listing: Search, step: Step, arguments: Json, timeout: float
    ) -> None:
        """Read each match by itself, if the server has a tool for that, to learn when it was made."""
        tool = self._services.catalog.for_step(step, step.tool)
        if tool is None or len(matches) > details.MAX_DETAILS:
            return
        for match in matches:
            if detail := details.search_for(match, listing, tool.source, arguments, tool.server.tools):
                await self._read(detail, step, timeout / len(matches))
                details.take_time(match, detail)

    async def _read(self, search: Search, step: Step, timeout: float) -> None:
        clock = self._services.store.clock

        def add_page(reply: Answered, _page: int, asked_at: float) -> Json:
            return search.add_page(reply, Asked(asked_at, clock()))

        reading = search.reading
        began = clock()
        await self._reader.read(
            reading, step, add_page, max_pages=MAX_PAGES, timeout=timeout, objection=self._objection
        )
        if not reading.error:
            freshness = self._freshness[step.route, reading.tool]
            freshness.note(_query(step, reading.query), search.digest, began, search.ended)
            # A server's own limit may differ between accounts, and between a filtered listing and a whole one.
            listing = (step.tenant, step.route, reading.tool, *sorted(reading.query))
            search.allow_for_page_of(self._longest_pages[listing])
            self._longest_pages[listing] = search.longest_page

    def _may_be_cached(self, step: Step, read: str, arguments: Json) -> bool:
        return self._freshness[step.route, read].may_be_cached(_query(step, arguments), self._services.store.clock())

    def _max_age(self, search: Search, step: Step) -> float:
        """By how many seconds a reading may be out of date."""
        return 0 if search.avoids_cache else self._freshness[step.route, search.reading.tool].max_age

    def _repeats_older_answer(self, search: Search, step: Step, sent: float) -> bool:
        """Whether a reading gave the very answer that a lookup had from before a send."""
        freshness = self._freshness[step.route, search.reading.tool]
        return freshness.was_answered_alike_before(_query(step, search.reading.query), sent)

    def _stale_for(self, search: Search, step: Step, before: Baseline | None) -> float:
        """The seconds until a cache can no longer hide a write that landed within `settle`."""
        max_age = self._max_age(search, step)
        if not max_age:
            return 0
        last_sent = (step.first_sent if step.attempts == 1 else step.settle_from) or search.sent
        if not self._has_own_settle(step):
            visible_from = (step.settle_from or last_sent) + lookups.FOUND_SETTLE
        elif self._repeats_older_answer(search, step, last_sent) or (before and before.digest == search.digest):
            visible_from = last_sent
        else:
            return 0
        return max(visible_from + max_age - search.ended, 0)

    def _has_own_settle(self, step: Step) -> bool:
        """Whether the user has said for how long a write can stay unseen, be that in a cache or not."""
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


def _may_gain_by_witness(finding: Finding, evidence: Evidence, settled: bool) -> bool:
    """An earlier write's object in another place shows that the lookup works, and how the server's clock stood."""
    if finding.kind == "maybe":
        return evidence.has_match_from_before()
    return settled and finding.kind == "inconclusive"


def _query(step: Step, arguments: Json) -> str:
    return fingerprint(step.tenant, arguments)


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
