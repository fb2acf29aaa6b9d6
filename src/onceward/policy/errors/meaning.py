"""What an error says about the write that it answers."""

from typing import Literal, NamedTuple

from onceward.policy.errors import doubts, preconditions
from onceward.policy.errors.delays import retry_delay
from onceward.policy.errors.excerpts import excerpt, own_words
from onceward.policy.errors.refusals import SDK_ARGUMENT_CHECK, refusal_in
from onceward.policy.errors.statuses import statuses_in

__all__ = ["ErrorMeaning", "meaning_of", "retry_delay"]

_UNAVAILABLE = 503
# 408 is a timeout, and 499 is a connection that the client closed.
_DOUBTFUL_STATUSES = {408, 499, *range(500, 600)} - {_UNAVAILABLE}


class ErrorMeaning(NamedTuple):
    kind: Literal["bad_request", "forbidden", "rate_limited", "may_have_arrived", "unclear"]
    """The first three are refusals: the write had no effect, and the same call may be sent again."""
    retry_after: float | None = None
    """The seconds to wait, where a rate limit says."""


def meaning_of(text: str, structured: object = None, *, marked_as_error: bool = True) -> ErrorMeaning:
    """A wrong refusal lets a duplicate through, so any sign that the write arrived wins over signs of refusal."""
    error = excerpt(text, structured)
    if SDK_ARGUMENT_CHECK.match(error):
        return ErrorMeaning("bad_request")

    words = own_words(error)
    statuses = statuses_in(words)
    if statuses & _DOUBTFUL_STATUSES or doubts.is_blank(words) or doubts.may_have_arrived(words):
        return ErrorMeaning("may_have_arrived")

    if _UNAVAILABLE in statuses or doubts.says_unavailable(words):
        # Gateways also send 503 after forwarding a request. One that says when to retry has turned the request away.
        delay = retry_delay(error)
        return ErrorMeaning("may_have_arrived") if delay is None else ErrorMeaning("rate_limited", delay)

    refusal = refusal_in(words, statuses)
    if refusal is None and preconditions.is_unmet(words, marked_as_error=marked_as_error):
        refusal = "bad_request"
    words_may_mislead = doubts.is_program_fault(words) or preconditions.may_be_held(words)
    if refusal is None or (words_may_mislead and not statuses):
        return ErrorMeaning("unclear")
    return ErrorMeaning(refusal, retry_delay(error) if refusal == "rate_limited" else None)
