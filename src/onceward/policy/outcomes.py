"""The outcome class of a reply."""

import re
from typing import NamedTuple

from onceward.common.values import Json, visible
from onceward.policy import expressions
from onceward.policy.config.resolved import ResolvedContract, Rule
from onceward.policy.replies import Answered, NeverSent, Rejected, Reply, Silent
from onceward.policy.step import DOUBTS, Outcome

# An invalid request, an unknown method, a header mismatch and an unsupported version. Tools raise these too.
_REFUSING = (-32600, -32601, -32020, -32022)
# How the protocol's own layer words those. Tools put "Invalid request:" and "Bad Request:" before an API's error too.
_REFUSAL = re.compile(
    r"(?:MCP error -\d+: |JSON.RPC )?(?:"
    r"(?:invalid request|(?:method|tool) not found|(?:unknown|no such) (?:method|tool))(?:\W+tools/call)?\W*$"
    r"|(?:bad request: |not found: )?(?:"
    r"(?:no valid|missing|invalid or expired) session id|session has been terminated|server not initialized"
    r"|unsupported protocol version|(?:the request )?body (?:must be a single|is not a valid) JSON-RPC"
    r"|header mismatch|mcp-[\w-]+ header "
    r")"
    r"|not acceptable: client must accept|unsupported media type: content-type must"
    r"|this connection serves the \S+ protocol era"
    r"|the message .{1,80}\. nothing was run\.$"  # Another Onceward.
    r")",
    re.IGNORECASE,
)
# How the Python, TypeScript and Go SDKs and FastMCP word their own checks of a tool's name and arguments.
_SDK_CHECK = re.compile(
    r"(?:MCP error -3260[012]: )?(?:"
    r"Input validation error: "
    r"|Invalid arguments for tool (?P<a>\S+): "
    r"|Unknown tool: '?(?P<b>[^\s']+)'?$"
    r"|[Tt]ool '?(?P<c>[^\s']+)'? (?:not found(?:: tool not found)?|disabled)$"
    r"|Error executing tool (?P<d>\S+): \d+ validation errors? for \w+Arguments\n"
    r"|\d+ validation errors? for call\[(?P<e>\S+)\]\n"
    r")"
)
_GRAVE = re.compile(
    r"(?<![\w.])5(?:\d\d|xx)(?!\w|\.\d)|time[ds]?[ _-]?out|deadline|connect|socket|network|gateway|unavailable"
    r"|internal (?:server )?error|broken pipe|hang ?up|fetch failed|\beof\b|econn|epipe|\babort|cancell?ed",
    re.IGNORECASE,
)
# An SDK's wrapping with nothing inside it says no more than a blank error.
_BLANK = re.compile(r"\s*(?:Error(?: (?:executing|calling) tool \S+)?:?)?\s*")
_RETRY_AFTER = re.compile(r"retry[ _-]after\W{0,3}(\d{1,6}(?:\.\d+)?)\s*(ms|milli|min)?", re.IGNORECASE)
DETAIL_LENGTH = 300
# Postgres cannot index much more.
MAX_ID_BYTES = 2000


class AttemptOutcome(NamedTuple):
    outcome: Outcome
    detail: str | None = None
    grave: bool = False
    """The write may still be on its way."""
    never_sent: bool = False
    rate_limited: bool = False
    retry_after: float | None = None
    external_id: str | None = None

    @property
    def is_doubt(self) -> bool:
        return self.outcome in DOUBTS


def classify(
    reply: Reply, contract: ResolvedContract, tool: str, call: Json, *, paused: bool = False
) -> AttemptOutcome:
    """`call` holds the call's expression variables. `paused` says that the tool ran far enough to ask a question."""
    match reply:
        case NeverSent():
            return AttemptOutcome("retryable_failure", _detail(reply.reason), never_sent=True)
        case Rejected(status=429):
            return AttemptOutcome(
                "retryable_failure", _detail(reply.reason), rate_limited=True, retry_after=reply.retry_after
            )
        case Rejected():
            return AttemptOutcome("permission_denied", _detail(reply.reason))
        case Silent():
            return silence(reply.reason)
    scope = call | reply.variables() if contract.outcomes or contract.external_id else call
    verdict = _by_rules(contract.outcomes, scope) or _by_default(reply, tool, paused)
    if contract.external_id and verdict.outcome in ("success", "partial_side_effect"):
        return verdict._replace(external_id=external_id(contract.external_id, scope))
    return verdict


def silence(reason: str) -> AttemptOutcome:
    return AttemptOutcome("side_effect_unknown", _detail(reason), grave=True)


def external_id(source: str, scope: Json) -> str | None:
    try:
        value = expressions.evaluate(source, scope)
    except expressions.ExpressionError:
        return None
    return None if value is None else as_id(expressions.as_text(value))


def as_id(text: str) -> str | None:
    """None if it is too long. Cut short, it could name another object."""
    shown = visible(text, MAX_ID_BYTES)
    return shown if len(shown.encode()) <= MAX_ID_BYTES else None


def _by_rules(rules: list[Rule], scope: Json) -> AttemptOutcome | None:
    """A rule that cannot be evaluated might have matched, so it leaves a doubt unless a later one is as strict."""
    failure: AttemptOutcome | None = None
    for rule in rules:
        try:
            matched = expressions.typed(rule.when, scope, bool)
        except expressions.ExpressionError as error:
            if rule.outcome != "success":
                failure = _unknown(scope["text"] if scope["is_error"] else f"an outcome rule failed: {error}")
            if rule.outcome in DOUBTS:
                break
            continue
        if matched:
            return failure if failure and rule.outcome == "success" else _ruled(rule, scope)
    return failure


def _ruled(rule: Rule, scope: Json) -> AttemptOutcome:
    text: str = scope["text"]
    if rule.outcome == "side_effect_unknown":
        return _unknown(text)
    if rule.outcome != "retryable_failure":
        return AttemptOutcome(rule.outcome, None if rule.outcome == "success" else _detail(text))
    wait = None
    if rule.retry_after:
        try:
            wait = expressions.number(rule.retry_after, scope)
        except expressions.ExpressionError:
            wait = None
    elif found := _RETRY_AFTER.search(text):
        wait = float(found[1]) * {"": 1, "min": 60}.get((found[2] or "").lower(), 0.001)
    return AttemptOutcome(rule.outcome, _detail(text), rate_limited=wait is not None or "429" in text, retry_after=wait)


def _by_default(reply: Answered, tool: str, paused: bool) -> AttemptOutcome:
    if (reply.result or {}).get("resultType") not in (None, "complete"):
        return silence("the server answered with a handle or some other result that is not the call's outcome")
    if not reply.is_error:
        return AttemptOutcome("success")
    text = reply.text
    check = _SDK_CHECK.match(text)
    checked = check is not None and (check.lastgroup is None or check[check.lastgroup] == tool)
    refused = (reply.error or {}).get("code") in _REFUSING and _REFUSAL.match(text)
    if not paused and (checked or refused):
        return AttemptOutcome("validation_failure", _detail(text))
    return _unknown(text)


def _unknown(text: str) -> AttemptOutcome:
    grave = bool(_BLANK.fullmatch(text.strip()[:200]) or _GRAVE.search(text))
    return AttemptOutcome("side_effect_unknown", _detail(text) or "an error with no text", grave=grave)


def _detail(text: str) -> str:
    return visible(" ".join(text[: 2 * DETAIL_LENGTH].split()), DETAIL_LENGTH)
