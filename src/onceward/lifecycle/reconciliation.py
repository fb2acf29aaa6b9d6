"""What lookups found, and what follows from it."""

from collections.abc import Sequence

from onceward.common.values import encode, shown
from onceward.lifecycle import transitions
from onceward.lifecycle.change import StepChange
from onceward.policy.config.resolved import Reconcile
from onceward.policy.lookups import STRENGTH, Finding
from onceward.policy.step import Step
from onceward.store import redaction
from onceward.store.tables import steps
from onceward.store.tx import Tx

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60
# A lookup that has failed this often is brought to a person, while the proxy goes on trying.
PATIENCE = 4
MAX_CANDIDATES = 10
MAX_EVIDENCE = 20_000


def record(tx: Tx, held: Step, plan: Reconcile, findings: Sequence[Finding], *, settled: bool, chance: float) -> None:
    """`settled` says that these lookups began after `settle` had passed."""
    if (step := transitions.still_claimed(tx, held)) is None:
        return
    with StepChange(tx, step) as change:
        step.lookup_count += 1
        for finding in findings:
            _note(change, finding)
        best = min(findings, key=lambda finding: STRENGTH.index(finding.kind))
        if best.kind == "several":
            transitions.record_duplicate(change, len(best.matches) - 1, lookup=best.reading.tool)
        if step.task == "verify":
            again = best.kind == "failed" and step.lookup_count < PATIENCE
            transitions.release_and_schedule(change, "verify" if again else None, _pause(step))
        else:
            _reconcile(change, plan, best, settled, chance)


def _reconcile(change: StepChange, plan: Reconcile, best: Finding, settled: bool, chance: float) -> None:
    step, tool = change.step, best.reading.tool
    if best.kind == "found" and (best.basis == "key" or not _rival(change, best)):
        step.external_id = best.external_id
        steps.keep(
            change.tx, "ow_results", step, {"match": best.matches[0] if len(best.matches) == 1 else best.matches}
        )
        transitions.confirm(change, "reconciled", "reconciled", external_id=step.external_id)
    elif best.kind == "several":
        step.reason = "several"
        _escalate(change, f"{tool} found {len(best.matches)} matches")
    elif best.kind in ("found", "maybe"):
        _escalate(change, f"{tool} found a match that may be another write's")
    elif best.kind == "partial" and (settled or plan.settle is None):
        step.detail, step.external_id = f"{tool} found only {len(best.matches)} of its objects", best.external_id
        steps.keep(change.tx, "ow_results", step, {"match": best.matches})
        transitions.handle_partial(change)
    elif best.kind == "none" and settled:
        change.note("write_absent", settle=plan.settle)
        if step.risk == "high" or plan.on_absent == "ask":
            step.reason = "absent"
            _escalate(change, "no lookup finds it, and sending it again needs a person's approval")
        else:
            transitions.handle_absent(change, chance)
    else:
        _look_again(change, plan, best, settled)


def _look_again(change: StepChange, plan: Reconcile, best: Finding, settled: bool) -> None:
    step, now = change.step, change.tx.now
    since, pause = step.settle_from or now, _pause(step)
    if best.kind == "failed":
        step.detail = f"the lookup failed: {best.reading.error}"
        step.escalated |= step.lookup_count >= PATIENCE
    elif plan.settle is None or settled:
        step.detail = f"{best.reading.tool} does not find it, which does not prove that it is absent"
        step.escalated = 1
    elif now < since + plan.settle:
        pause = min(pause, since + plan.settle - now)
    else:
        # The ledger's clock says that it has settled, and the looking process has not yet seen that time pass.
        pause = min(pause, max(plan.settle / 10, 0.1))
    if now > since + (plan.settle or 0) + change.contract.deadline:
        _escalate(change, step.detail or "no lookup has found it")
    else:
        transitions.release_and_schedule(change, "look", pause)


def _rival(change: StepChange, best: Finding) -> bool:
    """Whether the same call was in flight beside this one, and may be what a keyless lookup has found."""
    step = change.step
    return best.basis == "before" and bool(
        change.tx.execute(
            "SELECT 1 FROM ow_steps WHERE call_hash = ? AND id != ? AND attempts > unsent_attempts "
            "AND state != 'failed' "
            "AND (changed >= ? OR state != 'confirmed') LIMIT 1",
            (step.call_hash, step.id, step.created),
        ).fetchone()
    )


def _escalate(change: StepChange, detail: str) -> None:
    change.step.detail, change.step.escalated = detail, 1
    transitions.release_and_schedule(change)


def _pause(step: Step) -> float:
    return min(FIRST_PAUSE * 2.0 ** min(step.lookup_count - 1, 20), LONGEST_PAUSE)


def _note(change: StepChange, finding: Finding) -> None:
    hide = redaction.redactor(change.tx, change.step, found=finding.matches[:MAX_CANDIDATES])
    change.note(
        "verification_result",
        finding=finding.kind,
        lookup=finding.reading.tool,
        query=_bounded(hide(finding.reading.query)),
        count=len(finding.matches),
        candidates=[_bounded(hide(match)) for match in finding.matches[:MAX_CANDIDATES]] or None,
        basis=finding.basis if finding.matches else None,
        external_id=hide(finding.external_id),
        error=finding.reading.error,
    )


def _bounded(value: object) -> object:
    return value if len(encode(value)) <= MAX_EVIDENCE else shown(value, MAX_EVIDENCE)
