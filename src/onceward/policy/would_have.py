"""What the guard would have done with a call that it only judged."""

from typing import NamedTuple

from onceward.policy.refusals import Code, Refusal
from onceward.policy.repeats import Decision, RepeatRule
from onceward.policy.step import WouldHave

_WHY_A_REPEAT: dict[RepeatRule, str] = {
    "known_key": "it has the key of step {}",
    "same_identity": "it has the `identity` of step {}",
    "unfinished": "it repeats step {}, which had not ended",
    "in_doubt": "it repeats step {}, whose effect is unknown",
    "unheard": "it repeats step {}, whose answer its caller may not have heard",
    "just_made": "it repeats step {}, which had just made the same thing",
    "changed_since": "it repeats step {}, whose result may be out of date",
    "other_target": "it repeats step {}, which went to another target",
    "reworded": "it may be step {} in other words",
}


class Intervention(NamedTuple):
    """How the guard would have kept a call from being sent at once, and why."""

    would_have: WouldHave
    code: Code
    """The code of the answer that the caller would have got."""
    reason: str


def for_refusal(refusal: Refusal, longest_wait: float = 0) -> Intervention:
    """A call that a limit refuses waits for room, if that may come within `longest_wait` seconds."""
    can_wait = refusal.limit is not None and (refusal.retry_after or 0) < longest_wait
    return Intervention("held" if can_wait else "refused", refusal.code, refusal.reason)


def for_repeat(decision: Decision) -> Intervention | None:
    """Return None if the repeat rules let the call run."""
    if decision.action in ("run", "replace"):
        return None
    if not decision.steps:
        return Intervention("refused", "key_conflict", "its key or `identity` names another caller's write")
    earlier = decision.steps[0]
    reason = _WHY_A_REPEAT.get(decision.rule, "it repeats step {}").format(earlier.id)
    if decision.action == "conflict":
        return Intervention("refused", "key_conflict", f"{reason}, with other arguments")
    if decision.action == "block":
        return Intervention("refused", earlier.code, reason)
    if decision.action == "ask":
        return Intervention("held", "possible_duplicate", reason)
    if earlier.state == "needs_reconciliation":
        return Intervention("held", earlier.code, _WHY_A_REPEAT["in_doubt"].format(earlier.id))
    return Intervention("replayed", "replayed", reason)
