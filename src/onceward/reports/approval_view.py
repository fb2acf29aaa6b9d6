"""What a person is shown before deciding on a step."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from operator import eq
from typing import NamedTuple

from onceward.common.values import Json, shown, visible
from onceward.lifecycle import approvals, resolution
from onceward.lifecycle.change import StepChange
from onceward.lifecycle.compensation import plan as plan_compensation
from onceward.policy import rollback
from onceward.policy.callers import Operator
from onceward.policy.config.resolved import Rollback
from onceward.policy.redaction import HIDDEN
from onceward.policy.rollback import PlannedCall
from onceward.policy.step import Refusal, Step
from onceward.reports import step_detail
from onceward.reports.step_detail import StepDetail
from onceward.store import redaction
from onceward.store.tables import payloads, steps
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

# How far back a version that was denied, withdrawn or replaced is looked for.
EARLIER_STEPS = 2000
MAX_DIFFERENCES = 20
MAX_QUOTE = 160
# What the protocol itself puts in `_meta`, which says nothing of the write.
_ENVELOPE = re.compile(r"(io\.modelcontextprotocol|onceward)/.*|progressToken|traceparent|tracestate|baggage")
_MISSING = object()


class Difference(NamedTuple):
    path: str
    theirs: str
    ours: str


class Version(NamedTuple):
    """Another step that this one may correct, or be corrected by."""

    step: Step
    differences: list[Difference]


class Review(NamedTuple):
    packet: StepDetail
    arguments: Json
    """Whole for someone who may have them sent, and otherwise redacted."""
    beside: Json
    """The request's other parameters, which are sent with them."""
    undo: str
    forbidden: str | None
    """Why this person may not decide."""
    choices: tuple[resolution.Choice, ...]
    versions: list[Version]

    @property
    def can_look(self) -> bool:
        step, plan = self.packet.step, self.packet.contract.get("reconcile") or {}
        return step.state == "needs_reconciliation" and step.reason != "partial" and bool(plan.get("lookups"))


def review(tx: Tx, step_id: str, operator: Operator) -> Review | None:
    packet = step_detail.step_detail(tx, step_id)
    if packet is None or not operator.acts_in(packet.step.tenant):
        return None
    step, entry = packet.step, StepChange(tx, packet.step)
    forbidden, planned = approvals.forbidden(entry, operator), step.state == "planned"
    whole = payloads.intent(tx, step) if planned else packet.intent
    intent = packet.intent if forbidden else whole
    meta = {name: value for name, value in (intent.params.get("_meta") or {}).items() if not _ENVELOPE.fullmatch(name)}
    beside = {name: value for name, value in intent.params.items() if name != "_meta"} | (
        {"_meta": meta} if meta else {}
    )
    versions = (
        [Version(other, _compared(tx, other, step, whole.arguments)) for other in _versions(tx, step)]
        if planned
        else []
    )
    undo = visible(rollback.describe(entry.contract.rollback))
    return Review(packet, intent.arguments, beside, undo, forbidden, resolution.choices(step), versions)


def compensation(tx: Tx, step: Step, rule: Rollback | None = None) -> PlannedCall | Refusal:
    """The call that would undo a step, for showing: its arguments are redacted."""
    call = plan_compensation(tx, steps.get(tx, step.id) or step, rule)
    return call if isinstance(call, Refusal) else call._replace(arguments=redaction.redactor(tx, step)(call.arguments))


def _versions(tx: Tx, step: Step) -> list[Step]:
    earlier = STEPS.select(
        tx,
        "WHERE principal = ? AND seq < ? AND seq > ? AND tool = ? AND tenant = ? AND route = ? "
        "AND reason IN ('replaced', 'withdrawn', 'denied', 'expired') ORDER BY seq DESC LIMIT 1",
        *(step.principal, step.seq, step.seq - EARLIER_STEPS, step.tool, step.tenant, step.route),
    )
    return steps.pending_beside(tx, step) + earlier


def _compared(tx: Tx, other: Step, step: Step, ours: Json) -> list[Difference]:
    theirs = payloads.intent(tx, other).arguments
    hide = redaction.redactor(tx, other, step)
    # Each step sends its own key, which is no difference to a person.
    changed = (
        (path, old, new)
        for path, old, new in _differences(theirs, ours, (), hide.names)
        if not (isinstance(old, str) and old.replace(other.key, step.key) == new)
    )
    found = []
    for path, old, new in islice(changed, MAX_DIFFERENCES):
        secret = not set(path).isdisjoint(hide.names)
        texts = ["nothing" if it is _MISSING else HIDDEN if secret else shown(hide(it)) for it in (old, new)]
        alike = sum(takewhile(bool, map(eq, *texts)))
        start = max(alike - MAX_QUOTE // 2, 0)
        quotes = ["…" * bool(start) + visible(text[start:], MAX_QUOTE) for text in texts]
        found.append(Difference(visible(".".join(path), MAX_QUOTE), *quotes))
    return found


def _differences(
    old: object, new: object, path: tuple[str, ...], hidden: list[str]
) -> Iterator[tuple[tuple[str, ...], object, object]]:
    """The names inside a hidden field are hidden with it."""
    if isinstance(old, dict) and isinstance(new, dict) and set(path).isdisjoint(hidden):
        for name in new | old:
            yield from _differences(old.get(name, _MISSING), new.get(name, _MISSING), (*path, name), hidden)
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield path, old, new
