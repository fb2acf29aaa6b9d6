"""Recording what became of an attempt. A reply is a fact, so it is recorded however late and whoever owns the step."""

from onceward.lifecycle import transitions
from onceward.lifecycle.change import StepChange
from onceward.policy import send_checks
from onceward.policy.hook_types import Stop
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.replies import Answered
from onceward.policy.step import DOUBTS, Step
from onceward.store.tables import steps
from onceward.store.tx import Tx

# Another process times an attempt out this long after its owner should have.
GRACE = 2.0


def record(
    tx: Tx, sent: Step, verdict: AttemptOutcome, reply: Answered | None, chance: float, tells: str | None = None
) -> None:
    """`sent` is the step as its attempt began.

    `tells` names a waiter that will answer with this reply if it is a success, which saves it a commit.
    """
    if (step := steps.latest(tx, sent)) is None:
        return
    with StepChange(tx, step) as change:
        conclude(change, sent.attempts, verdict, reply, chance)
        if tells and tells in step.waiters.split() and step.confirmed_attempt == sent.attempts:
            step.drop_waiter(tells)
            step.caller_answered, step.outcome_seen_at = 1, tx.now


def extend(tx: Tx, step_id: str, attempt: int, seconds: float) -> None:
    """Progress has put off an attempt's timeout."""
    step = steps.get(tx, step_id)
    if step and step.state == "dispatched" and step.attempts == attempt:
        with StepChange(tx, step):
            step.due = tx.now + seconds + GRACE


def unsend(change: StepChange, reason: str) -> None:
    """Give up a claim, or an attempt, for which nothing was sent."""
    if change.step.state == "dispatched":
        conclude(change, change.step.attempts, AttemptOutcome("retryable_failure", reason, never_sent=True), None, 0)
    else:
        transitions.release_and_schedule(change, "send")


def conclude(change: StepChange, attempt: int, verdict: AttemptOutcome, reply: Answered | None, chance: float) -> None:
    step = change.step
    awaited = step.state == "dispatched" and step.attempts == attempt
    event: dict[str, object] = {
        "attempt": attempt,
        "outcome": verdict.outcome,
        "detail": verdict.detail,
        "late": None if awaited else True,
    }
    if verdict.outcome == "success":
        _succeeded(change, attempt, verdict, reply, event)
        return
    if not awaited and not _still_matters(change, attempt, verdict, reply):
        if reply:
            change.note("tool_execution", **event)
        return

    change.note("tool_execution", **event)
    in_flight = step.state == "dispatched" and not awaited
    if not in_flight:
        step.outcome, step.detail = verdict.outcome, verdict.detail
        step.external_id = verdict.external_id or step.external_id
        if reply:
            _keep(change, reply)
        elif attempt > 1:
            steps.keep(change.tx, "ow_results", step, {})
    if verdict.outcome in DOUBTS:
        # An answer proves that the send is over. Without one, a stalled owner may yet send until its send-by time.
        step.settle_from = change.tx.now if reply else max(change.tx.now, step.send_by or 0)
        transitions.mark_in_doubt(change, attempt, grave=verdict.grave)
        if not in_flight:
            _doubted(change, verdict, chance)
        return

    step.unsent_attempts += verdict.never_sent
    stop: Stop | None = Stop(verdict.outcome, verdict.detail or "")
    if not awaited:
        step.doubt = None
        if verdict.outcome == "retryable_failure":
            transitions.handle_absent(change, chance)
            return
    elif verdict.outcome == "retryable_failure" and send_checks.retryable(change.contract, verdict):
        stop = transitions.schedule_retry(change, "backoff", chance, verdict)
    if stop:
        transitions.fail(change, stop)


def _still_matters(change: StepChange, attempt: int, verdict: AttemptOutcome, reply: Answered | None) -> bool:
    """Whether a late reply that is no success changes anything."""
    step = change.step
    if verdict.outcome in DOUBTS:
        # The write was in flight until now, so an earlier finding of absence was premature.
        return (
            reply is not None
            and step.doubt_attempt > 0
            and step.effect not in ("applied", "partial")
            and not step.confirmed_attempt
        )
    only_doubt = step.doubt_attempt == attempt == step.attempts
    return only_doubt and step.state == "needs_reconciliation" and step.reason in ("unknown", "absent")


def _doubted(change: StepChange, verdict: AttemptOutcome, chance: float) -> None:
    if verdict.outcome == "partial_side_effect":
        transitions.handle_partial(change)
        return
    transitions.start_reconciliation(change)
    if send_checks.honoured(change.step, change.contract, change.tx.now):
        transitions.schedule_retry(change, "resend", chance)


def _succeeded(
    change: StepChange, attempt: int, verdict: AttemptOutcome, reply: Answered | None, event: dict[str, object]
) -> None:
    step = change.step
    if step.confirmed_attempt == attempt:
        return
    if step.confirmed_attempt or step.reason == "undone":
        change.note("tool_execution", **event)
        if step.confirmed_attempt and not send_checks.honoured(
            step, change.contract, (step.send_by or 0) - send_checks.send_window(change.contract)
        ):
            transitions.record_duplicate(change, step.duplicates + 1, attempts=[step.confirmed_attempt, attempt])
        return
    step.confirmed_attempt, step.outcome = attempt, "success"
    step.external_id = verdict.external_id or step.external_id
    if reply:
        _keep(change, reply)
    if step.state == "confirmed":
        step.reason = "answered"
        change.note("tool_execution", **event)
    else:
        transitions.confirm(change, "answered", "tool_execution", external_id=step.external_id, **event)


def _keep(change: StepChange, reply: Answered) -> None:
    steps.keep(
        change.tx,
        "ow_results",
        change.step,
        {"error": reply.error} if reply.result is None else {"result": reply.result},
    )
