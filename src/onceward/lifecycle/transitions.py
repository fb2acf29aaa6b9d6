"""Where a step goes next. Every path that confirms, fails, doubts or retries a step ends in one of these."""

from onceward.lifecycle.change import StepChange
from onceward.policy import rollback, send_checks
from onceward.policy.expressions import ExpressionError, render
from onceward.policy.hook_types import SendContext, Stop
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.rate_window import backoff
from onceward.policy.step import FOLLOW_UP, FOREVER, Step, Task
from onceward.store.tables import outbox, slots, steps
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

# How long a write is taken to stay in flight where no contract says.
DEFAULT_SETTLE = 60


def release_and_schedule(change: StepChange, task: Task | None = None, after: float = 0) -> None:
    """Let go of the step, and leave what comes next to whichever worker gets there first."""
    step, now = change.step, change.tx.now
    step.owner = step.waiting_for_limit = step.question = None
    step.task, step.due = task, now + after if task else None
    if step.holds_slots:
        held_until = (step.settle_from or now) + settle_time(change) if step.doubt == "grave" else now
        step.holds_slots = int(slots.release(change.tx, step.id, step.route, keep_resource_until=held_until))


def settle_time(change: StepChange) -> float:
    settle = change.contract.reconcile.settle
    return DEFAULT_SETTLE if settle is None else settle


def block_repeats_for(change: StepChange, seconds: float) -> None:
    """Answer the same call with this step's ending for a while."""
    change.step.blocks_repeats_until = min(change.tx.now + seconds, FOREVER)
    if seconds < FOREVER:
        release_and_schedule(change, "release", seconds)


def confirm(change: StepChange, reason: str, event: str, /, **data: object) -> None:
    step, tx = change.step, change.tx
    reopened = step.state == "failed"
    step.doubt = step.blocks_repeats_until = step.detail = step.outcome_seen_at = None
    step.dismissed = 0
    change.move("confirm", reason, event, **data)
    tx.tally(step.tenant, "confirmed")
    resent = (step.doubt_attempt and step.attempts > 1) or not step.key.startswith(step.id)
    if resent and change.contract.reconcile.lookups:
        step.lookup_count = 0
        release_and_schedule(change, "verify", settle_time(change))
    else:
        release_and_schedule(change)
    if (reopened or step.repeat_notice_given) and change.contract.repeat != "run":
        _meet_successors(change)
    mark_compensated(tx, step)


def mark_compensated(tx: Tx, step: Step) -> None:
    """A step has taken effect. If it is a compensation, what it undoes is undone."""
    if step.undoes and (undone := steps.get(tx, step.undoes)) and undone.effect in ("applied", "partial"):
        with StepChange(tx, undone) as other:
            undone.doubt = None
            other.move("undo", "undone", "compensation_confirmed", compensation=step.id)
            release_and_schedule(other)


def _meet_successors(change: StepChange) -> None:
    """The same call was let through while this step was thought to have had no effect."""
    step = change.step
    for later in STEPS.select(
        change.tx, "WHERE call_hash = ? AND seq > ? ORDER BY seq LIMIT 20", step.call_hash, step.seq
    ):
        if later.left_no_effect or not (later.key == step.key or step.repeat_notice_given):
            continue
        if later.state in ("planned", "approved") and not later.doubt:
            with StepChange(change.tx, later) as other:
                fail(other, Stop("replaced", f"the same call, step {step.id}, turned out to have taken effect"))
        elif (
            not send_checks.honoured(step, change.contract, later.first_sent or change.tx.now) or later.key != step.key
        ):
            record_duplicate(change, 1, successor=later.id)


def fail(change: StepChange, stop: Stop, event: str = "step_failed", /, **data: object) -> None:
    """End a step that had no effect. One with an earlier attempt in doubt goes back to reconciliation instead."""
    step, contract = change.step, change.contract
    if step.doubt:
        change.note("resend_stopped", reason=stop.reason, detail=stop.detail)
        start_reconciliation(change)
        return
    step.detail = stop.detail
    step.dismissed = 0
    change.move("fail", stop.reason, event, detail=stop.detail, **data)
    change.tx.tally(step.tenant, "failed")
    release_and_schedule(change)
    if stop.reason == "retries_exhausted":
        cooldown = contract.retry.cooldown
        block_repeats_for(change, FOREVER if cooldown is None else cooldown)
        change.announce("escalated")


def mark_in_doubt(change: StepChange, attempt: int, *, grave: bool) -> None:
    """Mark an attempt's effect as unknown. The caller then moves the step."""
    step = change.step
    if not step.doubt:
        step.doubt_attempt = attempt
        change.tx.tally(step.tenant, "doubted")
    step.doubt = "grave" if grave or step.doubt == "grave" else "mild"
    step.blocks_repeats_until = step.outcome_seen_at = None
    step.dismissed = 0


def start_reconciliation(change: StepChange) -> None:
    step = change.step
    step.lookup_count = step.escalated = 0
    change.move("doubt", "unknown", "reconciliation_started", doubt=step.doubt, lookup_key=step.key)
    release_and_schedule(change, "look" if change.contract.reconcile.lookups else None)


def schedule_retry(
    change: StepChange, reason: str, chance: float, verdict: AttemptOutcome | None = None
) -> Stop | None:
    """Schedule another attempt, or return the guard's answer that forbids one."""
    step, contract = change.step, change.contract
    delay = backoff(contract.retry, step.attempts, chance, verdict.retry_after if verdict else None)
    planned = STEPS.copy(step)
    planned.reason = reason
    if stop := send_checks.first_stop(send_checks.ON_RETRY, SendContext(planned, contract, change.tx.now + delay)):
        return Stop(stop.reason, f"{stop.detail} ({step.detail})") if verdict and step.detail else stop
    step.escalated = 0
    change.move("retry", reason, "retry_scheduled", delay=round(delay, 3))
    release_and_schedule(change, "send", delay)
    return None


def handle_absent(change: StepChange, chance: float) -> None:
    """The write is shown to have had no effect after all."""
    change.step.doubt = None
    again = send_checks.retryable(change.contract) and not change.step.dismissed
    stop = schedule_retry(change, "absent", chance) if again else Stop("absent", "the write did not arrive")
    if stop:
        fail(change, stop)


def drop_if_unwanted(change: StepChange) -> None:
    step = change.step
    if step.state == "approved" and (
        stop := send_checks.still_wanted(SendContext(step, change.contract, change.tx.now))
    ):
        fail(change, stop)


def handle_partial(change: StepChange) -> None:
    """Hand a partial effect to its compensation or its follow-up, and to a person until it is undone."""
    step, tx, contract = change.step, change.tx, change.contract
    change.move("doubt", "partial", "partial_effect", detail=step.detail)
    release_and_schedule(change)
    undo = rollback.compensation(step, contract.rollback, _effect(change), tx.now)
    if isinstance(undo, str):
        request_follow_up(change, no_compensation=undo)
    else:
        review = contract.rollback.requires_human_review
        change.note("compensation_requested", outbox=outbox.post_undo(tx, step, undo, review=review))


def request_follow_up(change: StepChange, **data: object) -> None:
    step, task = change.step, change.contract.follow_up
    if task:
        try:
            call = rollback.PlannedCall(task.tool, render(task.arguments, _effect(change)))
            data["outbox"] = outbox.post_call(change.tx, step, call, key=FOLLOW_UP + step.id)
        except ExpressionError as error:
            data["error"] = str(error)
    change.note("follow_up_requested", **data)
    change.announce("follow_up")


def record_duplicate(change: StepChange, extra: int, **data: object) -> None:
    """Record that the downstream holds `extra` more effects than it should."""
    step = change.step
    if extra > step.duplicates:
        step.duplicates, step.dismissed = extra, 0
        change.note("duplicate_detected", extra=extra, **data)
        change.tx.tally(step.tenant, "duplicates")
        change.announce("duplicate_detected")


def still_claimed(tx: Tx, held: Step) -> Step | None:
    """The step as it is now, if the claim that `held` was taken under still stands."""
    step = steps.get(tx, held.id)
    return step if step and has_same_claim(step, held) else None


def has_same_claim(step: Step, held: Step) -> bool:
    return step.owner == held.owner and step.fence == held.fence and step.task == held.task


def _effect(change: StepChange) -> dict[str, object]:
    tx, step = change.tx, change.step
    return rollback.effect_variables(step, steps.intent(tx, step), steps.reply_variables(tx, step))
