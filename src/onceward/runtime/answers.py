"""Tool results: the downstream's own, with the step in `_meta` and a notice where one is due."""

import math

from onceward.common.values import Json, shown
from onceward.lifecycle.admission import Blocked, Stopped
from onceward.lifecycle.budgets import SHORTEST_RECHECK
from onceward.lifecycle.waiters import StepReport
from onceward.policy.config.root import Config
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.replies import Answered
from onceward.policy.step import FOREVER, Refusal, Step
from onceward.policy.tool_schemas import Schema
from onceward.protocol.jsonrpc import member
from onceward.runtime import notices
from onceward.runtime.calls import STEP_META
from onceward.runtime.services import Services

# A missing client capability and a required URL elicitation: errors that the client itself must act on.
# A tool can raise them after it has written, so its repeat is held like any other doubt's.
_FOR_THE_CLIENT = (-32021, -32042)


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def notice(words: str) -> Json:
    return text(f"{notices.PREFIX} {words}")


def where(config: Config, step: Step) -> str:
    return f"at {link}" if (link := config.link_to(step.id)) else "in `onceward queue`"


def refused(refusal: Refusal, words: str | None = None) -> Answered:
    """With other `words` than a write's, nothing is claimed about an effect."""
    step = {"code": refusal.code} if words else {"code": refusal.code, "effect": "none"}
    return _error([], words or notices.refusal(refusal), step, refusal.retry_after)


def succeeded(reply: Answered, step: Json) -> Answered:
    result = reply.result or {"content": [text(reply.text)]}
    # A contract's rule may have found a success in what the server marked as an error.
    cleared = {"isError": False} if result.get("isError") else {}
    return Answered(result | cleared | {"_meta": member(result, "_meta") | {STEP_META: step}})


def about(services: Services, report: StepReport, *, repeat: bool, declined: bool = False) -> Answered:
    step, reply = report.step, report.reply
    code = "denied" if declined and step.state == "planned" else step.code
    if code == "ok" and reply and not repeat:
        return succeeded(reply, step.summary())
    if not repeat and step.effect != "applied" and reply and reply.error and reply.error.get("code") in _FOR_THE_CLIENT:
        return reply
    tool = services.catalog.of(step.tenant).named(step.server, step.tool)
    harmless = tool is not None and tool.contract.repeat == "run" and not tool.settings.cases
    words = notices.about(
        report, repeat=repeat, where=where(services.config, step), harmless=harmless, declined=declined
    )
    if code == "ok" and reply:
        result = succeeded(reply, step.summary("replayed")).result or {}
        return Answered(result | {"content": [*_content(reply), notice(words)]})
    if step.effect == "applied":
        found = [text(shown(report.attached["match"]))] if report.attached else []
        result = {
            "content": [*found, notice(words)],
            "isError": False,
            "_meta": {STEP_META: step.summary("reconciled")},
        }
        if schema := tool and tool.definition.get("outputSchema"):
            match = report.attached.get("match")
            result["structuredContent"] = match if isinstance(match, dict) and not Schema(schema).problem(match) else {}
        return Answered(result)
    return _error(_content(reply), words, step.summary(code), _retry_after(report), reply)


def not_run(services: Services, verdict: Stopped | Blocked, route: str) -> Answered:
    """Answer a call that an earlier step stands in the way of."""
    if isinstance(verdict, Blocked):
        now = services.store.clock()
        words = notices.held(verdict.step, now, where(services.config, verdict.step))
        return _error([], words, verdict.step.summary(), _retry_after(StepReport(verdict.step, now)))
    step = verdict.earlier[0][0].step if verdict.earlier else None
    if verdict.code == "possible_duplicate":
        same = verdict.rule == "reworded" or (step is not None and step.route == route)
        words = notices.possible_duplicate(verdict.earlier, verdict.more, verdict.rule, same_target=same)
    else:
        words = notices.conflict(verdict.earlier, verdict.rule)
    return _error([], words, step.summary(verdict.code) if step else {"code": verdict.code}, None)


def unrecorded(step: Step, verdict: AttemptOutcome, reply: Answered | None) -> Answered:
    """The attempt is over, and the ledger does not know yet."""
    if reply and verdict.outcome == "success":
        return succeeded(reply, step.summary("ok") | {"outcome": "success", "effect": "applied"})
    summary = step.summary("in_progress" if verdict.never_sent else "outcome_unknown")
    return _error(_content(reply), notices.unrecorded(step, verdict.never_sent), summary, None, reply)


def input_required(requests: Json, token: str) -> Answered:
    return Answered(
        {"resultType": "input_required", "requestState": token} | ({"inputRequests": requests} if requests else {})
    )


def _retry_after(report: StepReport) -> float | None:
    step, now = report.step, report.now
    if step.reason == "retries_exhausted":
        return (
            step.blocks_repeats_until - now
            if step.blocks_repeats_until and now < step.blocks_repeats_until < FOREVER
            else None
        )
    if not step.due or step.task not in ("send", "look") or step.owner:
        return None
    wait = max(step.due - now, 1)
    return min(wait, SHORTEST_RECHECK) if report.may_be_woken_early else wait


def _content(reply: Answered | None) -> list[Json]:
    if reply is None:
        return []
    content = (reply.result or {}).get("content")
    return content if isinstance(content, list) else [text(reply.text)] if reply.text else []


def _error(
    content: list[Json], words: str, step: Json, retry_after: float | None, reply: Answered | None = None
) -> Answered:
    if retry_after:
        step = step | {"retry_after": math.ceil(retry_after * 1000) / 1000}
    meta = member((reply and reply.result) or {}, "_meta") | {STEP_META: step}
    return Answered({"content": [*content, notice(words)], "isError": True, "_meta": meta})
