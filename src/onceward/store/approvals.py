"""Asking for an approval, and the decision on it. The first decision wins."""

from typing import Literal, NamedTuple

from onceward.policy.callers import Operator
from onceward.policy.hooks import RequireApproval, Stop
from onceward.policy.steps import Refusal, Step
from onceward.policy.values import Json, visible
from onceward.store import endings, questions, steps, waiters
from onceward.store.entry import Entry, no_such_step
from onceward.store.tx import Tx

Answer = Literal["yes", "no", "none"]


class Resumed(NamedTuple):
    step: Step
    answer: Answer | None
    """What the approval form said, if that was the question."""
    fresh: bool = True
    """The question had not been answered before."""


def request(entry: Entry, why: RequireApproval) -> None:
    step, terms, now = entry.step, entry.terms, entry.tx.now
    step.approval, step.role, step.detail = f"{step.id}-{step.version + 1}", why.role, visible(why.reason, 300)
    step.approver = step.approved_via = step.approved_hash = None
    step.approval_expires = now + terms.approval_expires
    entry.note(
        "approval_requested",
        approval_id=step.approval,
        why=step.detail,
        role=step.role,
        requested_fields_hash=step.args_hash,
        contract=step.contract,
        expires=step.approval_expires,
    )
    entry.announce("approval_requested")
    endings.rest(entry, "expire", min(step.approval_expires, step.expires or step.approval_expires) - now)


def expire(entry: Entry) -> None:
    endings.fail(entry, Stop("expired", "nobody approved it in time"), "approval_expired")


def forbidden(entry: Entry, operator: Operator) -> str | None:
    """Why this person may not decide on this step."""
    step, via = entry.step, entry.terms.approval_via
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
    with Entry(tx, step) as entry:
        problem = _decide(entry, approval, operator, approve=approve, note=note)
    return Refusal("denied", f"step {step.id} cannot be decided: {problem}") if problem else step


def _decide(entry: Entry, approval: str | None, operator: Operator, *, approve: bool, note: str = "") -> str | None:
    step = entry.step
    if step.state == "planned" and entry.tx.now > (step.due or 0):
        expire(entry)
    if step.state != "planned":
        return f"{step.approver} has approved it already" if step.approver else f"it is {step.state} ({step.reason})"
    if approval != step.approval:
        return "its request has changed since it was shown"
    if problem := forbidden(entry, operator):
        return problem
    record = {"approval_id": approval, "by": operator.name, "via": operator.via, "note": note or None}
    if approve:
        step.approver, step.approved_hash, step.detail = visible(operator.name), step.args_hash, None
        step.approved_via = operator.via
        entry.move(
            "approve", None, "approval_granted", requested_fields_hash=step.args_hash, contract=step.contract, **record
        )
        endings.rest(entry, "send")
    else:
        detail = visible(f"{operator.name} denied it" + (f": {note}" if note else ""), 300)
        endings.fail(entry, Stop("denied", detail), "approval_denied", **record)
        endings.hold(entry, entry.terms.repeat_window)
    return None


def answer_form(tx: Tx, step_id: str, approval: str | None, responses: object) -> Resumed | None:
    if (step := steps.get(tx, step_id)) is None:
        return None
    with Entry(tx, step) as entry:
        return Resumed(step, _answer_form(entry, approval, responses))


def _answer_form(entry: Entry, approval: str | None, responses: object) -> Answer:
    """Only a plain yes approves. Some clients decline with nobody looking, so a no leaves the step waiting."""
    match responses:
        case {"approval": {"action": "accept", "content": {"approve": True}}}:
            client = Operator(entry.step.principal, "client", entry.step.tenant, frozenset())
            return "none" if _decide(entry, approval, client, approve=True) else "yes"
        case {"approval": {"action": "decline"} | {"action": "accept", "content": {"approve": False}}}:
            entry.note("approval_declined", approval_id=approval, by=entry.step.principal, via="client")
            return "no"
    return "none"


def resume(tx: Tx, token: str, twin: str, responses: Json, waiter: str) -> Resumed | None:
    """Continue the step that a `requestState` names. One that has been used still joins, and answers nothing."""
    question = questions.get(tx, token)
    if question is None or (step := questions.step_of(tx, question, twin)) is None:
        return None
    answer: Answer | None = "none" if question.approval else None
    with Entry(tx, step) as entry:
        waiters.add(step, waiter)
        if question.answer is None and question.approval:
            questions.use(tx, token, {"error": "used"})
            answer = _answer_form(entry, question.approval, responses)
        elif step.question == token:
            questions.close(entry, {"responses": responses})
    return Resumed(step, answer, question.answer is None)
