"""Beginning a run, delegating branches of it, and finishing either."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from onceward.common.values import encode, visible
from onceward.lifecycle import runs, transitions
from onceward.lifecycle.change import StepChange
from onceward.lifecycle.runs import RUNS
from onceward.policy import runs as rules
from onceward.policy.callers import Caller, Operator
from onceward.policy.config.resolved import NO_FANOUT_LIMITS, Fanout, ResolvedContract
from onceward.policy.hook_types import Stop
from onceward.policy.runs import Delegation, Run
from onceward.policy.step import Refusal, Step
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

MAX_DONE = 100


class Launch(NamedTuple):
    wanted: Delegation
    handles: Sequence[str]
    risky: Sequence[Sequence[str]]
    """The names of each high-risk tool whose writes pass no common approval."""


class Begun(NamedTuple):
    run: Run
    done: Sequence[Step] = ()
    """The latest steps of a submission that was delivered before."""


def begin(tx: Tx, fresh: Run, contract: ResolvedContract) -> Begun | Refusal:
    """Start a run, or find the one that its submission already has."""
    clause = "WHERE realm = ? AND tenant = ? AND submission_id = ?"
    if fresh.submission_id and (run := RUNS.first(tx, clause, fresh.realm, fresh.tenant, fresh.submission_id)):
        if run.principal != fresh.principal:
            return Refusal("key_conflict", "another caller has submitted this `submission_id`")
        with runs.editing(tx, run):
            run.deliveries += 1
        # Whoever had a notice about repeating these writes is not who handles this delivery.
        tx.execute(
            "UPDATE ow_steps SET repeat_notice_given = 0, version = version + 1 "
            "WHERE root = ? AND repeat_notice_given = 1",
            (run.id,),
        )
        return Begun(run, STEPS.select(tx, f"WHERE root = ? ORDER BY seq DESC LIMIT {MAX_DONE}", run.id)[::-1])
    # A fresh run is a fresh budget with no bounds on its tools, which a branch must not help itself to.
    runs.expire(tx, fresh.realm, fresh.tenant)
    live = runs.branches(tx, fresh.realm, fresh.tenant)
    if not fresh.submission_id and any(branch.principal == fresh.principal for branch in live):
        return Refusal(
            "denied", "this caller has branches running, and a subagent must use the handle that it was given"
        )
    caller = Step(tenant=fresh.tenant, principal=fresh.principal)
    if refusal := runs.charge_window(tx, caller, contract, {"max_calls": 1, "max_runs": 1}):
        return refusal
    run = RUNS.copy(fresh)
    run.created = run.active = tx.now
    tx.execute(*RUNS.insertion(run))
    return Begun(run)


def delegate(tx: Tx, handle: str, realm: str, caller: Caller, wanted: Launch) -> list[Run] | Refusal:
    found = runs.own_lineage(tx, handle, realm, caller.tenant, caller.principal)
    if isinstance(found, Refusal):
        return found
    if (refused := runs.why_stopped(found) or refusal(tx, found, wanted)) is None:
        return launch(tx, found, wanted)
    # A request that collides only with its own unused branches is a retry, whose first answer was lost.
    unused = {_described(run): run for run in runs.branches(tx, realm, caller.tenant) if not (run.calls or run.step)}
    again = [unused.pop(_described(run), None) for run in _planned(tx, found[0], wanted, None)]
    return [run for run in again if run] if refused.code == "denied" and all(again) else refused


def _described(run: Run) -> tuple[object, ...]:
    return run.parent, run.task, run.delegation_reason, run.tools, run.resources, run.token_budget


def refusal(tx: Tx, found: Sequence[Run], it: Launch) -> Refusal | None:
    """Why these branches may not be launched below `found`, a run or branch and those above it."""
    wanted, parent, root = it.wanted, found[0], found[-1]
    if not wanted.delegation_reason.strip():
        return Refusal("invalid_arguments", "it gives no `delegation_reason`")
    if parent.token_budget is not None and not all(branch.token_budget for branch in wanted.branches):
        return Refusal("invalid_arguments", "each branch must declare its `token_budget`")
    live = runs.branches(tx, root.realm, root.tenant)
    above = {run.id for run in found}
    beside = [run for run in live if run.id not in above]

    taken = [resource for run in beside for resource in json.loads(run.resources or "[]")]
    if (shared := rules.shared_resource([branch.resources for branch in wanted.branches], taken)) is not None:
        return Refusal("denied", f"two branches would write the resource {visible(shared, 100)}")
    running = [json.loads(run.tools or "[]") for run in beside if run.root == root.id]
    for names in it.risky:
        new = sum(runs.reaches(branch.tools, names) for branch in wanted.branches)
        if new and new + sum(runs.reaches(tools, names) for tools in running) > 1:
            return Refusal(
                "denied", f"several branches could call {names[0]}, which is high-risk and needs no approval"
            )
    over = rules.over_budget(wanted, _fanout(root), parent, root, sum(run.root == root.id for run in live))
    return Refusal("budget_exhausted", over) if over else None


def launch(tx: Tx, found: Sequence[Run], it: Launch, step: str | None = None) -> list[Run]:
    found, wanted = runs.lineage(tx, found[0].id), it.wanted
    parent = found[0]
    launched = _planned(tx, parent, it, step)
    for run in launched:
        tx.execute(*RUNS.insertion(run))
    for run in found:
        with runs.editing(tx, run):
            run.subagents, run.active = run.subagents + len(launched), tx.now
            if run is parent:
                run.tokens_reserved += sum(rules.reserved(branch, _fanout(run)) for branch in wanted.branches)
                run.tokens_used += wanted.merge_tokens
    return launched


def _planned(tx: Tx, parent: Run, it: Launch, step: str | None) -> list[Run]:
    wanted = it.wanted
    return [
        Run(
            *(handle, parent.root, parent.realm, parent.tenant, parent.principal, parent.limits, tx.now, tx.now),
            parent=parent.id,
            depth=parent.depth + 1,
            token_budget=branch.token_budget,
            step=step,
            task=visible(branch.task, 500),
            delegation_reason=visible(wanted.delegation_reason, 500),
            stop_condition=visible(wanted.stop_condition or "", 500) or None,
            tools=encode(branch.tools),
            resources=encode(branch.resources),
        )
        for handle, branch in zip(it.handles, wanted.branches, strict=True)
    ]


def finish(tx: Tx, handle: str, realm: str, caller: Caller, tokens: int | None, result: str | None) -> Run | Refusal:
    """Finishing twice changes nothing."""
    found = runs.own_lineage(tx, handle, realm, caller.tenant, caller.principal)
    if isinstance(found, Refusal):
        return found
    first = runs.stop(tx, handle, "finished", tokens=tokens)
    run = runs.lineage(tx, handle)[0]
    if first and result is not None:
        with runs.editing(tx, run):
            run.result = result
    return run


def stop_by_operator(tx: Tx, run_id: str, operator: Operator, note: str = "") -> Run | Refusal:
    """An operator stops a run or branch. What it has not yet sent is never sent."""
    found = runs.lineage(tx, run_id)
    if not found or not operator.acts_in(found[0].tenant):
        return Refusal("invalid_arguments", f"there is no run {visible(run_id, 80)}")
    runs.stop(tx, run_id, "operator", visible(f"{operator.name} stopped it" + (f": {note}" if note else ""), 300))
    for step in STEPS.select(tx, "WHERE root = ? AND state IN ('planned', 'approved')", found[0].root):
        if any(run.id == run_id for run in runs.lineage(tx, step.run)):
            with StepChange(tx, step) as change:
                transitions.fail(change, Stop("withdrawn", "an operator stopped its run"))
    return runs.lineage(tx, run_id)[0]


def _fanout(run: Run) -> Fanout:
    return runs.limits_of(run).fanout or NO_FANOUT_LIMITS
