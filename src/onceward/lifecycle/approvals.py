"""Asking for an approval, and recording the decision on it. The first decision wins."""

from typing import Literal, NamedTuple

from onceward.common.values import Json, visible
from onceward.lifecycle import elicitations, stranding, transitions, unreadable, waiters
from onceward.lifecycle.change import StepChange
from onceward.policy.callers import Operator
from onceward.policy.hook_types import RequireApproval
from onceward.policy.step import Refusal, Step, Stop, no_such_step
from onceward.store.tables import contracts, questions, steps
from onceward.store.tx import Tx

Answer = Literal["yes", "no", "none"]
"""What an approval form in the client said. It is `none` if the form was dismissed or could decide nothing."""


class Resumed(NamedTuple):
    """A step whose caller has answered a question about it."""

    step: Step
    answer: Answer | None
    """What the approval form said, or None if the question was the downstream's."""
    fresh: bool = True
    """The question had not been answered before."""


def request(change: StepChange, why: RequireApproval) -> None:
    """Make the step wait for an approval. Any that it had before no longer counts."""
    step, now = change.step, change.tx.now
    step.approval = f"{step.id}-{step.version + 1}"
    step.role = why.role
    step.detail = visible(why.reason, 300)
    step.approver = step.approved_via = step.approved_hash = None
    step.approval_expires = now + change.contract.approval_expires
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
    give_up_at = min(step.approval_expires, step.expires or step.approval_expires)
    transitions.release_and_schedule(change, "expire", give_up_at - now)


def expire(change: StepChange) -> None:
    transitions.fail(change, Stop("expired", "nobody approved it in time"), "approval_expired")


def forbidden(tx: Tx, step: Step, operator: Operator) -> str | None:
    """Say why this person may not decide on this step, or return None if they may."""
    allowed_via = contracts.of(tx, step).approval_via
    # A client can never resolve a doubt, so the console may even where the contract takes approvals only in the client.
    resolving_in_console = operator.via == "console" and step.state != "planned"
    if step.approval and operator.via not in allowed_via and not resolving_in_console:
        return f"its contract takes decisions only through: {', '.join(allowed_via)}"
    if step.role and operator.roles is not None:
        if step.role not in operator.roles:
            return f"it needs someone with the role `{step.role}`"
        if operator.name in (step.principal, step.end_user):
            return "it needs someone other than who asked for it"
    return None


def visible_to(tx: Tx, step_id: str, operator: Operator) -> Step | Refusal:
    """Return a step for an operator to act on. Another tenant's step is refused as if it did not exist."""
    step = steps.get(tx, step_id)
    if step is None or not operator.acts_in(step.tenant):
        return no_such_step(step_id)
    return step


def decide(tx: Tx, step_id: str, approval: str, operator: Operator, *, approve: bool, note: str = "") -> Step | Refusal:
    """Approve or deny a step. `approval` is the id of the request that the person was shown."""
    step = visible_to(tx, step_id, operator)
    if isinstance(step, Refusal):
        return step
    with StepChange(tx, step) as change:
        if problem := _why_undecidable(change, approval, operator):
            return Refusal("denied", f"step {step.id} cannot be decided: {problem}")
        if approve and (reason := unreadable.why(change.tx, change.step)):
            return Refusal("denied", f"step {step.id} cannot be approved: {reason}")
        if approve:
            _grant(change, operator, note)
        else:
            _deny(change, operator, note)
    return step


def _why_undecidable(change: StepChange, approval: str | None, operator: Operator) -> str | None:
    """Say why this decision cannot be taken. A request whose time has run out is expired on the way."""
    step = change.step
    if step.state == "planned" and change.tx.now > (step.due or 0):
        expire(change)
    if step.state != "planned":
        return f"{step.approver} has approved it already" if step.approver else f"it is {step.state} ({step.reason})"
    if approval != step.approval:
        return "its request has changed since it was shown"
    return forbidden(change.tx, change.step, operator)


def _grant(change: StepChange, operator: Operator, note: str = "") -> None:
    step = change.step
    step.approver = visible(operator.name)
    step.approved_via = operator.via
    step.approved_hash = step.args_hash
    step.detail = None
    covers = {"requested_fields_hash": step.args_hash, "contract": step.contract_version}
    change.move("approve", None, "approval_granted", **covers, **_decision_data(step, operator, note))
    transitions.release_and_schedule(change, "send")
    stranding.escalate_if_stranded(change)


def _deny(change: StepChange, operator: Operator, note: str) -> None:
    detail = visible(f"{operator.name} denied it" + (f": {note}" if note else ""), 300)
    transitions.fail(change, Stop("denied", detail), "approval_denied", **_decision_data(change.step, operator, note))
    transitions.block_repeats_for(change, change.contract.repeat_window)


def _decision_data(step: Step, operator: Operator, note: str) -> Json:
    return {"approval_id": step.approval, "by": operator.name, "via": operator.via, "note": note or None}


def offer_form(tx: Tx, step: Step, token: str, requests: Json) -> None:
    """Keep an approval form that a stateless client will answer in a later request."""
    questions.add(tx, step, token, requests, step.approval)


def answer_form(tx: Tx, step_id: str, approval: str | None, responses: object) -> Resumed | None:
    """Record a client's answer to an approval form. Return None if the step is gone."""
    step = steps.get(tx, step_id)
    if step is None:
        return None
    with StepChange(tx, step) as change:
        return Resumed(step, _answer_form(change, approval, responses))


def _answer_form(change: StepChange, approval: str | None, responses: object) -> Answer:
    """Only a plain yes approves. Some clients decline with nobody looking, so a no leaves the step waiting."""
    step = change.step
    match responses:
        case {"approval": {"action": "accept", "content": {"approve": True}}}:
            client = Operator(step.requester, "client", step.tenant, frozenset())
            if _why_undecidable(change, approval, client) or unreadable.why(change.tx, change.step):
                return "none"
            _grant(change, client)
            return "yes"
        case {"approval": {"action": "decline"} | {"action": "accept", "content": {"approve": False}}}:
            change.note("approval_declined", approval_id=approval, by=step.requester, via="client")
            return "no"
    return "none"


def resume(tx: Tx, token: str, call_hash: str, responses: Json, waiter_id: str) -> Resumed | None:
    """Continue the step that a call's `requestState` names, or return None if it names none of this caller's.

    The call must be identical to the step's, which binds the token to the caller and the arguments. Only the first
    answer counts: a token that has been used still joins the step, and decides nothing.
    """
    question = questions.get(tx, token)
    step = steps.by_seq(tx, question.step) if question else None
    if question is None or step is None or step.call_hash != call_hash:
        return None
    fresh = question.answer is None
    answer: Answer | None = "none" if question.approval else None
    with StepChange(tx, step) as change:
        waiters.add(step, waiter_id)
        if fresh and question.approval:
            questions.save_answer(tx, token, {"error": "used"})
            answer = _answer_form(change, question.approval, responses)
        elif step.question == token:
            elicitations.close(change, {"responses": responses})
    return Resumed(step, answer, fresh)
