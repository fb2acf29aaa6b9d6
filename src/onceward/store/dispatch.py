"""Clearing an approved step and committing its attempt, which is the last thing before a send."""

from onceward.policy import guards
from onceward.policy.hooks import RequireApproval, Standing, Stop
from onceward.policy.steps import Step
from onceward.policy.terms import Terms
from onceward.policy.values import Json
from onceward.store import approvals, attempts, budgets, endings, lines, pauses, steps
from onceward.store.entry import Entry
from onceward.store.tx import Tx

# A claim that its owner has not used by then is stalled, and lapses.
CLAIM = 120
# A step that waits for a slot is woken when one is freed. This covers a slot that runs out instead.
BLOCKED_POLL = 2.0


def claim(entry: Entry) -> None:
    """It keeps its place in any line until it has been cleared."""
    step = entry.step
    step.owner, step.fence, step.due = entry.tx.process, step.fence + 1, entry.tx.now + CLAIM


def begin_attempt(entry: Entry) -> None:
    step, now, terms = entry.step, entry.tx.now, entry.terms
    step.attempts += 1
    step.first_sent = step.first_sent or now
    step.send_by = now + guards.send_window(terms)
    step.task, step.due = "time_out", now + terms.contract.timeout + attempts.GRACE
    entry.move("dispatch", None, "step_dispatched", attempt=step.attempts, process=entry.tx.process)


def clear(tx: Tx, held: Step, current: Terms, change: Stop | RequireApproval | None) -> Step | None:
    """Pass a claimed step through its guards and spend its budgets. Returns it if it may go on.

    `current` are today's terms, and `change` is what they have against sending a step planned under others.
    """
    if (step := endings.claimed(tx, held)) is None:
        return None
    with Entry(tx, step) as entry:
        if isinstance(change, Stop):
            endings.fail(entry, change)
            return None
        # A step that has been in doubt keeps the terms that its earlier sends were made under.
        if current.version != step.contract and not step.doubted:
            tx.buffer(steps.Contracts).keep(current)
            entry.note("contract_changed", old=step.contract, new=current.version)
            step.contract, step.risk, step.recovery = current.version, current.contract.risk, current.recovery
        if change:
            entry.move("ask_again", None, "tool_policy_decision", decision="approval_required")
            approvals.request(entry, change)
        elif _guards_pass(entry):
            if (refusal := budgets.take(tx, step, current)) is None:
                step.blocked, step.escalated = None, 0
                return step
            if refusal.line is None:
                endings.fail(entry, Stop("budget", refusal.reason))
            else:
                pause = lines.rest(step, tx.now) if refusal.line == pauses.LINE else refusal.retry_after
                endings.rest(entry, "send", pause or BLOCKED_POLL)
                step.blocked, step.detail, step.escalated = refusal.line, refusal.reason, 0
        return None


def dispatch(tx: Tx, held: Step, refusal: Stop | None, readings: Json) -> Step | None:
    """Commit the attempt of a cleared step, unless a hook refused it. Returns the step if it is to be sent."""
    if (step := endings.claimed(tx, held)) is None:
        return None
    with Entry(tx, step) as entry:
        if refusal:
            endings.fail(entry, refusal)
        elif _guards_pass(entry):
            if readings:
                steps.keep(tx, "ow_readings", step, readings)
            begin_attempt(entry)
            return step
        return None


def take_back(tx: Tx, held: Step, reason: str) -> None:
    """The commit of an attempt failed, and may have happened all the same. Either way nothing was sent."""
    step = steps.get(tx, held.id)
    if step and (step.owner, step.fence) == (held.owner, held.fence):
        with Entry(tx, step) as entry:
            attempts.unsend(entry, reason)


def _guards_pass(entry: Entry) -> bool:
    if stop := guards.first_stop(guards.BEFORE_SIDE_EFFECT_COMMIT, Standing(entry.step, entry.terms, entry.tx.now)):
        endings.fail(entry, stop)
    return stop is None
