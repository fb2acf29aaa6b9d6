"""Asking for an approval, and the decision on it. The first decision wins."""

from typing import Literal, NamedTuple

from onceward.common.values import Json, visible
from onceward.lifecycle import elicitations, transitions, waiters
from onceward.lifecycle.change import StepChange, no_such_step
from onceward.policy.callers import Operator
from onceward.policy.hook_types import RequireApproval, Stop
from onceward.policy.step import Refusal, Step
from onceward.store.tables import steps
from onceward.store.tx import Tx

Answer = Literal["yes", "no", "none"]


class Resumed(NamedTuple):
    step: Step
    answer: Answer | None
    """What the approval form said, if that was the question."""
    fresh: bool = True
    """The question had not been answered before."""


def request(change: StepChange, why: RequireApproval) -> None:
    step, contract, now = change.step, change.contract, change.tx.now
    step.approval, step.role, step.detail = f"{step.id}-{step.version + 1}", why.role, visible(why.reason, 300)
    step.approver = step.approved_via = step.approved_hash = None
    step.approval_expires = now + contract.approval_expires
    change.note(
        "approval_requested",
        approval_id=step.approval,
        why=step.detail,
        role=step.role,
        requested_fields_hash=step.args_hash,
        contract=step.contract_version,
        expires=step.approval_expires,
    )
    change.announce("approval_requested")
    transitions.release_and_schedule(
        change, "expire", min(step.approval_expires, step.expires or step.approval_expires) - now
    )


def expire(change: StepChange) -> None:
    transitions.fail(change, Stop("expired", "nobody approved it in time"), "approval_expired")


def forbidden(change: StepChange, operator: Operator) -> str | None:
    """Why this person may not decide on this step."""
    step, via = change.step, change.contract.approval_via
    # The console can always resolve a doubt, which a client never can.
    resolving = operator.via == "console" and step.state != "planned"
    if step.approval and operator.via not in via and not resolving:
        return f"its contract takes decisions only through: {', '.join(via)}"
    if step.role and operator.roles is not None:
        if step.role not in operator.roles:
            return f"it needs someone with the role `{step.role}`"
        if operator.name == step.principal:
            return "it needs someone other than who asked for it"
    return None


def visible_to(tx: Tx, step_id: str, operator: Operator) -> Step | Refusal:
    step = steps.get(tx, step_id)
    if step is None or not operator.acts_in(step.tenant):
        return Refusal("invalid_arguments", no_such_step(step_id))
    return step


def decide(tx: Tx, step_id: str, approval: str, operator: Operator, *, approve: bool, note: str = "") -> Step | Refusal:
    """`approval` is the id of the request that the person was shown."""
    if isinstance(step := visible_to(tx, step_id, operator), Refusal):
        return step
    with StepChange(tx, step) as change:
        problem = _decide(change, approval, operator, approve=approve, note=note)
    return Refusal("denied", f"step {step.id} cannot be decided: {problem}") if problem else step


def _decide(
    change: StepChange, approval: str | None, operator: Operator, *, approve: bool, note: str = ""
) -> str | None:
    step = change.step
    if step.state == "planned" and change.tx.now > (step.due or 0):
        expire(change)
    if step.state != "planned":
        return f"{step.approver} has approved it already" if step.approver else f"it is {step.state} ({step.reason})"
    if approval != step.approval:
        return "its request has changed since it was shown"
    if problem := forbidden(change, operator):
        return problem
    record = {"approval_id": approval, "by": operator.name, "via": operator.via, "note": note or None}
    if approve:
        step.approver, step.approved_hash, step.detail = visible(operator.name), step.args_hash, None
        step.approved_via = operator.via
        change.move(
            "approve",
            None,
            "approval_granted",
            requested_fields_hash=step.args_hash,
            contract=step.contract_version,
            **record,
        )
        transitions.release_and_schedule(change, "send")
    else:
        detail = visible(f"{operator.name} denied it" + (f": {note}" if note else ""), 300)
        transitions.fail(change, Stop("denied", detail), "approval_denied", **record)
        transitions.block_repeats_for(change, change.contract.repeat_window)
    return None


def answer_form(tx: Tx, step_id: str, approval: str | None, responses: object) -> Resumed | None:
    if (step := steps.get(tx, step_id)) is None:
        return None
    with StepChange(tx, step) as change:
        return Resumed(step, _answer_form(change, approval, responses))


def _answer_form(change: StepChange, approval: str | None, responses: object) -> Answer:
    """Only a plain yes approves. Some clients decline with nobody looking, so a no leaves the step waiting."""
    match responses:
        case {"approval": {"action": "accept", "content": {"approve": True}}}:
            client = Operator(change.step.principal, "client", change.step.tenant, frozenset())
            return "none" if _decide(change, approval, client, approve=True) else "yes"
        case {"approval": {"action": "decline"} | {"action": "accept", "content": {"approve": False}}}:
            change.note("approval_declined", approval_id=approval, by=change.step.principal, via="client")
            return "no"
    return "none"


def resume(tx: Tx, token: str, twin: str, responses: Json, waiter_id: str) -> Resumed | None:
    """Continue the step that a `requestState` names. One that has been used still joins, and answers nothing."""
    question = elicitations.get(tx, token)
    if question is None or (step := elicitations.step_of(tx, question, twin)) is None:
        return None
    answer: Answer | None = "none" if question.approval else None
    with StepChange(tx, step) as change:
        waiters.add(step, waiter_id)
        if question.answer is None and question.approval:
            elicitations.use(tx, token, {"error": "used"})
            answer = _answer_form(change, question.approval, responses)
        elif step.question == token:
            elicitations.close(change, {"responses": responses})
    return Resumed(step, answer, question.answer is None)
