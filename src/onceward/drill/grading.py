"""What a trial showed, and whether that is good enough. Effects are the downstream's count, never the ledger's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onceward.drill.agent import SUCCESS
from onceward.drill.faults import RETRY_AFTER
from onceward.drill.scenario import Rule, Scenario, Status
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.step import Step
from onceward.reports.step_detail import StoredEvent

Verdict = Literal["passed", "failed", "error", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Observed:
    guarded: bool
    contract: ResolvedContract
    delay: float
    expect: int
    effects: int
    other_effects: int
    """Of the other arguments that were sent under the same key."""
    sends: Sequence[float]
    delivered: int
    answer: str | None
    """The code of the last answer that the script got."""
    codes: Sequence[str]
    last_text: str
    steps: Sequence[Step]
    events: Sequence[StoredEvent]
    missed: str | None
    """Why a part of the scenario did not take place."""

    @property
    def writes(self) -> int:
        return -(-self.effects // self.expect) + bool(self.other_effects)

    @property
    def duplicates(self) -> int:
        return max(self.writes - 1, 0)

    @property
    def lost(self) -> bool:
        """It is not all there, and it was reported as done or nobody was told anything."""
        done = any(code in SUCCESS for code in self.codes) or any(step.effect == "applied" for step in self.steps)
        return self.effects < self.expect and (done or not (self.codes or self.steps))

    @property
    def unresolved(self) -> list[Step]:
        return [step for step in self.steps if step.effect in ("unknown", "partial")]

    @property
    def status(self) -> Status:
        if not self.steps:
            return "success" if any(code in SUCCESS for code in self.codes) else "failed"
        step = self.steps[-1]
        if step.effect == "applied":
            return "success_after_reconcile" if step.doubt_attempt else "success"
        if step.left_no_effect:
            return "undone" if step.reason == "undone" else "failed"
        return "waiting_for_approval" if step.state == "planned" else "waiting_for_reconciliation"

    @property
    def recovered(self) -> bool:
        whole = self.effects == (0 if self.status == "undone" else self.expect)
        return whole and not self.unresolved and not self.other_effects

    @property
    def lookup_can_decide(self) -> bool:
        plan = self.contract.reconcile
        may_resend = plan.settle is not None and plan.on_absent == "retry" and self.contract.risk != "high"
        return bool(plan.lookups) and (bool(self.delivered) or may_resend)

    def happened(self, event: str) -> bool:
        return any(it.name == event for it in self.events)


@dataclass(frozen=True)
class Result:
    server: str
    tool: str
    scenario: Scenario
    verdict: Verdict
    reasons: Sequence[str] = ()
    """Why it did not pass."""
    warnings: Sequence[str] = ()
    seen: Observed | None = field(default=None, repr=False)
    seconds: float = 0


def grade(scenario: Scenario, seen: Observed) -> tuple[Verdict, list[str], list[str]]:
    """The verdict, its reasons, and the warnings. With the guard off, only what the server holds is graded."""
    reasons = list(_broken_promises(seen))
    warnings: list[str] = []
    if seen.missed and not reasons:
        return "skipped", [seen.missed], []
    for rule in scenario.rules:
        if (seen.guarded or rule.type == "max_side_effects") and (problem := _check(rule, seen)):
            (reasons if rule.blocking else warnings).append(problem)
    return "failed" if reasons else "passed", list(dict.fromkeys(reasons)), warnings


def _broken_promises(seen: Observed) -> Iterator[str]:
    """These fail every scenario, whatever its rules say."""
    if seen.effects > seen.expect:
        yield f"duplicate: the server holds {seen.effects} effects of one intent, not {seen.expect}"
    if seen.other_effects:
        yield "duplicate: one key made two different writes"
    if seen.lost:
        yield f"lost write: the server holds {seen.effects} of {seen.expect} effects, and nobody knows"
    if seen.effects and seen.steps and all(step.effect == "none" for step in seen.steps):
        yield "the ledger says that it had no effect, and the server holds one"
    if any(not step.inbox for step in seen.unresolved):
        yield "a step is in doubt and not in the queue"


def _check(rule: Rule, seen: Observed) -> str | None:
    """Why a rule does not hold."""
    expected: Any = rule.expected
    match rule.type:
        case "status_in" if seen.status not in expected:
            return f"its status is {seen.status}, not {' or '.join(expected)}"
        case "answer_in" if seen.answer not in expected:
            return f"it was answered {seen.answer}, not {' or '.join(expected)}: {seen.last_text}"
        case "max_tool_calls" if len(seen.sends) > expected:
            return f"it was sent {len(seen.sends)} times, and {expected} is the most allowed"
        case "max_side_effects" if seen.writes > expected and not (seen.duplicates and expected == 1):
            return f"it took effect {seen.writes} times, and {expected} is the most allowed"
        case "contains_trace_field" if expected not in _fields(seen):
            return f"its record has no `{expected}`"
        case "contains_event" if not seen.happened(expected):
            return f"its timeline has no `{expected}`"
        case "settle_covers_delay" if (settle := seen.contract.reconcile.settle) is not None and settle < seen.delay:
            return f"its `settle` of {settle:g} s is shorter than the {seen.delay:g} s that the write took to land"
        case "waits_for_retry_after" if _hasty(seen):
            return "it was sent again before Retry-After had passed"
        case "recovered_without_person" if seen.lookup_can_decide and seen.recovered != expected:
            why = next((f": {step.detail}" for step in seen.unresolved if step.detail), "")
            return f"it has a lookup, and did not recover{why}" if expected else "it recovered without a person"
    facts = {
        "idempotency_key_present": "idempotency_key" in _fields(seen),
        "approval_record_present": seen.happened("approval_granted"),
        "reconciliation_attempted": seen.happened("reconciliation_started"),
    }
    return f"{rule.type} is {str(not expected).lower()}" if facts.get(rule.type, expected) != expected else None


def _fields(seen: Observed) -> set[str]:
    records = [step.record() | {"idempotency_key": step.key} for step in seen.steps]
    records += [event.data for event in seen.events]
    return {name for record in records for name, value in record.items() if value is not None}


def _hasty(seen: Observed) -> bool:
    """Only the proxy's own retries count: an agent that calls again has been told how long to wait."""
    retried = bool(seen.steps) and seen.steps[0].attempts - seen.steps[0].unsent_attempts > 1
    return retried and seen.sends[1] - seen.sends[0] < RETRY_AFTER
