"""Recording what a round of lookups found, and moving the step accordingly."""

from collections.abc import Sequence

from onceward.common.values import encode, shown
from onceward.lifecycle import transitions
from onceward.lifecycle.change import StepChange
from onceward.policy.config.resolved import Reconcile
from onceward.policy.lookups import STRENGTH, Finding
from onceward.policy.step import Step
from onceward.store import redaction
from onceward.store.tables import payloads
from onceward.store.tables.steps import matching
from onceward.store.tx import Tx

# The pause between rounds doubles from the first to the longest, in seconds.
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60
# After this many failed rounds the step is shown to a person, while the proxy goes on trying.
MAX_FAILED_ROUNDS = 4
# An event keeps this many of the matches, each of up to this many characters.
MAX_CANDIDATES = 10
MAX_EVIDENCE = 20_000


def record(
    tx: Tx, claimed: Step, plan: Reconcile, findings: Sequence[Finding], *, settled: bool, chance: float
) -> None:
    """Record one round of lookups. `settled` says that it began after the contract's `settle` had passed."""
    step = transitions.still_claimed(tx, claimed)
    if step is None:
        return
    with StepChange(tx, step) as change:
        step.lookup_count += 1
        for finding in findings:
            _note(change, finding)
        best = min(findings, key=lambda finding: STRENGTH.index(finding.kind))
        if best.kind == "several":
            transitions.record_duplicate(change, len(best.matches) - 1, lookup=best.reading.tool)
        if step.task == "verify":
            # The step is confirmed, and this round only looked for a duplicate.
            try_again = best.kind == "failed" and step.lookup_count < MAX_FAILED_ROUNDS
            transitions.release_and_schedule(change, "verify" if try_again else None, _next_pause(step))
        else:
            _act_on(change, plan, best, settled, chance)


def _act_on(change: StepChange, plan: Reconcile, best: Finding, settled: bool, chance: float) -> None:
    step, tool = change.step, best.reading.tool
    if best.kind == "found" and not _may_be_anothers(change, best):
        step.external_id = best.external_id
        payloads.save_match(change.tx, step, best.matches[0] if len(best.matches) == 1 else best.matches)
        transitions.confirm(change, "reconciled", "reconciled", external_id=step.external_id)
    elif best.kind == "several":
        step.reason = "several"
        _leave_to_a_person(change, f"{tool} found {len(best.matches)} matches")
    elif best.kind in ("found", "maybe"):
        _leave_to_a_person(change, f"{tool} found a match that may be another write's")
    elif best.kind == "partial" and (settled or plan.settle is None):
        step.detail = f"{tool} found only {len(best.matches)} of its objects"
        step.external_id = best.external_id
        payloads.save_match(change.tx, step, best.matches)
        transitions.handle_partial(change)
    elif best.kind == "none" and settled:
        change.note("write_absent", settle=plan.settle)
        if step.risk == "high" or plan.on_absent == "ask":
            step.reason = "absent"
            _leave_to_a_person(change, "no lookup finds it, and sending it again needs a person's approval")
        else:
            transitions.handle_absent(change, chance)
    else:
        _look_again(change, plan, best, settled)


def _look_again(change: StepChange, plan: Reconcile, best: Finding, settled: bool) -> None:
    step, now = change.step, change.tx.now
    settles_at = (step.settle_from or now) + (plan.settle or 0)
    pause = _next_pause(step)
    if best.kind == "failed":
        step.detail = f"the lookup failed: {best.reading.error}"
        if step.lookup_count >= MAX_FAILED_ROUNDS:
            step.escalated = 1
    elif plan.settle is None or settled:
        step.detail = f"{best.reading.tool} does not find it, which does not prove that it is absent"
        step.escalated = 1
    elif now < settles_at:
        pause = min(pause, settles_at - now)
    else:
        # It has settled by the ledger's clock, but the process that looks has not yet seen that much time pass.
        pause = min(pause, max(plan.settle / 10, 0.1))
    if now > settles_at + change.contract.deadline:
        _leave_to_a_person(change, step.detail or "no lookup has found it")
    else:
        transitions.release_and_schedule(change, "look", pause)


def _may_be_anothers(change: StepChange, finding: Finding) -> bool:
    """A match that only appeared since the send may have been made by an identical call that was in flight too."""
    return finding.basis == "before" and matching.has_concurrent_identical(change.tx, change.step)


def _leave_to_a_person(change: StepChange, detail: str) -> None:
    change.step.detail = detail
    change.step.escalated = 1
    transitions.release_and_schedule(change)


def _next_pause(step: Step) -> float:
    return min(FIRST_PAUSE * 2.0 ** min(step.lookup_count - 1, 20), LONGEST_PAUSE)


def _note(change: StepChange, finding: Finding) -> None:
    candidates = finding.matches[:MAX_CANDIDATES]
    hide = redaction.redactor(change.tx, change.step, found=candidates)
    change.note(
        "verification_result",
        finding=finding.kind,
        lookup=finding.reading.tool,
        query=_bounded(hide(finding.reading.query)),
        count=len(finding.matches),
        candidates=[_bounded(hide(match)) for match in candidates] or None,
        basis=finding.basis if finding.matches else None,
        external_id=hide(finding.external_id),
        error=finding.reading.error,
    )


def _bounded(value: object) -> object:
    return value if len(encode(value)) <= MAX_EVIDENCE else shown(value, MAX_EVIDENCE)
