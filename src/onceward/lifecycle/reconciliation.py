"""Recording what a round of lookups found, and moving the step accordingly."""

from collections.abc import Sequence

from onceward.common.values import encode, shown, visible
from onceward.lifecycle import transitions
from onceward.lifecycle.change import StepChange
from onceward.policy import conversations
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
SHORTEST_PAUSE = 0.05
# Found lookups are made less often, since nobody has asked for these calls. The last pause repeats.
FOUND_PAUSES = (1, 4, 30, 90)
# After this many failed rounds the step is shown to a person, while the proxy goes on trying.
MAX_FAILED_ROUNDS = 4
# An event keeps this many of the matches, each of up to this many characters.
MAX_CANDIDATES = 10
MAX_EVIDENCE = 20_000
# The same for the step's `detail`, which its caller is told.
MAX_DESCRIBED = 3
MAX_DESCRIPTION = 160


def record(
    tx: Tx, claimed: Step, plan: Reconcile, findings: Sequence[Finding], *, settles_in: float, chance: float
) -> None:
    """Record one round of lookups. `settles_in` is how much of the contract's `settle` was left when it began.

    There are no findings if the lookups were found ones, and none of them can be asked about this call.
    """
    step = transitions.still_claimed(tx, claimed)
    if step is None:
        return
    with StepChange(tx, step) as change:
        if not findings:
            transitions.release_and_schedule(change)
            return
        step.lookup_count += 1
        for finding in findings:
            _note(change, finding)
        best = min(findings, key=lambda finding: STRENGTH.index(finding.kind))
        if best.kind == "several":
            transitions.record_duplicate(change, len(best.matches) - 1, lookup=best.reading.tool)
        if step.task == "verify":
            _verify_again(change, plan, best)
        else:
            _act_on(change, plan, best, settles_in, chance)


def _verify_again(change: StepChange, plan: Reconcile, best: Finding) -> None:
    """The step is confirmed, and its lookups only watch for a duplicate until the contract's `deadline`."""
    step, now = change.step, change.tx.now
    first_sent = step.first_sent or now
    time_left = first_sent + change.contract.deadline - now
    if best.kind == "failed" and step.lookup_count < MAX_FAILED_ROUNDS:
        transitions.release_and_schedule(change, "verify", _next_pause(step, plan))
    elif best.kind != "several" and time_left > 0:
        # Each wait is as long as all before it, so there are only a few of them.
        transitions.release_and_schedule(change, "verify", min(max(now - first_sent, FIRST_PAUSE), time_left))
    else:
        transitions.release_and_schedule(change)


def _act_on(change: StepChange, plan: Reconcile, best: Finding, settles_in: float, chance: float) -> None:
    step, tool = change.step, best.reading.tool
    settled = settles_in == 0
    if best.kind == "found" and not _may_be_anothers(change, best):
        step.external_id = best.external_id
        payloads.save_match(change.tx, step, best.matches[0] if len(best.matches) == 1 else best.matches)
        transitions.confirm(change, "reconciled", "reconciled", external_id=step.external_id)
    elif best.kind == "several":
        step.reason = "several"
        _explain(change, plan, f"{tool} found {len(best.matches)} matches: {_describe(change, best)}")
        _stop_looking(change)
    elif best.kind in ("found", "maybe"):
        _explain(change, plan, f"{tool} found a match that may be another write's: {_describe(change, best)}")
        _stop_looking(change)
    elif best.kind == "partial" and (settled or plan.settle is None):
        step.detail = f"{tool} found only {len(best.matches)} of its objects"
        step.external_id = best.external_id
        payloads.save_match(change.tx, step, best.matches)
        transitions.handle_partial(change)
    elif plan.found and step.doubt == "mild" and step.caller_may_settle_doubt:
        # The server has answered, so nothing is on its way. The caller may go on, and must not wait for `settle`.
        transitions.release_and_schedule(change)
    elif best.kind == "none" and settled:
        change.note("write_absent", settle=plan.settle)
        if _resend_needs_a_person(step, plan):
            step.reason = "absent"
            _explain(change, plan, "no lookup finds it, and sending it again needs a person's approval")
            _stop_looking(change)
        else:
            transitions.handle_absent(change, chance)
    else:
        _look_again(change, plan, best, settles_in)


def _resend_needs_a_person(step: Step, plan: Reconcile) -> bool:
    """Where a person is to decide, a lookup that nobody has written or checked does not take that decision away."""
    is_persons_decision = step.recovery == "person" or step.approval is not None
    return step.risk == "high" or plan.on_absent == "ask" or (bool(plan.found) and is_persons_decision)


def _look_again(change: StepChange, plan: Reconcile, best: Finding, settles_in: float) -> None:
    step, now = change.step, change.tx.now
    settled = settles_in == 0
    pause = _next_pause(step, plan)
    if not settled:
        pause = min(pause, max(settles_in, SHORTEST_PAUSE))
    if best.kind == "failed":
        _explain(change, plan, f"the lookup failed: {best.reading.error}")
        if step.lookup_count >= MAX_FAILED_ROUNDS:
            step.escalated = 1
    elif plan.settle is None or settled:
        _explain(change, plan, f"{best.reading.tool} does not find it, which does not prove that it is absent")
        step.escalated = 1

    if plan.found:
        # These are guesses, so they end with `settle`. That holds after a long stop too, when `deadline` has passed.
        may_recover = best.kind == "failed" and not step.escalated
        gives_up = settled and not may_recover
        if gives_up and best.kind == "inconclusive" and best.reading.stale_for:
            # A person is shown the doubt now, but the write may still appear when the server's cache runs out.
            gives_up, pause = False, max(best.reading.stale_for, SHORTEST_PAUSE)
    else:
        gives_up = now > (step.settle_from or now) + (plan.settle or 0) + change.contract.deadline
    if gives_up:
        step.detail = step.detail or "no lookup has found it"
        _stop_looking(change)
    else:
        transitions.release_and_schedule(change, "look", pause)


def _may_be_anothers(change: StepChange, finding: Finding) -> bool:
    """A match that only appeared since the send may have been made by an identical call that was in flight too."""
    return finding.basis == "before" and matching.has_concurrent_identical(change.tx, change.step)


def _explain(change: StepChange, plan: Reconcile, finding: str) -> None:
    """Put a finding in the step's `detail`. A found lookup's is added to the server's error, which may say more."""
    if plan.found:
        reply = payloads.reply(change.tx, change.step)
        error = " ".join(reply.text[: 2 * MAX_DESCRIPTION].split()) if reply else "no reply came"
        finding = f"{visible(error or 'an error with no text', MAX_DESCRIPTION)}; since then, {finding}"
    change.step.detail = finding


def _stop_looking(change: StepChange) -> None:
    """Leave the doubt to a person, or to the caller where the contract allows that."""
    change.step.escalated = 1
    transitions.release_and_schedule(change)


def _next_pause(step: Step, plan: Reconcile) -> float:
    if plan.found:
        return FOUND_PAUSES[min(step.lookup_count, len(FOUND_PAUSES)) - 1]
    return min(FIRST_PAUSE * 2.0 ** min(step.lookup_count - 1, 20), LONGEST_PAUSE)


def _describe(change: StepChange, finding: Finding) -> str:
    """Quote the first matches, so that whoever reads of the doubt can settle it without a search of their own."""
    if not finding.summaries and conversations.is_from_one_of_many(change.step):
        return conversations.NOT_SHOWN
    hide = redaction.redactor(change.tx, change.step, found=finding.matches[:MAX_CANDIDATES])
    described = (finding.summaries or finding.matches)[:MAX_DESCRIBED]
    return "; ".join(shown(hide(match), MAX_DESCRIPTION) for match in described)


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
