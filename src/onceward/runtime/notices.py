"""Every word that the proxy says to a model: what happened, whether it took effect, and the one thing to do next."""

import math
from collections.abc import Sequence

from onceward.common.values import Json, shown, visible
from onceward.lifecycle.waiters import StepReport
from onceward.policy.repeats import RepeatRule
from onceward.policy.step import FOREVER, Refusal, Step

PREFIX = "[onceward]"
MAX_QUOTE = 400
_NEW_KEY = "To repeat it on purpose, send it with a new idempotency_key."
_NEXT = {
    "invalid_arguments": "Correct the call.",
    "key_required": "Send it with a key that names this one write, and keep that key for its retries.",
    "key_conflict": "If this is a different write, give it a new key.",
    "denied": "Do not try it another way; tell the user.",
    "budget_exhausted": "Stop, and tell the user.",
    "unavailable": "Tell the user if you cannot go on without it.",
}


def refusal(it: Refusal) -> str:
    return f"Not run: {_clause(it.reason)}. This call had no effect. {_advice(it)}"


def not_done(it: Refusal) -> str:
    """A built-in tool's refusal, which says nothing about the effect of the step that it names."""
    if it.code == "outcome_unknown":
        return f"Not recorded: {it.reason}. Check again in {_wait(it.retry_after or 0)}, and report what you find then."
    return f"Not done: {_clause(it.reason)}. {_advice(it)}"


def maybe_accepted(it: Refusal) -> str:
    """The commit that would have queued or approved a write failed, and may have happened all the same."""
    return f"This write may be accepted and sent later: {_clause(it.reason)}. Tell the user; do not reword it."


def unread(it: Refusal) -> str:
    """A read that got no answer."""
    return f"No answer: {_clause(it.reason)}. This tool only reads, so you may call it again."


def about(report: StepReport, *, repeat: bool, where: str, harmless: bool = False, declined: bool = False) -> str:
    """`repeat`: the call joined an earlier one. `where` a person can look. `harmless`: the tool may be repeated."""
    step = report.step
    lead = f"Not run again: this repeats step {step.id}, which" if repeat else f"Step {step.id}"
    # A write that its fields identify cannot be repeated under any key.
    then = _NEW_KEY if repeat and step.repeat_notice_given and not step.identity else "Go on."
    match step.code:
        case "ok":
            result = "Its result is above." if report.reply else "Its result cannot be read now."
            return f"{lead} took effect. {result} {then}"
        case "reconciled":
            how = "a lookup found it" if step.reason == "reconciled" else f"as {_decider(step)} reported"
            shown_above = " What was found is above." if report.attached else ""
            return f"{lead} took effect ({how}), but its reply was lost.{shown_above} {then}"
        case "approval_pending":
            return _pending(report, lead, where, declined)
        case "in_progress":
            return f"{lead} {_underway(step)}. Do not send it again; call onceward_status for its outcome."
        case "outcome_unknown":
            return f"{lead} may or may not have taken effect{_why(step)}. {_after_doubt(step, where, harmless)}"
        case "partial":
            return f"{lead} took effect only in part{_why(step)}. Do not send it again; tell the user to look {where}."
    if step.reason == "undone":
        return f"{lead} took effect and was undone. Do not send it again unless the user asks."
    return f"{lead} failed and had no effect{_why(step)}. {_after_failure(step, report.now, where)}"


def unrecorded(step: Step, never_sent: bool) -> str:
    if never_sent:
        return (
            f"Step {step.id} has not been sent, and the ledger cannot be written. Do not send it again; tell the user."
        )
    return f"Step {step.id} was sent, and its outcome cannot be recorded. Do not send it again; tell the user."


def held(step: Step, now: float, where: str) -> str:
    return f"Not run: the same call, step {step.id}, failed{_why(step)}. {_after_failure(step, now, where)}"


def possible_duplicate(
    earlier: Sequence[tuple[StepReport, Json]], more: int, rule: RepeatRule, *, same_target: bool
) -> str:
    listed = " ".join(_earlier(report, arguments) for report, arguments in earlier) + (
        f" And {more} more." if more else ""
    )
    if not same_target:
        return f"Not run: this matches a write made to another target of this server. {listed} {_NEW_KEY}"
    if rule == "reworded":
        return (
            f"Not run: it may be a reworded retry. {listed} Only if this is a different write, send it again unchanged."
        )
    if rule == "unfinished":
        return f"Not run: it repeats an earlier call. {listed} Check; only if it had no effect, send it again."
    return f"Not run: it repeats an earlier call. {listed} {_NEW_KEY}"


def conflict(earlier: Sequence[tuple[StepReport, Json]], rule: RepeatRule) -> str:
    what = "this key" if rule == "known_key" else "a write with these identifying fields"
    if not earlier:
        advice = _NEXT["key_conflict" if rule == "known_key" else "denied"]
        return f"Not run: {what} belongs to another caller. {advice}"
    advice = _NEXT["key_conflict"] if rule == "known_key" else "Use that write, or tell the user."
    return f"Not run: {what} already stands for other arguments. {_earlier(*earlier[0])} {advice}"


def resolved(step: Step) -> str:
    if step.state == "confirmed":
        return f"Recorded: step {step.id} took effect. Do not send it again."
    if step.reason == "withdrawn":
        return f"Step {step.id} is withdrawn, and will never be sent."
    return f"Recorded: step {step.id} had no effect. The same call will now run."


def waiting(step: Step) -> str:
    """For a progress notification."""
    return f"step {step.id} " + ("awaits approval" if step.state == "planned" else _underway(step))


def run_begun(redelivered: bool, stopped: str | None) -> str:
    if stopped:
        return f"This submission was handled before, and its run has stopped ({stopped}). Do not handle it again."
    naming = "Pass `run` as the argument onceward_run in each call."
    if redelivered:
        listed = "Above are the writes that named its run; check for others, and do only what is left."
        return f"This submission was delivered before. {listed} {naming}"
    return f"The run has begun. {naming} Call onceward_finish when it is done."


BRANCHES_RESERVED = "Give each subagent only its own handle, to pass as onceward_run and then to onceward_finish."


def _advice(it: Refusal) -> str:
    if it.retry_after:
        return f"You may call again in {_wait(it.retry_after)}."
    return "Delegate less, or do the work yourself." if it.over_fanout else _NEXT[it.code]


def _pending(report: StepReport, lead: str, where: str, declined: bool) -> str:
    step = report.step
    who = f"someone with the role {step.role}" if step.role else "a person"
    others = ", ".join(report.also_pending)
    also = f" Also pending: {others}; withdraw any that this corrects with onceward_resolve." if others else ""
    if declined:
        return (
            f"{lead} was declined in this client and not sent. Do not try it another way; {who} can review it {where}."
        )
    return (
        f"{lead} is not sent yet: it awaits approval by {who}, who can look {where}. "
        f"Tell the user, and call onceward_status later.{also}"
    )


def _underway(step: Step) -> str:
    if step.state == "dispatched":
        return "has been sent, and its outcome is not known yet"
    if step.doubt:
        return "may have taken effect, and is being reconciled"
    return f"has had no effect yet, and waits to be sent{_why(step)}"


def _after_doubt(step: Step, where: str, harmless: bool) -> str:
    if harmless and not step.identity:
        fresh = " with a new idempotency_key" if step.caller_key else ""
        return f"Repeating this tool is harmless, so you may call it again{fresh}."
    if step.task and not step.escalated:
        return "It is being looked up. Do not send it again, even reworded; call onceward_status."
    if step.recovery == "agent" and step.reason == "unknown" and not step.dismissed:
        return "Do not send it again, even reworded. Check with a read tool, then report with onceward_resolve."
    return f"Do not send it again, even reworded. Tell the user that a person must decide {where}."


def _after_failure(step: Step, now: float, where: str) -> str:
    if step.blocks_repeats_until == FOREVER:
        return f"Stop; tell the user that a person must release it {where}."
    if step.reason == "retries_exhausted" and step.blocks_repeats_until and step.blocks_repeats_until > now:
        return f"You may call again in {_wait(step.blocks_repeats_until - now)}."
    if step.reason in ("denied", "permission_denied", "budget", "withdrawn"):
        return _NEXT["denied"]
    return _NEXT["invalid_arguments"] if step.reason == "validation_failure" else "Call again if it is still needed."


def _earlier(report: StepReport, arguments: Json) -> str:
    step = report.step
    outcome = {
        "applied": "took effect",
        "partial": "took effect in part",
        "unknown": "may have taken effect",
        "none": "awaits approval" if step.state == "planned" else "waits to be sent",
    }[step.effect]
    result = report.reply.text if report.reply else shown(report.attached["match"]) if report.attached else ""
    quoted = f": {visible(result, MAX_QUOTE)}" if result else ""
    return f"Step {step.id} {shown(arguments, MAX_QUOTE)}, {_wait(report.now - step.created)} ago, {outcome}{quoted}."


def _decider(step: Step) -> str:
    return "a person" if step.decided_by == "person" else "its caller"


def _why(step: Step) -> str:
    return f" ({_clause(step.detail)})" if step.detail else ""


def _clause(text: str) -> str:
    return visible(str(text), 600).rstrip(". ")


def _wait(seconds: float) -> str:
    if seconds < 120:
        return f"{math.ceil(max(seconds, 0))} s"
    return f"{math.ceil(seconds / 60)} min" if seconds < 7200 else f"{math.ceil(seconds / 3600)} h"
