"""Undoing steps on an operator's word, and waiting to see each compensation through."""

from collections.abc import Callable, Sequence

import anyio

from onceward.lifecycle import compensation, takeover
from onceward.policy.callers import Operator
from onceward.policy.config.resolved import Rollback
from onceward.policy.rollback import PlannedCall
from onceward.policy.step import Refusal, Step
from onceward.reports import approval_view, operator_text
from onceward.store import redaction
from onceward.store.store import Store
from onceward.store.tables import outbox, steps
from onceward.store.tx import Tx

Rules = Callable[[Tx, Step], Rollback | None]
"""Today's rule for a step, where the configuration is at hand."""


def plan(tx: Tx, wanted: Sequence[Step], rules: Rules) -> tuple[list[tuple[Step, PlannedCall]], Refusal | None]:
    """The compensations of these steps in order, up to the first that has none, and why that has none."""
    calls: list[tuple[Step, PlannedCall]] = []
    for step in wanted:
        if isinstance(call := approval_view.compensation(tx, step, rules(tx, step)), Refusal):
            return calls, call
        calls.append((step, call))
    return calls, None


async def undo(store: Store, step: Step, operator: Operator, rules: Rules, patience: float) -> Step | Refusal:
    """Returns the compensation once it is confirmed."""
    posted = await store.write(compensation.request, step.id, operator, await store.read(rules, step))
    if isinstance(posted, Refusal):
        return posted
    outcome, settled = await store.read(_standing, posted, step)
    with anyio.move_on_after(patience):
        while not settled:
            await store.changed()
            await takeover.recover_if_needed(store)
            outcome, settled = await store.read(_standing, posted, step)
    return outcome


def _standing(tx: Tx, posted: str, undone: Step) -> tuple[Step | Refusal, bool]:
    """How a compensation stands, and whether waiting would change nothing."""
    letter = outbox.get(tx, posted)
    step = steps.get(tx, letter.step or "") if letter and letter.state == "delivered" else None
    if step is None:
        dead, error = letter is None or letter.state == "dead", letter and redaction.redactor(tx, undone)(letter.error)
        why = f"was refused: {error}" if dead else f"is held up: {error}" if error else "has not been taken up"
        later = "" if dead else ". It stays in the outbox, and a proxy with that server and target will send it"
        return Refusal("unavailable", f"the compensation of step {undone.id} {why}{later}"), dead
    if step.state == "confirmed":
        return step, True
    detail = f" ({redaction.redactor(tx, step)(step.detail)})" if step.detail else ""
    reason = (
        f"step {undone.id} is not undone: its compensation, step {step.id}, "
        f"stands at `{operator_text.status(step)}`{detail}"
    )
    return Refusal(step.code, reason), step.final or step.inbox not in (None, "recovering")
