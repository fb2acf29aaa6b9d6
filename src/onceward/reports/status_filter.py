"""Finding steps by their status as operators read it, such as `in doubt`.

The wording belongs to `operator_text`, and is not repeated here. That module is asked for the status of an example of
each kind of step, and the examples that have the wanted words show which rows are worth reading.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, get_args

from msgspec.structs import replace

from onceward.policy.states import ConfirmReason, DoubtReason, FailureReason, Reason, RetryReason, State
from onceward.policy.step import Step, WouldHave
from onceward.reports import operator_text

_REASONS: dict[State, tuple[Reason | None, ...]] = {
    "planned": (None,),
    "approved": (None, *get_args(RetryReason)),
    "dispatched": (None,),
    "confirmed": get_args(ConfirmReason),
    "needs_reconciliation": get_args(DoubtReason),
    "failed": get_args(FailureReason),
}
# The numbers in a step that change its status when they are not zero.
_FLAGS = ("attempts", "doubt_attempt", "duplicates", "escalated", "dismissed", "observed")


class Status(NamedTuple):
    """A status, or some of its clauses, with what all the steps that have it share."""

    clauses: frozenset[str]
    state: State | None
    reason: Reason | None
    flags: list[str]
    """The fields that are not zero."""

    def describes(self, step: Step) -> bool:
        return self.clauses <= _clauses(operator_text.status(step))


def named(text: str) -> Status | None:
    """Return the status that a text names, or None if no step can have it."""
    wanted = _clauses(text)
    states: set[State] = set(_REASONS)
    reasons = {reason for of_state in _REASONS.values() for reason in of_state}
    flags = []
    for clause in wanted:
        examples = [step for step, status in _examples() if clause in _clauses(status)]
        states &= {step.state for step in examples}
        reasons &= {step.reason for step in examples}
        flags += [flag for flag in _FLAGS if all(getattr(step, flag) for step in examples)]
    if not wanted or not states:
        return None
    return Status(
        wanted, states.pop() if len(states) == 1 else None, reasons.pop() if len(reasons) == 1 else None, flags
    )


def choices() -> list[str]:
    """Return the first clause of every status, to offer to an operator."""
    return list(dict.fromkeys(_split(status)[0] for _, status in _examples()))


@cache
def _examples() -> list[tuple[Step, str]]:
    return [(step, operator_text.status(step)) for step in _each_kind_of_step()]


def _each_kind_of_step() -> Iterator[Step]:
    for state, reasons in _REASONS.items():
        for reason in reasons:
            plain = Step(state=state, reason=reason)
            for decided_by in (None, "person", "agent"):
                yield replace(plain, decided_by=decided_by)
                yield replace(plain, decided_by=decided_by, attempts=2, doubt_attempt=1)
            for flag in _FLAGS:
                yield replace(plain, **{flag: 1})
            for would_have in get_args(WouldHave):
                yield replace(plain, observed=1, would_have=would_have)


def _clauses(status: str) -> frozenset[str]:
    return frozenset(_split(status.lower().replace("_", " ")))


def _split(status: str) -> list[str]:
    return [" ".join(clause.split()) for clause in re.split("[:;,]", status) if clause.strip()]
