"""What a reply says about the effect of its attempt.

The contract's own `outcomes` rules come first. Where none matches, an error is read by the kind of the call. On a call
that creates, a refusal means that it had no effect, and any other error is a doubt. On the other kinds an error passes
through to the caller, and stands in no later call's way.
"""

import re
from typing import NamedTuple

from msgspec import Struct

from onceward.common.values import Json, visible
from onceward.policy import expressions
from onceward.policy.config.resolved import ResolvedContract, Rule
from onceward.policy.errors.disguised import reports_failure
from onceward.policy.errors.meaning import meaning_of, retry_delay
from onceward.policy.errors.protocol import is_protocol_refusal, is_refusal_of_own_request, is_waiting_for_a_form
from onceward.policy.errors.statuses import REFUSING
from onceward.policy.kinds.sql import may_stop_halfway
from onceward.policy.replies import Answered, NeverSent, Rejected, Reply, Silent
from onceward.policy.step import DOUBTS, Outcome

DETAIL_LENGTH = 300
MAX_ID_BYTES = 2000
"""The longest external id. Postgres cannot index much more."""

_REFUSALS: dict[str, Outcome] = {
    "bad_request": "validation_failure",
    "forbidden": "permission_denied",
    "rate_limited": "retryable_failure",
}
_TOO_MANY_REQUESTS = re.compile(r"\b429\b")


class AttemptOutcome(NamedTuple):
    outcome: Outcome
    detail: str | None = None
    """The error, shortened and safe to show."""
    grave: bool = False
    """The write may still be on its way."""
    never_sent: bool = False
    postponed: bool = False
    """The proxy could not send it in time. That is no failure of the write, so it does not count as an attempt."""
    rate_limited: bool = False
    retry_after: float | None = None
    """The seconds that the server asks the caller to wait."""
    external_id: str | None = None
    passes_through: bool = False
    """The error goes to the caller as it is, and the step ends with no doubt."""
    from_wording: bool = False
    """Only the error's words say that it is a refusal. That is enough to let the caller retry, but not the proxy."""
    cancelled: bool = False
    """Its caller cancelled it, so it must not be sent again unasked."""

    @property
    def is_doubt(self) -> bool:
        return self.outcome in DOUBTS and not self.passes_through


class Sent(Struct, frozen=True):
    """What else is known about the request that a reply answers."""

    tool: str
    variables: Json
    """What the contract's expressions see of the call."""
    tool_started: bool = False
    """The tool reported progress or asked a question, so it did not turn the request away unread."""
    program_key: bool = False
    """A program gave the call a key, and relies on a retry under that key being safe."""


def classify(reply: Reply, contract: ResolvedContract, sent: Sent) -> AttemptOutcome:
    match reply:
        case NeverSent():
            return AttemptOutcome("retryable_failure", _detail(reply.reason), never_sent=True)
        case Rejected(status=429 | 503):
            detail = _detail(reply.reason)
            return AttemptOutcome("retryable_failure", detail, rate_limited=True, retry_after=reply.retry_after)
        case Rejected() if reply.status in REFUSING:
            return AttemptOutcome("validation_failure", _detail(reply.reason))
        case Rejected():
            return AttemptOutcome("permission_denied", _detail(reply.reason))
        case Silent():
            return silence(reply.reason)
    needs_reply_variables = contract.outcomes or contract.external_id
    variables = sent.variables | reply.variables() if needs_reply_variables else sent.variables
    result = _by_rules(contract.outcomes, reply, variables) or _by_default(reply, contract, sent)
    if contract.external_id and result.outcome in ("success", "partial_side_effect"):
        return result._replace(external_id=external_id(contract.external_id, variables))
    return result


def silence(reason: str) -> AttemptOutcome:
    """The outcome of an attempt that may have arrived, and got no reply."""
    return AttemptOutcome("side_effect_unknown", _detail(reason), grave=True)


def external_id(expression: str, variables: Json) -> str | None:
    try:
        value = expressions.evaluate(expression, variables)
    except expressions.ExpressionError:
        return None
    return None if value is None else as_id(expressions.as_text(value))


def as_id(text: str) -> str | None:
    """Return the text as an external id, or None if it is too long. Cut short, it could name another object."""
    shown = visible(text, MAX_ID_BYTES)
    return shown if len(shown.encode()) <= MAX_ID_BYTES else None


def _by_rules(rules: list[Rule], reply: Answered, variables: Json) -> AttemptOutcome | None:
    """Apply the first rule that matches.

    A rule that cannot be evaluated might have matched. So it leaves a doubt, unless a later rule is as strict.
    """
    doubt: AttemptOutcome | None = None
    for rule in rules:
        try:
            matched = expressions.typed(rule.when, variables, bool)
        except expressions.ExpressionError as error:
            if rule.outcome != "success":
                doubt = _doubt(reply.text if reply.is_error else f"an outcome rule failed: {error}")
            if rule.outcome in DOUBTS:
                break
            continue
        if matched:
            return doubt if doubt and rule.outcome == "success" else _by_rule(rule, reply.text, variables)
    return doubt


def _by_rule(rule: Rule, text: str, variables: Json) -> AttemptOutcome:
    if rule.outcome == "success":
        return AttemptOutcome("success")
    if rule.outcome == "side_effect_unknown":
        return _doubt(text)
    if rule.outcome != "retryable_failure":
        return AttemptOutcome(rule.outcome, _detail(text))
    try:
        wait = expressions.number(rule.retry_after, variables) if rule.retry_after else retry_delay(text)
    except expressions.ExpressionError:
        wait = None
    rate_limited = wait is not None or _TOO_MANY_REQUESTS.search(text) is not None
    return AttemptOutcome(rule.outcome, _detail(text), rate_limited=rate_limited, retry_after=wait)


def _by_default(reply: Answered, contract: ResolvedContract, sent: Sent) -> AttemptOutcome:
    result = reply.result or {}
    if result.get("resultType") not in (None, "complete"):
        return silence("the server answered with a handle or some other result that is not the call's outcome")
    text, structured = reply.text, result.get("structuredContent")
    if not reply.is_error and not reports_failure(text, structured):
        return AttemptOutcome("success")

    if is_waiting_for_a_form(structured):
        # The server tells the model what to do meanwhile, and a notice that said to try again would contradict it.
        return AttemptOutcome("validation_failure", _detail(text), passes_through=True)
    error_code = (reply.error or {}).get("code")
    if not sent.tool_started and is_protocol_refusal(text, error_code, sent.tool):
        return AttemptOutcome("validation_failure", _detail(text), passes_through=not contract.errors_leave_doubt)
    doubt = _doubt(text, structured)
    if not contract.errors_leave_doubt:
        # Whether such a call had an effect matters only if it has a cost to give back.
        if contract.cost and (refusal := _plain_refusal(reply, contract, sent)):
            return refusal._replace(passes_through=True)
        if sent.program_key and doubt.grave and not contract.is_surely_harmless:
            return doubt
        return doubt._replace(passes_through=True, grave=False)
    return _plain_refusal(reply, contract, sent) or doubt


def _plain_refusal(reply: Answered, contract: ResolvedContract, sent: Sent) -> AttemptOutcome | None:
    """Return the outcome of an error whose status or words show that the call had no effect."""
    text, structured = reply.text, (reply.result or {}).get("structuredContent")
    # A contract with rules has said which of its server's errors are refusals. A tool that had begun may have
    # written something before it was refused.
    if contract.outcomes or sent.tool_started or is_refusal_of_own_request(text, sent.tool):
        return None
    meaning = meaning_of(text, structured, marked_as_error=reply.is_error)
    if meaning.kind not in _REFUSALS or may_stop_halfway(sent.variables["args"]):
        return None
    return AttemptOutcome(
        _REFUSALS[meaning.kind],
        _error_detail(text),
        rate_limited=meaning.kind == "rate_limited",
        retry_after=meaning.retry_after,
        from_wording=True,
    )


def _doubt(text: str, structured: object = None) -> AttemptOutcome:
    grave = meaning_of(text, structured).kind == "may_have_arrived"
    return AttemptOutcome("side_effect_unknown", _error_detail(text), grave=grave)


def _error_detail(text: str) -> str:
    return _detail(text) or "an error with no text"


def _detail(text: str) -> str:
    one_line = " ".join(text[: 2 * DETAIL_LENGTH].split())
    return visible(one_line, DETAIL_LENGTH)
