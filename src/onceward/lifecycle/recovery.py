"""Claiming the steps that are due, and taking over from processes that have died.

Whatever is left to do for a step is a `task` and a `due` time on its row. So recovery after a crash only has to give up
the dead process's claims, and the ordinary worker does the rest.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Literal, NamedTuple

from onceward.common.values import Json
from onceward.lifecycle import approvals, attempts, dispatch, transitions, unreadable, waiters
from onceward.lifecycle.change import StepChange
from onceward.policy import send_checks
from onceward.policy.intent import Intent
from onceward.policy.outcomes import silence
from onceward.policy.send_checks import SendContext
from onceward.policy.step import Step, waiter_name
from onceward.store.tables import outbox, payloads, processes, slots, steps, targets
from onceward.store.tables.steps import limit_queue, schedule
from onceward.store.tables.steps.schedule import Capacity
from onceward.store.tx import Tx

# Callers that have no source of randomness get the middle of the jitter's range.
_NO_JITTER = 0.5
# A person is told of a step that waits for an old proxy once this many rounds of lookups have not found it.
_LOOKUPS_BEFORE_TELLING = 2


class ClaimedStep(NamedTuple):
    """A step that this process has claimed, with what it needs to send it or look it up."""

    step: Step
    intent: Intent
    readings: Json


def next_due(tx: Tx, capacities: Mapping[str, Capacity]) -> float | None:
    """Return the seconds until there is something to claim on these routes; zero or less if there is now."""
    earliest = [schedule.next_due(tx, route, capacity) for route, capacity in capacities.items()]
    return min((due - tx.now for due in earliest if due is not None), default=None)


def claim_due(tx: Tx, capacities: Mapping[str, Capacity], chance: float) -> list[ClaimedStep]:
    """Do the due tasks that need only the ledger, and claim those that need a downstream."""
    claimed = []
    for route, capacity in capacities.items():
        left = capacity._asdict()
        for step in schedule.due_now(tx, route, capacity):
            with StepChange(tx, step) as change:
                if _do_in_the_ledger(change, chance):
                    continue
                sort = capacity_used_by(step)
                if left[sort] <= 0:
                    continue
                intent = payloads.intent(tx, step)
                if reason := unreadable.why(change.tx, change.step, intent):
                    unreadable.set_aside(change, reason)
                    continue
                left[sort] -= 1
                if step.owner:
                    # The earlier owner's claim has run out.
                    transitions.release_and_schedule(change, step.task)
                if step.old_sender and step.task == "look":
                    _wait_for_old_sender(change)
                dispatch.claim(change)
                claimed.append(ClaimedStep(step, intent, payloads.readings(tx, step)))
    return claimed


def _wait_for_old_sender(change: StepChange) -> None:
    """A lookup may find the write, but cannot show that it is absent while an old proxy may still be sending it."""
    step = change.step
    step.settle_from = change.tx.now
    if step.lookup_count >= _LOOKUPS_BEFORE_TELLING:
        step.escalated = 1
        step.detail = "a proxy of an older release may still be sending it; restart that proxy"


def capacity_used_by(step: Step) -> Literal["first_sends", "resends", "looks"]:
    """Name the field of `Capacity` that the step's task counts against."""
    if step.task != "send":
        return "looks"
    return "resends" if step.counted_attempts else "first_sends"


def release_claim(tx: Tx, claimed: Step, after: float) -> None:
    """Give up a claim that could not be used, and have its task tried again in `after` seconds."""
    if step := transitions.still_claimed(tx, claimed):
        with StepChange(tx, step) as change:
            transitions.release_and_schedule(change, step.task, after)


def _do_in_the_ledger(change: StepChange, chance: float) -> bool:
    """Do the step's task if it needs no downstream, and return whether it did."""
    step = change.step
    match step.task:
        case "time_out":
            attempts.conclude(change, step.attempts, silence("its proxy stalled during the send"), None, chance)
        case "expire":
            approvals.expire(change)
        case "release":
            step.blocks_repeats_until = None
            transitions.release_and_schedule(change)
        case _:
            return False
    return True


def escalate_stranded(tx: Tx, served: Collection[str] = ()) -> None:
    """Show a person the work that has long been due on a route that no running proxy serves.

    Such a step stays scheduled, and goes on if a proxy with its route starts.
    """
    if overdue := schedule.stranded(tx, served):
        # The steps that queue behind these are stranded too, but would not fall due for up to an hour.
        limit_queue.backdate_queues_of(tx, overdue, tx.now - schedule.OVERDUE - 1)
    for step_id in schedule.stranded(tx, served):
        if step := steps.get(tx, step_id):
            with StepChange(tx, step) as change:
                _escalate(change)


def _escalate(change: StepChange) -> None:
    step = change.step
    if _do_in_the_ledger(change, _NO_JITTER):
        return
    send = SendContext(step, change.contract, change.tx.now)
    if step.task == "send" and (stop := send_checks.first_stop(send_checks.BEFORE_ATTEMPT, send)):
        transitions.fail(change, stop)
    elif step.task == "verify":
        transitions.release_and_schedule(change)
    else:
        step.escalated = 1
        step.detail = "no running proxy can reach its server, at the target that it was for"


def recover_dead_processes(tx: Tx, find_dead: Callable[[Tx], list[str]], chance: float = _NO_JITTER) -> None:
    """Take over from each dead process. Its sends are in doubt, and its callers have been told nothing."""
    for process in find_dead(tx):
        for step_id in steps.ids_of_process(tx, process):
            if step := steps.get(tx, step_id):
                _take_over(tx, step, process, chance)
        slots.free_reads_of(tx, process)
        outbox.release_claims_of(tx, process)
        targets.forget_process(tx, process)
        processes.remove(tx, process)


def _take_over(tx: Tx, step: Step, process: str, chance: float) -> None:
    with StepChange(tx, step) as change:
        change.note("process_lost", process=process)
        others = [waiter_id for waiter_id in step.waiters.split() if not waiter_id.startswith(waiter_name(process))]
        step.waiters = " ".join(others)
        if step.old_sender == process:
            step.old_sender = None
            step.settle_from = tx.now
        if step.owner == process and step.state == "dispatched":
            attempts.conclude(change, step.attempts, silence("the proxy stopped during the send"), None, chance)
        elif step.owner == process:
            transitions.release_and_schedule(change, step.task)
        waiters.after_losing_a_waiter(change)
