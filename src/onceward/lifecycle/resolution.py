"""Closing a doubt by a person's or an agent's word, and asking for a compensation. Each records who, when and why.

An operator's dealings with the outbox, which go on the record of the step that a letter is about.
"""

from typing import Literal

from onceward.common.values import visible
from onceward.lifecycle import approvals, transitions
from onceward.lifecycle.change import StepChange, no_such_step
from onceward.policy import rollback
from onceward.policy.callers import Caller, Operator
from onceward.policy.config.resolved import Rollback
from onceward.policy.hook_types import Stop
from onceward.policy.outcomes import MAX_ID_BYTES, as_id
from onceward.policy.rollback import PlannedCall
from onceward.policy.step import FOREVER, Refusal, Step
from onceward.store.tables import outbox, steps
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

Choice = Literal["applied", "not-applied", "retry", "stop", "follow-up"]
Finding = Literal["applied", "not_applied", "withdrawn"]


def choices(step: Step) -> tuple[Choice, ...]:
    """What a person may decide about a step as it stands."""
    if step.state == "needs_reconciliation":
        return ("applied", "not-applied", "retry", "stop", "follow-up")
    if step.blocks_repeats_until == FOREVER or (step.failed_unnoticed and not step.dismissed):
        return ("stop", "follow-up") if step.approval and not step.approver else ("retry", "stop", "follow-up")
    if step.inbox == "duplicate":
        return ("stop", "follow-up")
    return ("stop",) if step.state == "approved" else ()


def resolve(
    tx: Tx, shown: Step, operator: Operator, choice: Choice, *, note: str = "", external_id: str | None = None
) -> Step | Refusal:
    """A person's recovery approval. `shown` is the step as that person saw it."""
    if isinstance(step := approvals.visible_to(tx, shown.id, operator), Refusal):
        return step
    with StepChange(tx, step) as change:
        problem = approvals.forbidden(change, operator)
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
        change.note("recovery_decision", decision=choice, **record)
        _apply(change, choice, operator.name, external_id)
    return step


def _in_the_way(tx: Tx, step: Step, choice: Choice) -> str | None:
    for undo in compensations(tx, step):
        if undo.effect != "none":
            return f"its compensation, step {undo.id}, may have taken effect; resolve that first"
    same = "call_hash = ? OR identity = ? OR (caller_key = ? AND route = ? AND tool = ?)"
    clause = f"WHERE tenant = ? AND seq > ? AND {steps.NOT_VOID} AND ({same})"
    named = (step.call_hash, step.identity, step.caller_key, step.route, step.tool)
    # Such a step stood in no other call's way.
    if choice == "retry" and (step.state == "failed" or step.repeat_notice_given):
        later = STEPS.first(tx, clause, step.tenant, step.seq, *named)
        return f"step {later.id} has made the same write since" if later else None
    return None


def _withdraw_compensations(tx: Tx, step: Step) -> None:
    """They were for a partial effect, which is no longer what the step stands for."""
    outbox.withdraw_undo(tx, step)
    for undo in compensations(tx, step):
        if not undo.final:
            with StepChange(tx, undo) as change:
                transitions.fail(change, Stop("withdrawn", f"a person has decided otherwise on step {step.id}"))


def _apply(change: StepChange, choice: Choice, name: str, external_id: str | None) -> None:
    step = change.step
    if choice == "applied":
        _attest_applied(change, external_id)
    elif choice == "not-applied":
        _attest_absent(change, f"{name} found that it had no effect")
    elif choice == "retry":
        step.blocks_repeats_until = step.expires = step.outcome_seen_at = None
        step.dismissed = step.escalated = 0
        if step.approval:
            step.approval_expires = change.tx.now + change.contract.approval_expires
        change.move("retry", "released", "retry_scheduled", delay=0)
        transitions.release_and_schedule(change, "send")
        return
    else:
        if step.state == "approved":
            transitions.fail(change, Stop("withdrawn", visible(f"{name} stopped it")))
        step.blocks_repeats_until = None
        transitions.release_and_schedule(change)
        if choice == "follow-up":
            transitions.request_follow_up(change)
    step.dismissed = 1


def look_again(tx: Tx, step_id: str, operator: Operator) -> Step | Refusal:
    if isinstance(step := approvals.visible_to(tx, step_id, operator), Refusal):
        return step
    if step.state != "needs_reconciliation" or step.reason == "partial":
        return Refusal("denied", f"step {step.id} is not one that a lookup can settle")
    with StepChange(tx, step) as change:
        change.note("lookup_requested", by=operator.name, via=operator.via)
        transitions.release_and_schedule(change, "look")
    return step


def attest(tx: Tx, caller: Caller, step_id: str, finding: Finding, evidence: str) -> Step | Refusal:
    """An agent's report on its own step."""
    if (step := steps.owned(tx, caller, step_id)) is None:
        return Refusal("invalid_arguments", no_such_step(step_id))
    with StepChange(tx, step) as change:
        if refusal := _not_for_the_agent(change, finding):
            return refusal
        change.note("agent_report", finding=finding, by=caller.principal, evidence=evidence[:2000] or None)
        if finding == "withdrawn":
            transitions.fail(change, Stop("withdrawn", "its caller withdrew it"))
        else:
            step.decided_by = "agent"
            if finding == "applied":
                _attest_applied(change, None)
            else:
                _attest_absent(change, "its caller found that it had no effect")
        step.caller_answered, step.outcome_seen_at = 1, tx.now
    return step


def _not_for_the_agent(change: StepChange, finding: Finding) -> Refusal | None:
    step = change.step
    if finding == "withdrawn":
        unsent = step.state in ("planned", "approved") and not step.doubt
        return None if unsent else Refusal("denied", f"step {step.id} is {step.state}, so it cannot be withdrawn")
    if step.state != "needs_reconciliation":
        return Refusal("denied", f"step {step.id} is {step.state}, so there is no doubt to resolve")
    if step.recovery != "agent" or step.reason != "unknown" or step.dismissed:
        return Refusal("denied", f"only a person can resolve step {step.id}")
    wait = (step.settle_from or 0) + max(transitions.DEFAULT_SETTLE, transitions.settle_time(change)) - change.tx.now
    if finding == "not_applied" and step.doubt == "grave" and wait > 0:
        return Refusal("outcome_unknown", f"the write of step {step.id} may still be on its way", wait)
    return None


def _attest_applied(change: StepChange, external_id: str | None) -> None:
    step = change.step
    step.external_id = as_id(external_id) if external_id else step.external_id
    # The error that left the doubt must not be replayed as its result.
    steps.keep(change.tx, "ow_results", step, {})
    transitions.confirm(change, "attested", "step_confirmed", external_id=step.external_id)


def _attest_absent(change: StepChange, detail: str) -> None:
    change.step.doubt = None
    transitions.fail(change, Stop("absent", visible(detail)))


def compensation(tx: Tx, step: Step, rule: Rollback | None, *, again: bool = False) -> PlannedCall | Refusal:
    """The call that undoes a step, by `rule` if today's configuration is at hand and by its own terms if not.

    With `again`, one that has been undone gives the same call, which will only replay its compensation.
    """
    if step.reason == "undone" and not again:
        return Refusal("denied", f"step {step.id} has been undone already")
    rule = rule or steps.contract_of(tx, step).rollback
    scope = rollback.effect_variables(step, steps.intent(tx, step), steps.reply_variables(tx, step))
    call = rollback.compensation(step, rule, scope, tx.now)
    return Refusal("denied", f"step {step.id} cannot be undone: {call}") if isinstance(call, str) else call


def request_undo(tx: Tx, step_id: str, operator: Operator, rule: Rollback | None = None) -> str | Refusal:
    """Post a compensation and return its outbox id. The person who asks is its review."""
    if isinstance(step := approvals.visible_to(tx, step_id, operator), Refusal):
        return step
    if isinstance(call := compensation(tx, step, rule), Refusal):
        return call
    with StepChange(tx, step) as change:
        review = (rule or change.contract.rollback).requires_human_review
        posted = outbox.post_undo(tx, step, call, review=review and approvals.forbidden(change, operator) is not None)
        change.note("compensation_requested", by=operator.name, via=operator.via, outbox=posted)
    return posted


def compensations(tx: Tx, step: Step) -> list[Step]:
    return STEPS.select(tx, "WHERE undoes = ? ORDER BY seq", step.id)


def redeliver(tx: Tx, letter_id: str, operator: Operator) -> bool:
    """Returns whether there was such a dead letter."""
    if not outbox.revive(tx, letter_id, operator):
        return False
    if (letter := outbox.get(tx, letter_id)) and letter.step and (step := steps.get(tx, letter.step)):
        with StepChange(tx, step) as change:
            change.note("letter_revived", outbox=letter_id, by=operator.name, via=operator.via)
    return True
