"""Recording which calls wait for a step, and what their caller has been told.

The repeat rules rest on this record: a call is more likely to be a retry if its caller never got the earlier answer.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from onceward.common.values import Json
from onceward.lifecycle import attempts, budgets, elicitations, transitions
from onceward.lifecycle.change import StepChange
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.redaction import hide_secrets
from onceward.policy.refusals import Stop
from onceward.policy.replies import Answered
from onceward.policy.step import Step, waiter_name
from onceward.store import redaction
from onceward.store.tables import clients, contracts, payloads, steps
from onceward.store.tx import Tx

MAX_WAITERS = 1000
"""Each waiter makes every change to its step cost more, so their number is bounded."""


class StepReport(NamedTuple):
    """Everything that an answer about a step is made from."""

    step: Step
    now: float
    reply: Answered | None = None
    """The server's stored reply."""
    attached: Json = {}
    """`{"match": ...}` if a lookup's finding stands in for the reply."""
    also_pending: Sequence[str] = ()
    """The ids of the caller's other steps that await approval on this tool."""
    may_be_woken_early: bool = False
    """The step waits for its turn, which may come long before its `due` time."""
    contract: ResolvedContract | None = None
    """None if the ledger could not be read."""
    redact: Callable[[Any], Any] = hide_secrets
    """Hides the step's secrets in whatever a notice quotes."""


def report(tx: Tx, step: Step, *, to_quote: bool = False) -> StepReport:
    """With `to_quote`, a notice will quote the step's arguments and result. Otherwise it quotes at most its detail."""
    contract = contracts.of(tx, step)
    redact = redaction.redactor(tx, step) if to_quote or step.detail else hide_secrets
    if step.state == "planned":
        also_pending = [other.id for other in steps.pending_for_same_person(tx, step)]
        return StepReport(step, tx.now, also_pending=also_pending, contract=contract, redact=redact)
    reply = payloads.reply(tx, step)
    attached = {} if reply else payloads.match(tx, step)
    return StepReport(
        step,
        tx.now,
        reply,
        attached,
        may_be_woken_early=budgets.may_be_woken_early(tx, step),
        contract=contract,
        redact=redact,
    )


def add(step: Step, waiter_id: str) -> None:
    """Add a waiter if there is room. A call that finds none is answered at once with the step as it stands."""
    if len(step.waiters.split()) < MAX_WAITERS:
        step.waiters = f"{step.waiters} {waiter_id}".strip()


def join(tx: Tx, caller: Caller, step_id: str, waiter_id: str) -> Step | None:
    """Begin to wait for one of the caller's own steps."""
    if step := steps.owned(tx, caller, step_id):
        with StepChange(tx, step):
            add(step, waiter_id)
    return step


def record_answer(
    tx: Tx, step_id: str, waiter_id: str, *, replay: bool = False, slow_client: str | None = None
) -> StepReport | None:
    """Record that a waiter is about to answer its caller, and return what to answer with.

    `replay` says that the call repeats a step that had already ended. Only such an answer counts as a notice about
    repeating, because a caller that had to wait may have timed out as the one before it did. `slow_client` is as
    for `transitions.mark_answered`.
    """
    step = steps.get(tx, step_id)
    if step is None:
        return None
    with StepChange(tx, step) as change:
        step.drop_waiter(waiter_id)
        transitions.drop_if_unwanted(change)
        transitions.mark_answered(change, slow_client)
        if replay and step.state == "confirmed":
            step.repeat_notice_given = 1
            change.note("result_replayed")
        elif step.state == "needs_reconciliation" and change.contract.is_harmless:
            # The answer says that the call may be sent again, so its repeat will be a new step.
            step.repeat_notice_given = 1
    return report(tx, step)


def note_long_wait(tx: Tx, step_id: str, client: str) -> None:
    """A client has waited so long that it may have given up in silence, and may now retry in other words."""
    step = steps.get(tx, step_id)
    if step and not step.final and not clients.cancels(tx, step, client):
        with StepChange(tx, step):
            step.answer_may_be_lost = 1


def leave(tx: Tx, waiter_id: str, step_id: str | None, *, stopped: bool = False) -> Step | None:
    """Record that a waiter's caller has gone without an answer.

    With no `step_id`, it left before it learned the verdict of its admission, so it has sent nothing. `stopped` says
    that a person pressed Stop.
    """
    step = steps.get(tx, step_id) if step_id else steps.with_waiter(tx, waiter_id)
    if step is None:
        return None
    with StepChange(tx, step) as change:
        if not step.has_waiter(waiter_id):
            # An answer was recorded for this waiter, and never went out.
            step.caller_answered = step.repeat_notice_given = step.answer_may_be_lost = 0
            step.outcome_seen_at = None
        change.note("caller_left")
        step.drop_waiter(waiter_id)
        if step_id is None and _was_to_send(tx, step, waiter_id):
            attempts.unsend(change, "its caller left first")
        if stopped and step.state == "approved" and not (step.waiters or step.outlives_caller):
            transitions.fail(change, Stop("dropped", "its caller stopped it before it was sent"))
        after_losing_a_waiter(change)
    return step


def _was_to_send(tx: Tx, step: Step, waiter_id: str) -> bool:
    """Whether this waiter's own admission created and claimed the step, so that nobody else will send it."""
    created_it = waiter_id == waiter_name(tx.process, step.id)
    has_first_claim = step.owner == tx.process and step.fence == 1
    return created_it and has_first_claim and not (step.outlives_caller or step.approval)


def after_losing_a_waiter(change: StepChange) -> None:
    if change.step.question and not change.step.waiters:
        elicitations.close(change, {"error": "the caller left"})
    transitions.drop_if_unwanted(change)
