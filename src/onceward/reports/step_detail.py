"""All that the ledger knows about one step, with its secrets and its contract's `redact` fields hidden.

`onceward show` and the console display it. `onceward export STEP` writes it as the step's full record.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import structs

from onceward.common.values import Json, dumps, is_nested_deeper, visible
from onceward.policy.intent import Intent
from onceward.policy.redaction import HIDDEN, MAX_DEPTH, Redactor, hide_secrets
from onceward.policy.step import Step
from onceward.reports import event_text, operator_text
from onceward.store import redaction
from onceward.store.tables import events, payloads, steps, targets
from onceward.store.tables.events import EventRow
from onceward.store.tx import Tx

# A caller that loops can give a step any number of events. A view shows at most this many, half from each end.
MAX_EVENTS = 400
# The events that belong to each section of a step's full record.
SECTIONS = {
    "approvals": (
        "approval_requested",
        "approval_added",
        "approval_granted",
        "approval_denied",
        "approval_declined",
        "approval_expired",
    ),
    "attempts": ("step_dispatched", "tool_execution", "retry_scheduled", "resend_stopped"),
    "evidence": ("verification_result", "write_absent", "duplicate_detected", "agent_report"),
    "decisions": (
        "recovery_approval_requested",
        "resend_agreed",
        "recovery_decision",
        "agent_report",
        "compensation_requested",
    ),
}


class StoredEvent(NamedTuple):
    """An event from a step's history, with its data redacted."""

    number: int
    at: float
    name: str
    state: str
    """The state that the step was in after the event."""
    data: Json

    @property
    def text(self) -> str:
        return event_text.describe(self.name, self.data)

    def record(self) -> Json:
        return {
            "number": self.number,
            "at": self.at,
            "event": self.name,
            "state": self.state,
            "text": self.text,
            "data": self.data,
        }


@dataclass(frozen=True, slots=True)
class StepDetail:
    step: Step
    intent: Intent
    events: list[StoredEvent]
    omitted_events: int
    """How many events were left out of the middle of `events`."""
    asked_by: str
    """Who asked for the write. For an undo, that may be an operator and not the step's own caller."""
    result: object
    """The step's result or its latest error, or the object that a lookup or a person attached in their place."""
    target: str | None = None
    """The step's target in words, if the ledger has a description. It differs from the intent's after a move."""
    other_target: str | None = None
    """The target that the step may be moved to."""

    def section(self, name: str) -> list[StoredEvent]:
        return [event for event in self.events if event.name in SECTIONS[name]]

    def key_events(self) -> list[StoredEvent]:
        """Return what a decision on a doubt rests on: the approval, the last attempts, and each lookup's last word."""
        approvals = [event for event in self.events if event.name in ("approval_added", "approval_granted")]
        latest_approvals = [event for event in approvals if event.data.get("approval_id") == self.step.approval]
        attempts = [event for event in self.events if event.name == "tool_execution"]
        # A later event of the same kind and from the same lookup replaces an earlier one.
        evidence = {(event.name, event.data.get("lookup")): event for event in self.section("evidence")}
        return sorted([*latest_approvals, *attempts[-3:], *evidence.values()], key=lambda event: event.number)

    @property
    def result_title(self) -> str:
        if self.step.reason == "reconciled":
            return "What the lookup found"
        return "Result" if self.step.state == "confirmed" else "Latest reply"

    def facts(self) -> list[tuple[str, str]]:
        """Return a label and a printable value for each fact that the step has."""
        step = self.step
        intent = self.intent
        approval = None
        if step.approval:
            approval = f"{step.approval}, by {step.approver}" if step.approver else f"{step.approval}, not given"
        facts = {
            "Asked by": f"{self.asked_by} (tenant {step.tenant})",
            "Through": step.principal if step.end_user else None,
            "Conversation": step.conversation,
            "Asked at": operator_text.timestamp(step.created),
            "Server": step.server,
            "Target": self.target or intent.target,
            "Running instead": self.other_target,
            "Account": intent.account,
            "Risk": step.risk,
            "Key": step.key,
            "Caller's key": step.caller_key,
            "External id": step.external_id,
            "Resource": step.resource,
            "Approval": approval,
            "Approved so far": None if step.approver else ", ".join(signoff.by for signoff in step.signoffs),
            "Chosen so far": _resend_so_far(step),
            "Still needs": step.still_needed,
            "Undoes": step.undoes,
            "Run": step.run,
            "Trace id": _trace_id(intent),
            "Session": intent.session,
            "Namespace": step.namespace if step.namespace != step.server else None,
            "Contract": step.contract_version,
            "Arguments' hash": _arguments_hash(step, intent),
        }
        return [(label, visible(value)) for label, value in facts.items() if value]

    def record(self) -> Json:
        return {
            "step": self.step.record(),
            "intent": intent_record(self.step, self.intent),
            "result": self.result,
            **{name: [event.record() for event in self.section(name)] for name in SECTIONS},
            "events": [event.record() for event in self.events],
        }


def read(tx: Tx, step_id: str, *, whole: bool = False) -> StepDetail | None:
    """Return None if there is no such step. With `whole`, no event is left out, however many there are."""
    step = steps.get(tx, step_id)
    if step is None:
        return None
    redact = redaction.redactor(tx, step)
    intent = payloads.intent(tx, step)

    omitted = 0 if whole else max(events.count(tx, step) - MAX_EVENTS, 0)
    rows = events.both_ends(tx, step, MAX_EVENTS // 2) if omitted else events.history(tx, step)
    shown_step = redaction.hidden(step, redact)
    if intent.unreadable and not intent.fit_to_show:
        shown_step = structs.replace(shown_step, detail=intent.unreadable)
    return StepDetail(
        step=shown_step,
        intent=redacted_intent(intent, redact),
        events=_redacted_events(tx, step, rows, redact),
        omitted_events=omitted,
        asked_by=asked_by(tx, step),
        result=redact(_result(tx, step)),
        target=_target_in_words(tx, step.route),
        other_target=_target_in_words(tx, step.offered_route),
    )


def asked_by(tx: Tx, step: Step) -> str:
    """Say who asked for a write. An undo is always sent in the name of the caller whose write it undoes."""
    original = steps.get(tx, step.undoes) if step.undoes and step.from_outbox else None
    if original is None:
        return step.requester
    history = events.history(tx, original)
    requests = [event for event in history if event.name == "compensation_requested" and event.at <= step.created]
    if not requests:
        return step.requester
    if operator := requests[-1].data.get("by"):
        return f"{operator}, an operator, to undo a write by {step.requester}"
    return f"Onceward, to undo a write by {step.requester} that took effect only in part"


def _target_in_words(tx: Tx, route: str | None) -> str | None:
    description = targets.description(tx, route)
    return description.words if description else None


def all_events(tx: Tx, step: Step, redact: Redactor) -> list[StoredEvent]:
    return _redacted_events(tx, step, events.history(tx, step), redact)


def redacted_intent(intent: Intent, redact: Redactor) -> Intent:
    return structs.replace(intent, arguments=redact(intent.arguments), params={}, target=hide_secrets(intent.target))


def intent_record(step: Step, intent: Intent) -> Json:
    return {
        "arguments": intent.arguments,
        "target": intent.target,
        "account": intent.account,
        "session": intent.session,
        "arguments_hash": _arguments_hash(step, intent),
        "risk": step.risk,
        "trace_id": _trace_id(intent),
    }


def _arguments_hash(step: Step, shown_intent: Intent) -> str:
    """With the other arguments on show, the hash would let anyone test guesses at a hidden one. So it is hidden too."""
    has_hidden_argument = shown_intent.erased or HIDDEN in dumps(shown_intent.arguments)
    return HIDDEN if has_hidden_argument else step.args_hash


def _trace_id(intent: Intent) -> str | None:
    """Take the id out of a W3C `traceparent`, which reads `VERSION-TRACE-PARENT-FLAGS`. Other text is kept whole."""
    parts = (intent.trace or "").split("-")
    return parts[1] if len(parts) > 2 else intent.trace


def _redacted_events(tx: Tx, step: Step, rows: Sequence[EventRow], redact: Redactor) -> list[StoredEvent]:
    shown = [
        StoredEvent(row.number, row.at, row.name, row.state, redaction.event_data(row.data, redact)) for row in rows
    ]
    if with_hash := [event for event in shown if "requested_fields_hash" in event.data]:
        shown_hash = _arguments_hash(step, redacted_intent(payloads.intent(tx, step), redact))
        for event in with_hash:
            event.data["requested_fields_hash"] = shown_hash
    return shown


def _result(tx: Tx, step: Step) -> object:
    """Return the step's reply or attached object as JSON if possible, or else as text, or None if it has neither."""
    reply = payloads.reply_variables(tx, step)
    value = reply["error"] or reply["result"]
    if value is None and reply["text"] == "null":
        return None
    # JSON that was parsed out of a reply's text can be nested too deeply to redact or to print.
    if value is not None and not is_nested_deeper(value, MAX_DEPTH - 1):
        return value
    return reply["text"] or None


def _resend_so_far(step: Step) -> str | None:
    resend = step.resend
    return f"`{resend.choice}`, by {', '.join(signoff.by for signoff in resend.signoffs)}" if resend else None
