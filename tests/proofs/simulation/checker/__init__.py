"""Judges an episode by the downstream's effects, and by what agents and people saw. It imports none of the product."""

from . import answers, duplicates, runs, sends, undo, webhooks
from .duplicates import PERMITTED
from .evidence import Evidence

__all__ = ["PERMITTED", "check"]


def check(record):
    """Return the `Evidence`, with its `violations` and `counts` filled in."""
    evidence = Evidence(record)
    for error in record.errors:
        evidence.violation("crash", error)
    for rules in (duplicates, answers, sends, runs, undo, webhooks):
        rules.check(evidence)
    evidence.counts.update(intents=len(record.intents), calls=len(record.calls), sends=len(record.sends))
    evidence.counts.update(f"faults: {fault.kind}" for fault in record.faults)
    return evidence
