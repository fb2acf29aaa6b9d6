"""An episode's record, arranged for the questions that several rules ask of it."""

from collections import Counter, defaultdict

from ..tools import TOOLS

MOMENT = 0.05
"""The most seconds from a commit to its reply, and from a cancellation to its commit."""
SLOW_ANSWER = 4.5
"""The proxy promises not to count on a slower answer having reached a client that may give up in silence."""


class Evidence:
    def __init__(self, record):
        self.record = record
        self.violations = []
        """Each is the name of a rule, and what happened."""
        self.counts = Counter()

        self.calls_of_intent = defaultdict(list)
        for call in record.calls:
            self.calls_of_intent[call.intent].append(call)
        self.effects_of_intent = defaultdict(list)
        self.effects_of_step = defaultdict(list)
        for send in record.sends:
            if send.parts:
                self.effects_of_step[send.step].append(send)
            if send.parts and send.call is not None:
                self.effects_of_intent[record.calls[send.call].intent].append(send)
        self.decisions_on_step = defaultdict(list)
        for decision in record.decisions:
            self.decisions_on_step[decision.step].append(decision)

    def violation(self, rule, what):
        self.violations.append((rule, what))

    def kind_of(self, intent):
        return TOOLS[self.record.intents[intent].tool].kind

    def repeated_by(self, intent):
        """Return the earlier intents that this one repeats on purpose."""
        earlier = self.record.intents[intent].repeats
        return [*self.repeated_by(earlier), earlier] if earlier else []

    def faults(self, kinds, began, ended, process=None):
        """Return the faults of these kinds that overlap a period, in one process or in any."""
        return [
            fault
            for fault in self.record.faults
            if fault.kind in kinds
            and fault.began <= ended
            and fault.ended >= began
            and process in (None, fault.process)
        ]

    def clock_gain(self, began, ended):
        """By how many seconds the ledger's clock jumped forward in this period."""
        return sum(max(jump.seconds, 0) for jump in self.faults(["clock jump"], began, ended))

    def declared_absent(self, send):
        """If someone entitled to has said that this send had no effect, return the name of that way to a duplicate."""
        commits = self.record.steps[send.step].commits
        attempt = max(commit.attempts for commit in commits if commit.at <= send.left)
        attempt_began = next(commit.at for commit in commits if commit.attempts == attempt)
        for decision in self.decisions_on_step[send.step]:
            if decision.choice in ("retry", "not-applied") and attempt_began <= decision.at:
                return "decided"
            if decision.choice == "not_applied" and decision.at < send.applied:
                # The proxy makes an agent wait, so only a stall or the clock can let such a report through.
                stalled = self.faults(["stall"], decision.at, decision.at + MOMENT)
                if stalled or self.clock_gain(attempt_began, decision.at + MOMENT):
                    return "misreported"
        return None

    def resent_by_person(self, send, since):
        """Whether a person asked for this send, at or after this time."""
        decisions = self.decisions_on_step[send.step]
        return any(decision.choice == "retry" and since <= decision.at <= send.left for decision in decisions)
