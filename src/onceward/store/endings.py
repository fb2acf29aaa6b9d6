"""Where a step goes next. Every path that confirms, fails, doubts or retries a step ends in one of these."""

from onceward.policy import guards, rollback
from onceward.policy.budgets import backoff
from onceward.policy.expressions import ExpressionError, render
from onceward.policy.hooks import Standing, Stop
from onceward.policy.outcomes import Verdict
from onceward.policy.steps import FOLLOW_UP, FOREVER, Step, Task
from onceward.store import outbox, slots, steps
from onceward.store.entry import Entry
from onceward.store.steps import STEPS
from onceward.store.tx import Tx

# How long a write is taken to stay in flight where no contract says.
DEFAULT_SETTLE = 60


def rest(entry: Entry, task: Task | None = None, after: float = 0) -> None:
    """Let go of the step, and leave what comes next to whichever worker gets there first."""
    step, now = entry.step, entry.tx.now
    step.owner = step.blocked = step.question = None
    step.task, step.due = task, now + after if task else None
    if step.slots:
        held_until = (step.settle_from or now) + settle_time(entry) if step.doubt == "grave" else now
        step.slots = int(slots.release(entry.tx, step.id, step.route, keep_resource_until=held_until))


def settle_time(entry: Entry) -> float:
    settle = entry.terms.contract.reconcile.settle
    return DEFAULT_SETTLE if settle is None else settle


def hold(entry: Entry, seconds: float) -> None:
    """Answer the same call with this step's ending for a while."""
    entry.step.hold_until = min(entry.tx.now + seconds, FOREVER)
    if seconds < FOREVER:
        rest(entry, "release", seconds)


def confirm(entry: Entry, reason: str, event: str, /, **data: object) -> None:
    step, tx = entry.step, entry.tx
    reopened = step.state == "failed"
    step.doubt = step.hold_until = step.detail = step.seen_at = None
    step.closed = 0
    entry.move("confirm", reason, event, **data)
    tx.tally(step.tenant, "confirmed")
    resent = (step.doubted and step.attempts > 1) or not step.key.startswith(step.id)
    if resent and entry.terms.contract.reconcile.lookups:
        step.looks = 0
        rest(entry, "verify", settle_time(entry))
    else:
        rest(entry)
    if (reopened or step.warned) and entry.terms.repeat != "run":
        _meet_successors(entry)
    compensated(tx, step)


def compensated(tx: Tx, step: Step) -> None:
    """A step has taken effect. If it is a compensation, what it undoes is undone."""
    if step.undoes and (undone := steps.get(tx, step.undoes)) and undone.effect in ("applied", "partial"):
        with Entry(tx, undone) as other:
            undone.doubt = None
            other.move("undo", "undone", "compensation_confirmed", compensation=step.id)
            rest(other)


def _meet_successors(entry: Entry) -> None:
    """The same call was let through while this step was thought to have had no effect."""
    step = entry.step
    for later in STEPS.select(entry.tx, "WHERE twin = ? AND seq > ? ORDER BY seq LIMIT 20", step.twin, step.seq):
        if later.void or not (later.key == step.key or step.warned):
            continue
        if later.state in ("planned", "approved") and not later.doubt:
            with Entry(entry.tx, later) as other:
                fail(other, Stop("replaced", f"the same call, step {step.id}, turned out to have taken effect"))
        elif not guards.honoured(step, entry.terms, later.first_sent or entry.tx.now) or later.key != step.key:
            duplicate(entry, 1, successor=later.id)


def fail(entry: Entry, stop: Stop, event: str = "step_failed", /, **data: object) -> None:
    """End a step that had no effect. One with an earlier attempt in doubt goes back to reconciliation instead."""
    step, contract = entry.step, entry.terms.contract
    if step.doubt:
        entry.note("resend_stopped", reason=stop.reason, detail=stop.detail)
        reconcile(entry)
        return
    step.detail = stop.detail
    step.closed = 0
    entry.move("fail", stop.reason, event, detail=stop.detail, **data)
    entry.tx.tally(step.tenant, "failed")
    rest(entry)
    if stop.reason == "retries_exhausted":
        escalates = contract.stop_condition.on_retry_budget_exhausted == "escalate_with_trace"
        hold(entry, FOREVER if escalates else contract.retry.cooldown)
        entry.announce("escalated")


def doubt(entry: Entry, attempt: int, *, grave: bool) -> None:
    """Mark an attempt's effect as unknown. The caller then moves the step."""
    step = entry.step
    if not step.doubt:
        step.doubted = attempt
        entry.tx.tally(step.tenant, "doubted")
    step.doubt = "grave" if grave or step.doubt == "grave" else "mild"
    step.hold_until = step.seen_at = None
    step.closed = 0


def reconcile(entry: Entry) -> None:
    step = entry.step
    step.looks = step.escalated = 0
    entry.move("doubt", "unknown", "reconciliation_started", doubt=step.doubt, lookup_key=step.key)
    rest(entry, "look" if entry.terms.contract.reconcile.lookups else None)


def retry(entry: Entry, reason: str, chance: float, verdict: Verdict | None = None) -> Stop | None:
    """Schedule another attempt, or return the guard's answer that forbids one."""
    step, terms = entry.step, entry.terms
    delay = backoff(terms.contract.retry, step.attempts, chance, verdict.retry_after if verdict else None)
    planned = STEPS.copy(step)
    planned.reason = reason
    if stop := guards.first_stop(guards.ON_RETRY, Standing(planned, terms, entry.tx.now + delay)):
        return Stop(stop.reason, f"{stop.detail} ({step.detail})") if verdict and step.detail else stop
    step.escalated = 0
    entry.move("retry", reason, "retry_scheduled", delay=round(delay, 3))
    rest(entry, "send", delay)
    return None


def absent(entry: Entry, chance: float) -> None:
    """The write is shown to have had no effect after all."""
    entry.step.doubt = None
    again = guards.retryable(entry.terms) and not entry.step.closed
    stop = retry(entry, "absent", chance) if again else Stop("absent", "the write did not arrive")
    if stop:
        fail(entry, stop)


def drop_if_unwanted(entry: Entry) -> None:
    step = entry.step
    if step.state == "approved" and (stop := guards.still_wanted(Standing(step, entry.terms, entry.tx.now))):
        fail(entry, stop)


def partial(entry: Entry) -> None:
    """Hand a partial effect to its compensation or its follow-up, and to a person until it is undone."""
    step, tx, terms = entry.step, entry.tx, entry.terms
    entry.move("doubt", "partial", "partial_effect", detail=step.detail)
    rest(entry)
    undo = rollback.compensation(step, terms.contract.rollback, _effect(entry), tx.now)
    if isinstance(undo, str):
        follow_up(entry, no_compensation=undo)
    else:
        review = terms.contract.rollback.requires_human_review
        entry.note("compensation_requested", outbox=outbox.post_undo(tx, step, undo, review=review))


def follow_up(entry: Entry, **data: object) -> None:
    step, task = entry.step, entry.terms.contract.follow_up
    if task:
        try:
            call = rollback.PlannedCall(task.tool, render(task.arguments, _effect(entry)))
            data["outbox"] = outbox.post_call(entry.tx, step, call, key=FOLLOW_UP + step.id)
        except ExpressionError as error:
            data["error"] = str(error)
    entry.note("follow_up_requested", **data)
    entry.announce("follow_up")


def duplicate(entry: Entry, extra: int, **data: object) -> None:
    """Record that the downstream holds `extra` more effects than it should."""
    step = entry.step
    if extra > step.duplicates:
        step.duplicates, step.closed = extra, 0
        entry.note("duplicate_detected", extra=extra, **data)
        entry.tx.tally(step.tenant, "duplicates")
        entry.announce("duplicate_detected")


def claimed(tx: Tx, held: Step) -> Step | None:
    """The step as it is now, if the claim that `held` was taken under still stands."""
    step = steps.get(tx, held.id)
    return step if step and is_mine(step, held) else None


def is_mine(step: Step, held: Step) -> bool:
    return step.owner == held.owner and step.fence == held.fence and step.task == held.task


def _effect(entry: Entry) -> dict[str, object]:
    tx, step = entry.tx, entry.step
    return rollback.effect_variables(step, steps.intent(tx, step), steps.reply_variables(tx, step))
