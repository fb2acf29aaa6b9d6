"""The contract's own `before_side_effect_commit` and `on_retry` hooks.

They run inside the transaction that moves the step, so nothing can change between their answer and its effect.
"""

from collections.abc import Callable, Iterable

from onceward.policy.hooks import Standing, Stop
from onceward.policy.outcomes import Verdict
from onceward.policy.steps import Step
from onceward.policy.terms import Terms

Guard = Callable[[Standing], Stop | None]


def first_stop(guards: Iterable[Guard], standing: Standing) -> Stop | None:
    for guard in guards:
        if stop := guard(standing):
            return stop
    return None


def still_wanted(it: Standing) -> Stop | None:
    step = it.step
    if step.waiters or step.queued or step.reason == "released":
        return None
    if step.reason == "absent":
        return Stop("absent", "the write did not arrive, and nobody is waiting for it")
    if step.attempts == step.unsent and not step.approver:
        return Stop("dropped", "its caller stopped waiting before it was sent")
    if step.attempts and it.terms.repeat == "run":
        # A newer call may have set what this one would now set back.
        return Stop("dropped", "its caller stopped waiting before it could be tried again")
    return None


def not_stale(it: Standing) -> Stop | None:
    if it.step.expires is not None and it.now > it.step.expires:
        return Stop("expired", "it could not be sent in the time that its contract allows")
    return None


def approval_holds(it: Standing) -> Stop | None:
    step = it.step
    if step.approval is None:
        return None
    if step.approved_hash != step.args_hash:
        return Stop("replaced", "its approval does not cover these arguments")
    if it.now > (step.approval_expires or 0):
        return Stop("expired", "its approval expired before it was sent")
    return None


def no_doubt(it: Standing) -> Stop | None:
    if it.step.doubt and it.step.reason != "released" and not honoured(it.step, it.terms, it.now):
        return Stop("dropped", "the downstream no longer deduplicates on its key")
    return None


def within_deadline(it: Standing) -> Stop | None:
    step = it.step
    if step.first_sent and step.reason != "released" and it.now > step.first_sent + it.terms.contract.deadline:
        return Stop("retries_exhausted", "its deadline would pass before another attempt")
    return None


def within_attempts(it: Standing) -> Stop | None:
    if it.step.attempts >= it.terms.contract.retry.max_attempts:
        return Stop("retries_exhausted", f"attempt {it.step.attempts} was the last allowed")
    return None


BEFORE_SIDE_EFFECT_COMMIT: tuple[Guard, ...] = (still_wanted, not_stale, approval_holds, no_doubt, within_deadline)
ON_RETRY: tuple[Guard, ...] = (still_wanted, not_stale, no_doubt, within_attempts, within_deadline)


def retryable(terms: Terms, verdict: Verdict | None = None) -> bool:
    """Whether the contract retries an attempt that had no effect."""
    retry = terms.contract.retry
    kinds = {"retryable_failure", *(["rate_limited_retry_after"] if verdict and verdict.rate_limited else [])}
    return not kinds.isdisjoint(retry.retry_on) and kinds.isdisjoint(retry.never_retry_on)


def honoured(step: Step, terms: Terms, now: float) -> bool:
    """Whether a resend is sure to reach the downstream while it still deduplicates on the key."""
    send_key = terms.contract.send_key
    if not send_key or not send_key.honoured or step.first_sent is None:
        return False
    return now + send_window(terms) < step.first_sent + send_key.honoured


def send_window(terms: Terms) -> float:
    """How long after its commit an attempt may still leave: long enough for a busy process, and no longer."""
    return min(terms.contract.timeout, 5.0)
