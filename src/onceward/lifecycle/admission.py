"""The transaction that meets a call: it finds the step that the call repeats, or makes a new one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from onceward.common.values import Json
from onceward.lifecycle import approvals, budgets, dispatch, fanout, runs, transitions, waiters
from onceward.lifecycle.change import StepChange
from onceward.lifecycle.waiters import StepReport, report
from onceward.policy import repeats
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.hook_types import RequireApproval, Stop
from onceward.policy.repeats import Decision, KeyKind, Known
from onceward.policy.step import FOREVER, Refusal, Step
from onceward.store.tables import outbox, steps
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

# Open twins beyond these cannot change a decision; alerts beyond these are left for the next call.
MAX_TWINS = 50
MAX_ALERTS = 50
SHOWN = 3
_ALERTS = (
    "WHERE principal = ? AND tool = ? AND may_mislead_since >= ? AND tenant = ? AND namespace = ? AND server = ? "
    "AND (stopped_call_hash IS NULL OR stopped_call_hash = ?)"
)
# Most calls are new, and asking for one column costs a fraction of asking for a step.
_WHAT_IS_THERE = (
    "SELECT 'twins' WHERE EXISTS (SELECT 1 FROM ow_steps WHERE call_hash = ?) "
    f"UNION ALL SELECT 'alerts' WHERE EXISTS (SELECT 1 FROM ow_steps {_ALERTS})"
)


@dataclass(slots=True, kw_only=True)
class Draft:
    """A call, prepared as far as it can be without the ledger."""

    step: Step
    intent: str
    contract: ResolvedContract
    listed_name: str
    keys: Sequence[str] = ()
    """The hashed, scoped names that the caller gave it."""
    key_kind: KeyKind | None = None
    refusal: Refusal | None = None
    """Stands unless the call only repeats a step, whose outcome the caller must still be able to learn."""
    approval: RequireApproval | None = None
    launch: fanout.Launch | None = None
    direct: bool = True
    """Nothing has to run between its claim and its send, so one commit does both."""
    waited: float = 0.0
    counted: bool = False
    """An earlier try has counted it in its run."""
    outbox: str | None = None


class Admission(NamedTuple):
    action: Literal["created", "joined", "asked", "conflict", "held", "refused", "rekey"]
    step: Step | None = None
    refusal: Refusal | None = None
    row: int = 0
    earlier: Sequence[tuple[StepReport, Json]] = ()
    """For `asked`: the first few of the steps in the way, each with its arguments."""
    more: int = 0


def admit(tx: Tx, draft: Draft) -> Admission:
    if draft.outbox and not outbox.is_pending(tx, draft.outbox):
        return Admission("refused", refusal=Refusal("denied", "it has been delivered or withdrawn"))
    admission = _admit(tx, draft, STEPS.copy(draft.step))
    if draft.outbox and admission.step and admission.action in ("created", "joined"):
        outbox.delivered(tx, draft.outbox, admission.step.id)
    return admission


def _admit(tx: Tx, draft: Draft, step: Step) -> Admission:
    contract = draft.contract
    standing = runs.enter(tx, step, contract, count=not draft.counted)
    if isinstance(standing, Refusal):
        return Admission("refused", refusal=standing)
    known = _gather(tx, draft, step, standing[-1].id if standing and standing[-1].submission_id else None)
    decision = repeats.decide(step, draft.key_kind, known, contract, tx.now)
    if decision.action == "join":
        return _join(tx, draft, decision)
    refusal = draft.refusal or runs.refusal(tx, step, contract, standing, draft.listed_name)
    if refusal and (decision.action in ("run", "replace") or refusal.code in ("invalid_arguments", "denied")):
        return Admission("refused", refusal=refusal)
    if decision.action not in ("run", "replace"):
        return _stop(tx, step, decision)

    last = known.twins[0] if known.twins else None
    same_intent = (
        last and last.route == step.route and (draft.key_kind != "program" or last.caller_key == step.caller_key)
    )
    key = last.key if last and same_intent and last.state == "failed" else None
    if key not in (None, step.key) or (key is None and not step.key.startswith(step.id)):
        return Admission("rekey", last if key else None)

    refusal = fanout.refusal(tx, standing, draft.launch) if draft.launch else None
    if draft.approval or step.outlives_caller:
        refusal = refusal or budgets.take_for_request(tx, step, contract, approval=draft.approval is not None)
    else:
        refusal = refusal or budgets.take(tx, step, contract)
    if refusal:
        return Admission("refused", refusal=refusal)
    if decision.action == "replace":
        with StepChange(tx, decision.steps[0]) as old:
            transitions.fail(old, Stop("replaced", f"step {step.id} took its place, with other arguments"))
    if draft.launch:
        fanout.launch(tx, standing, draft.launch, step.id)
    _create(tx, draft, step, decision.row)
    return Admission("created", step)


def _gather(tx: Tx, draft: Draft, step: Step, submission: str | None) -> Known:
    known = Known(submission=submission)
    for name in draft.keys:
        found = STEPS.first(tx, "WHERE seq = (SELECT step FROM ow_keys WHERE name = ?)", name)
        if found and not found.left_no_effect:
            known.keyed = found
            return known
    if step.identity:
        known.same_identity = STEPS.first(
            tx, f"WHERE identity = ? AND {steps.NOT_VOID} ORDER BY seq DESC", step.identity
        )
    there = tx.execute(_WHAT_IS_THERE, (step.call_hash, *_alert_scope(tx, step, draft.contract))).fetchall()
    if ("twins",) in there:
        _gather_twins(tx, step, known, by_tool=draft.contract.repeat == "run")
    if ("alerts",) in there and draft.key_kind != "program" and draft.contract.repeat != "run":
        clause = f"{_ALERTS} ORDER BY stopped_call_hash IS NULL, may_mislead_since DESC LIMIT {MAX_ALERTS}"
        known.alerts = STEPS.select(tx, clause, *_alert_scope(tx, step, draft.contract))
    return known


def _alert_scope(tx: Tx, step: Step, contract: ResolvedContract) -> tuple[object, ...]:
    return (
        step.principal,
        step.tool,
        tx.now - contract.repeat_window,
        step.tenant,
        step.namespace,
        step.server,
        step.call_hash,
    )


def _gather_twins(tx: Tx, step: Step, known: Known, *, by_tool: bool) -> None:
    applied = "call_hash = ? AND state = 'confirmed' AND reason != 'undone'"
    confirmed = STEPS.first(tx, f"WHERE {applied} ORDER BY seq DESC", step.call_hash)
    twins = [
        confirmed,
        STEPS.first(tx, "WHERE call_hash = ? ORDER BY seq DESC", step.call_hash),
        *STEPS.select(tx, f"WHERE call_hash = ? AND open = 1 ORDER BY seq DESC LIMIT {MAX_TWINS}", step.call_hash),
        STEPS.first(tx, f"WHERE root = ? AND {applied}", known.submission, step.call_hash)
        if known.submission
        else None,
    ]
    known.twins = sorted({twin.seq: twin for twin in twins if twin}.values(), key=lambda twin: -twin.seq)
    if confirmed and (confirmed.approval or not by_tool):
        known.twin_is_latest = not tx.execute(
            "SELECT 1 FROM ow_steps WHERE principal = ? AND seq > ? AND tenant = ? AND namespace = ? AND server = ? "
            "AND state != 'failed' AND ? IN (tool, '') LIMIT 1",
            (step.principal, confirmed.seq, step.tenant, step.namespace, step.server, step.tool if by_tool else ""),
        ).fetchone()


def _create(tx: Tx, draft: Draft, step: Step, row: int) -> None:
    tx.buffer(steps.Contracts).keep(draft.contract)
    step.created = step.changed = tx.now
    if (expires := draft.contract.expires) is not None:
        step.expires = min(tx.now - draft.waited + expires, step.expires or FOREVER)
    with StepChange(tx, step, intent=draft.intent) as change:
        if draft.approval:
            change.note("tool_policy_decision", decision="approval_required", row=row)
            approvals.request(change, draft.approval)
        else:
            change.move("approve", None, "tool_policy_decision", decision="allow", row=row)
            step.task, step.due = "send", tx.now
            if not step.outlives_caller:
                dispatch.claim(change)
                if draft.direct:
                    dispatch.begin_attempt(change)
    _bind(tx, draft, step)


def _join(tx: Tx, draft: Draft, decision: Decision) -> Admission:
    (step,) = decision.steps
    with StepChange(tx, step) as change:
        waiters.add(step, draft.step.waiters)
        step.outlives_caller, step.undoes = (
            step.outlives_caller | draft.step.outlives_caller,
            step.undoes or draft.step.undoes,
        )
        change.note("call_joined", row=decision.row, caller_key=draft.step.caller_key)
    if step.effect == "applied":
        transitions.mark_compensated(tx, step)
    if step.attempts:
        tx.tally(step.tenant, "repeats_stopped")
    _bind(tx, draft, step)
    return Admission("joined", step, row=decision.row)


def _stop(tx: Tx, call: Step, decision: Decision) -> Admission:
    first = decision.steps[0] if decision.steps else None
    if decision.action == "hold":
        return Admission("held", first)
    tx.tally(call.tenant, "repeats_stopped")
    for step in decision.steps[-1:]:
        with StepChange(tx, step) as change:
            change.note("call_stopped", row=decision.row, caller_key=call.caller_key, answer=decision.action)
            if decision.row == 10:
                step.stopped_call_hash = call.call_hash
            elif decision.action == "ask":
                step.repeat_notice_given = step.caller_answered = 1
                step.outcome_seen_at = step.outcome_seen_at or (tx.now if step.final else None)
    earlier = [(report(tx, step), steps.intent(tx, step).arguments) for step in decision.steps[:SHOWN]]
    action: Literal["asked", "conflict"] = "asked" if decision.action == "ask" else "conflict"
    return Admission(action, first, row=decision.row, earlier=earlier, more=len(decision.steps) - len(earlier))


def _bind(tx: Tx, draft: Draft, step: Step) -> None:
    """A name that a live step has stays with it."""
    for name in draft.keys:
        tx.execute(
            "INSERT INTO ow_keys VALUES (?,?) ON CONFLICT (name) DO UPDATE SET step = excluded.step WHERE NOT EXISTS "
            f"(SELECT 1 FROM ow_steps WHERE seq = ow_keys.step AND {steps.NOT_VOID})",
            (name, step.seq),
        )
