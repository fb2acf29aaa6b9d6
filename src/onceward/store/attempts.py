"""Recording what became of an attempt. A reply is a fact, so it is recorded however late and whoever owns the step."""

from onceward.policy import guards
from onceward.policy.hooks import Stop
from onceward.policy.outcomes import Verdict
from onceward.policy.replies import Answered
from onceward.policy.steps import DOUBTS, Step
from onceward.store import endings, steps
from onceward.store.entry import Entry
from onceward.store.tx import Tx

# Another process times an attempt out this long after its owner should have.
GRACE = 2.0


def record(
    tx: Tx, sent: Step, verdict: Verdict, reply: Answered | None, chance: float, tells: str | None = None
) -> None:
    """`sent` is the step as its attempt began.

    `tells` names a waiter that will answer with this reply if it is a success, which saves it a commit.
    """
    if (step := steps.latest(tx, sent)) is None:
        return
    with Entry(tx, step) as entry:
        conclude(entry, sent.attempts, verdict, reply, chance)
        if tells and tells in step.waiters.split() and step.landed == sent.attempts:
            step.drop_waiter(tells)
            step.told, step.seen_at = 1, tx.now


def extend(tx: Tx, step_id: str, attempt: int, seconds: float) -> None:
    """Progress has put off an attempt's timeout."""
    step = steps.get(tx, step_id)
    if step and step.state == "dispatched" and step.attempts == attempt:
        with Entry(tx, step):
            step.due = tx.now + seconds + GRACE


def unsend(entry: Entry, reason: str) -> None:
    """Give up a claim, or an attempt, for which nothing was sent."""
    if entry.step.state == "dispatched":
        conclude(entry, entry.step.attempts, Verdict("retryable_failure", reason, never_sent=True), None, 0)
    else:
        endings.rest(entry, "send")


def conclude(entry: Entry, attempt: int, verdict: Verdict, reply: Answered | None, chance: float) -> None:
    step = entry.step
    awaited = step.state == "dispatched" and step.attempts == attempt
    event: dict[str, object] = {
        "attempt": attempt,
        "outcome": verdict.outcome,
        "detail": verdict.detail,
        "late": None if awaited else True,
    }
    if verdict.outcome == "success":
        _succeeded(entry, attempt, verdict, reply, event)
        return
    if not awaited and not _still_matters(entry, attempt, verdict, reply):
        if reply:
            entry.note("tool_execution", **event)
        return

    entry.note("tool_execution", **event)
    in_flight = step.state == "dispatched" and not awaited
    if not in_flight:
        step.outcome, step.detail = verdict.outcome, verdict.detail
        step.external_id = verdict.external_id or step.external_id
        if reply:
            _keep(entry, reply)
        elif attempt > 1:
            steps.keep(entry.tx, "ow_results", step, {})
    if verdict.outcome in DOUBTS:
        # An answer proves that the send is over. Without one, a stalled owner may yet send until its send-by time.
        step.settle_from = entry.tx.now if reply else max(entry.tx.now, step.send_by or 0)
        endings.doubt(entry, attempt, grave=verdict.grave)
        if not in_flight:
            _doubted(entry, verdict, chance)
        return

    step.unsent += verdict.never_sent
    stop: Stop | None = Stop(verdict.outcome, verdict.detail or "")
    if not awaited:
        step.doubt = None
        if verdict.outcome == "retryable_failure":
            endings.absent(entry, chance)
            return
    elif verdict.outcome == "retryable_failure" and guards.retryable(entry.terms, verdict):
        stop = endings.retry(entry, "backoff", chance, verdict)
    if stop:
        endings.fail(entry, stop)


def _still_matters(entry: Entry, attempt: int, verdict: Verdict, reply: Answered | None) -> bool:
    """Whether a late reply that is no success changes anything."""
    step = entry.step
    if verdict.outcome in DOUBTS:
        # The write was in flight until now, so an earlier finding of absence was premature.
        return reply is not None and step.doubted > 0 and step.effect not in ("applied", "partial") and not step.landed
    only_doubt = step.doubted == attempt == step.attempts
    return only_doubt and step.state == "needs_reconciliation" and step.reason in ("unknown", "absent")


def _doubted(entry: Entry, verdict: Verdict, chance: float) -> None:
    if verdict.outcome == "partial_side_effect":
        endings.partial(entry)
        return
    endings.reconcile(entry)
    if guards.honoured(entry.step, entry.terms, entry.tx.now):
        endings.retry(entry, "resend", chance)


def _succeeded(entry: Entry, attempt: int, verdict: Verdict, reply: Answered | None, event: dict[str, object]) -> None:
    step = entry.step
    if step.landed == attempt:
        return
    if step.landed or step.reason == "undone":
        entry.note("tool_execution", **event)
        if step.landed and not guards.honoured(
            step, entry.terms, (step.send_by or 0) - guards.send_window(entry.terms)
        ):
            endings.duplicate(entry, step.duplicates + 1, attempts=[step.landed, attempt])
        return
    step.landed, step.outcome = attempt, "success"
    step.external_id = verdict.external_id or step.external_id
    if reply:
        _keep(entry, reply)
    if step.state == "confirmed":
        step.reason = "answered"
        entry.note("tool_execution", **event)
    else:
        endings.confirm(entry, "answered", "tool_execution", external_id=step.external_id, **event)


def _keep(entry: Entry, reply: Answered) -> None:
    steps.keep(
        entry.tx, "ow_results", entry.step, {"error": reply.error} if reply.result is None else {"result": reply.result}
    )
