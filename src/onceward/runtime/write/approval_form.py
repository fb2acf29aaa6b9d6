"""What a client shows its user about a step that awaits approval."""

from onceward.common.values import Json, shown, visible
from onceward.lifecycle import approvals
from onceward.policy import approval_needs, rollback
from onceward.policy.approval_needs import Signoff
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.conversations import may_see_neighbours
from onceward.policy.step import Step
from onceward.store import redaction
from onceward.store.tables import contracts, payloads, steps
from onceward.store.tx import Tx


def build(tx: Tx, step: Step, caller: Caller, capabilities: Json, console_url: str | None) -> Json | None:
    """Return the `inputRequests` that ask for a step's approval, or None if this client cannot be asked.

    The client gets a form if its own user may decide. Otherwise it gets the address of the step in the console.
    """
    modes = capabilities.get("elicitation")
    if not isinstance(modes, dict):
        return None
    contract = contracts.of(tx, step)
    # In MCP, an `elicitation` capability that names no mode means forms.
    shows_forms = "form" in modes or "url" not in modes
    user = approvals.client_user(step)
    user_may_decide = not (approvals.forbidden(tx, step, user) or approvals.cannot_add_approval(step, user))
    console_may_decide = any("console" in (need.via or contract.approval_via) for need in step.needs)
    if shows_forms and user_may_decide:
        params = _form(tx, step, caller, contract)
    elif "url" in modes and console_url and console_may_decide:
        message = f"{visible(step.tool)} on {step.server} awaits approval by {step.still_needed}."
        message += " Opening the link approves nothing."
        params = {"mode": "url", "message": message, "url": console_url}
    else:
        return None
    return {"approval": {"method": "elicitation/create", "params": params}}


def _form(tx: Tx, step: Step, caller: Caller, contract: ResolvedContract) -> Json:
    caller_key = f", caller's key {step.caller_key}" if step.caller_key else ""
    intent = payloads.intent(tx, step)
    lines = [
        f"Approve {visible(step.tool)} on {step.server}? Exactly this will be sent, once:",
        shown(intent.arguments, indent=2),
        f"Target: {visible(intent.target)}",
        f"Why you are asked: {step.detail}",
        f"Risk: {step.risk}. {visible(rollback.describe(contract.rollback))}",
        f"Step {step.id}, key {step.key}{caller_key}",
    ]
    if step.signoffs:
        lines.append(f"Approved so far by: {', '.join(signoff.by for signoff in step.signoffs)}")
    needed_after = approval_needs.in_words(step.needs, [*step.signoffs, Signoff(step.requester, "client")])
    if needed_after:
        lines.append(f"After your approval it still needs {needed_after}, and is not sent until then.")
    others = steps.pending_for_same_person(tx, step) if may_see_neighbours(caller, step) else []
    for other in others:
        arguments = shown(redaction.arguments(tx, other), 300)
        lines.append(f"Also pending, perhaps an earlier version: step {other.id} {arguments}")
    checkbox = {"type": "boolean", "title": "Approve" if needed_after else "Approve and send", "default": False}
    schema = {"type": "object", "properties": {"approve": checkbox}, "required": ["approve"]}
    return {"mode": "form", "message": "\n".join(lines), "requestedSchema": schema}
