"""Whether a write can be undone, and the calls that a step's contract makes of its effect."""

from typing import NamedTuple

from onceward.common.values import Json
from onceward.policy import expressions
from onceward.policy.config.resolved import Rollback
from onceward.policy.step import Intent, Step, call_variables


class PlannedCall(NamedTuple):
    tool: str
    """`NAME` on the step's server, or `SERVER/NAME`."""
    arguments: Json
    until: float | None = None
    """It may not be sent after this."""


def effect_variables(step: Step, intent: Intent, reply: Json) -> Json:
    # A missing id is left undefined, so that a template fails instead of sending null.
    known = {} if step.external_id is None else {"external_id": _as_given(step.external_id, reply["result"])}
    return call_variables(intent.arguments, step.key, step) | reply | known | {"step": step.summary()}


def _as_given(external_id: str, result: object) -> object:
    """The ledger keeps ids as text; a tool that gave a number expects one back."""
    if isinstance(result, dict | list):
        for item in result.values() if isinstance(result, dict) else result:
            if (found := _as_given(external_id, item)) is not external_id:
                return found
    return result if type(result) is int and str(result) == external_id else external_id


def describe(rollback: Rollback) -> str:
    """What an approver needs to know."""
    owner = f" ({rollback.owner})" if rollback.owner else ""
    if rollback.strategy == "compensate":
        until = f", until {rollback.point_of_no_return}" if rollback.point_of_no_return else ""
        return f"It can be undone with {rollback.tool}{until}."
    return f"It can be undone only by hand{owner}." if rollback.strategy == "manual_only" else "It cannot be undone."


def compensation(step: Step, rollback: Rollback, scope: Json, now: float) -> PlannedCall | str:
    """The call that undoes a step, or why there is none."""
    undone = step.reason == "undone"
    if step.effect not in ("applied", "partial") and not undone:
        return "it had no effect" if step.effect == "none" else "its effect is unknown; resolve that first"
    owner = f"; its owner is {rollback.owner}" if rollback.owner else ""
    point = f"it is past its point of no return ({rollback.point_of_no_return or 'none is described'})"
    if rollback.strategy != "compensate" or rollback.tool is None:
        how = "it can be undone only by hand" if rollback.strategy == "manual_only" else "it has no compensation"
        return (f"{point}, and {how}" if rollback.point_of_no_return else how) + owner
    until = None if rollback.window is None else (step.first_sent or now) + rollback.window
    late = until is not None and now > until
    passed = late or (rollback.past_when and expressions.is_true(rollback.past_when, scope, on_failure=True))
    if passed and not undone:
        return point + owner
    try:
        return PlannedCall(rollback.tool, expressions.render(rollback.arguments, scope), until)
    except expressions.ExpressionError as error:
        return f"its compensation's arguments cannot be worked out: {error}{owner}"
