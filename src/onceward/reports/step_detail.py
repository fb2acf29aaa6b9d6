"""A step's review packet: all that the ledger knows of it, less its contract's `redact` fields."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from onceward.common.values import Json, visible
from onceward.policy.redaction import MAX_DEPTH, Redactor
from onceward.policy.step import Intent, Step
from onceward.reports import operator_text
from onceward.store import redaction
from onceward.store.tables import payloads, steps
from onceward.store.tx import Tx

# A caller that loops can give one step any number of events. A view shows the first and the last half of these.
MAX_EVENTS = 400
SECTIONS = {
    "approvals": ("approval_requested", "approval_granted", "approval_denied", "approval_declined", "approval_expired"),
    "attempts": ("step_dispatched", "tool_execution", "retry_scheduled", "resend_stopped"),
    "evidence": ("verification_result", "write_absent", "duplicate_detected", "agent_report"),
    "decisions": ("recovery_approval_requested", "recovery_decision", "agent_report", "compensation_requested"),
}
# The fields of events that can hold a tool's or a person's words.
_QUOTING = (
    *("detail", "error", "evidence", "query", "candidates", "why", "note", "no_compensation"),
    *("external_id", "caller_key"),
)


class StoredEvent(NamedTuple):
    number: int
    at: float
    name: str
    state: str
    data: Json

    @property
    def text(self) -> str:
        return operator_text.sentence(self.name, self.data)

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
    left_out: int
    """Events missing from the middle."""
    result: object
    """Its result or latest error, or the object that a lookup attached."""
    contract: Json
    now: float

    def section(self, name: str) -> list[StoredEvent]:
        return [event for event in self.events if event.name in SECTIONS[name]]

    def gist(self) -> list[StoredEvent]:
        """What a decision on a doubt rests on: the approval, the latest attempts, and each lookup's latest finding."""
        latest = {(event.name, event.data.get("lookup")): event for event in self.section("evidence")}
        granted, ended = (
            [it for it in self.events if it.name == name] for name in ("approval_granted", "tool_execution")
        )
        return sorted([*granted[-1:], *ended[-3:], *latest.values()], key=lambda event: event.number)

    @property
    def result_title(self) -> str:
        if self.step.reason == "reconciled":
            return "What the lookup found"
        return "Result" if self.step.state == "confirmed" else "Latest reply"

    def facts(self) -> list[tuple[str, str]]:
        step, intent = self.step, self.intent
        facts = {
            "Asked by": f"{step.principal} (tenant {step.tenant})",
            "Asked at": operator_text.moment(step.created),
            "Server": step.server,
            "Target": intent.target,
            "Account": intent.account,
            "Risk": step.risk,
            "Key": step.key,
            "Caller's key": step.caller_key,
            "External id": step.external_id,
            "Resource": step.resource,
            "Approval": step.approval and f"{step.approval}, {f'by {step.approver}' if step.approver else 'not given'}",
            "Undoes": step.undoes,
            "Run": step.run,
            "Trace id": _trace_id(intent),
            "Session": intent.session,
            "Namespace": step.namespace if step.namespace != step.server else None,
            "Contract": step.contract_version,
            "Arguments' hash": step.args_hash,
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


def intent_record(step: Step, intent: Intent) -> Json:
    given = {name: getattr(intent, name) for name in ("arguments", "target", "account", "session")}
    return given | {"arguments_hash": step.args_hash, "risk": step.risk, "trace_id": _trace_id(intent)}


def _trace_id(intent: Intent) -> str | None:
    parts = (intent.trace or "").split("-")
    return parts[1] if len(parts) > 2 else intent.trace


def step_detail(tx: Tx, step_id: str, *, whole: bool = False) -> StepDetail | None:
    """With `whole`, no event is left out."""
    if (step := steps.get(tx, step_id)) is None:
        return None
    hide, intent = redaction.redactor(tx, step), payloads.intent(tx, step)
    step = redaction.hidden(step, hide)
    count = 0 if whole else tx.execute("SELECT COUNT(*) FROM ow_events WHERE step = ?", (step.seq,)).fetchone()[0]
    if left_out := max(count - MAX_EVENTS, 0):
        first, last = (events(tx, step, hide, f"{order} LIMIT {MAX_EVENTS // 2}") for order in ("ASC", "DESC"))
        found = first + last[::-1]
    else:
        found = events(tx, step, hide)
    intent = replace(intent, arguments=hide(intent.arguments), params={})
    return StepDetail(
        step, intent, found, left_out, hide(_result(tx, step)), redaction.stored_contract(tx, step), tx.now
    )


def events(tx: Tx, step: Step, hide: Redactor, order: str = "") -> list[StoredEvent]:
    query = f"SELECT number, at, name, state, data FROM ow_events WHERE step = ? ORDER BY number {order}"
    rows = tx.execute(query, (step.seq,)).fetchall()
    found = [StoredEvent(number, at, name, state, json.loads(data)) for number, at, name, state, data in rows]
    for event in found:
        event.data.update({name: hide(event.data[name]) for name in _QUOTING if name in event.data})
    return found


def _result(tx: Tx, step: Step) -> object:
    seen = payloads.reply_variables(tx, step)
    if (value := seen["error"] or seen["result"]) is not None and _fits(value, MAX_DEPTH):
        return value
    return (seen["text"] or None) if value is not None or payloads.reply(tx, step) else None


def _fits(value: object, depth: int) -> bool:
    """JSON that came inside a text has met no limit on its nesting. Too deep, it is shown as that text."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and all(_fits(item, depth - 1) for item in items)
