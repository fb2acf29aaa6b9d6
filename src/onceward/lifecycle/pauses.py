"""An operator's pause on the writes of a tool, a server or a tenant."""

from onceward.common.values import visible
from onceward.policy.callers import Operator
from onceward.policy.config.patterns import matches
from onceward.policy.refusals import Refusal
from onceward.policy.step import Step
from onceward.store.tables import pauses
from onceward.store.tables.pauses import Pausable, Pause
from onceward.store.tables.steps import limit_queue
from onceward.store.tx import Tx

PAUSE_LIMIT = "pause"
"""A paused step queues under this name, as if for a limit."""


def pause(tx: Tx, kind: Pausable, name: str, operator: Operator, note: str = "") -> None:
    tenant = operator.tenant or ""
    pauses.add(tx, Pause(kind, visible(name), tenant, visible(operator.name), visible(note, 300) or None, tx.now))


def resume(tx: Tx, kind: Pausable, name: str, operator: Operator) -> bool:
    """Lift a pause, and return whether there was one."""
    lifted = pauses.remove(tx, kind, visible(name), operator.tenant or "")
    limit_queue.wake_all(tx, PAUSE_LIMIT)
    return lifted


def refusal(tx: Tx, step: Step) -> Refusal | None:
    """Say which pause holds this step back, if any does."""
    for found in pauses.current(tx):
        if _applies(found, step):
            note = f" ({found.note})" if found.note else ""
            reason = f"an operator has paused writes for {found.kind} {found.name}{note}"
            return Refusal("unavailable", reason, limit=PAUSE_LIMIT)
    return None


def _applies(found: Pause, step: Step) -> bool:
    if found.tenant not in ("", step.tenant):
        return False
    if found.kind == "tool":
        return matches(found.name, step.server, step.tool)
    return found.name == (step.server if found.kind == "server" else step.tenant)
