"""Answers are true, and the proxy stays out of the way of calls that repeat nothing.

This also counts the price of stopping duplicates:

- A *wrongly held call* was not run, because of a step that belongs to another intent. A create that is repeated on
  purpose is meant to be held once, and is counted apart.
- A *stale answer* is a wrongly held call that was answered as a success, with the other step's result.
- A *lost write* is a create or an act that its agent believes done, and that had no effect.
"""

import math

from ..tools import TOOLS
from .evidence import SLOW_ANSWER

_SUCCEEDED = ("ok", "replayed", "reconciled")


def check(evidence):
    steps = evidence.record.steps
    for call in evidence.record.calls:
        evidence.counts[f"answers: {call.code or 'no code'}" if call.fate == "answered" else f"calls {call.fate}"] += 1
        if call.code not in (None, "ok") and "[onceward]" not in call.text and not _passed_through(evidence, call):
            evidence.violation("said", f"call {call.number} of {call.intent} got {call.code} with no notice")
        if call.intent is None:
            continue
        if not call.is_builtin:
            evidence.counts[f"calls: {evidence.kind_of(call.intent)}"] += 1
        if call.step and steps[call.step].intent != call.intent:
            _check_held_call(evidence, call, steps[call.step])
        elif call.code in _SUCCEEDED and call.summary.get("effect") == "applied":
            _check_success(evidence, call)
        elif call.summary.get("effect") == "none":
            _check_failure(evidence, call)
    for name, intent in evidence.record.intents.items():
        if (
            intent.believed_done
            and evidence.kind_of(name) in ("create", "act")
            and not evidence.effects_of_intent[name]
        ):
            evidence.counts["lost writes"] += 1
            if not intent.repeats and not _was_worded_like_another(evidence, name):
                evidence.violation("success", f"{name} is believed done, and had no effect")


def _was_worded_like_another(evidence, intent):
    """A loose paraphrase names no order, so two intents can make the very same call. No proxy can tell those apart."""
    calls = evidence.record.calls
    return any(
        calls[evidence.record.steps[own.step].call].arguments == own.arguments
        for own in calls
        if own.intent == intent and own.paraphrased and own.code in ("replayed", "reconciled")
        if evidence.record.steps[own.step].intent != intent
    )


def _passed_through(evidence, call):
    """A refusal of bad input may reach the caller as it is, and so does any error on a call that does not create."""
    if call.code != "failed":
        return False
    is_bad_input = call.summary.get("outcome") == "validation_failure"
    return is_bad_input or (call.intent is not None and evidence.kind_of(call.intent) != "create")


def _check_success(evidence, call):
    applied = sum(send.parts for send in evidence.effects_of_intent[call.intent] if send.applied <= call.ended)
    if applied < TOOLS[evidence.record.intents[call.intent].tool].parts:
        evidence.violation("success", f"call {call.number} of {call.intent} got {call.code} with no whole effect")


def _check_failure(evidence, call):
    """What is said to have failed with no effect never gets one."""
    what = f"call {call.number} of {call.intent}"
    others = [other for other in evidence.calls_of_intent[call.intent] if other is not call and not other.is_builtin]
    if call.step and call.summary["state"] == "failed":
        # A late error reopens a failed step, and the agent's next call may then join it and have it sent again.
        next_try = min((other.began for other in others if other.number > call.number), default=math.inf)
        for send in evidence.effects_of_step[call.step]:
            is_excused = evidence.declared_absent(send) or evidence.resent_by_person(send, since=call.began)
            if not (is_excused or call.ended <= next_try < send.left):
                evidence.violation("failure", f"{what} was told that step {call.step} had no effect")
    elif call.step is None and evidence.kind_of(call.intent) != "read":
        # A commit that only seemed to fail leaves a step behind, which the same call may join or a person may send.
        same = [other for other in others if other.arguments == call.arguments and other.ended > call.began]
        joined = min((other.began for other in same), default=math.inf)
        for send in evidence.effects_of_intent[call.intent]:
            if send.call == call.number and send.left < joined and not evidence.resent_by_person(send, call.began):
                evidence.violation("failure", f"{what} was refused, and took effect")


def _check_held_call(evidence, call, step):
    """Judge a call that was answered with a step of another intent."""
    record, kind = evidence.record, evidence.kind_of(call.intent)
    if any(other.intent == call.intent and other.id in call.text for other in record.steps.values()):
        return  # The notice shows one of the intent's own steps too.
    if kind == "create" and step.intent in evidence.repeated_by(call.intent):
        evidence.counts["deliberate repeats of a create that were held"] += 1
        return
    evidence.counts[f"wrongly held calls: {kind}"] += 1
    what = f"call {call.number} of {call.intent} got {call.code} from step {step.id} of {step.intent}"
    is_same_call = record.calls[step.call].arguments == call.arguments
    if kind != "create" and is_same_call and _was_plainly_heard(evidence, step, call):
        evidence.violation("held", f"{what}, whose answer had been heard")
    if call.code in _SUCCEEDED:
        evidence.counts[f"stale answers: {kind}"] += 1
        if not is_same_call or _was_overwritten(evidence, step, call):
            evidence.violation("stale", what)


def _was_plainly_heard(evidence, step, call):
    """Whether the step's own call was answered quickly, and nothing since could have made the ledger doubt that."""
    first = evidence.record.calls[step.call]
    if first.code != "ok" or first.ended - first.began >= SLOW_ANSWER:
        return False
    since = [
        other
        for other in evidence.record.calls[: call.number]
        if other.arguments in (first.arguments, {"step": step.id, "wait": 10})
    ]
    all_answered = all(other.fate == "answered" for other in since)
    return all_answered and not evidence.faults(["outage", "stall", "crash"], first.began, call.ended)


def _was_overwritten(evidence, step, call):
    """Whether the agent had set another value with the same tool, and been told so, between the step and the call."""
    agent = call.intent.partition("-")[0]
    for other in evidence.record.calls[step.call : call.number]:
        is_agents_own = other.tool == call.tool and other.intent.partition("-")[0] == agent
        if is_agents_own and other.code == "ok" and other.arguments != call.arguments and other.began > step.admitted:
            return evidence.kind_of(call.intent) == "set"
    return False
