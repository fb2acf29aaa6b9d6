"""A run keeps to its budgets, a branch to its tools, and neither sends anything more once it has stopped."""

import math
from collections import defaultdict

from ..tools import BRANCH_TIMEOUT, FANOUT_LIMITS, RUN_LIMITS, TOOLS


def check(evidence):
    record = evidence.record
    sends_by_root = defaultdict(list)
    for send in record.sends:
        call = None if send.call is None else record.calls[send.call]
        if call and call.run:
            run = record.runs[call.run]
            sends_by_root[run.root].append(send)
            _check_send(evidence, send, call, run)
    for root, sends in sends_by_root.items():
        _check_spending(evidence, root, sends)
    for run in record.runs.values():
        evidence.counts["runs" if run.handle == run.root else "branches"] += 1
        if run.handle != run.root:
            _check_fanout(evidence, run)


def _check_send(evidence, send, call, run):
    what = f"{call.intent} was sent at {send.left:.3f}"
    if run.tools is not None and send.tool not in run.tools and send.step:
        evidence.violation("branch", f"{what} by a branch that did not declare {send.tool}")
    if send.step is None:
        return  # A read that is not recorded goes on while the ledger fails, and then its run is not checked.
    lineage = [run, evidence.record.runs[run.root]]
    finished = min((finish.ended for finish in _finishes(evidence, lineage) if finish.code == "ok"), default=math.inf)
    if finished < call.began:
        evidence.violation("stopped", f"{what}, and was asked for after its run had finished")
    # An operator's stop also holds back the steps that were already waiting. An attempt that is committed still leaves.
    stopped = min(each.stopped_by_operator for each in lineage)
    step = evidence.record.steps[send.step]
    attempts_then = step.as_of(stopped).attempts if step.admitted < stopped else 0
    sends_so_far = sum(other.step == send.step and other.left <= send.left for other in evidence.record.sends)
    if send.left > stopped and sends_so_far > attempts_then:
        evidence.violation("stopped", f"{what}, after an operator had stopped its run")


def _finishes(evidence, runs):
    """Return the calls that asked for any of these runs to be finished."""
    handles = [run.handle for run in runs]
    calls = evidence.calls_of_intent[None]
    return [call for call in calls if call.tool == "onceward_finish" and call.arguments["run"] in handles]


def _check_spending(evidence, root, sends):
    writes = {send.step for send in sends if send.parts and TOOLS[send.tool].kind != "read"}
    if len(writes) > RUN_LIMITS["max_writes"]:
        evidence.violation("run budget", f"run {root} made {len(writes)} writes")
    costs = {send.step: TOOLS[send.tool].contract.get("cost", 0) for send in sends if send.parts}
    if sum(costs.values()) > RUN_LIMITS["max_cost"]:
        evidence.violation("run budget", f"run {root} spent {sum(costs.values())}")


def _check_fanout(evidence, branch):
    """Check the limits at the moment when this branch was given."""
    runs = evidence.record.runs
    launched = [run for run in runs.values() if run.root == branch.root != run.handle and run.given <= branch.given]
    running = [run for run in launched if _is_surely_running(evidence, run, branch.given)]
    needed = {
        "subagent_count": len(launched),
        "max_parallel_branches": len(running),
        "token_budget": sum(run.token_budget for run in running) * FANOUT_LIMITS["branch_attempts"],
    }
    for limit, amount in needed.items():
        if amount > FANOUT_LIMITS[limit]:
            evidence.violation("fanout", f"run {branch.root} reached {amount} against `{limit}` at {branch.given:.3f}")


def _is_surely_running(evidence, branch, time):
    asked_to_finish = any(call.began <= time for call in _finishes(evidence, [branch]))
    age = time - branch.given + evidence.clock_gain(0, time)
    return not asked_to_finish and time < branch.stopped_by_operator and age < BRANCH_TIMEOUT
