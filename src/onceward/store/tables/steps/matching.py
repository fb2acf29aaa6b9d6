"""Finding the steps that a call may repeat, and those that repeat a step."""

from typing import NamedTuple

from onceward.policy.step import Step
from onceward.store.tables.steps import MAY_HAVE_EFFECT, STEPS
from onceward.store.tx import Tx

# More open identical steps than this cannot change a verdict. More misleading ones are left for the next call.
MAX_MATCHES = 50

_APPLIED = "state = 'confirmed' AND reason != 'undone'"
_MISLEADING = (
    "WHERE principal = ? AND tool = ? AND may_mislead_since >= ? AND tenant = ? AND namespace = ? AND server = ? "
    "AND (stopped_call_hash IS NULL OR stopped_call_hash = ?)"
)
_WHICH_EXIST = (
    "SELECT 'identical' WHERE EXISTS (SELECT 1 FROM ow_steps_v2 WHERE call_hash = ?) "
    f"UNION ALL SELECT 'misleading' WHERE EXISTS (SELECT 1 FROM ow_steps_v2 {_MISLEADING})"
)


class Existing(NamedTuple):
    identical: bool
    misleading: bool


def which_exist(tx: Tx, call: Step, since: float) -> Existing:
    """Say which of the searches below would find anything.

    Most calls repeat nothing, and this one small query costs a fraction of asking for whole steps.
    """
    rows = tx.execute(_WHICH_EXIST, (call.call_hash, *_misleading_parameters(call, since))).fetchall()
    return Existing(("identical",) in rows, ("misleading",) in rows)


def by_key(tx: Tx, key_hash: str) -> Step | None:
    return STEPS.first(tx, "WHERE seq = (SELECT step FROM ow_keys WHERE name = ?)", key_hash)


def by_identity(tx: Tx, identity: str) -> Step | None:
    return STEPS.first(tx, f"WHERE identity = ? AND {MAY_HAVE_EFFECT} ORDER BY seq DESC", identity)


def last_identical(tx: Tx, call: Step) -> Step | None:
    return STEPS.first(tx, "WHERE call_hash = ? ORDER BY seq DESC", call.call_hash)


def last_applied_identical(tx: Tx, call: Step) -> Step | None:
    return STEPS.first(tx, f"WHERE call_hash = ? AND {_APPLIED} ORDER BY seq DESC", call.call_hash)


def open_identical(tx: Tx, call: Step) -> list[Step]:
    return STEPS.select(tx, f"WHERE call_hash = ? AND open = 1 ORDER BY seq DESC LIMIT {MAX_MATCHES}", call.call_hash)


def applied_identical_in_run(tx: Tx, call: Step, root: str) -> Step | None:
    return STEPS.first(tx, f"WHERE root = ? AND call_hash = ? AND {_APPLIED}", root, call.call_hash)


def misleading(tx: Tx, call: Step, since: float) -> list[Step]:
    """Return the caller's steps on this tool that may have misled it, and have stopped no call but this one."""
    clause = f"{_MISLEADING} ORDER BY stopped_call_hash IS NULL, may_mislead_since DESC LIMIT {MAX_MATCHES}"
    return STEPS.select(tx, clause, *_misleading_parameters(call, since))


def _misleading_parameters(call: Step, since: float) -> tuple[object, ...]:
    return call.principal, call.tool, since, call.tenant, call.namespace, call.server, call.call_hash


def has_later_write(tx: Tx, step: Step, *, same_tool: bool) -> bool:
    """Whether the step's principal has written to its server, or to its tool, since."""
    query = (
        "SELECT 1 FROM ow_steps_v2 WHERE principal = ? AND seq > ? AND tenant = ? AND namespace = ? AND server = ? "
        "AND state != 'failed' AND ? IN (tool, '') LIMIT 1"
    )
    parameters = (step.principal, step.seq, step.tenant, step.namespace, step.server, step.tool if same_tool else "")
    return bool(tx.execute(query, parameters).fetchone())


def later_identical(tx: Tx, step: Step) -> list[Step]:
    return STEPS.select(tx, "WHERE call_hash = ? AND seq > ? ORDER BY seq LIMIT 20", step.call_hash, step.seq)


def later_same_write(tx: Tx, step: Step) -> Step | None:
    """Return a later step that may have taken effect, and has this one's arguments, identity or caller's key."""
    clause = (
        f"WHERE tenant = ? AND seq > ? AND {MAY_HAVE_EFFECT} "
        "AND (call_hash = ? OR identity = ? OR (caller_key = ? AND route = ? AND tool = ?))"
    )
    same = (step.call_hash, step.identity, step.caller_key, step.route, step.tool)
    return STEPS.first(tx, clause, step.tenant, step.seq, *same)


def has_concurrent_identical(tx: Tx, step: Step) -> bool:
    """Whether an identical call was sent, and had not finished when this step began."""
    query = (
        "SELECT 1 FROM ow_steps_v2 WHERE call_hash = ? AND id != ? AND attempts > unsent_attempts "
        "AND state != 'failed' AND (changed >= ? OR state != 'confirmed') LIMIT 1"
    )
    return bool(tx.execute(query, (step.call_hash, step.id, step.created)).fetchone())
