"""The approval form that a client shows to its user."""

from onceward.policy import rollback
from onceward.policy.steps import Step
from onceward.policy.values import Json, shown, visible
from onceward.store import steps, waiters
from onceward.store.tx import Tx

_SCHEMA = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve and send", "default": False}},
    "required": ["approve"],
}


def can_show(capabilities: Json) -> bool:
    """A bare `elicitation` capability means forms."""
    modes = capabilities.get("elicitation")
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def build(tx: Tx, step: Step) -> Json | None:
    """The `inputRequests` that ask for a step's approval, or None if its own caller may not give that."""
    terms = steps.terms(tx, step)
    if step.role or "client" not in terms.approval_via:
        return None
    lines = [
        f"Approve {visible(step.tool)} on {step.server}? Exactly this will be sent, once:",
        shown(steps.intent(tx, step).arguments, indent=2),
        f"Why you are asked: {step.detail}",
        f"Risk: {step.risk}. {visible(rollback.describe(terms.contract.rollback))}",
        f"Step {step.id}, key {step.key}" + (f", caller's key {step.caller_key}" if step.caller_key else ""),
        *(
            f"Also pending, perhaps an earlier version: step {other.id} {shown(steps.intent(tx, other).arguments, 300)}"
            for other in waiters.pending_beside(tx, step)
        ),
    ]
    params = {"mode": "form", "message": "\n".join(lines), "requestedSchema": _SCHEMA}
    return {"approval": {"method": "elicitation/create", "params": params}}
