"""One intent takes effect once.

A second effect of a create or an act is a violation, unless the record shows one of the reasons in `PERMITTED`. Those
are counted by name. A read or a set may run any number of times.
"""

from itertools import combinations, pairwise

from ..tools import REPEAT_WINDOW, SETTLE, TOOLS
from .evidence import MOMENT, SLOW_ANSWER

PERMITTED = {
    "decided": "a person said that a write was absent or should be sent again, and it or its retry had taken effect",
    "misreported": "an agent reported an absence too early, because the clock had jumped or its proxy had stalled",
    "repeated": "the call was an act, and its caller had been given the server's own result or error",
    "insisted": "its caller was shown the earlier call in a notice, and went on",
    "reworded": "its caller was told how the earlier call stood, and reworded it all the same",
    "paraphrased": "a retry was so loosely reworded that it looked like another write",
    "unheard": "the ledger had committed an answer, which was then lost",
    "unnoticed": "a reworded retry came before the ledger could know that the earlier call's caller had left",
    "overtaken": "an abandoned call lay in a stalled proxy until its retry was answered, and so looked deliberate",
    "cleared": "a reworded retry came after its principal had said of another call that it was a different write",
    "lapsed": "the repeat window, or `settle` before a replay, had passed on the ledger's clock",
}
TAKEOVER = 0.3
"""The most seconds from a process's death until another notices it."""


def check(evidence):
    for name, intent in evidence.record.intents.items():
        tool = TOOLS[intent.tool]
        group = tool.kind
        if group == "create":
            group += ", contract" if tool.contract else ", no contract"
        evidence.counts[f"intents: {group}"] += 1
        effects = [send for send in evidence.effects_of_intent[name] if send.step in evidence.record.steps]
        evidence.counts["effects"] += len(effects)
        if tool.kind not in ("create", "act") or not effects:
            continue
        reasons = _reasons_for_duplicates(evidence, name, effects)
        evidence.counts.update(f"duplicates: {tool.kind}, {reason}" for reason in reasons)
        evidence.counts[f"took effect: {group}"] += 1
        evidence.counts[f"took effect twice: {group}"] += bool(reasons)
        evidence.counts[f"took effect twice without insisting: {group}"] += any(r != "insisted" for r in reasons)


def _reasons_for_duplicates(evidence, intent, effects):
    """Return a reason for each effect but the first. Every pair needs one, and an effect is counted by its last."""
    steps = evidence.record.steps
    in_order = sorted(effects, key=lambda send: (steps[send.step].admitted, send.left))
    reasons = {}
    for first, second in combinations(in_order, 2):
        if _was_undone(steps[first.step], before=steps[second.step].admitted):
            continue
        reason = _Pair(evidence, first, second).reason()
        if reason is None:
            evidence.violation("once", f"{intent} took effect at {first.applied:.3f} and at {second.applied:.3f}")
        reasons[id(second)] = reason or "violation"
    return list(reasons.values())


def _was_undone(step, before):
    return any("compensation_confirmed" in commit.events and commit.at <= before for commit in step.commits)


class _Pair:
    """Two effects of one intent. The step of the `first` was admitted no later than that of the `second`."""

    def __init__(self, evidence, first, second):
        record = evidence.record
        self._evidence = evidence
        self._first = first
        self._second = second
        self._step = record.steps[first.step]
        self._admitted = record.steps[second.step].admitted
        self._original = record.calls[first.call]
        self._retry = record.calls[second.call]
        self._tool = TOOLS[first.tool]
        self._is_reworded = self._original.arguments != self._retry.arguments

        intent = self._retry.intent
        self._own_steps = [step for step in record.steps.values() if step.intent == intent]
        self._calls_before = [
            call
            for call in evidence.calls_of_intent[intent]
            if call is not self._retry and call.began <= self._admitted
        ]
        """The intent's other calls that began before the retry was admitted."""
        self._calls_heard = [call for call in self._calls_before if call.number < self._retry.number]
        """Those of them whose answers, if they had any, the agent knew when it sent the retry."""

    def reason(self):
        """Return the name of the way in which the second effect came about, or None if it should not have."""
        evidence = self._evidence
        if reason := evidence.declared_absent(self._first) or evidence.declared_absent(self._second):
            return reason
        if evidence.resent_by_person(self._first, since=self._admitted):
            return "decided"
        if self._first.step == self._second.step or "identity" in self._tool.contract:
            return None
        if self._tool.kind == "act" and any(map(self._got_servers_answer, self._calls_heard)):
            return "repeated"
        if self._tool.kind == "act" and self._was_overtaken_by(self._got_servers_answer):
            return "overtaken"
        if self._retry.key_is_programs:
            # An error ends an act and frees its key, whether or not anyone hears it.
            return (
                "unheard" if self._tool.kind == "act" and self._step.as_of(self._admitted).state == "failed" else None
            )
        if self._could_pass_for_new() and (reason := self._reason_in_answers()):
            return reason
        if self._is_reworded and (reason := self._reason_for_rewording()):
            return reason
        return "lapsed" if self._has_lapsed() else None

    def _keeps_key(self):
        return self._retry.key is not None and self._retry.key == self._original.key

    def _could_pass_for_new(self):
        """Once a create is known to have taken effect, the same call runs again only under a new key."""
        has_new_key = self._retry.key is not None and not self._keeps_key()
        was_in_doubt = any(commit.state == "needs_reconciliation" for commit in self._step.commits)
        return self._is_reworded or has_new_key or was_in_doubt or self._tool.kind == "act"

    def _reason_in_answers(self):
        """Look for the reason in what the agent was told, or what the ledger thought that it was told."""
        if any(map(self._shows_earlier_call, self._calls_heard)) or self._knew_of_repeating():
            return "insisted"
        if self._was_overtaken_by(self._shows_earlier_call):
            return "overtaken"
        if self._is_reworded and self._was_told_how_it_stood():
            return "reworded"
        if any(map(self._lost_its_answer, self._calls_before)):
            return "unheard"
        return None

    def _was_overtaken_by(self, has_answer):
        """Whether the second effect's call was admitted after it had been given up and another had such an answer."""
        return self._retry.ended < self._admitted and any(map(has_answer, self._calls_before))

    def _reason_for_rewording(self):
        if self._retry.number < self._original.number:
            # The two calls were admitted in the opposite order to that in which they were made.
            departures = [(self._retry, self._original)]
        else:
            departures = [(call, self._retry) for call in self._calls_before]
        as_retry_found_it = self._step.as_of(self._admitted)
        if as_retry_found_it.waiters and any(self._left_unnoticed(*departure) for departure in departures):
            return "unnoticed"
        if as_retry_found_it.rewording_cleared:
            return "cleared"
        if self._original.paraphrased or self._retry.paraphrased:
            return "paraphrased"
        return None

    def _has_lapsed(self):
        """Neither a key nor the very same call as an unfinished one is ever forgotten."""
        is_unfinished = self._step.as_of(self._admitted).state not in ("confirmed", "failed")
        if self._keeps_key() or (is_unfinished and not self._is_reworded):
            return False
        began = self._original.began
        clock_gain = self._evidence.clock_gain(began, self._admitted)
        # Before a replay the proxy looks for the effect. A jump can make one that is slow to show seem deleted.
        could_seem_deleted = "reconcile" in self._tool.contract and self._retry.began < self._first.left + SETTLE
        if clock_gain and could_seem_deleted and not self._is_reworded:
            return True
        return self._admitted - began + clock_gain > REPEAT_WINDOW

    def _got_servers_answer(self, call):
        """An error that is passed on is `failed` with an unknown effect, or has no summary if it was not recorded."""
        if call.step is None:
            return call.fate == "answered" and not call.summary
        return call.step == self._step.id and call.code in ("ok", "replayed", "reconciled", "failed")

    def _shows_earlier_call(self, call):
        """Whether the answer said that the call was not run because of one of this intent's steps."""
        return "] Not run" in call.text and any(step.id in call.text for step in self._own_steps)

    def _knew_of_repeating(self):
        """Once a caller has been shown that it repeats a write and has done so on purpose, each new key runs."""
        evidence, intent = self._evidence, self._retry.intent
        repeated = evidence.repeated_by(intent)
        calls = [call for earlier in repeated for call in evidence.calls_of_intent[earlier]] + self._calls_heard
        was_shown = any("] Not run" in call.text and call.step for call in calls)
        return bool(repeated) and not self._is_reworded and was_shown

    def _was_told_how_it_stood(self):
        """Being told of a doubt is not enough, if the write may still have been on its way."""
        unclear = any(send.unclear_error for send in self._evidence.record.sends if send.step == self._step.id)
        for call in self._calls_heard:
            got_approval_form = call.fate == "answered" and not call.summary
            if got_approval_form or "may be accepted" in call.text:
                return True
            if call.step == self._step.id and (call.code != "outcome_unknown" or unclear):
                return True
        return False

    def _lost_its_answer(self, call):
        """Whether a commit noted something as said to this call, and the agent then did not get it."""
        faults = self._evidence.faults
        if call.fate == "answered" and not faults(["outage"], call.began, call.ended, call.process):
            return False
        # A lost notice about one step makes the next one look deliberate, and then each further new key runs.
        # That step may belong to an earlier intent, which this one repeats on purpose.
        intents = {self._retry.intent, *self._evidence.repeated_by(self._retry.intent)}
        steps = [step for step in self._evidence.record.steps.values() if step.intent in intents]
        changes = [change for step in steps for change in pairwise(step.commits)]
        for before, after in changes:
            if after.process != call.process or after.at < call.began or not self._notes_an_answer(before, after):
                continue
            halted = faults(["stall", "outage"], min(after.at, call.ended) - MOMENT, after.at + MOMENT, call.process)
            if halted or abs(call.ended - after.at) < MOMENT:
                return True
            gave_outcome = after.outcome_seen_at != before.outcome_seen_at
            should_be_doubted = gave_outcome and after.at - call.began > SLOW_ANSWER + MOMENT
            if call.fate == "abandoned" and after.at <= call.left_proxy and not should_be_doubted:
                return True
        return False

    def _notes_an_answer(self, before, after):
        """Whether the commit notes an answer that would let such a retry run."""
        fields = ["repeat_notice_given"]
        if self._is_reworded or self._tool.kind == "act":
            fields += ["caller_answered", "outcome_seen_at", "stopped_calls"]
        return any(getattr(after, name) and getattr(after, name) != getattr(before, name) for name in fields)

    def _left_unnoticed(self, call, retry):
        """Whether the ledger could still think that the agent was waiting for `call` when `retry` was admitted."""
        faults = self._evidence.faults
        if call.fate == "answered":
            return bool(faults(["outage"], call.began, call.ended, call.process))
        if call.fate == "abandoned" and self._admitted < min(call.left_proxy, call.began + SLOW_ANSWER) + MOMENT:
            return True
        if faults(["stall", "outage"], call.ended - MOMENT, self._admitted):
            return True
        time_to_notice = TAKEOVER if call.fate == "crashed" else MOMENT
        return retry.process != call.process and self._admitted - call.ended < time_to_notice
