"""Undoing a step. Its compensation is a write of its own, which goes through the outbox and is guarded like any."""

from onceward.lifecycle import approvals, messages, stranding, transitions
from onceward.lifecycle.change import StepChange
from onceward.policy import rollback
from onceward.policy.callers import Operator
from onceward.policy.config.resolved import Rollback
from onceward.policy.refusals import Refusal, Stop
from onceward.policy.rollback import PlannedCall
from onceward.policy.step import Step
from onceward.store.tables import contracts, payloads, steps
from onceward.store.tx import Tx


def plan(tx: Tx, step: Step, rule: Rollback | None, *, again: bool = False) -> PlannedCall | Refusal:
    """Return the call that undoes a step.

    `rule` comes from today's configuration where that is at hand. Without it, the step's stored contract applies.
    With `again`, a step that has been undone gives the same call, which will only replay its compensation.
    """
    if step.observed:
        return Refusal("denied", f"step {step.id} cannot be undone: it was only observed")
    if step.reason == "undone" and not again:
        return Refusal("denied", f"step {step.id} has been undone already")
    contract = contracts.of(tx, step)
    intent = payloads.intent(tx, step)
    if reason := contract.unreadable or intent.unreadable:
        return Refusal("denied", f"step {step.id} cannot be undone: {reason}")
    rule = rule or contract.rollback
    variables = transitions.effect_variables(tx, step)
    if intent.erased and rollback.needs_erased_value(rule, variables):
        return Refusal("denied", f"step {step.id} cannot be undone: that needs a secret which has been erased")
    call = rollback.compensation(step, rule, variables, tx.now)
    return Refusal("denied", f"step {step.id} cannot be undone: {call}") if isinstance(call, str) else call


def request(tx: Tx, step_id: str, operator: Operator, rule: Rollback | None = None) -> str | Refusal:
    """Post a step's compensation for an operator, and return the id of its outbox message."""
    step = approvals.visible_to(tx, step_id, operator)
    if isinstance(step, Refusal):
        return step
    call = plan(tx, step, rule)
    if isinstance(call, Refusal):
        return call
    with StepChange(tx, step) as change:
        if stranded := stranding.find(tx, step):
            return _offer_to_move(change, stranded)
        # Where the contract wants a review, an operator who could give it has done so by asking.
        wants_review = (rule or change.contract.rollback).requires_human_review
        needs_review = wants_review and approvals.forbidden(change.tx, change.step, operator) is not None
        message_id = messages.post_undo(tx, step, call, review=needs_review)
        change.note("compensation_requested", by=operator.name, via=operator.recorded_via, outbox=message_id)
    return message_id


def _offer_to_move(change: StepChange, stranded: stranding.Stranding) -> Refusal:
    step = change.step
    step.offered_route = stranded.offered_route
    advice = f"; if that is the same system, run `onceward resolve {step.id} move`" if step.offered_route else ""
    return Refusal("denied", f"step {step.id} cannot be undone now: {stranded.detail}{advice}")


def withdraw_all(tx: Tx, step: Step) -> None:
    """Take back the unfinished compensations of a partial effect, because a person has decided otherwise."""
    messages.withdraw_undo(tx, step)
    for undo in steps.compensations_of(tx, step):
        if not undo.final:
            with StepChange(tx, undo) as change:
                transitions.fail(change, Stop("withdrawn", f"a person has decided otherwise on step {step.id}"))
