"""What a client shows its user about a step that awaits approval."""

from onceward.common.values import Json, shown, visible
from onceward.lifecycle import waiters
from onceward.policy import rollback
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.step import Step
from onceward.store.tables import steps
from onceward.store.tx import Tx

_SCHEMA = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve and send", "default": False}},
    "required": ["approve"],
}


def build(tx: Tx, step: Step, capabilities: Json, link: str | None) -> Json | None:
    """The `inputRequests` that ask for a step's approval: a form if its caller may decide, or else a link to open."""
    contract, modes = steps.contract_of(tx, step), capabilities.get("elicitation")
    if not isinstance(modes, dict):
        return None
    # A bare `elicitation` capability means forms.
    if ("form" in modes or "url" not in modes) and not step.role and "client" in contract.approval_via:
        params = _form(tx, step, contract)
    elif "url" in modes and link and "console" in contract.approval_via:
        message = f"{visible(step.tool)} on {step.server} awaits approval. Opening the link approves nothing."
        params = {"mode": "url", "message": message, "url": link}
    else:
        return None
    return {"approval": {"method": "elicitation/create", "params": params}}


def _form(tx: Tx, step: Step, contract: ResolvedContract) -> Json:
    lines = [
        f"Approve {visible(step.tool)} on {step.server}? Exactly this will be sent, once:",
        shown(steps.intent(tx, step).arguments, indent=2),
        f"Why you are asked: {step.detail}",
        f"Risk: {step.risk}. {visible(rollback.describe(contract.rollback))}",
        f"Step {step.id}, key {step.key}" + (f", caller's key {step.caller_key}" if step.caller_key else ""),
        *(
            f"Also pending, perhaps an earlier version: step {other.id} {shown(steps.intent(tx, other).arguments, 300)}"
            for other in waiters.pending_beside(tx, step)
        ),
    ]
    return {"mode": "form", "message": "\n".join(lines), "requestedSchema": _SCHEMA}
