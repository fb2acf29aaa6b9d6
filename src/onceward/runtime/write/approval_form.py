"""What a client shows its user about a step that awaits approval."""

from onceward.common.values import Json, shown, visible
from onceward.policy import rollback
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.conversations import may_see_neighbours
from onceward.policy.step import Step
from onceward.store import redaction
from onceward.store.tables import contracts, payloads, steps
from onceward.store.tx import Tx

_SCHEMA = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve and send", "default": False}},
    "required": ["approve"],
}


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
    user_may_decide = not step.role and "client" in contract.approval_via
    if shows_forms and user_may_decide:
        params = _form(tx, step, caller, contract)
    elif "url" in modes and console_url and "console" in contract.approval_via:
        message = f"{visible(step.tool)} on {step.server} awaits approval. Opening the link approves nothing."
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
    others = steps.pending_for_same_person(tx, step) if may_see_neighbours(caller, step) else []
    for other in others:
        arguments = shown(redaction.arguments(tx, other), 300)
        lines.append(f"Also pending, perhaps an earlier version: step {other.id} {arguments}")
    return {"mode": "form", "message": "\n".join(lines), "requestedSchema": _SCHEMA}
