"""The queries on `ow_steps_v2`.

This module finds steps by what names them. `matching` finds those that a call may repeat, `schedule` those that have
work due, `limit_queue` those that wait for a limit, and `writes` saves them.
"""

from collections.abc import Mapping, Sequence

from msgspec import structs

from onceward.policy.callers import Caller
from onceward.policy.conversations import audience
from onceward.policy.step import Step, waiter_name
from onceward.store.tables.table import Table, marks
from onceward.store.tx import Tx

STEPS = Table("ow_steps_v2", Step)
MAY_HAVE_EFFECT = "state != 'failed' AND COALESCE(reason, '') != 'undone'"
"""The opposite of `Step.left_no_effect`, in SQL."""
SAME_CALLER = (
    "tenant || '' = ? AND principal || '' = ? AND COALESCE(end_user, '') = ? AND COALESCE(conversation, '') = ?"
)
"""Its parameters are those of `same_caller`. It uses no index, so a query keeps to the one that it was made for."""

_IDS_PER_QUERY = 500


def same_caller(caller: Caller) -> tuple[str, ...]:
    return caller.tenant, caller.principal, caller.end_user or "", caller.conversation or ""


def get(tx: Tx, step_id: str) -> Step | None:
    return STEPS.first(tx, "WHERE id = ?", step_id)


def by_seq(tx: Tx, seq: int) -> Step | None:
    return STEPS.first(tx, "WHERE seq = ?", seq)


def by_seqs(tx: Tx, seqs: Sequence[int]) -> list[Step]:
    return STEPS.select(tx, f"WHERE seq IN ({marks(seqs)})", *seqs) if seqs else []


def all_in_order(tx: Tx) -> list[Step]:
    """Return every step, oldest first. This is only for a small ledger, such as a drill's."""
    return STEPS.select(tx, "ORDER BY seq")


def owned(tx: Tx, caller: Caller, step_id: str) -> Step | None:
    """Return the step only if it is this caller's, from the same conversation and for the same end user."""
    return STEPS.first(tx, f"WHERE id = ? AND {SAME_CALLER}", step_id, *same_caller(caller))


def copy(step: Step) -> Step:
    return structs.replace(step)


def latest(tx: Tx, known: Step) -> Step | None:
    """Return the present form of a step that is in memory.

    It has seldom changed, and comparing its version costs a fraction of reading the row.
    """
    has_changed = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM ow_steps_v2 WHERE id = ? AND version = ?)"
    if tx.execute(has_changed, (known.id, known.version)).fetchone():
        return get(tx, known.id)
    return copy(known)


def changed_since(tx: Tx, versions: Mapping[str, int]) -> list[Step]:
    """Return the steps whose version is higher than the one given for their id."""
    ids = list(versions)
    changed = []
    for start in range(0, len(ids), _IDS_PER_QUERY):
        chunk = ids[start : start + _IDS_PER_QUERY]
        rows = tx.execute(f"SELECT id, version FROM ow_steps_v2 WHERE id IN ({marks(chunk)})", chunk).fetchall()
        for step_id, version in rows:
            if version > versions[step_id] and (step := get(tx, step_id)):
                changed.append(step)
    return changed


def with_waiter(tx: Tx, waiter_id: str) -> Step | None:
    return STEPS.first(tx, "WHERE open = 1 AND waiters LIKE ?", f"%{waiter_id}%")


def ids_of_process(tx: Tx, process: str) -> list[str]:
    """Return the ids of the steps that a process owns, may still be sending, or has a call waiting for."""
    query = "SELECT id FROM ow_steps_v2 WHERE open = 1 AND (? IN (owner, old_sender) OR waiters LIKE ?)"
    return [step_id for (step_id,) in tx.execute(query, (process, f"%{waiter_name(process)}%")).fetchall()]


def compensations_of(tx: Tx, step: Step) -> list[Step]:
    return STEPS.select(tx, "WHERE undoes = ? ORDER BY seq", step.id)


def pending_for_same_person(tx: Tx, step: Step, limit: int = 5) -> list[Step]:
    """Return the other steps that await approval on this tool and that whoever made this one may be shown."""
    clause = (
        f"WHERE inbox = 'approval' AND {SAME_CALLER} AND COALESCE(submission, session, '') = ? "
        f"AND tool = ? AND route = ? AND id != ? ORDER BY seq DESC LIMIT {limit}"
    )
    return STEPS.select(tx, clause, *same_caller(step.caller), audience(step), step.tool, step.route, step.id)


def named_in_run(tx: Tx, root: str) -> Step | None:
    """Return any step of a run that named a conversation or an end user."""
    return STEPS.first(tx, "WHERE root = ? AND COALESCE(conversation, end_user) IS NOT NULL", root)


def is_under_way(tx: Tx, step_id: str | None) -> bool:
    query = "SELECT 1 FROM ow_steps_v2 WHERE id = ? AND state IN ('planned', 'approved', 'dispatched')"
    return bool(tx.execute(query, (step_id,)).fetchone())


def latest_in_run(tx: Tx, root: str, limit: int) -> list[Step]:
    """Return the last steps of a run and its branches, oldest first."""
    return STEPS.select(tx, f"WHERE root = ? ORDER BY seq DESC LIMIT {limit}", root)[::-1]


def awaiting_send_in_run(tx: Tx, root: str) -> list[Step]:
    return STEPS.select(tx, "WHERE root = ? AND state IN ('planned', 'approved')", root)


def id_awaiting_person_in_run(tx: Tx, root: str) -> str | None:
    query = "SELECT id FROM ow_steps_v2 WHERE inbox IN ('approval', 'person') AND root = ? LIMIT 1"
    row = tx.execute(query, (root,)).fetchone()
    return row[0] if row else None
