"""The contract's own `before_side_effect_commit` and `on_retry` hooks.

They run inside the transaction that moves the step, so nothing can change between their answer and its effect.
"""

from collections.abc import Callable, Iterable

from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.hook_types import SendContext, Stop
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.step import Step

SendCheck = Callable[[SendContext], Stop | None]


def first_stop(guards: Iterable[SendCheck], standing: SendContext) -> Stop | None:
    for guard in guards:
        if stop := guard(standing):
            return stop
    return None


def still_wanted(it: SendContext) -> Stop | None:
    step = it.step
    if step.waiters or step.outlives_caller or step.reason == "released":
        return None
    if step.reason == "absent":
        return Stop("absent", "the write did not arrive, and nobody is waiting for it")
    if step.attempts == step.unsent_attempts and not step.approver:
        return Stop("dropped", "its caller stopped waiting before it was sent")
    if step.attempts and it.contract.repeat == "run":
        # A newer call may have set what this one would now set back.
        return Stop("dropped", "its caller stopped waiting before it could be tried again")
    return None


def not_stale(it: SendContext) -> Stop | None:
    if it.step.expires is not None and it.now > it.step.expires:
        return Stop("expired", "it could not be sent in the time that its contract allows")
    return None


def approval_holds(it: SendContext) -> Stop | None:
    step = it.step
    if step.approval is None:
        return None
    if step.approved_hash != step.args_hash:
        return Stop("replaced", "its approval does not cover these arguments")
    if it.now > (step.approval_expires or 0):
        return Stop("expired", "its approval expired before it was sent")
    return None


def no_doubt(it: SendContext) -> Stop | None:
    if it.step.doubt and it.step.reason != "released" and not honoured(it.step, it.contract, it.now):
        return Stop("dropped", "the downstream no longer deduplicates on its key")
    return None


def within_deadline(it: SendContext) -> Stop | None:
    step = it.step
    if step.first_sent and step.reason != "released" and it.now > step.first_sent + it.contract.deadline:
        return Stop("retries_exhausted", "its deadline would pass before another attempt")
    return None


def within_attempts(it: SendContext) -> Stop | None:
    if it.step.attempts >= it.contract.retry.max_attempts:
        return Stop("retries_exhausted", f"attempt {it.step.attempts} was the last allowed")
    return None


BEFORE_SIDE_EFFECT_COMMIT: tuple[SendCheck, ...] = (still_wanted, not_stale, approval_holds, no_doubt, within_deadline)
ON_RETRY: tuple[SendCheck, ...] = (still_wanted, not_stale, no_doubt, within_attempts, within_deadline)


def retryable(contract: ResolvedContract, verdict: AttemptOutcome | None = None) -> bool:
    """Whether the contract retries an attempt that had no effect."""
    return contract.retry.after_rate_limit if verdict and verdict.rate_limited else contract.retry.after_failure


def honoured(step: Step, contract: ResolvedContract, now: float) -> bool:
    """Whether a resend is sure to reach the downstream while it still deduplicates on the key."""
    send_key = contract.send_key
    if not send_key or not send_key.honoured or step.first_sent is None:
        return False
    return now + send_window(contract) < step.first_sent + send_key.honoured


def send_window(contract: ResolvedContract) -> float:
    """How long after its commit an attempt may still leave: long enough for a busy process, and no longer."""
    return min(contract.timeout, 5.0)
