"""Undoing steps for an operator: putting each compensation in the outbox, and waiting for a proxy to send it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import anyio

from onceward.lifecycle import compensation, takeover
from onceward.policy.callers import Operator
from onceward.policy.config.resolved import Rollback
from onceward.policy.refusals import Refusal
from onceward.policy.rollback import PlannedCall
from onceward.policy.step import Step
from onceward.reports import approval_view, operator_text
from onceward.store import redaction
from onceward.store.store import Store
from onceward.store.tables import outbox, steps
from onceward.store.tx import Tx

Rules = Callable[[Tx, Step], Rollback | None]
"""Gives a step's `rollback` as the configuration has it now, or None if the step's stored contract should be used."""


class _Progress(NamedTuple):
    outcome: Step | Refusal
    """The compensation's step if it is confirmed, or else why the undo has not happened."""
    settled: bool
    """Waiting longer would change nothing."""


def plan(tx: Tx, wanted: Sequence[Step], rules: Rules) -> tuple[list[tuple[Step, PlannedCall]], Refusal | None]:
    """Pair each step with the call that undoes it. Stop at the first that cannot be undone, and return why not."""
    calls: list[tuple[Step, PlannedCall]] = []
    for step in wanted:
        call = approval_view.compensation(tx, step, rules(tx, step))
        if isinstance(call, Refusal):
            return calls, call
        calls.append((step, call))
    return calls, None


async def undo(store: Store, step: Step, operator: Operator, rules: Rules, max_wait: float) -> Step | Refusal:
    """Ask for a step to be undone. Return the compensation's step if it is confirmed within `max_wait` seconds."""
    rule = await store.read(rules, step)
    message_id = await store.write(compensation.request, step.id, operator, rule)
    if isinstance(message_id, Refusal):
        return message_id
    progress = await store.read(_progress, message_id, step)
    with anyio.move_on_after(max_wait):
        while not progress.settled:
            await store.changed()
            await takeover.recover_if_needed(store)
            progress = await store.read(_progress, message_id, step)
    return progress.outcome


def _progress(tx: Tx, message_id: str, original: Step) -> _Progress:
    message = outbox.get(tx, message_id)
    undo_step = None
    if message and message.state == "delivered":
        undo_step = steps.get(tx, message.step or "")
    if undo_step is None:
        return _progress_in_outbox(tx, message, original)
    if undo_step.state == "confirmed":
        return _Progress(undo_step, settled=True)
    detail = f" ({redaction.redactor(tx, undo_step)(undo_step.detail)})" if undo_step.detail else ""
    reason = (
        f"step {original.id} is not undone: its compensation, step {undo_step.id}, "
        f"stands at `{operator_text.status(undo_step)}`{detail}"
    )
    waits_for_someone = undo_step.inbox not in (None, "recovering")
    return _Progress(Refusal(undo_step.code, reason), settled=undo_step.final or waits_for_someone)


def _progress_in_outbox(tx: Tx, message: outbox.OutboxMessage | None, original: Step) -> _Progress:
    """Say why a compensation has not become a step."""
    subject = f"the compensation of step {original.id}"
    error = redaction.redactor(tx, original)(message.error) if message else None
    if message is None or message.state == "dead":
        return _Progress(Refusal("unavailable", f"{subject} was refused: {error}"), settled=True)
    state = f"is held up: {error}" if error else "has not been taken up"
    reason = f"{subject} {state}. It stays in the outbox, and a proxy with that server and target will send it"
    return _Progress(Refusal("unavailable", reason), settled=False)
