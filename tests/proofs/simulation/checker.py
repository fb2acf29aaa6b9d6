"""Judges an episode by the downstream's effects and by what callers and people saw. It imports none of the product.

An intent is one thing that one caller wants done once. A second effect for one is a violation, unless the record shows
one of the reasons in `PERMITTED`. Those are counted apart, and none of them excuses a caller that kept its key.
"""

import math
from collections import Counter, defaultdict
from itertools import combinations, pairwise

from .contracts import APPROVED, PARTS, RATES, SETTLE, WINDOW

PERMITTED = {
    "decided": "a person said that a write was absent or should be sent again, and it or its retry had taken effect",
    "misreported": "an agent reported an absence too early, because the clock had jumped or its proxy had stalled",
    "insisted": "its caller was shown the earlier call, and went on under a new key or new wording",
    "reworded": "its caller was told how the earlier call stood, and reworded it all the same",
    "unheard": "the ledger had committed a reply or a notice, which was then lost, and the retry differed",
    "unnoticed": "a retry differed, and came before the ledger could know that the earlier call's caller had left",
    "overtaken": "an abandoned call lay in a stalled proxy until after a notice, and so looked deliberate",
    "spent": "a reworded retry came after another write of the same principal had drawn the one question",
    "lapsed": "the repeat window had passed on the ledger's clock",
}
# From a commit to its reply, and from a cancellation to its commit.
MOMENT = 0.05
# From a process's death to another's taking over: a worker's poll, or the start of the first that follows.
NOTICE = 0.3
# From spending a budget to the send, unless the process stalls.
SEND_BY = 5.1


def _is_notice(call):
    return call.summary.get("code") == "possible_duplicate" or "Not run again" in call.text


class Checker:
    def __init__(self, record):
        self._record = record
        self.violations = []
        """Each is `(rule, what happened)`."""
        self.counts = Counter()
        self._step_of = {step["call"]: step for step in record.steps}
        self._calls, self._sends, self._words = defaultdict(list), defaultdict(list), defaultdict(list)
        for call in record.calls:
            self._calls[call.intent].append(call)
        for send in record.sends:
            self._sends[send.arguments["title"]].append(send)
        for word in record.words:
            self._words[word.step].append(word)
        for error in record.errors:
            self._fail("crash", error)
        for intent in self._calls:
            self._once(intent)
            self._answers(intent)
        self._sent_as_recorded()
        self._budgets()
        self._at_rest()
        self.counts.update(intents=len(self._calls), calls=len(record.calls), sends=len(record.sends))
        self.counts.update(trouble.kind for trouble in record.troubles)

    def _fail(self, rule, what):
        self.violations.append((rule, what))

    def _effects(self, intent, call=None):
        return [send for send in self._sends[intent] if send.parts and call in (None, send.call)]

    def _troubles(self, kinds, began, ended, process=None):
        return [
            it
            for it in self._record.troubles
            if it.kind in kinds and it.began <= ended and it.ended >= began and process in (None, it.process)
        ]

    def _jumped(self, began, ended):
        return sum(max(it.seconds, 0) for it in self._troubles(["jump"], began, ended))

    def _once(self, intent):
        effects = [send for send in self._effects(intent) if send.call in self._step_of]
        self.counts["effects"] += len(effects)
        reasons = {}
        for first, second in combinations(sorted(effects, key=lambda send: (self._admitted(send), send.left)), 2):
            if (reason := self._overruled(first) or self._overruled(second) or self._excuse(first, second)) is None:
                self._fail("once", f"{intent} took effect at {first.applied:.3f} and at {second.applied:.3f}")
            reasons[id(second)] = reason
        self.counts.update(filter(None, reasons.values()))

    def _admitted(self, send):
        return self._record.commits[self._step_of[send.call]["id"]][0].at

    def _overruled(self, send):
        """Whether someone entitled to it said that this send's step had had no effect."""
        step = self._step_of[send.call]["id"]
        commits = self._record.commits[step]
        attempt = max(commit.attempts for commit in commits if commit.at <= send.left)
        began = next(commit.at for commit in commits if commit.attempts == attempt)
        for word in self._words[step]:
            if word.by == "person" and word.word in ("retry", "not-applied") and began <= word.at:
                return "decided"
            if word.word == "not_applied" and word.at < send.applied:
                late = self._troubles(["stall"], word.at, word.at + MOMENT)
                if late or self._jumped(began, word.at + MOMENT):
                    return "misreported"
        return None

    def _released(self, send, since):
        """Whether a person had its step sent again after this time."""
        words = self._words[self._step_of[send.call]["id"]]
        return any(word.word == "retry" and since <= word.at <= send.left for word in words)

    def _excuse(self, first, second):
        if self._released(first, self._admitted(second)):
            return "decided"
        old, new = self._record.calls[first.call], self._record.calls[second.call]
        if old is new or (old.key and old.key == new.key) or old.tool == "refund":
            return None
        step = self._step_of[first.call]["id"]
        admitted = self._admitted(second)
        if admitted - old.began + self._jumped(old.began, admitted) > WINDOW:
            return "lapsed"
        reworded = old.wording != new.wording
        if not (reworded or new.key):
            return None
        between = [call for call in self._calls[old.intent] if call is not new and call.began <= admitted]
        heard = [call for call in between if call.number < new.number]
        if any(map(_is_notice, heard)):
            return "insisted"
        if new.ended < admitted and any(map(_is_notice, between)):
            return "overtaken"
        # After a grave doubt, and nothing more, a reworded call must be stopped once.
        mild = any(send.mild for send in self._sends[old.intent] if send.call == old.number)
        about = [call.summary["code"] for call in heard if call.summary.get("id") == step]
        form = any(call.fate == "answered" and not call.summary for call in heard)
        if reworded and (form or any(code != "outcome_unknown" or mild for code in about)):
            return "reworded"
        if reworded and any("may be accepted" in call.text for call in heard):
            return "reworded"
        if any(self._unheard(call, step, reworded) for call in between):
            return "unheard"
        pairs = [(new, old)] if new.number < old.number else [(call, new) for call in between]
        if reworded and any(self._unnoticed(*pair, admitted) for pair in pairs):
            return "unnoticed"
        if reworded and self._spent(old, step, admitted):
            return "spent"
        return None

    def _unheard(self, call, step, reworded):
        """Whether a commit noted something as said to this call, and the saying was then cut short."""
        if call.fate == "answered" and not self._troubles(["outage"], call.began, call.ended, call.process):
            return False
        kinds = slice(None) if reworded else slice(2, None)
        for before, after in pairwise(self._record.commits[step]):
            said = any(new and new != old for old, new in zip(before.notices[kinds], after.notices[kinds], strict=True))
            if said and after.process == call.process and after.at >= call.began:
                halted = self._troubles(
                    ["stall", "outage"], min(after.at, call.ended) - MOMENT, after.at + MOMENT, call.process
                )
                if call.fate == "ignored" or abs(call.ended - after.at) < MOMENT or halted:
                    return True
        return False

    def _spent(self, old, step, admitted):
        commits = self._record.commits[step]
        asked = [after.at for before, after in pairwise(commits) if after.notices[1] != before.notices[1]]
        return any(
            call.began <= at <= admitted and (at <= call.ended or call.fate != "answered")
            for call in self._record.calls
            if (call.principal, call.tool) == (old.principal, old.tool) and call.intent != old.intent
            for at in asked
        )

    def _unnoticed(self, call, retry, admitted):
        if call.fate == "answered":
            return bool(self._troubles(["outage"], call.began, call.ended, call.process))
        if call.fate == "ignored" or self._troubles(["stall", "outage"], call.ended - MOMENT, admitted):
            return True
        return retry.process != call.process and admitted - call.ended < (NOTICE if call.fate == "crashed" else MOMENT)

    def _answers(self, intent):
        """A success has an effect behind it, and a definite failure never gets one."""
        steps = {step["id"]: step for call in self._calls[intent] if (step := self._step_of.get(call.number))}
        for call in self._calls[intent]:
            code, effect, step = (call.summary.get(name) for name in ("code", "effect", "id"))
            self.counts[f"answered {code}" if code else call.fate] += 1
            if code not in (None, "ok") and "[onceward]" not in call.text:
                self._fail("said", f"call {call.number} of {intent} got {code} with no notice")
            if code in ("ok", "replayed", "reconciled") and effect == "applied":
                whole = PARTS if step in steps and steps[step]["tool"] == "batch" else 1
                if (
                    step not in steps
                    or sum(it.parts for it in self._effects(intent) if it.applied <= call.ended) < whole
                ):
                    self._fail("success", f"call {call.number} of {intent} got {code} with no whole effect")
            elif effect == "none" and step in steps and call.summary["state"] == "failed":
                own = self._effects(intent, steps[step]["call"])
                # A late error reopens a failed step, and the caller's next call may then join it.
                own = [send for send in own if not call.ended <= self._next_try(call) < send.left]
                if not all(self._overruled(send) or self._released(send, call.began) for send in own):
                    self._fail("failure", f"call {call.number} of {intent} was told that step {step} had no effect")
            elif effect == "none" and step is None:
                # A commit that seemed to fail may leave a step behind, which a later call joins or a person sends.
                same = [it for it in self._calls[intent] if it is not call and it.tool == call.tool]
                later = min(
                    (it.began for it in same if it.wording == call.wording and it.ended > call.began), default=math.inf
                )
                own = self._effects(intent, call.number)
                if any(send.left < later and not self._released(send, call.began) for send in own):
                    self._fail("failure", f"call {call.number} of {intent} was refused, and took effect")

    def _next_try(self, call):
        tries = [
            it for it in self._calls[call.intent] if it.number > call.number and not it.tool.startswith("onceward_")
        ]
        return tries[0].began if tries else math.inf

    def _sent_as_recorded(self):
        sent = Counter()
        for send in self._record.sends:
            sent[send.call] += 1
            step, what = self._step_of.get(send.call), f"the send of {send.arguments['title']} at {send.left:.3f}"
            commits = self._record.commits[step["id"]] if step else []
            committed = max((commit.attempts for commit in commits if commit.at <= send.left), default=0)
            if committed < sent[send.call] or step["arguments"] != send.arguments:
                self._fail("recorded", f"{what} had no committed intent")
            elif send.tool in APPROVED and not any(
                word.word == "approve" and word.at <= send.left and word.shown == send.arguments
                for word in self._words[step["id"]]
            ):
                self._fail("approved", f"{what} had no approval of its arguments")

    def _budgets(self):
        for tool, (most, period) in RATES.items():
            times = [send.left for send in self._record.sends if send.tool == tool]
            for began, ended in zip(times, times[most:], strict=False):
                stalls = self._troubles(["stall"], began - SEND_BY, ended)
                slack = SEND_BY + max((it.ended - it.began for it in stalls), default=0)
                if ended - began + slack + self._jumped(began - slack, ended) < period:
                    self._fail("budget", f"{tool} was sent {most + 1} times from {began:.3f} to {ended:.3f}")
        files = defaultdict(list)
        for send in self._record.sends:
            if send.tool == "edit":
                files[send.arguments["file"]].append(send)
        for first, second in (pair for sends in files.values() for pair in pairwise(sends)):
            overlap = first.parts and first.call != second.call and second.left < first.applied
            if overlap and not (self._jumped(first.left - SETTLE, second.left) or self._overruled(first)):
                self._fail("resource", f"{first.arguments['title']} and {second.arguments['title']} overlapped")

    def _at_rest(self):
        for step in self._record.steps:
            intent, state = step["arguments"]["title"], step["state"]
            what = f"step {step['id']} of {intent} is {state} ({step['reason']})"
            self.counts[f"ended {state}"] += 1
            stopped = step["dismissed"] and any(word.word == "stop" for word in self._words[step["id"]])
            waits = step["inbox"] in {
                "planned": ["approval"],
                "needs_reconciliation": ["person", "agent", "duplicate"],
            }.get(state, [])
            if not (state in ("confirmed", "failed") or waits or stopped) or step["owner"] or step["waiters"]:
                self._fail("rest", f"{what}: queue {step['inbox']}, owner {step['owner']}, waiters {step['waiters']}")
            own = self._effects(intent, step["call"])
            if state == "failed" and not all(map(self._overruled, own)):
                self._fail("failure", f"{what}, and took effect")
            if state == "confirmed" and not self._effects(intent):
                self._fail("success", f"{what}, and had no effect")
            if step["duplicates"] and len(self._effects(intent)) < 2:
                self.counts["false alarms"] += 1
        for name, holder in self._record.slots:
            self._fail("rest", f"step {holder} still holds {name}")
