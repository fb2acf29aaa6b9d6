"""What lookups found, and what follows from it."""

from collections.abc import Sequence

from onceward.policy.contracts import Reconcile
from onceward.policy.lookups import STRENGTH, Finding
from onceward.policy.steps import Step
from onceward.policy.values import encode, shown
from onceward.store import endings, hiding, steps
from onceward.store.entry import Entry
from onceward.store.tx import Tx

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60
# A lookup that has failed this often is brought to a person, while the proxy goes on trying.
PATIENCE = 4
MAX_CANDIDATES = 10
MAX_EVIDENCE = 20_000


def record(tx: Tx, held: Step, plan: Reconcile, findings: Sequence[Finding], *, settled: bool, chance: float) -> None:
    """`settled` says that these lookups began after `settle` had passed."""
    if (step := endings.claimed(tx, held)) is None:
        return
    with Entry(tx, step) as entry:
        step.looks += 1
        for finding in findings:
            _note(entry, finding)
        best = min(findings, key=lambda finding: STRENGTH.index(finding.kind))
        if best.kind == "several":
            endings.duplicate(entry, len(best.matches) - 1, lookup=best.reading.tool)
        if step.task == "verify":
            again = best.kind == "failed" and step.looks < PATIENCE
            endings.rest(entry, "verify" if again else None, _pause(step))
        else:
            _reconcile(entry, plan, best, settled, chance)


def _reconcile(entry: Entry, plan: Reconcile, best: Finding, settled: bool, chance: float) -> None:
    step, tool = entry.step, best.reading.tool
    if best.kind == "found" and (best.basis == "key" or not _rival(entry, best)):
        step.external_id = best.external_id
        steps.keep(entry.tx, "ow_results", step, {"match": best.matches[0] if len(best.matches) == 1 else best.matches})
        endings.confirm(entry, "reconciled", "reconciled", external_id=step.external_id)
    elif best.kind == "several":
        step.reason = "several"
        _escalate(entry, f"{tool} found {len(best.matches)} matches")
    elif best.kind in ("found", "maybe"):
        _escalate(entry, f"{tool} found a match that may be another write's")
    elif best.kind == "partial" and (settled or plan.settle is None):
        step.detail, step.external_id = f"{tool} found only {len(best.matches)} of its objects", best.external_id
        steps.keep(entry.tx, "ow_results", step, {"match": best.matches})
        endings.partial(entry)
    elif best.kind == "none" and settled:
        entry.note("write_absent", settle=plan.settle)
        if step.risk == "high" or plan.on_absent == "ask":
            step.reason = "absent"
            _escalate(entry, "no lookup finds it, and sending it again needs a person's approval")
        else:
            endings.absent(entry, chance)
    else:
        _look_again(entry, plan, best, settled)


def _look_again(entry: Entry, plan: Reconcile, best: Finding, settled: bool) -> None:
    step, now = entry.step, entry.tx.now
    since, pause = step.settle_from or now, _pause(step)
    if best.kind == "failed":
        step.detail = f"the lookup failed: {best.reading.error}"
        step.escalated |= step.looks >= PATIENCE
    elif plan.settle is None or settled:
        step.detail = f"{best.reading.tool} does not find it, which does not prove that it is absent"
        step.escalated = 1
    elif now < since + plan.settle:
        pause = min(pause, since + plan.settle - now)
    else:
        # The ledger's clock says that it has settled, and the looking process has not yet seen that time pass.
        pause = min(pause, max(plan.settle / 10, 0.1))
    if now > since + (plan.settle or 0) + entry.terms.contract.deadline:
        _escalate(entry, step.detail or "no lookup has found it")
    else:
        endings.rest(entry, "look", pause)


def _rival(entry: Entry, best: Finding) -> bool:
    """Whether the same call was in flight beside this one, and may be what a keyless lookup has found."""
    step = entry.step
    return best.basis == "before" and bool(
        entry.tx.execute(
            "SELECT 1 FROM ow_steps WHERE twin = ? AND id != ? AND attempts > unsent AND state != 'failed' "
            "AND (changed >= ? OR state != 'confirmed') LIMIT 1",
            (step.twin, step.id, step.created),
        ).fetchone()
    )


def _escalate(entry: Entry, detail: str) -> None:
    entry.step.detail, entry.step.escalated = detail, 1
    endings.rest(entry)


def _pause(step: Step) -> float:
    return min(FIRST_PAUSE * 2.0 ** min(step.looks - 1, 20), LONGEST_PAUSE)


def _note(entry: Entry, finding: Finding) -> None:
    hide = hiding.redactor(entry.tx, entry.step, found=finding.matches[:MAX_CANDIDATES])
    entry.note(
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
