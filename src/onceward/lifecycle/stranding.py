"""Steps whose target has gone, while their server runs with another or in another process.

The new target may be the same system with a new token, or production in place of staging. Only a person can know. So
such a step is shown to one at once, who may move it. It stays scheduled, and goes on by itself if its target returns.
"""

from typing import NamedTuple

from onceward.common.values import visible
from onceward.lifecycle import transitions
from onceward.lifecycle.change import StepChange
from onceward.policy.refusals import Stop
from onceward.policy.step import Step
from onceward.store.tables import outbox, targets
from onceward.store.tx import Tx

# How many steps of one target are dealt with in a transaction.
_BATCH = 500
_MAX_NAMED_DIFFERENCES = 8


class Stranding(NamedTuple):
    """Why no running proxy may take a step."""

    detail: str
    offered_route: str | None
    """Where a person may move it. This is None unless there is exactly one such place."""


def find(tx: Tx, step: Step) -> Stranding | None:
    """Return None if a running proxy may take the step, or if nothing shows yet that its target has gone."""
    serving = targets.serving(tx, step.route)
    if any(step.launch in (None, served.launch) for served in serving):
        return None
    routes = targets.running_routes_for(tx, step)
    offered = routes[0] if len(routes) == 1 else None
    if step.launch and offered and len(targets.serving(tx, offered)) > 1:
        offered = None  # Each of those processes has a state of its own.
    if routes and not serving:
        differences = _differences(tx, step.route, routes[0])
        return Stranding(f"{step.server} now runs with another target than the one it was for{differences}", offered)
    if step.launch:
        return Stranding(f"the process of {step.server} that it was for has ended, and its state with it", offered)
    return None


def _differences(tx: Tx, route: str, other_route: str) -> str:
    """Name the settings in which two targets differ, and never their values, since the step's caller may read this."""
    ours, theirs = targets.description(tx, route), targets.description(tx, other_route)
    if ours is None or theirs is None:
        return ""
    names = sorted({name for name, _ in ours.checksums.items() ^ theirs.checksums.items()})
    if len(names) > _MAX_NAMED_DIFFERENCES:
        names[_MAX_NAMED_DIFFERENCES:] = [f"and {len(names) - _MAX_NAMED_DIFFERENCES} more"]
    return f" (changed: {visible(', '.join(names), 300)})" if names else ""


def escalate_if_stranded(change: StepChange) -> None:
    """Call this for a step that waits to be sent or looked up."""
    step = change.step
    stranding = find(change.tx, step)
    if stranding is None:
        return
    only_its_caller_wants_it = not (step.approver or step.outlives_caller or step.reason == "released")
    if step.launch and step.task == "send" and only_its_caller_wants_it and not step.doubt:
        transitions.fail(change, Stop("dropped", stranding.detail))
        return
    step.escalated = 1
    step.detail, step.offered_route = stranding


def unreported(tx: Tx) -> list[Step]:
    """Return stranded steps that no person has been shown, or that were shown with an offer that no longer holds."""
    found = []
    for step in targets.one_of_each_unserved(tx):
        stranding = find(tx, step)
        if stranding and (not step.escalated or step.offered_route != stranding.offered_route):
            found += targets.unserved_like(tx, step, _BATCH)
    return found


def escalate_all(tx: Tx) -> None:
    for step in unreported(tx):
        with StepChange(tx, step) as change:
            escalate_if_stranded(change)


def why_not_movable(tx: Tx, step: Step) -> str | None:
    if step.launch and len(targets.serving(tx, step.offered_route or "")) != 1:
        return f"{step.server} must be running in exactly one proxy to take it"
    return None


def move(change: StepChange) -> None:
    """Give a step the target that it was offered, because a person has said so."""
    step, tx = change.step, change.tx
    route = step.offered_route
    assert route is not None
    description = targets.description(tx, route)
    change.note("target_changed", target=description.words if description else None)
    transitions.release_and_schedule(change, step.task)
    outbox.readdress_calls_about(tx, step, route)
    step.route = route
    step.asked_of = None
    if step.launch:
        (served,) = targets.serving(tx, route)
        step.asked_of = served.process
        step.launch = served.launch
    if step.task:
        step.escalated = 0
        step.detail = None
