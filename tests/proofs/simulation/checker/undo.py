"""A compensation takes effect at most once, and only for a write that took effect."""

from collections import defaultdict

from ..tools import UNDO


def check(evidence):
    compensations = defaultdict(list)
    for send in evidence.record.sends:
        if send.tool == UNDO.name:
            _check_has_cause(evidence, send)
            if send.parts:
                compensations[send.arguments["for_step"]].append(send)
    for step, sends in compensations.items():
        evidence.counts["compensations"] += 1
        # A person may wrongly say that a compensation is absent, as with any other write.
        unexcused = [send for send in sends if not evidence.declared_absent(send)]
        if len(unexcused) > 1 and not any(evidence.resent_by_person(send, since=0) for send in unexcused):
            evidence.violation("undone once", f"step {step} was compensated {len(sends)} times")
    for step in evidence.record.final_steps:
        if step.reason == "undone" and not compensations[step.id]:
            evidence.violation("success", f"step {step.id} is undone, and no compensation took effect")


def _check_has_cause(evidence, send):
    step = evidence.record.steps[send.arguments["for_step"]]
    effects = evidence.effects_of_step[step.id]
    if any(decision.choice == "applied" for decision in evidence.decisions_on_step[step.id]):
        # An agent that sees its intent's effect cannot tell which of its steps made it.
        effects = evidence.effects_of_intent[step.intent]
    if not any(effect.applied <= send.left for effect in effects):
        evidence.violation(
            "undone without effect", f"step {step.id} of {step.intent} was compensated at {send.left:.3f}"
        )
