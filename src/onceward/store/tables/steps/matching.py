"""Finding the steps that a call may repeat, and those that repeat a step."""

from typing import NamedTuple

from onceward.policy.repeats import StepBrief
from onceward.policy.step import Step
from onceward.store.tables.steps import MAY_HAVE_EFFECT, SAME_CALLER, STEPS, same_caller
from onceward.store.tables.table import Table
from onceward.store.tx import Tx

# More open identical steps than this cannot change a verdict. Of similar steps, only the latest are compared.
MAX_MATCHES = 50
# A finished step is compared with nearly identical calls only while it is among this many of its caller's latest.
LATEST_STEPS = 64
# No index finds another conversation's identical call, so only this many of the principal's earlier steps are read.
_NEARBY_STEPS = 1000

Search = tuple[object, ...]
"""The parameters of `misleading`."""

_BRIEFS = Table(STEPS.name, StepBrief)
_APPLIED = "state = 'confirmed' AND reason != 'undone'"
# This is `conversations.same_conversation` in SQL. Its parameters are those of `_conversation`.
_SAME_CONVERSATION = f"{SAME_CALLER} AND ? IN (COALESCE(submission, ?), '')"
_SAME_TOOL = f"{_SAME_CONVERSATION} AND tool = ? AND namespace = ? AND server = ?"
_DOUBTS_WITH_OUTLINE = "SELECT seq FROM ow_steps_v2 WHERE outline = ? AND doubt IS NOT NULL"
_WHICH_EXIST = "SELECT 'identical' WHERE EXISTS (SELECT 1 FROM ow_steps_v2 WHERE call_hash = ?)"
# This follows the index `ow_steps_may_mislead`. Its parameters are those of `_misleading_since`.
_MISLEADING = "principal = ? AND tool = ? AND COALESCE(conversation, end_user, '') = ? AND may_mislead_since >= ?"
_OR_MISLEADING = f" UNION ALL SELECT 'misleading' WHERE EXISTS (SELECT 1 FROM ow_steps_v2 WHERE {_MISLEADING})"
_OR_DOUBT_WITH_OUTLINE = f" UNION ALL SELECT 'outline' WHERE EXISTS ({_DOUBTS_WITH_OUTLINE})"


class Existing(NamedTuple):
    identical: bool
    misleading: bool
    same_outline: bool


def which_exist(tx: Tx, call: Step, since: float) -> Existing:
    """Say which of the searches below might find anything.

    Most calls repeat nothing, and this one small query costs a fraction of asking for whole steps.
    """
    query = _WHICH_EXIST + _OR_MISLEADING
    parameters: tuple[object, ...] = (call.call_hash, *_misleading_since(call, since))
    if call.outline is not None:
        query += _OR_DOUBT_WITH_OUTLINE
        parameters += (call.outline,)
        if call.kind == "create":
            callers_steps, name = _index_of_caller(call)
            query += f" OR EXISTS ({_latest_with_outline(callers_steps)})"
            parameters += (name, call.outline)
    rows = tx.execute(query, parameters).fetchall()
    return Existing(("identical",) in rows, ("misleading",) in rows, ("outline",) in rows)


def _misleading_since(call: Step, since: float) -> tuple[object, ...]:
    return call.principal, call.tool, call.conversation or call.end_user or "", since


def _index_of_caller(step: Step) -> tuple[str, str]:
    """Return the narrowest condition that finds the caller's steps in order from an index, and its parameter."""
    if step.conversation:
        return "conversation = ?", step.conversation
    if step.end_user:
        return "end_user = ? AND conversation IS NULL", step.end_user
    return "principal = ?", step.principal


def _latest_with_outline(callers_steps: str) -> str:
    latest = f"SELECT seq, outline FROM ow_steps_v2 WHERE {callers_steps} ORDER BY seq DESC LIMIT {LATEST_STEPS}"
    return f"SELECT seq FROM ({latest}) AS latest WHERE outline = ?"


def _conversation(step: Step) -> tuple[str, ...]:
    return *same_caller(step.caller), step.submission or "", step.submission or ""


def by_key(tx: Tx, key_hash: str) -> Step | None:
    return STEPS.first(tx, "WHERE seq = (SELECT step FROM ow_keys WHERE name = ?)", key_hash)


def by_identity(tx: Tx, call: Step) -> Step | None:
    # An observed call is judged as if the guard had been on, which would have made no step of a call that it refused.
    was_admitted = " AND COALESCE(would_have, '') != 'refused'" if call.observed else ""
    return STEPS.first(tx, f"WHERE identity = ? AND {MAY_HAVE_EFFECT}{was_admitted} ORDER BY seq DESC", call.identity)


def last_identical(tx: Tx, call: Step) -> Step | None:
    return STEPS.first(tx, "WHERE call_hash = ? ORDER BY seq DESC", call.call_hash)


def last_applied_identical(tx: Tx, call: Step) -> Step | None:
    return STEPS.first(tx, f"WHERE call_hash = ? AND {_APPLIED} ORDER BY seq DESC", call.call_hash)


def open_identical(tx: Tx, call: Step) -> list[Step]:
    return STEPS.select(tx, f"WHERE call_hash = ? AND open = 1 ORDER BY seq DESC LIMIT {MAX_MATCHES}", call.call_hash)


def applied_identical_in_run(tx: Tx, call: Step, root: str) -> Step | None:
    return STEPS.first(tx, f"WHERE root = ? AND call_hash = ? AND {_APPLIED}", root, call.call_hash)


def identical_for_submission(tx: Tx, call: Step) -> list[Step]:
    """Return the last identical step of the call's own submission, and the latest ones that belong to none."""
    own = STEPS.select(tx, "WHERE root = ? AND call_hash = ? ORDER BY seq DESC LIMIT 1", call.root, call.call_hash)
    latest = f"SELECT seq FROM ow_steps_v2 WHERE call_hash = ? ORDER BY seq DESC LIMIT {MAX_MATCHES}"
    return own + STEPS.select(tx, f"WHERE seq IN ({latest}) AND submission IS NULL", call.call_hash)


def search_for_misleading(call: Step, since: float, existing: Existing) -> Search:
    """Calls that have no identical step to leave out get equal searches, and so can share the result."""
    call_hash = call.call_hash if existing.identical else ""
    return *_misleading_since(call, since), *_same_tool(call), call_hash


def misleading(tx: Tx, search: Search) -> list[StepBrief]:
    """Return the caller's other steps on this tool whose outcome it may have missed, and may retry in other words."""
    clause = f"WHERE {_MISLEADING} AND {_SAME_TOOL} AND call_hash != ? ORDER BY may_mislead_since DESC"
    return _BRIEFS.select(tx, f"{clause} LIMIT {MAX_MATCHES}", *search)


def same_outline(tx: Tx, call: Step, since: float) -> list[Step]:
    """Return the caller's other steps on this tool with the same words: doubts, and creates that are recent."""
    callers_steps, name = _index_of_caller(call)
    clause = (
        f"WHERE seq IN ({_latest_with_outline(callers_steps)} UNION ALL {_DOUBTS_WITH_OUTLINE}) AND {_SAME_TOOL} "
        f"AND (doubt IS NOT NULL OR (kind = 'create' AND (state = 'dispatched' OR ({_APPLIED} AND changed >= ?)))) "
        f"AND call_hash != ? LIMIT {MAX_MATCHES}"
    )
    return STEPS.select(tx, clause, name, call.outline, call.outline, *_same_tool(call), since, call.call_hash)


def _same_tool(call: Step) -> tuple[object, ...]:
    return *_conversation(call), call.tool, call.namespace, call.server


def has_later_write(tx: Tx, step: Step, *, same_tool: bool) -> bool:
    """Whether the step's conversation has written to its server, or to its tool, since."""
    return _has_later(tx, step, "? IN (tool, '')", step.tool if same_tool else "")


def has_later_alteration(tx: Tx, step: Step) -> bool:
    """Whether any of those writes to its server may have changed what it made. An identical one has not."""
    return _has_later(tx, step, "only_adds = 0 AND call_hash != ?", step.call_hash)


def _has_later(tx: Tx, step: Step, condition: str, value: str) -> bool:
    callers_steps, name = _index_of_caller(step)
    query = (
        f"SELECT 1 FROM ow_steps_v2 WHERE {callers_steps} AND seq > ? AND {_SAME_CONVERSATION} AND namespace = ? "
        "AND server = ? AND kind != 'read' AND (state != 'failed' OR outcome = 'side_effect_unknown') "
        f"AND {condition} LIMIT 1"
    )
    parameters = (name, step.seq, *_conversation(step), step.namespace, step.server, value)
    return bool(tx.execute(query, parameters).fetchone())


def later_identical(tx: Tx, step: Step) -> list[Step]:
    clause = f"WHERE call_hash = ? AND seq > ? AND {_SAME_CONVERSATION} ORDER BY seq LIMIT 20"
    return STEPS.select(tx, clause, step.call_hash, step.seq, *_conversation(step))


def later_same_write(tx: Tx, step: Step) -> Step | None:
    """Return a later step that may have taken effect, and has this one's arguments, identity or caller's key."""
    clause = (
        f"WHERE tenant = ? AND seq > ? AND {MAY_HAVE_EFFECT} "
        "AND (call_hash = ? OR identity = ? OR (caller_key = ? AND route = ? AND tool = ?))"
    )
    same = (step.call_hash, step.identity, step.caller_key, step.route, step.tool)
    return STEPS.first(tx, clause, step.tenant, step.seq, *same)


def has_concurrent_identical(tx: Tx, step: Step) -> bool:
    """Whether an identical call was sent, in any conversation, and had not finished when this step began."""
    overlapping = (
        "id != ? AND attempts > unsent_attempts AND state != 'failed' AND (changed >= ? OR state != 'confirmed')"
    )
    query = f"SELECT 1 FROM ow_steps_v2 WHERE call_hash = ? AND {overlapping} LIMIT 1"
    if tx.execute(query, (step.call_hash, step.id, step.created)).fetchone():
        return True
    query = (
        "SELECT 1 FROM ow_steps_v2 WHERE principal = ? AND seq > ? AND args_hash = ? AND tool = ? AND route = ? "
        f"AND tenant = ? AND {overlapping} LIMIT 1"
    )
    same_write = (step.args_hash, step.tool, step.route, step.tenant)
    parameters = (step.principal, step.seq - _NEARBY_STEPS, *same_write, step.id, step.created)
    return bool(tx.execute(query, parameters).fetchone())
