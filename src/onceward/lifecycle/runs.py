"""Runs and branches: what they have spent, what they may call, and why they stop."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase

from onceward.common.values import visible
from onceward.policy.config.resolved import NO_RUN_LIMITS, ResolvedContract, RunLimits
from onceward.policy.config.stored import read_run_limits
from onceward.policy.runs import Run, StopReason, covers, overspent, token_charge
from onceward.policy.step import Inbox, Refusal, Step
from onceward.store.tables import windows
from onceward.store.tables.table import Table
from onceward.store.tx import Tx

RUNS = Table("ow_runs", Run)
_FOR_A_PERSON = ("approval", "person")
_UNRECOVERABLE = ("permission_denied", "retries_exhausted")


def limits_of(run: Run) -> RunLimits:
    return read_run_limits(run.limits)


@contextmanager
def editing(tx: Tx, run: Run) -> Iterator[None]:
    old = RUNS.row(run)
    yield
    run.version += 1
    RUNS.update(tx, old, run)


def lineage(tx: Tx, run_id: str | None) -> list[Run]:
    """A run or branch, and then each one above it."""
    found: list[Run] = []
    while run_id and (run := RUNS.first(tx, "WHERE id = ?", run_id)):
        found.append(run)
        run_id = run.parent
    return found


def own_lineage(tx: Tx, run_id: str, realm: str, tenant: str, principal: str) -> list[Run] | Refusal:
    """The same for a caller's handle, after ending what has run out of time."""
    expire(tx, realm, tenant)
    found = lineage(tx, run_id)
    if not found or (found[0].realm, found[0].tenant, found[0].principal) != (realm, tenant, principal):
        return Refusal("invalid_arguments", "its run handle is not one that this caller was given")
    return lineage(tx, run_id) if _out_of_time(tx, found[-1]) else found


def enter(tx: Tx, step: Step, contract: ResolvedContract, *, count: bool) -> list[Run] | Refusal:
    """Place a new call in its run, and stop a caller that makes the same one over and over."""
    limits = contract.runs
    if step.from_outbox or (limits is None and step.run is None):
        return []
    found = own_lineage(tx, step.run, contract.realm, step.tenant, step.principal) if step.run else []
    if isinstance(found, Refusal):
        return found
    step.root = found[-1].id if found else None
    if limits and limits.max_repeats and count:
        name = repr(("repeats", contract.realm, step.tenant, step.principal, step.run))
        last, streak = windows.load(tx, name) or (None, 0)
        streak = streak + 1 if last == step.call_hash else 1
        if streak > limits.max_repeats:
            detail = f"the same call was made more than runs.max_repeats ({limits.max_repeats}) times in a row"
            if found:
                stop(tx, found[0].id, "looping", detail)
            return Refusal("budget_exhausted", detail)
        windows.save(tx, name, [step.call_hash, streak], limits.window)
    return found


def refusal(
    tx: Tx, step: Step, contract: ResolvedContract, found: Sequence[Run], listed: str, *, write: bool = True
) -> Refusal | None:
    """Why a run does not allow a new call."""
    if step.from_outbox:
        return None
    if not found:
        unnamed = write and contract.runs and contract.runs.fanout
        return (
            Refusal("denied", "a write must carry the handle of its run or branch, as `onceward_run`")
            if unnamed
            else None
        )
    if stopped := why_stopped(found):
        return stopped
    resource = step.resource if write else None
    for run in found:
        if run.tools is not None and not reaches(json.loads(run.tools), (listed, step.tool)):
            return Refusal("denied", f"this branch did not declare the tool {listed}")
        if resource is not None and run.resources is not None and not _holds(run, resource):
            return Refusal("denied", f"this branch did not declare the resource {visible(resource, 100)}")
    if resource is not None:
        own = {run.id for run in found}
        if any(run.id not in own and _holds(run, resource) for run in branches(tx, contract.realm, step.tenant)):
            return Refusal("denied", f"another branch has the resource {visible(resource, 100)}")
    return None


def why_stopped(found: Sequence[Run]) -> Refusal | None:
    for run in found:
        if run.stopped:
            why = f"{run.stopped}: {run.detail}" if run.detail else run.stopped
            return Refusal("budget_exhausted", f"its {'branch' if run.parent else 'run'} has stopped ({why})")
    return None


def reaches(declared: Sequence[str], names: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in declared for name in names)


def _holds(run: Run, resource: str) -> bool:
    return any(covers(declared, resource) for declared in json.loads(run.resources or "[]"))


def charge(
    tx: Tx, step: Step, contract: ResolvedContract, *, write: bool, calls: int = 1, always: bool = False
) -> Refusal | None:
    """Count calls, and with `write` one write. A lookup goes `always`: no budget may leave a doubt standing."""
    if step.from_outbox or (contract.runs is None and step.run is None):
        return None
    cost = step.cost if write or contract.mode == "read" else 0
    if not (found := lineage(tx, step.run)):
        return charge_window(
            tx, step, contract, {"max_calls": calls, "max_writes": write, "max_cost": cost}, always=always
        )
    if not always:
        if halted := why_stopped([run for run in found if run.stopped == "operator"]):
            return halted
        if spent := overspent(found[-1], limits_of(found[-1]), calls, int(write), cost):
            stop(tx, found[-1].id, "budget", spent)
            return Refusal("budget_exhausted", f"its run has stopped (budget: {spent})")
    for run in found:
        with editing(tx, run):
            run.calls, run.writes, run.cost, run.active = run.calls + calls, run.writes + write, run.cost + cost, tx.now
    return None


def charge_window(
    tx: Tx, step: Step, contract: ResolvedContract, amounts: Mapping[str, float], *, always: bool = False
) -> Refusal | None:
    """Charge a principal's rolling window. `amounts` are by the names of the limits."""
    limits, spending = contract.runs or NO_RUN_LIMITS, tx.buffer(windows.Windows)
    charges = []
    for kind, amount in amounts.items():
        if amount and (most := getattr(limits, kind)) is not None:
            name = repr((kind, contract.realm, step.tenant, step.principal, limits.window))
            if (wait := spending.get(name, limits.window).wait(tx.now, amount, most)) and not always:
                reason = f"runs.{kind} ({most:g}) is spent for this caller"
                return Refusal("budget_exhausted", reason, *((wait, name) if math.isfinite(wait) else ()))
            charges.append((name, amount, most))
    for name, amount, most in charges:
        spending.spend(name, amount, most)
    return None


def branches(tx: Tx, realm: str, tenant: str) -> list[Run]:
    """The live branches of all of a tenant's runs."""
    return RUNS.select(tx, "WHERE realm = ? AND tenant = ? AND stopped IS NULL AND parent IS NOT NULL", realm, tenant)


def expire(tx: Tx, realm: str, tenant: str) -> None:
    """End abandoned branches. One that a `mode: delegate` step launched lasts at least while that step runs."""
    for run in branches(tx, realm, tenant):
        fanout = limits_of(run).fanout
        running = "SELECT 1 FROM ow_steps WHERE id = ? AND state IN ('planned', 'approved', 'dispatched')"
        if fanout and tx.now > run.active + fanout.branch_timeout and not tx.execute(running, (run.step,)).fetchone():
            stop(tx, run.id, "abandoned", f"no call for {fanout.branch_timeout:g} s")


def timed(tx: Tx) -> list[str]:
    """The live runs that have a `max_duration`. Others that nobody finishes pile up until they are pruned."""
    query = "SELECT id FROM ow_runs WHERE stopped IS NULL AND parent IS NULL AND limits NOT LIKE ?"
    return [run_id for (run_id,) in tx.execute(query, ('%"max_duration":null%',)).fetchall()]


def expire_all(tx: Tx, roots: Sequence[str]) -> None:
    """Record the endings that no later call has come to find, of these runs and of all branches."""
    for root in roots:
        for run in lineage(tx, root):
            _out_of_time(tx, run)
    query = "SELECT DISTINCT realm, tenant FROM ow_runs WHERE stopped IS NULL AND parent IS NOT NULL"
    for realm, tenant in tx.execute(query).fetchall():
        expire(tx, realm, tenant)


def _out_of_time(tx: Tx, root: Run) -> bool:
    longest = limits_of(root).max_duration
    over = longest is not None and tx.now > root.created + longest
    return over and stop(tx, root.id, "budget", f"runs.max_duration ({longest:g} s) is spent")


def stop(tx: Tx, run_id: str, reason: StopReason, detail: str | None = None, *, tokens: int | None = None) -> bool:
    """Stop a run or branch and all below it, and return what it did not use to its parent.

    A branch that reports no `tokens` is charged its whole budget. An operator's stop also overrides an earlier one,
    since only that holds back the steps that are approved but unsent.
    """
    run = RUNS.first(tx, "WHERE id = ?", run_id)
    ended = run is not None and run.stopped not in (None, "waiting_for_person")
    if run is None or (ended and (reason != "operator" or run.stopped == "operator")):
        return False
    for child in RUNS.select(tx, "WHERE root = ? AND parent = ? AND stopped IS NULL", run.root, run.id):
        stop(tx, child.id, "abandoned", "the run above it stopped")
    run, *above = lineage(tx, run_id)
    with editing(tx, run):
        run.stopped, run.detail = reason, detail
        if not ended:
            run.tokens_used = token_charge(run, tokens)
    if above and not ended:
        fanout = limits_of(run).fanout
        with editing(tx, parent := above[0]):
            parent.tokens_reserved -= (run.token_budget or 0) * (fanout.branch_attempts if fanout else 1)
            parent.tokens_used += run.tokens_used
    return True


def observe(tx: Tx, step: Step, was: Inbox | None) -> None:
    """Apply the stop conditions that follow from a change to one of a run's steps."""
    if step.state == "dispatched" or not (root := RUNS.first(tx, "WHERE id = ?", step.root)):
        return
    if step.final and root.subagents:
        _end_launched(tx, step)
    stop_on = limits_of(root).stop_on
    if "unrecoverable_error" in stop_on and step.state == "failed" and step.reason in _UNRECOVERABLE:
        stop(tx, step.run or "", "unrecoverable_error", f"step {step.id} failed: {step.reason}")
    if "waiting_for_person" in stop_on and (step.inbox in _FOR_A_PERSON) != (was in _FOR_A_PERSON):
        (root,) = lineage(tx, step.root)
        query = "SELECT id FROM ow_steps WHERE inbox IN ('approval', 'person') AND root = ? LIMIT 1"
        waiting = tx.execute(query, (root.id,)).fetchone()
        if root.stopped in (None, "waiting_for_person"):
            with editing(tx, root):
                root.stopped = "waiting_for_person" if waiting else None
                root.detail = f"it goes on once a person has decided on step {waiting[0]}" if waiting else None


def _end_launched(tx: Tx, step: Step) -> None:
    launched = RUNS.select(tx, "WHERE root = ? AND step = ? AND stopped IS NULL", step.root, step.id)
    failed = step.state == "failed"
    for branch in launched:
        stop(tx, branch.id, "abandoned" if failed else "finished", step.detail, tokens=0 if failed else None)
    for run in lineage(tx, step.run) if failed and launched else ():
        with editing(tx, run):
            run.subagents -= len(launched)
