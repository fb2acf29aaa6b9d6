"""Each send was recorded, approved and within its limits, and each step comes to rest in a state that is true."""

from collections import Counter, defaultdict
from itertools import pairwise

from ..tools import ALL_TOOLS, RATES, SETTLE

SEND_WINDOW = 5.1
"""The most seconds from spending a budget to the send, unless the process stalls."""
# The queues in which a step that is not final may wait for ever.
_MAY_WAIT_IN = {"planned": ["approval"], "needs_reconciliation": ["person", "agent", "duplicate"]}


def check(evidence):
    _check_recorded_and_approved(evidence)
    _check_rates(evidence)
    _check_resources(evidence)
    for step in evidence.record.final_steps:
        _check_final_step(evidence, step)
    for name, holder in evidence.record.held_slots:
        evidence.violation("rest", f"step {holder} still holds {name}")


def _check_recorded_and_approved(evidence):
    sends_so_far = Counter()
    for send in evidence.record.sends:
        tool = ALL_TOOLS[send.tool]
        if tool.kind == "read":
            continue
        sends_so_far[send.step] += 1
        what = f"the send of step {send.step} at {send.left:.3f}"
        step = evidence.record.steps.get(send.step)
        committed = step.as_of(send.left).attempts if step and step.admitted <= send.left else 0
        if committed < sends_so_far[send.step] or step.arguments != send.arguments:
            evidence.violation("recorded", f"{what} had not been committed")
        elif "approval" in tool.contract and not _was_approved(evidence, send):
            evidence.violation("approved", f"{what} had no approval of its arguments")


def _was_approved(evidence, send):
    return any(
        decision.choice == "approve" and decision.at <= send.left and decision.shown == send.arguments
        for decision in evidence.decisions_on_step[send.step]
    )


def _check_rates(evidence):
    for tool, (most, period) in RATES.items():
        times = [send.left for send in evidence.record.sends if send.tool == tool]
        for began, ended in zip(times, times[most:], strict=False):
            # The first of these sends was counted when it was claimed, which may have been well before it left.
            stalls = evidence.faults(["stall"], began - SEND_WINDOW, ended)
            delay = SEND_WINDOW + max((stall.ended - stall.began for stall in stalls), default=0)
            if ended - began + delay + evidence.clock_gain(began - delay, ended) < period:
                evidence.violation("budget", f"{tool} was sent {most + 1} times from {began:.3f} to {ended:.3f}")


def _check_resources(evidence):
    """A write to a file is not sent while the one before it is still on its way."""
    sends_by_file = defaultdict(list)
    for send in evidence.record.sends:
        if "resource" in ALL_TOOLS[send.tool].contract:
            sends_by_file[send.arguments["file"]].append(send)
    for sends in sends_by_file.values():
        for first, second in pairwise(sends):
            overlaps = first.parts and first.step != second.step and second.left < first.applied
            if overlaps and not (
                evidence.clock_gain(first.left - SETTLE, second.left) or evidence.declared_absent(first)
            ):
                evidence.violation("resource", f"steps {first.step} and {second.step} overlapped")


def _check_final_step(evidence, step):
    """`step` is the ledger's own row."""
    intent = evidence.record.steps[step.id].intent
    what = f"step {step.id} of {intent} is {step.state} ({step.reason})"
    evidence.counts[f"steps that ended {step.state}"] += 1

    was_stopped = step.dismissed and any(decision.choice == "stop" for decision in evidence.decisions_on_step[step.id])
    is_settled = step.state in ("confirmed", "failed") or step.inbox in _MAY_WAIT_IN.get(step.state, ()) or was_stopped
    if not is_settled or step.owner or step.waiters:
        evidence.violation("rest", f"{what}: queue {step.inbox}, owner {step.owner}, waiters {step.waiters}")

    own_effects = evidence.effects_of_step[step.id]
    claims_no_effect = step.state == "failed" and step.reason not in ("error", "superseded")
    if claims_no_effect and not all(map(evidence.declared_absent, own_effects)):
        evidence.violation("failure", f"{what}, and took effect")
    if intent is None:
        return
    # An agent's report, or a deduplicated send, can confirm a step with the effect of another of the same intent.
    effects = evidence.effects_of_intent[intent]
    if step.state == "confirmed" and not effects:
        evidence.violation("success", f"{what}, and had no effect")
    if step.duplicates and len(effects) < 2:
        evidence.counts["duplicates reported that were none"] += 1
    if any("reconciled" in commit.events for commit in evidence.record.steps[step.id].commits):
        is_written = "reconcile" in ALL_TOOLS[step.tool].contract
        evidence.counts[f"steps confirmed by a lookup that {'a contract names' if is_written else 'was found'}"] += 1
