"""Runs and branches: what they may call, what they have spent, and why they stop.

A lineage is a run or branch followed by each one above it, so that its last item is the root.
"""

import json
import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from onceward.common.values import visible
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import NO_RUN_LIMITS, ResolvedContract, RunLimits
from onceward.policy.config.stored import read_run_limits
from onceward.policy.rate_window import exact_sum
from onceward.policy.refusals import Refusal
from onceward.policy.runs import Run, StopReason, covers, overspent, token_charge
from onceward.policy.step import Inbox, Step
from onceward.store import redaction
from onceward.store.tables import runs, steps, windows
from onceward.store.tx import Tx

_WAITS_FOR_A_PERSON = ("approval", "person")
# The reasons for which a run stops itself because something has gone wrong.
_GONE_WRONG = ("budget", "looping", "unrecoverable_error")
_UNRECOVERABLE = ("permission_denied", "retries_exhausted")


def limits_of(run: Run) -> RunLimits:
    """The limits that a run began under. If they are `unreadable`, none applies, and the run may make no call."""
    return read_run_limits(run.limits)


def own_lineage(tx: Tx, run_id: str, realm: str, caller: Caller) -> list[Run] | Refusal:
    """Return the lineage of a handle that a caller gave, after stopping whatever has run out of time."""
    expire_branches(tx, realm, caller.tenant)
    lineage = runs.lineage(tx, run_id)
    if not lineage or lineage[0].realm != realm or not _may_use(tx, lineage[-1], caller):
        return Refusal("invalid_arguments", "its run handle is not one that this caller was given")
    if reason := limits_of(lineage[-1]).unreadable:
        return Refusal("denied", reason)
    if _stop_if_out_of_time(tx, lineage[-1]):
        return runs.lineage(tx, run_id)
    return lineage


def _may_use(tx: Tx, root: Run, caller: Caller) -> bool:
    """Whether a caller that has one of a run's handles may use it."""
    if (root.tenant, root.principal) != (caller.tenant, caller.principal):
        return False
    if not (caller.end_user or caller.conversation):
        return True  # A subagent may have been given nothing but its handle.
    if root.end_user or root.conversation:
        return caller.identity == root.caller.identity
    # A submission stays with the first conversation that wrote in it. Another would make its writes again.
    earlier = steps.named_in_run(tx, root.id) if root.submission_id else None
    return earlier is None or caller.identity == earlier.caller.identity


def is_in_other_submission(tx: Tx, step_id: str, handle: str) -> bool:
    step, lineage = steps.get(tx, step_id), runs.lineage(tx, handle)
    if step is None or not lineage or not lineage[-1].submission_id:
        return False
    return step.submission not in (None, lineage[-1].id)


def enter(tx: Tx, step: Step, contract: ResolvedContract, *, count: bool) -> list[Run] | Refusal:
    """Place a new call in its run, and return the run's lineage, which is empty if the call names none."""
    limits = contract.runs
    if step.from_outbox or (limits is None and step.run is None):
        return []
    lineage = own_lineage(tx, step.run, contract.realm, step.caller) if step.run else []
    if isinstance(lineage, Refusal):
        return lineage
    step.root = lineage[-1].id if lineage else None
    if lineage and lineage[-1].submission_id and not step.conversation:
        step.submission = step.root
    if limits and limits.max_repeats and count:
        # Count how often in a row this caller has made this very call.
        name = repr(
            ("repeats", contract.realm, step.tenant, step.principal, step.run, step.end_user, step.conversation)
        )
        last_call, streak = windows.load(tx, name) or (None, 0)
        streak = streak + 1 if last_call == step.call_hash else 1
        if streak > limits.max_repeats:
            detail = f"the same call was made more than runs.max_repeats ({limits.max_repeats}) times in a row"
            if lineage:
                stop(tx, lineage[0].id, "looping", detail)
            return Refusal("budget_exhausted", detail)
        windows.save(tx, name, [step.call_hash, streak], limits.window)
    return lineage


def refusal(
    tx: Tx, step: Step, contract: ResolvedContract, lineage: Sequence[Run], listed_name: str, *, write: bool = True
) -> Refusal | None:
    """Say why the call's run does not allow it, or return None if it does."""
    if step.from_outbox:
        return None
    if not lineage:
        if write and contract.runs and contract.runs.fanout and not step.observed:
            reason = "a write must carry the handle of its run or branch, as `onceward_run`"
            return Refusal("invalid_arguments", reason)
        return None
    if stopped := why_stopped(lineage):
        return stopped
    resource = step.resource if write else None
    for run in lineage:
        if run.tools is not None and not declares_tool(json.loads(run.tools), (listed_name, step.tool)):
            return Refusal("denied", f"this branch did not declare the tool {listed_name}")
        if resource is not None and run.resources is not None and not _declares_resource(run, resource):
            return Refusal("denied", f"this branch did not declare the resource {visible(resource, 100)}")
    if resource is not None:
        own = {run.id for run in lineage}
        for branch in runs.live_branches(tx, contract.realm, step.tenant):
            if branch.id not in own and _declares_resource(branch, resource):
                return Refusal("denied", f"another branch has the resource {visible(resource, 100)}")
    return None


def why_stopped(lineage: Sequence[Run]) -> Refusal | None:
    for run in lineage:
        if run.stopped:
            why = f"{run.stopped}: {run.detail}" if run.detail else run.stopped
            return Refusal("budget_exhausted", f"its {'branch' if run.parent else 'run'} has stopped ({why})")
    return None


def declares_tool(globs: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a branch's declared tools include a tool that goes by any of these names."""
    return any(fnmatchcase(name, glob) for glob in globs for name in names)


def _declares_resource(run: Run, resource: str) -> bool:
    return any(covers(declared, resource) for declared in json.loads(run.resources or "[]"))


def charge(
    tx: Tx,
    step: Step,
    contract: ResolvedContract,
    *,
    write: bool,
    calls: int = 1,
    cost: float = 0,
    always: bool = False,
) -> Refusal | None:
    """Count calls, a cost, and with `write` one write, against the step's run and each one above it.

    With `always` the call is counted and never refused. That is for lookups: no budget may leave a doubt standing.
    """
    if step.from_outbox or (contract.runs is None and step.run is None):
        return None
    lineage = runs.lineage(tx, step.run)
    if not lineage:
        # The window for `max_cost` is one of the caps in `spending.py`.
        amounts = {"max_calls": calls, "max_writes": write}
        return charge_window(tx, step.tenant, step.requester, contract, amounts, always=always)
    if not always:
        if halted := why_stopped([run for run in lineage if _holds_back(run, step)]):
            return halted
        root = lineage[-1]
        if spent := overspent(root, limits_of(root), calls, int(write), cost):
            stop(tx, root.id, "budget", spent)
            return Refusal("budget_exhausted", f"its run has stopped (budget: {spent})")
    for run in lineage:
        with runs.editing(tx, run):
            run.calls += calls
            run.writes += write
            run.cost = exact_sum(run.cost, cost)
            run.active = tx.now
    return None


def _holds_back(run: Run, step: Step) -> bool:
    """Whether the way in which a run has stopped keeps a write from being sent, although the run had accepted it.

    A queued write that is held back fails unnoticed, so a person is shown it and may still have it sent.
    """
    if run.stopped == "operator":
        return True
    person_wants_it = bool(step.approver) or step.reason == "released"
    is_queued = bool(step.outlives_caller) and not step.attempts
    return run.stopped in _GONE_WRONG and is_queued and not person_wants_it and not step.undoes


def charge_window(
    tx: Tx,
    tenant: str,
    requester: str,
    contract: ResolvedContract,
    amounts: Mapping[str, float],
    *,
    always: bool = False,
) -> Refusal | None:
    """Charge the rolling window that stands in for a run. `amounts` are by the names of the limits in `runs`."""
    limits = contract.runs or NO_RUN_LIMITS
    spending = tx.buffer(windows.Windows)
    charges = []
    for limit_name, amount in amounts.items():
        most = getattr(limits, limit_name)
        if not amount or most is None:
            continue
        window = window_name(limit_name, contract.realm, tenant, requester, limits)
        wait = spending.get(window, limits.window).wait(tx.now, amount, most)
        if wait and not always:
            reason = f"runs.{limit_name} ({most:g}) is spent for this caller"
            if math.isinf(wait):
                return Refusal("budget_exhausted", reason)
            return Refusal("budget_exhausted", reason, wait, window)
        charges.append((window, amount, most))
    for window, amount, most in charges:
        spending.spend(window, amount, most)
    return None


def window_name(limit_name: str, realm: str, tenant: str, requester: str, limits: RunLimits) -> str:
    """Name the rolling window that stands in for a run. Ledgers hold these names, so they must not change."""
    return repr((limit_name, realm, tenant, requester, limits.window))


def expire_branches(tx: Tx, realm: str, tenant: str) -> None:
    """Stop the branches that have been silent for too long.

    One that a `mode: delegate` step launched lasts at least for as long as that step runs.
    """
    for branch in runs.live_branches(tx, realm, tenant):
        fanout = limits_of(branch).fanout
        if fanout and tx.now > branch.active + fanout.branch_timeout and not steps.is_under_way(tx, branch.step):
            stop(tx, branch.id, "abandoned", f"no call for {fanout.branch_timeout:g} s")


def expire_all(tx: Tx, root_ids: Sequence[str]) -> None:
    """Stop these runs, and all branches, if their time is up. Otherwise only their next call would notice."""
    for root_id in root_ids:
        if root := runs.get(tx, root_id):
            _stop_if_out_of_time(tx, root)
    for realm, tenant in runs.tenants_with_live_branches(tx):
        expire_branches(tx, realm, tenant)


def _stop_if_out_of_time(tx: Tx, root: Run) -> bool:
    longest = limits_of(root).max_duration
    if longest is None or tx.now <= root.created + longest:
        return False
    return stop(tx, root.id, "budget", f"runs.max_duration ({longest:g} s) is spent")


def stop(tx: Tx, run_id: str, reason: StopReason, detail: str | None = None, *, tokens: int | None = None) -> bool:
    """Stop a run or branch and all below it, and give its unused tokens back. Return whether anything changed.

    A branch that reports no `tokens` is charged its whole budget. An operator's stop overrides an earlier one, because
    it alone holds back every step that is unsent.
    """
    run = runs.get(tx, run_id)
    if run is None:
        return False
    had_ended = run.stopped not in (None, "waiting_for_person")
    overrides = reason == "operator" and run.stopped != "operator"
    if had_ended and not overrides:
        return False
    for child in runs.live_children(tx, run):
        stop(tx, child.id, "abandoned", "the run above it stopped")
    # Stopping the children has changed this run's tokens, so read it again.
    run, *above = runs.lineage(tx, run_id)
    with runs.editing(tx, run):
        run.stopped = reason
        run.detail = detail
        if not had_ended:
            run.tokens_used = token_charge(run, tokens)
    if above and not had_ended:
        parent, fanout = above[0], limits_of(run).fanout
        with runs.editing(tx, parent):
            parent.tokens_reserved -= (run.token_budget or 0) * (fanout.branch_attempts if fanout else 1)
            parent.tokens_used += run.tokens_used
    return True


def react_to_step(tx: Tx, step: Step, old_inbox: Inbox | None) -> None:
    """Apply the stop conditions that follow from a change to one of a run's steps."""
    root = None if step.state == "dispatched" else runs.get(tx, step.root)
    if root is None:
        return
    if step.final and root.subagents:
        _end_branches_launched_by(tx, step)
    stop_on = limits_of(root).stop_on
    if "unrecoverable_error" in stop_on and step.state == "failed" and step.reason in _UNRECOVERABLE:
        stop(tx, step.run or "", "unrecoverable_error", f"step {step.id} failed: {step.reason}")
    waiting_changed = (step.inbox in _WAITS_FOR_A_PERSON) != (old_inbox in _WAITS_FOR_A_PERSON)
    if "waiting_for_person" in stop_on and waiting_changed:
        _update_waiting_for_person(tx, root.id)


def _update_waiting_for_person(tx: Tx, root_id: str) -> None:
    """Stop the run while any of its steps waits for a person, and let it go on when none does."""
    root = runs.get(tx, root_id)
    if root is None or root.stopped not in (None, "waiting_for_person"):
        return
    waiting_step = steps.id_awaiting_person_in_run(tx, root_id)
    with runs.editing(tx, root):
        root.stopped = "waiting_for_person" if waiting_step else None
        root.detail = f"it goes on once a person has decided on step {waiting_step}" if waiting_step else None


def _end_branches_launched_by(tx: Tx, step: Step) -> None:
    launched = runs.live_launched_by(tx, step)
    if step.state != "failed":
        for branch in launched:
            stop(tx, branch.id, "finished", redaction.for_showing(tx, step).detail)
    elif launched:
        # These subagents never started, so they used no tokens and do not count.
        for branch in launched:
            stop(tx, branch.id, "abandoned", redaction.for_showing(tx, step).detail, tokens=0)
        for run in runs.lineage(tx, step.run):
            with runs.editing(tx, run):
                run.subagents -= len(launched)
