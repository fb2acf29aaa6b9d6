"""Steps that this process cannot read, because a later release wrote them or the ledger is damaged.

Such a step is never sent or looked up here. It keeps its task, so that a process which can read it carries it on.
"""

from onceward.lifecycle import runs, transitions
from onceward.lifecycle.change import StepChange
from onceward.policy.intent import Intent
from onceward.policy.step import Step
from onceward.store.tables import contracts, payloads
from onceward.store.tables import runs as run_table
from onceward.store.tx import Tx

RECHECK = 60
"""After this many seconds a step that was set aside falls due again."""


def why(tx: Tx, step: Step, intent: Intent | None = None) -> str | None:
    """Say why the step cannot be read, or return None if it can. Give its `intent` if that has been read already."""
    intent = intent or payloads.intent(tx, step)
    if reason := contracts.of(tx, step).unreadable or intent.unreadable:
        return reason
    if intent.erased:
        return "its secrets have been erased from the ledger"
    # A run's limits can forbid a send, but never a lookup.
    root = run_table.get(tx, step.root) if step.root and step.task not in ("look", "verify") else None
    return runs.limits_of(root).unreadable if root else None


def set_aside(change: StepChange, reason: str) -> None:
    """Put off a due step's task, and show the step to a person."""
    step = change.step
    if step.task == "verify":
        # The step is confirmed, and this lookup would only have checked for a duplicate.
        transitions.release_and_schedule(change)
        return
    if step.detail != reason:
        change.note("step_unreadable", problem=reason)
        step.detail = reason
    step.escalated = 1
    transitions.release_and_schedule(change, step.task, RECHECK)
