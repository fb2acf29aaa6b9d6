"""Building the result of a write: the downstream's own, with the step in `_meta` and a notice where one is due.

Several clients show the model only `structuredContent` when a result has it. So a success carries its notice there
too, and an error that needs a notice has no `structuredContent` at all.
"""

import math

from onceward.common.json_schema import Schema
from onceward.common.values import Json, shown
from onceward.lifecycle.admission import Blocked, Stopped
from onceward.lifecycle.budgets import SHORTEST_RECHECK
from onceward.lifecycle.waiters import StepReport
from onceward.policy.config.root import Config
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.refusals import Refusal
from onceward.policy.repeats import KeyKind
from onceward.policy.replies import Answered
from onceward.policy.step import FOREVER, Step
from onceward.policy.tool_schemas import KEY_ARGUMENT, NOTICE_FIELD
from onceward.protocol.jsonrpc import member, without
from onceward.runtime import notices
from onceward.runtime.calls import STEP_META
from onceward.runtime.services import Services

# A missing client capability and a required URL elicitation. The client itself must act on these errors, so they reach
# it as they are. A tool can raise them after it has written, so its repeat is treated like that of any other doubt.
_ERRORS_FOR_THE_CLIENT = (-32021, -32042)


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def notice(words: str) -> Json:
    return text(f"{notices.PREFIX} {words}")


def refused(refusal: Refusal, words: str | None = None) -> Answered:
    """Answer a call that was not run. With `words` in place of the usual notice, nothing is claimed about an effect."""
    step = {"code": refusal.code} if words else {"code": refusal.code, "effect": "none"}
    return _error([], words or notices.refusal(refusal), step, refusal.retry_after)


def succeeded(reply: Answered, summary: Json) -> Answered:
    result = reply.result or {"content": [text(reply.text)]}
    if result.get("isError"):
        # A contract's rule has found a success in what the server marked as an error.
        result = result | {"isError": False}
    return Answered(_with_step(result, summary))


def about(
    services: Services, report: StepReport, *, repeat: bool, declined: bool = False, key: KeyKind | None = None
) -> Answered:
    """Answer with how a step stands.

    `repeat` says that the call joined an earlier one, `declined` that its user has just declined the approval form,
    and `key` which kind of idempotency key it carries.
    """
    step, reply = report.step, report.reply
    if not repeat and (own := _without_notice(step, reply)):
        return own
    if not repeat and reply and reply.result and key != "program" and _speaks_for_itself(report, reply):
        return Answered(_with_step(reply.result, step.summary()))
    words = notices.about(report, _options(services, report, key), repeat=repeat, declined=declined)
    if step.effect == "applied":
        return _replayed(step, reply, words) if step.code == "ok" and reply else _reconciled(services, report, words)
    if step.reason == "error" and step.kind == "read" and reply is None:
        return _error([], notices.unread(report.redact(step.detail or "")), step.summary("unavailable"))
    code = "denied" if declined and step.state == "planned" else step.code
    # A repeat that waited for the step shares its error. A doubt's error may be old, so it is only quoted.
    shown_reply = None if repeat and not step.final else reply
    return _error(_content(shown_reply), words, step.summary(code), _retry_after(report), shown_reply)


def not_run(services: Services, verdict: Stopped | Blocked, *, key: KeyKind | None = None) -> Answered:
    """Answer a call that an earlier step stands in the way of."""
    if isinstance(verdict, Blocked):
        report = StepReport(verdict.step, services.store.clock())
        words = notices.blocked(report, _where(services.config, verdict.step))
        return _error([], words, verdict.step.summary(), _retry_after(report))
    if not verdict.earlier:
        words = notices.conflict((), verdict.rule) if verdict.code == "key_conflict" else notices.hidden(verdict.rule)
        return _error([], words, {"code": verdict.code})
    report, _ = verdict.earlier[0]
    if verdict.code == "key_conflict":
        words = notices.conflict(verdict.earlier, verdict.rule)
    else:
        words = notices.question(verdict.earlier, verdict.more, verdict.rule, _options(services, report, key))
    if verdict.has_hidden:
        words += f" {notices.ALSO_HIDDEN}"
    return _error([], words, report.step.summary(verdict.code))


def unrecorded(step: Step, result: AttemptOutcome, reply: Answered | None) -> Answered:
    """Answer for an attempt that is over, although the ledger could not be told yet."""
    if reply and result.outcome == "success":
        return succeeded(reply, step.summary("ok") | {"outcome": "success", "effect": "applied"})
    if reply and result.passes_through:
        return reply
    summary = step.summary("in_progress" if result.never_sent else "outcome_unknown")
    return _error(_content(reply), notices.unrecorded(step, result.never_sent), summary, reply=reply)


def input_required(requests: Json, token: str) -> Answered:
    result: Json = {"resultType": "input_required", "requestState": token}
    if requests:
        result["inputRequests"] = requests
    return Answered(result)


def _without_notice(step: Step, reply: Answered | None) -> Answered | None:
    """Return the server's own answer to a step's own call, if the proxy has nothing to add to it."""
    if reply is None:
        return None
    if step.code == "ok":
        return succeeded(reply, step.summary())
    if step.reason == "error":
        return reply if reply.result is None else Answered(_with_step(reply.result, step.summary()))
    is_for_the_client = (reply.error or {}).get("code") in _ERRORS_FOR_THE_CLIENT
    return reply if is_for_the_client and step.effect != "applied" else None


def _speaks_for_itself(report: StepReport, reply: Answered) -> bool:
    """Whether only its wording shows that a successful reply turns down bad input.

    A model reads those words as well as the proxy can. If they were misread, a notice would invite a duplicate.
    """
    step, contract = report.step, report.contract
    by_wording = contract is not None and not contract.outcomes and not reply.is_error
    return by_wording and step.reason == "validation_failure" and not step.blocks_repeats_until


def _replayed(step: Step, reply: Answered, words: str) -> Answered:
    result = succeeded(reply, step.summary("replayed")).result or {}
    content = _content(reply)
    structured = result.get("structuredContent")
    if isinstance(structured, dict):
        result = result | {"structuredContent": _with_notice(structured, words)}
    elif structured is not None:
        # A list has no room for the notice, and the tool is listed with no output schema that would demand it.
        result = without(result, "structuredContent")
        content = content or [text(shown(structured))]
    return Answered(result | {"content": [*content, notice(words)]})


def _reconciled(services: Services, report: StepReport, words: str) -> Answered:
    """Answer for a step that took effect and has no result of the tool's own. No field of one is invented."""
    step = report.step
    found = [text(shown(report.attached["match"]))] if report.attached else []
    result: Json = {"content": [*found, notice(words)], "isError": False}
    tool = services.catalog.of(step.tenant).named(step.server, step.tool)
    if schema := tool and tool.definition.get("outputSchema"):
        match = report.attached.get("match")
        if isinstance(match, dict) and not Schema(schema).problem(_with_notice(match, words)):
            result["structuredContent"] = _with_notice(match, words)
        else:
            result["structuredContent"] = _with_notice({}, " ".join([words, *(block["text"] for block in found)]))
    return Answered(_with_step(result, step.summary("reconciled")))


def _with_notice(structured: Json, words: str) -> Json:
    return structured | {NOTICE_FIELD: f"{notices.PREFIX} {words}"}


def _with_step(result: Json, summary: Json) -> Json:
    return result | {"_meta": member(result, "_meta") | {STEP_META: summary}}


def _options(services: Services, report: StepReport, key: KeyKind | None) -> notices.Options:
    step, contract = report.step, report.contract
    catalog = services.catalog.of(step.tenant)
    tool = catalog.named(step.server, step.tool)
    harmless = contract is not None and contract.is_harmless
    runs_when_sent_again = harmless or (contract is not None and contract.runs_once_heard)
    key_argument = tool.key_argument if tool else KEY_ARGUMENT
    # This is worked out only for a doubt, since it looks at every tool.
    can_read = bool(step.doubt) and any(
        other.server.name == step.server and other.contract.kind == "read" for other in catalog
    )
    return notices.Options(
        where=_where(services.config, step),
        harmless=harmless,
        key_argument=None if runs_when_sent_again and not key else key_argument,
        program_key=key == "program",
        can_read=can_read,
    )


def _where(config: Config, step: Step) -> str:
    link = config.link_to(step.id)
    return f"at {link}" if link else "in `onceward queue`"


def _retry_after(report: StepReport) -> float | None:
    """Return the seconds after which calling again is likely to get another answer, if that is known."""
    step, now = report.step, report.now
    if step.reason == "retries_exhausted":
        until = step.blocks_repeats_until
        return until - now if until and now < until < FOREVER else None
    if not step.due or step.task not in ("send", "look") or step.owner:
        return None
    wait = max(step.due - now, 1)
    return min(wait, SHORTEST_RECHECK) if report.may_be_woken_early else wait


def _content(reply: Answered | None) -> list[Json]:
    if reply is None:
        return []
    content = (reply.result or {}).get("content")
    if isinstance(content, list):
        return content
    return [text(reply.text)] if reply.text else []


def _error(
    content: list[Json], words: str, summary: Json, retry_after: float | None = None, reply: Answered | None = None
) -> Answered:
    result = (reply and reply.result) or {}
    if not content and result.get("structuredContent") is not None:
        content = [text(shown(result["structuredContent"]))]
    if retry_after:
        summary = summary | {"retry_after": math.ceil(retry_after * 1000) / 1000}
    meta = member(result, "_meta") | {STEP_META: summary}
    return Answered({"content": [*content, notice(words)], "isError": True, "_meta": meta})
