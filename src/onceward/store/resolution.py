"""Closing a doubt by a person's or an agent's word, and asking for a compensation. Each records who, when and why."""

from typing import Literal

from onceward.policy import rollback
from onceward.policy.callers import Caller, Operator
from onceward.policy.contracts import Rollback
from onceward.policy.hooks import Stop
from onceward.policy.outcomes import MAX_ID_BYTES, as_id
from onceward.policy.rollback import PlannedCall
from onceward.policy.steps import FOREVER, Refusal, Step
from onceward.policy.values import visible
from onceward.store import approvals, endings, outbox, steps
from onceward.store.entry import Entry, no_such_step
from onceward.store.steps import STEPS
from onceward.store.tx import Tx

Choice = Literal["applied", "not-applied", "retry", "stop", "follow-up"]
Finding = Literal["applied", "not_applied", "withdrawn"]


def choices(step: Step) -> tuple[Choice, ...]:
    """What a person may decide about a step as it stands."""
    if step.state == "needs_reconciliation":
        return ("applied", "not-applied", "retry", "stop", "follow-up")
    if step.hold_until == FOREVER or (step.lost and not step.closed):
        return ("stop", "follow-up") if step.approval and not step.approver else ("retry", "stop", "follow-up")
    if step.queue == "duplicate":
        return ("stop", "follow-up")
    return ("stop",) if step.state == "approved" else ()


def resolve(
    tx: Tx, shown: Step, operator: Operator, choice: Choice, *, note: str = "", external_id: str | None = None
) -> Step | Refusal:
    """A person's recovery approval. `shown` is the step as that person saw it."""
    if isinstance(step := approvals.visible_to(tx, shown.id, operator), Refusal):
        return step
    with Entry(tx, step) as entry:
        problem = approvals.forbidden(entry, operator)
        if choice not in choices(step):
            allowed = f"only {', '.join(choices(step))} applies" if choices(step) else "there is nothing to resolve"
            problem = f"it is {step.state}{f' ({step.reason})' if step.reason else ''}, so {allowed}"
        elif (shown.attempts, shown.reason) != (step.attempts, step.reason):
            problem = "it has changed since it was shown; look at it again"
        elif external_id and not as_id(external_id):
            problem = f"an external id may have at most {MAX_ID_BYTES:,} bytes"
        elif choice in ("applied", "not-applied", "retry"):
            problem = problem or _in_the_way(tx, step, choice)
        if problem:
            return Refusal("denied", f"step {step.id} cannot be resolved: {problem}")
        if step.reason == "partial" and choice not in ("stop", "follow-up"):
            _withdraw_compensations(tx, step)
        step.decided_by = "person"
        record = {"by": operator.name, "via": operator.via, "note": note or None, "original_approval_id": step.approval}
        entry.note("recovery_decision", decision=choice, **record)
        _apply(entry, choice, operator.name, external_id)
    return step


def _in_the_way(tx: Tx, step: Step, choice: Choice) -> str | None:
    for undo in compensations(tx, step):
        if undo.effect != "none":
            return f"its compensation, step {undo.id}, may have taken effect; resolve that first"
    same = "twin = ? OR identity = ? OR (caller_key = ? AND route = ? AND tool = ?)"
    clause = f"WHERE tenant = ? AND seq > ? AND {steps.NOT_VOID} AND ({same})"
    named = (step.twin, step.identity, step.caller_key, step.route, step.tool)
    # Such a step stood in no other call's way.
    if choice == "retry" and (step.state == "failed" or step.warned):
        later = STEPS.first(tx, clause, step.tenant, step.seq, *named)
        return f"step {later.id} has made the same write since" if later else None
    return None


def _withdraw_compensations(tx: Tx, step: Step) -> None:
    """They were for a partial effect, which is no longer what the step stands for."""
    outbox.withdraw_undo(tx, step)
    for undo in compensations(tx, step):
        if not undo.final:
            with Entry(tx, undo) as entry:
                endings.fail(entry, Stop("withdrawn", f"a person has decided otherwise on step {step.id}"))


def _apply(entry: Entry, choice: Choice, name: str, external_id: str | None) -> None:
    step = entry.step
    if choice == "applied":
        _attest_applied(entry, external_id)
    elif choice == "not-applied":
        _attest_absent(entry, f"{name} found that it had no effect")
    elif choice == "retry":
        step.hold_until = step.expires = step.seen_at = None
        step.closed = step.escalated = 0
        if step.approval:
            step.approval_expires = entry.tx.now + entry.terms.approval_expires
        entry.move("retry", "released", "retry_scheduled", delay=0)
        endings.rest(entry, "send")
        return
    else:
        if step.state == "approved":
            endings.fail(entry, Stop("withdrawn", visible(f"{name} stopped it")))
        step.hold_until = None
        endings.rest(entry)
        if choice == "follow-up":
            endings.follow_up(entry)
    step.closed = 1


def look_again(tx: Tx, step_id: str, operator: Operator) -> Step | Refusal:
    if isinstance(step := approvals.visible_to(tx, step_id, operator), Refusal):
        return step
    if step.state != "needs_reconciliation" or step.reason == "partial":
        return Refusal("denied", f"step {step.id} is not one that a lookup can settle")
    with Entry(tx, step) as entry:
        entry.note("lookup_requested", by=operator.name, via=operator.via)
        endings.rest(entry, "look")
    return step


def attest(tx: Tx, caller: Caller, step_id: str, finding: Finding, evidence: str) -> Step | Refusal:
    """An agent's report on its own step."""
    if (step := steps.owned(tx, caller, step_id)) is None:
        return Refusal("invalid_arguments", no_such_step(step_id))
    with Entry(tx, step) as entry:
        if refusal := _not_for_the_agent(entry, finding):
            return refusal
        entry.note("agent_report", finding=finding, by=caller.principal, evidence=evidence[:2000] or None)
        if finding == "withdrawn":
            endings.fail(entry, Stop("withdrawn", "its caller withdrew it"))
        else:
            step.decided_by = "agent"
            if finding == "applied":
                _attest_applied(entry, None)
            else:
                _attest_absent(entry, "its caller found that it had no effect")
        step.told, step.seen_at = 1, tx.now
    return step


def _not_for_the_agent(entry: Entry, finding: Finding) -> Refusal | None:
    step = entry.step
    if finding == "withdrawn":
        unsent = step.state in ("planned", "approved") and not step.doubt
        return None if unsent else Refusal("denied", f"step {step.id} is {step.state}, so it cannot be withdrawn")
    if step.state != "needs_reconciliation":
        return Refusal("denied", f"step {step.id} is {step.state}, so there is no doubt to resolve")
    if step.recovery != "agent" or step.reason != "unknown" or step.closed:
        return Refusal("denied", f"only a person can resolve step {step.id}")
    wait = (step.settle_from or 0) + max(endings.DEFAULT_SETTLE, endings.settle_time(entry)) - entry.tx.now
    if finding == "not_applied" and step.doubt == "grave" and wait > 0:
        return Refusal("outcome_unknown", f"the write of step {step.id} may still be on its way", wait)
    return None


def _attest_applied(entry: Entry, external_id: str | None) -> None:
    step = entry.step
    step.external_id = as_id(external_id) if external_id else step.external_id
    # The error that left the doubt must not be replayed as its result.
    steps.keep(entry.tx, "ow_results", step, {})
    endings.confirm(entry, "attested", "step_confirmed", external_id=step.external_id)


def _attest_absent(entry: Entry, detail: str) -> None:
    entry.step.doubt = None
    endings.fail(entry, Stop("absent", visible(detail)))


def compensation(tx: Tx, step: Step, rule: Rollback | None, *, again: bool = False) -> PlannedCall | Refusal:
    """The call that undoes a step, by `rule` if today's configuration is at hand and by its own terms if not.

    With `again`, one that has been undone gives the same call, which will only replay its compensation.
    """
    if step.reason == "undone" and not again:
        return Refusal("denied", f"step {step.id} has been undone already")
    rule = rule or steps.terms(tx, step).contract.rollback
    scope = rollback.effect_variables(step, steps.intent(tx, step), steps.reply_variables(tx, step))
    call = rollback.compensation(step, rule, scope, tx.now)
    return Refusal("denied", f"step {step.id} cannot be undone: {call}") if isinstance(call, str) else call


def request_undo(tx: Tx, step_id: str, operator: Operator, rule: Rollback | None = None) -> str | Refusal:
    """Post a compensation and return its outbox id. The person who asks is its review."""
    if isinstance(step := approvals.visible_to(tx, step_id, operator), Refusal):
        return step
    if isinstance(call := compensation(tx, step, rule), Refusal):
        return call
    with Entry(tx, step) as entry:
        review = (rule or entry.terms.contract.rollback).requires_human_review
        posted = outbox.post_undo(tx, step, call, review=review and approvals.forbidden(entry, operator) is not None)
        entry.note("compensation_requested", by=operator.name, via=operator.via, outbox=posted)
    return posted


def compensations(tx: Tx, step: Step) -> list[Step]:
    return STEPS.select(tx, "WHERE undoes = ? ORDER BY seq", step.id)
