"""The queries that find and remove old rows. They are kept together because they span most of the tables."""

from collections.abc import Sequence
from typing import NamedTuple

from onceward.store.tables.table import marks
from onceward.store.tx import Tx

# The most rows that one transaction removes from a table.
BATCH = 200
# The most rows that one read examines while it looks for a batch.
WINDOW = 5000
# The tables whose rows belong to a step, through its `seq` in their column `step`. They are removed with it.
_STEP_DETAILS = ("ow_intents", "ow_results", "ow_readings", "ow_events", "ow_keys", "ow_questions", "ow_task_results")
# The tables whose rows mean nothing after the time in their column `until`, each with its primary key.
_EXPIRING = {"ow_budgets": "name", "ow_slots": "name, holder", "ow_logins": "id", "ow_clients": "name"}
# A top-level run that has been unused since the cutoff and has no steps left, whether or not anyone finished it.
_OLD_RUN = (
    "parent IS NULL AND created < ? AND active < ? AND NOT EXISTS (SELECT 1 FROM ow_steps_v2 WHERE root = ow_runs.id)"
)


class Scope(NamedTuple):
    """Which rows belong to one proxy."""

    namespaces: Sequence[str]
    """The namespaces of its steps and outbox messages."""
    realm: str
    """The realm of its runs."""
    routes: Sequence[str] = ()
    """The routes of its servers, to which some outbox messages are addressed."""


class OldRows(NamedTuple):
    """The rows of one table that may be removed. The table has the columns `seq` and `created`."""

    table: str
    cutoff: float
    condition: str
    parameters: Sequence[str]
    detail_tables: Sequence[str] = ()


def old_steps(cutoff: float, scope: Scope | None) -> OldRows:
    conditions = [
        # It is finished, and no caller, process or person has anything left to do with it.
        "state IN ('confirmed', 'failed') AND waiters = '' AND owner IS NULL AND doubt IS NULL AND inbox IS NULL",
        "task IS NULL AND blocks_repeats_until IS NULL",
        # It has not changed since the cutoff, and its caller has not been told its outcome since then.
        f"changed < {cutoff} AND COALESCE(outcome_seen_at, 0) < {cutoff}",
        # It is not being undone.
        "NOT EXISTS (SELECT 1 FROM ow_steps_v2 AS undo "
        "WHERE undo.undoes = ow_steps_v2.id AND undo.state NOT IN ('confirmed', 'failed'))",
        # Its run is no longer in use.
        f"NOT EXISTS (SELECT 1 FROM ow_runs WHERE ow_runs.id = ow_steps_v2.root AND active >= {cutoff})",
        # No pending outbox message or dead letter is about it.
        "id NOT IN (SELECT step FROM ow_outbox WHERE due IS NOT NULL AND step IS NOT NULL)",
        "id NOT IN (SELECT step FROM ow_outbox WHERE state = 'dead' AND step IS NOT NULL)",
    ]
    namespaces: Sequence[str] = ()
    if scope:
        namespaces = scope.namespaces
        conditions.append(f"namespace IN ({marks(namespaces)})")
    return OldRows("ow_steps_v2", cutoff, " AND ".join(conditions), namespaces, _STEP_DETAILS)


def old_messages(cutoff: float, scope: Scope | None) -> OldRows:
    """Only delivered messages are removed. A dead letter waits for a person."""
    condition = f"state = 'delivered' AND created < {cutoff}"
    parameters: list[str] = []
    if scope:
        addressed_here = []
        for namespace in scope.namespaces:
            # A server's address begins with "NAMESPACE/", and a webhook's with "NAMESPACE#".
            addressed_here.append(f"substr(address, 1, {len(namespace) + 1}) IN (?, ?)")
            parameters += (f"{namespace}/", f"{namespace}#")
        for route in scope.routes:
            addressed_here.append("address = ?")
            parameters.append(route)
        condition += f" AND ({' OR '.join(addressed_here)})"
    return OldRows("ow_outbox", cutoff, condition, parameters)


def find_batch(tx: Tx, old: OldRows, after: int) -> tuple[list[int], int | None]:
    """The `seq` of each row in the next batch, and the `after` for the next call, or None if there are no more."""
    first = tx.execute(f"SELECT seq, created FROM {old.table} WHERE seq > ? ORDER BY seq LIMIT 1", (after,)).fetchone()
    if first is None:
        return [], None
    first_seq, created = first
    # Rows are numbered in the order of their creation, so all the rows after a young one are young too. A row dated in
    # the future was made under a wrong clock, and says nothing about the others.
    if old.cutoff <= created <= tx.now:
        return [], None
    window_end = first_seq + WINDOW
    query = f"SELECT seq FROM {old.table} WHERE seq > ? AND seq <= ? AND {old.condition} ORDER BY seq LIMIT {BATCH}"
    found = [seq for (seq,) in tx.execute(query, (after, window_end, *old.parameters)).fetchall()]
    return found, found[-1] if len(found) == BATCH else window_end


def remove_batch(tx: Tx, old: OldRows, found: list[int]) -> int:
    """Returns how many rows were removed. The condition is checked again, as a late reply may have reopened a step."""
    query = f"DELETE FROM {old.table} WHERE seq IN ({marks(found)}) AND {old.condition} RETURNING seq"
    removed = [seq for (seq,) in tx.execute(query, (*found, *old.parameters)).fetchall()]
    if removed:
        for table in old.detail_tables:
            tx.execute(f"DELETE FROM {table} WHERE step IN ({marks(removed)})", removed)
    return len(removed)


def find_old_runs(tx: Tx, cutoff: float, scope: Scope | None) -> list[str]:
    """The ids of a batch of top-level runs that may be removed."""
    condition = _OLD_RUN
    parameters: list[object] = [cutoff, cutoff]
    if scope:
        condition += " AND realm = ?"
        parameters.append(scope.realm)
    rows = tx.execute(f"SELECT id FROM ow_runs WHERE {condition} LIMIT {BATCH}", parameters).fetchall()
    return [root for (root,) in rows]


def remove_runs(tx: Tx, roots: list[str], cutoff: float) -> int:
    """Remove those of the top-level runs that are still old, with their subagents' runs, and return their number."""
    query = f"DELETE FROM ow_runs WHERE id IN ({marks(roots)}) AND {_OLD_RUN} RETURNING id"
    removed = [root for (root,) in tx.execute(query, (*roots, cutoff, cutoff)).fetchall()]
    if removed:
        tx.execute(f"DELETE FROM ow_runs WHERE root IN ({marks(removed)})", removed)
    return len(removed)


def remove_expired(tx: Tx) -> bool:
    """Remove a batch each of the expired budgets, slots and logins, in any scope. Returns whether there may be more."""
    may_be_more = False
    for table, key in _EXPIRING.items():
        query = f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE until < ? LIMIT {BATCH})"
        if tx.execute(query, (tx.now,)).rowcount == BATCH:
            may_be_more = True
    return may_be_more
