"""Beginning a run, delegating branches of it to subagents, and ending either."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from onceward.common.values import encode, visible
from onceward.lifecycle import runs, transitions
from onceward.lifecycle.change import StepChange
from onceward.policy.callers import Caller, Operator
from onceward.policy.config.resolved import NO_FANOUT_LIMITS, Fanout, ResolvedContract
from onceward.policy.refusals import Refusal, Stop
from onceward.policy.runs import Delegation, Run, over_budget, reserved, shared_resource
from onceward.policy.step import Step
from onceward.store.tables import runs as run_table
from onceward.store.tables import steps
from onceward.store.tables.steps import writes
from onceward.store.tx import Tx

MAX_DONE = 100
"""How many earlier steps the caller is shown when a submission is delivered again."""


class Launch(NamedTuple):
    """A request to start branches."""

    wanted: Delegation
    handles: Sequence[str]
    """A new handle for each branch."""
    risky: Sequence[Sequence[str]]
    """The names of each high-risk tool that needs no approval. Only one branch at a time may declare such a tool."""


class Begun(NamedTuple):
    run: Run
    done: Sequence[Step] = ()
    """The latest steps of a submission that was delivered before."""


def begin(tx: Tx, fresh: Run, contract: ResolvedContract) -> Begun | Refusal:
    """Start a run, or find the one that its submission already has."""
    submission = fresh.submission_id
    if submission and (earlier := run_table.of_submission(tx, fresh.realm, fresh.tenant, submission)):
        return _redeliver(tx, earlier, fresh.caller)
    runs.expire_branches(tx, fresh.realm, fresh.tenant)
    # A new run has a new budget and may use every tool, which a subagent must not help itself to.
    live = run_table.live_branches(tx, fresh.realm, fresh.tenant)
    if not fresh.submission_id and any(branch.principal == fresh.principal for branch in live):
        reason = "this caller has branches running, and a subagent must use the handle that it was given"
        return Refusal("denied", reason)
    if contract.runs and contract.runs.max_runs == 0:
        return Refusal("denied", "runs.max_runs is 0, so calls are made without a run")
    requester = fresh.end_user or fresh.principal
    if refused := runs.charge_window(tx, fresh.tenant, requester, contract, {"max_calls": 1, "max_runs": 1}):
        return refused
    run = replace(fresh, created=tx.now, active=tx.now)
    run_table.insert(tx, run)
    return Begun(run)


def _redeliver(tx: Tx, run: Run, caller: Caller) -> Begun | Refusal:
    if run.caller.identity != caller.identity:
        return Refusal("key_conflict", "another caller or conversation has submitted this `submission_id`")
    with run_table.editing(tx, run):
        run.deliveries += 1
    # The agent that handles this delivery never saw the answers that the last one was given.
    writes.forget_answers(tx, run.id)
    done = steps.latest_in_run(tx, run.id, MAX_DONE)
    own = [step for step in done if step.caller.identity == caller.identity or not (step.end_user or step.conversation)]
    return Begun(run, own)


def delegate(tx: Tx, handle: str, realm: str, caller: Caller, request: Launch) -> list[Run] | Refusal:
    """Start branches below the run or branch that `handle` names."""
    lineage = runs.own_lineage(tx, handle, realm, caller)
    if isinstance(lineage, Refusal):
        return lineage
    refused = runs.why_stopped(lineage) or refusal(tx, lineage, request)
    if refused is None:
        return launch(tx, lineage, request)
    if refused.code == "denied" and (earlier := _launched_before(tx, lineage[0], request)):
        return earlier
    return refused


def _launched_before(tx: Tx, parent: Run, request: Launch) -> list[Run] | None:
    """Return unused branches just like those requested. Such a request is a retry whose first answer was lost."""
    live = run_table.live_branches(tx, parent.realm, parent.tenant)
    unused = {_description(branch): branch for branch in live if not (branch.calls or branch.step)}
    found = []
    for wanted in _new_branches(tx, parent, request, None):
        branch = unused.pop(_description(wanted), None)
        if branch is None:
            return None
        found.append(branch)
    return found


def _description(branch: Run) -> tuple[object, ...]:
    return branch.parent, branch.task, branch.delegation_reason, branch.tools, branch.resources, branch.token_budget


def refusal(tx: Tx, lineage: Sequence[Run], request: Launch) -> Refusal | None:
    """Say why these branches may not be launched below the first run of the lineage, or return None if they may."""
    wanted, parent, root = request.wanted, lineage[0], lineage[-1]
    if not wanted.delegation_reason.strip():
        return Refusal("invalid_arguments", "it gives no `delegation_reason`")
    if parent.token_budget is not None and not all(branch.token_budget for branch in wanted.branches):
        return Refusal("invalid_arguments", "each branch must declare its `token_budget`")
    live = run_table.live_branches(tx, root.realm, root.tenant)
    above = {run.id for run in lineage}
    others = [branch for branch in live if branch.id not in above]

    taken = [resource for branch in others for resource in json.loads(branch.resources or "[]")]
    shared = shared_resource([branch.resources for branch in wanted.branches], taken)
    if shared is not None:
        return Refusal("denied", f"two branches would write the resource {visible(shared, 100)}")

    tools_in_use = [json.loads(branch.tools or "[]") for branch in others if branch.root == root.id]
    for names in request.risky:
        new_users = sum(runs.declares_tool(branch.tools, names) for branch in wanted.branches)
        present_users = sum(runs.declares_tool(tools, names) for tools in tools_in_use)
        if new_users and new_users + present_users > 1:
            reason = f"several branches could call {names[0]}, which is high-risk and needs no approval"
            return Refusal("denied", reason)

    running = sum(branch.root == root.id for branch in live)
    if over := over_budget(wanted, _fanout_of(root), parent, root, running):
        return Refusal("budget_exhausted", over, over_fanout=True)
    return None


def launch(tx: Tx, lineage: Sequence[Run], request: Launch, step_id: str | None = None) -> list[Run]:
    """Create the branches, and reserve their tokens. `step_id` is the `mode: delegate` step that starts them."""
    # Spending the call's budgets may have changed these runs since they were read.
    lineage = run_table.lineage(tx, lineage[0].id)
    parent, wanted = lineage[0], request.wanted
    branches = _new_branches(tx, parent, request, step_id)
    for branch in branches:
        run_table.insert(tx, branch)
    for run in lineage:
        with run_table.editing(tx, run):
            run.subagents += len(branches)
            run.active = tx.now
            if run is parent:
                run.tokens_reserved += sum(reserved(branch, _fanout_of(run)) for branch in wanted.branches)
                run.tokens_used += wanted.merge_tokens
    return branches


def _new_branches(tx: Tx, parent: Run, request: Launch, step_id: str | None) -> list[Run]:
    wanted = request.wanted
    return [
        Run(
            id=handle,
            root=parent.root,
            realm=parent.realm,
            tenant=parent.tenant,
            principal=parent.principal,
            limits=parent.limits,
            created=tx.now,
            active=tx.now,
            parent=parent.id,
            depth=parent.depth + 1,
            token_budget=branch.token_budget,
            step=step_id,
            task=visible(branch.task, 500),
            delegation_reason=visible(wanted.delegation_reason, 500),
            stop_condition=visible(wanted.stop_condition or "", 500) or None,
            tools=encode(branch.tools),
            resources=encode(branch.resources),
        )
        for handle, branch in zip(request.handles, wanted.branches, strict=True)
    ]


def finish(tx: Tx, handle: str, realm: str, caller: Caller, tokens: int | None, result: str | None) -> Run | Refusal:
    """End a run or branch at its caller's request. Finishing twice changes nothing."""
    lineage = runs.own_lineage(tx, handle, realm, caller)
    if isinstance(lineage, Refusal):
        return lineage
    stopped_now = runs.stop(tx, handle, "finished", tokens=tokens)
    run = run_table.lineage(tx, handle)[0]
    if stopped_now and result is not None:
        with run_table.editing(tx, run):
            run.result = result
    return run


def stop_by_operator(tx: Tx, run_id: str, operator: Operator, note: str = "") -> Run | Refusal:
    """Stop a run or branch, and withdraw the writes that it has not yet sent."""
    run = run_table.get(tx, run_id)
    if run is None or not operator.acts_in(run.tenant):
        return Refusal("invalid_arguments", f"there is no run {visible(run_id, 80)}")
    runs.stop(tx, run_id, "operator", visible(f"{operator.name} stopped it" + (f": {note}" if note else ""), 300))
    for step in steps.awaiting_send_in_run(tx, run.root):
        if any(above.id == run_id for above in run_table.lineage(tx, step.run)):
            with StepChange(tx, step) as change:
                transitions.fail(change, Stop("withdrawn", "an operator stopped its run"))
    return run_table.lineage(tx, run_id)[0]


def _fanout_of(run: Run) -> Fanout:
    return runs.limits_of(run).fanout or NO_FANOUT_LIMITS
