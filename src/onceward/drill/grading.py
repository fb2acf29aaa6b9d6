"""What a trial showed, and whether that passes. Effects are always counted at the server, never in the ledger."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onceward.drill.agent import SUCCESS_CODES
from onceward.drill.faults import RETRY_AFTER
from onceward.drill.scenario import Rule, Scenario, Status
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.step import Step
from onceward.reports.step_detail import StoredEvent

Verdict = Literal["passed", "failed", "error", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Observed:
    """The facts of one trial, from the server, the agent and the ledger."""

    guarded: bool
    contract: ResolvedContract
    late_commit_delay: float
    effects_per_write: int
    """How many effects one whole write makes, which is more than one for a batch."""
    effects: int
    """How many effects the server holds."""
    other_effects: int
    """How many it holds of the other arguments, in a scenario that sends those under the same key."""
    send_times: Sequence[float]
    delivered: int
    """How many of the sends reached the server."""
    answer: str | None
    """The code of the last answer during the scenario's script."""
    codes: Sequence[str]
    """The codes of the agent's answers since the last kill, including those to its retries after the script."""
    last_text: str
    steps: Sequence[Step]
    events: Sequence[StoredEvent]
    missed: str | None
    """Why a part of the scenario did not take place, if one did not."""

    @property
    def writes(self) -> int:
        """How many times the write took effect. Part of a batch counts as one time."""
        return math.ceil(self.effects / self.effects_per_write) + (1 if self.other_effects else 0)

    @property
    def duplicates(self) -> int:
        return max(self.writes - 1, 0)

    @property
    def agent_heard_success(self) -> bool:
        return any(code in SUCCESS_CODES for code in self.codes)

    @property
    def lost(self) -> bool:
        """Whether the server lacks some of the write, and nobody has a way to know that."""
        reported_done = self.agent_heard_success or any(step.effect == "applied" for step in self.steps)
        left_no_trace = not self.codes and not self.steps
        return self.effects < self.effects_per_write and (reported_done or left_no_trace)

    @property
    def unresolved(self) -> list[Step]:
        return [step for step in self.steps if step.effect in ("unknown", "partial")]

    @property
    def status(self) -> Status:
        """How the last step ended. With no step, as when the guard is off, it is what the agent heard."""
        if not self.steps:
            return "success" if self.agent_heard_success else "failed"
        step = self.steps[-1]
        if step.effect == "applied":
            return "success_after_reconcile" if step.doubt_attempt else "success"
        if step.left_no_effect:
            return "undone" if step.reason == "undone" else "failed"
        return "waiting_for_approval" if step.state == "planned" else "waiting_for_reconciliation"

    @property
    def recovered(self) -> bool:
        """Whether the server holds exactly what it should, with nothing left for a person to decide."""
        wanted = 0 if self.status == "undone" else self.effects_per_write
        return self.effects == wanted and not self.unresolved and not self.other_effects

    @property
    def lookup_can_decide(self) -> bool:
        """Whether the contract lets the proxy recover alone, by finding the write or by sending a lost one again."""
        plan = self.contract.reconcile
        may_resend = plan.settle is not None and plan.on_absent == "retry" and self.contract.risk != "high"
        if plan.found and (self.contract.recovery == "person" or self.contract.approval):
            may_resend = False
        return plan.can_look_up and (self.delivered > 0 or may_resend)

    def has_event(self, name: str) -> bool:
        return any(event.name == name for event in self.events)


@dataclass(frozen=True)
class Result:
    """The verdict on one scenario for one tool."""

    server: str
    tool: str
    scenario: Scenario
    verdict: Verdict
    reasons: Sequence[str] = ()
    """Why it did not pass."""
    warnings: Sequence[str] = ()
    observed: Observed | None = field(default=None, repr=False)
    """None if the scenario was not played to its end."""
    seconds: float = 0


def grade(scenario: Scenario, observed: Observed) -> tuple[Verdict, list[str], list[str]]:
    """Return the verdict, its reasons and the warnings. With the guard off, only what the server holds is graded."""
    reasons = list(_broken_guarantees(observed))
    if observed.missed and not reasons:
        return "skipped", [observed.missed], []
    warnings: list[str] = []
    for rule in scenario.rules:
        if not observed.guarded and rule.type != "max_side_effects":
            continue
        problem = _problem_with(rule, observed)
        if problem and not rule.blocking:
            warnings.append(problem)
        elif problem and problem not in reasons:
            reasons.append(problem)
    verdict: Verdict = "failed" if reasons else "passed"
    return verdict, reasons, warnings


def _broken_guarantees(observed: Observed) -> Iterator[str]:
    """These fail every scenario, whatever its rules say."""
    effects, wanted = observed.effects, observed.effects_per_write
    if effects > wanted:
        yield f"duplicate: the server holds {effects} effects of one intent, not {wanted}"
        send_key = observed.contract.send_key
        if observed.guarded and send_key and send_key.honoured:
            yield "the server does not deduplicate on the key that it is sent; remove `send_key.honoured`"
    if observed.other_effects:
        yield "duplicate: one key made two different writes"
    if observed.lost:
        yield f"lost write: the server holds {effects} of {wanted} effects, and nobody knows"
    if effects and observed.steps and all(step.effect == "none" for step in observed.steps):
        yield "the ledger says that it had no effect, and the server holds one"
    if any(not step.inbox for step in observed.unresolved):
        yield "a step is in doubt and not in the queue"


def _problem_with(rule: Rule, observed: Observed) -> str | None:
    """Say why a rule does not hold, or return None if it does."""
    expected: Any = rule.expected
    match rule.type:
        case "status_in" if observed.status not in expected:
            return f"its status is {observed.status}, not {' or '.join(expected)}"
        case "answer_in" if observed.answer not in expected:
            return f"it was answered {observed.answer}, not {' or '.join(expected)}: {observed.last_text}"
        case "max_tool_calls" if len(observed.send_times) > expected:
            return f"it was sent {len(observed.send_times)} times, and {expected} is the most allowed"
        # More than one write where one is allowed is a duplicate, which has been reported as a broken guarantee.
        case "max_side_effects" if observed.writes > expected and expected != 1:
            return f"it took effect {observed.writes} times, and {expected} is the most allowed"
        case "contains_trace_field" if expected not in _recorded_fields(observed):
            return f"its record has no `{expected}`"
        case "contains_event" if not observed.has_event(expected):
            return f"its timeline has no `{expected}`"
        case "settle_covers_delay":
            return _problem_with_settle(observed)
        case "waits_for_retry_after" if _retried_too_soon(observed):
            return "it was sent again before Retry-After had passed"
        case "recovered_without_person" if observed.lookup_can_decide and observed.recovered != expected:
            return _why_not_recovered(observed) if expected else "it recovered without a person"
        case "idempotency_key_present":
            return _problem_with_fact(rule, "idempotency_key" in _recorded_fields(observed))
        case "approval_record_present":
            return _problem_with_fact(rule, observed.has_event("approval_granted"))
        case "reconciliation_attempted":
            return _problem_with_fact(rule, observed.has_event("reconciliation_started"))
    return None


def _problem_with_fact(rule: Rule, actual: bool) -> str | None:
    return None if actual == rule.expected else f"{rule.type} is {str(actual).lower()}"


def _problem_with_settle(observed: Observed) -> str | None:
    settle, delay = observed.contract.reconcile.settle, observed.late_commit_delay
    if settle is not None and settle < delay:
        return f"its `settle` of {settle:g} s is shorter than the {delay:g} s that the write took to land"
    return None


def _why_not_recovered(observed: Observed) -> str:
    problem = "it has a lookup, and did not recover"
    details = [step.detail for step in observed.unresolved if step.detail]
    return f"{problem}: {details[0]}" if details else problem


def _recorded_fields(observed: Observed) -> set[str]:
    """The names of the fields that have a value in any step's record or in any event."""
    records = [step.record() | {"idempotency_key": step.key} for step in observed.steps]
    records += [event.data for event in observed.events]
    return {name for record in records for name, value in record.items() if value is not None}


def _retried_too_soon(observed: Observed) -> bool:
    """Only the proxy's own retries count, because an agent that calls again has been told how long to wait."""
    if not observed.steps:
        return False
    first_step = observed.steps[0]
    proxy_retried = first_step.attempts - first_step.unsent_attempts > 1
    return proxy_retried and observed.send_times[1] - observed.send_times[0] < RETRY_AFTER
