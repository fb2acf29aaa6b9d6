"""The checks that a step must pass before each attempt, and before a retry is scheduled.

They run inside the transaction that moves the step, so nothing can change between their answer and its effect.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.refusals import Stop
from onceward.policy.step import Step

LONGEST_SEND_WINDOW = 5.0
"""Seconds from an attempt's commit to its last byte, unless its process asks for more.

It is short because a crashed process's write cannot be found absent until this time and then `settle` have passed.
"""


@dataclass(frozen=True, slots=True)
class SendContext:
    """What a check sees."""

    step: Step
    contract: ResolvedContract
    now: float
    """When the attempt would be made."""


SendCheck = Callable[[SendContext], Stop | None]


def first_stop(checks: Iterable[SendCheck], send: SendContext) -> Stop | None:
    for check in checks:
        if stop := check(send):
            return stop
    return None


def still_wanted(send: SendContext) -> Stop | None:
    """A write whose caller has left is sent only if someone still expects it."""
    step = send.step
    if step.waiters or step.outlives_caller or step.reason == "released":
        return None
    if step.reason == "absent":
        return Stop("absent", "the write did not arrive, and nobody is waiting for it")
    if not step.ever_sent and not step.approver:
        return Stop("dropped", "its caller stopped waiting before it was sent")
    if step.attempts and send.contract.is_harmless:
        # A newer call may have set what this one would now set back.
        return Stop("dropped", "its caller stopped waiting before it could be tried again")
    return None


def not_expired(send: SendContext) -> Stop | None:
    if send.step.expires is not None and send.now > send.step.expires:
        return Stop("expired", "it could not be sent in the time that its contract allows")
    return None


def approval_is_valid(send: SendContext) -> Stop | None:
    step = send.step
    if step.approval is None:
        return None
    if step.approved_hash != step.args_hash:
        return Stop("replaced", "its approval does not cover these arguments")
    if send.now > (step.approval_expires or 0):
        return Stop("expired", "its approval expired before it was sent")
    return None


def cannot_duplicate(send: SendContext) -> Stop | None:
    """A step in doubt is sent again only on a person's word, or while the downstream deduplicates on its key."""
    step = send.step
    if step.doubt and step.reason != "released" and not key_is_honoured(step, send.contract, send.now):
        return Stop("dropped", "the downstream no longer deduplicates on its key")
    return None


def within_deadline(send: SendContext) -> Stop | None:
    step = send.step
    if step.first_sent and step.reason != "released" and send.now > step.first_sent + send.contract.deadline:
        return Stop("retries_exhausted", "its deadline would pass before another attempt")
    return None


def within_attempts(send: SendContext) -> Stop | None:
    if send.step.counted_attempts >= send.contract.retry.max_attempts:
        return Stop("retries_exhausted", f"attempt {send.step.attempts} was the last allowed")
    return None


BEFORE_ATTEMPT: tuple[SendCheck, ...] = (
    still_wanted,
    not_expired,
    approval_is_valid,
    cannot_duplicate,
    within_deadline,
)
BEFORE_RETRY: tuple[SendCheck, ...] = (still_wanted, not_expired, cannot_duplicate, within_attempts, within_deadline)


def retryable(contract: ResolvedContract, result: AttemptOutcome | None = None) -> bool:
    """Whether the contract retries an attempt that had no effect."""
    return contract.retry.after_rate_limit if result and result.rate_limited else contract.retry.after_failure


def key_is_honoured(step: Step, contract: ResolvedContract, now: float) -> bool:
    """Whether an attempt committed now is sure to reach the downstream while it still deduplicates on the key."""
    send_key = contract.send_key
    if not send_key or not send_key.honoured or step.first_sent is None:
        return False
    return now + send_window(contract) < step.first_sent + send_key.honoured


def latest_send_time(step: Step, contract: ResolvedContract, now: float) -> float:
    """How far the send-by time of an attempt that is still waiting to leave may be put off."""
    limits = [now + contract.timeout, step.expires, step.approval_expires]
    if step.doubt and step.first_sent and contract.send_key and contract.send_key.honoured:
        limits.append(step.first_sent + contract.send_key.honoured)
    return min(limit for limit in limits if limit is not None)


def send_window(contract: ResolvedContract) -> float:
    """For how many seconds after its commit an attempt may still leave."""
    return min(contract.timeout, LONGEST_SEND_WINDOW)
