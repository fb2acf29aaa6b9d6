"""What a person is shown before deciding on a step."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from onceward.policy import rollback
from onceward.policy.callers import Operator
from onceward.policy.contracts import Rollback
from onceward.policy.rollback import PlannedCall
from onceward.policy.steps import Refusal, Step
from onceward.policy.values import Json, shown, visible
from onceward.store import approvals, packets, reports, resolution, steps, waiters
from onceward.store.entry import Entry
from onceward.store.packets import Packet
from onceward.store.steps import STEPS
from onceward.store.tx import Tx

# How far back a version that was denied, withdrawn or replaced is looked for.
EARLIER_STEPS = 2000
MAX_DIFFERENCES = 20
# What the protocol itself puts in `_meta`, which says nothing of the write.
_ENVELOPE = ("io.modelcontextprotocol/", "onceward/", "progressToken", "traceparent", "tracestate", "baggage")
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
    packet: Packet
    arguments: Json
    """Whole for someone who may have them sent, and otherwise redacted."""
    meta: Json
    """What else goes with them."""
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
    packet = packets.packet(tx, step_id)
    if packet is None or operator.tenant not in (None, packet.step.tenant):
        return None
    step, entry = packet.step, Entry(tx, packet.step)
    forbidden, planned = approvals.forbidden(entry, operator), step.state == "planned"
    intent = steps.intent(tx, step) if planned and not forbidden else packet.intent
    meta = {name: value for name, value in (intent.params.get("_meta") or {}).items() if not name.startswith(_ENVELOPE)}
    versions = [Version(other, _compared(tx, other, step)) for other in _versions(tx, step)] if planned else []
    undo = visible(rollback.describe(entry.terms.contract.rollback))
    return Review(packet, intent.arguments, meta, undo, forbidden, resolution.choices(step), versions)


def compensation(tx: Tx, step: Step, rule: Rollback | None = None) -> PlannedCall | Refusal:
    """The call that would undo a step, for showing: its arguments are redacted."""
    call = resolution.compensation(tx, step, rule)
    return call if isinstance(call, Refusal) else call._replace(arguments=reports.redactor(tx, step)(call.arguments))


def _versions(tx: Tx, step: Step) -> list[Step]:
    earlier = STEPS.select(
        tx,
        "WHERE principal = ? AND seq < ? AND seq > ? AND tool = ? AND tenant = ? AND route = ? "
        "AND reason IN ('replaced', 'withdrawn', 'denied', 'expired') ORDER BY seq DESC LIMIT 1",
        *(step.principal, step.seq, step.seq - EARLIER_STEPS, step.tool, step.tenant, step.route),
    )
    return waiters.pending_beside(tx, step) + earlier


def _compared(tx: Tx, other: Step, step: Step) -> list[Difference]:
    theirs, ours = (steps.intent(tx, each).arguments for each in (other, step))
    hidden = [name for each in (other, step) for name in reports.contract(tx, each).get("redact", [])]
    hide_theirs, hide_ours = reports.redactor(tx, other), reports.redactor(tx, step)
    found = []
    for path, old, new in islice(_differences(theirs, ours, ()), MAX_DIFFERENCES):
        if set(path) & set(hidden):
            old, new = "[redacted]", "[redacted, and different]"
        texts = ["nothing" if it is _MISSING else shown(it, 200) for it in (hide_theirs(old), hide_ours(new))]
        found.append(Difference(visible(".".join(path), 100), *texts))
    return found


def _differences(old: object, new: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object, object]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in new | old:
            yield from _differences(old.get(name, _MISSING), new.get(name, _MISSING), (*path, name))
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield path, old, new
