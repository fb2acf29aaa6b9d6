"""The queries that find and remove old rows. They are kept together because they span most of the tables."""

from collections.abc import Sequence
from typing import NamedTuple

from onceward.policy.step import Step
from onceward.store.sql import ALWAYS, Condition, all_of
from onceward.store.tables import keeps
from onceward.store.tables.steps import STEPS, words
from onceward.store.tables.table import marks
from onceward.store.tx import Tx

# The most rows that one transaction removes from a table.
BATCH = 200
# The most rows that one read examines while it looks for a batch.
WINDOW = 5000
# The tables whose rows belong to a step, through its `seq` in their column `step`. They are removed with it.
STEP_DETAILS = (
    "ow_intents",
    "ow_results",
    "ow_readings",
    "ow_events",
    "ow_keys",
    "ow_questions",
    "ow_task_results",
    "ow_large_payloads",
    "ow_erasures",
)
# The tables whose rows mean nothing after the time in their column `until`, each with its primary key.
_EXPIRING = {
    "ow_budgets": "name",
    "ow_slots": "name, holder",
    "ow_logins": "id",
    "ow_sessions": "id",
    "ow_session_messages": "session, id",
    "ow_clients": "name",
}
# The `keep` that is assumed for dropping large payloads in a namespace whose own is not known.
_USUAL_KEEP = 30 * 86400
# The seconds for which a finished action keeps its large payloads, so that a person can still see what it did.
ACTION_PAYLOADS_KEPT = 86400

# No caller or process has anything left to do with the step.
_AT_REST = (
    "waiters = '' AND owner IS NULL AND task IS NULL AND blocks_repeats_until IS NULL "
    # It is not being undone.
    "AND NOT EXISTS (SELECT 1 FROM ow_steps_v2 AS undo "
    "WHERE undo.undoes = ow_steps_v2.id AND undo.state NOT IN ('confirmed', 'failed')) "
    # No pending outbox message or dead letter is about it.
    "AND id NOT IN (SELECT step FROM ow_outbox WHERE due IS NOT NULL AND step IS NOT NULL) "
    "AND id NOT IN (SELECT step FROM ow_outbox WHERE state = 'dead' AND step IS NOT NULL)"
)
# Its outcome is known, and no person has to look at it. Or it was only observed, and no guarded call repeated it.
_FINISHED = (
    "((state IN ('confirmed', 'failed') AND doubt IS NULL AND inbox IS NULL) OR (observed = 1 AND redelivered = 0))"
)
# It is a doubt that was left to its caller, who has never come back to it.
_LEFT_TO_CALLER = "inbox = 'agent'"


class Scope(NamedTuple):
    """A part of the ledger."""

    namespaces: Sequence[str]
    """The namespaces of its steps."""
    realm: str
    """The realm of its runs."""


class Rules(NamedTuple):
    """What one round of pruning covers. By default that is the whole ledger, each namespace by its recorded `keep`."""

    now: float
    keep: float | None = None
    """An operator's period, in place of the recorded ones. A namespace's repeat window still applies."""
    scope: Scope | None = None

    def keep_of(self, namespace: str) -> str:
        """SQL for the `keep` of the namespace in a column. Where none is known it is NULL, so nothing counts as old.

        The statement that deletes looks the period up itself, so a longer one applies as soon as it is recorded.
        """
        if self.keep is None:
            return keeps.recorded_keep(namespace)
        return keeps.at_least_repeat_window(self.keep, namespace)

    def steps_in_scope(self) -> Condition:
        if self.scope is None:
            return ALWAYS
        return Condition(f"namespace IN ({marks(self.scope.namespaces)})", tuple(self.scope.namespaces))


class OldRows(NamedTuple):
    """The rows of one table that may be removed. The table has the columns `seq` and `created`."""

    table: str
    cutoff: float
    """No row that was created after this is old, in any namespace."""
    condition: str
    parameters: Sequence[object]
    detail_tables: Sequence[str] = ()


def _unused_for(period: str, now: float) -> str:
    """SQL for a step that has not changed in this period, has not been answered in it, and whose run has been idle."""
    cutoff = f"{now} - {period}"
    return (
        f"changed < {cutoff} AND COALESCE(outcome_seen_at, 0) < {cutoff} "
        f"AND NOT EXISTS (SELECT 1 FROM ow_runs WHERE ow_runs.id = ow_steps_v2.root AND active >= {cutoff})"
    )


def _latest_cutoff(tx: Tx, rules: Rules) -> float:
    shortest = keeps.shortest_keep(tx) if rules.keep is None else rules.keep
    return 0 if shortest is None else rules.now - shortest


def old_steps(tx: Tx, rules: Rules) -> OldRows:
    unused = _unused_for(rules.keep_of("ow_steps_v2.namespace"), rules.now)
    old = all_of(Condition(f"{_FINISHED} AND {_AT_REST} AND {unused}", ()), rules.steps_in_scope())
    return OldRows("ow_steps_v2", _latest_cutoff(tx, rules), old.sql, old.parameters, STEP_DETAILS)


def old_messages(tx: Tx, rules: Rules) -> OldRows:
    """A delivered message goes once its step has gone, or by that step's `keep`. A dead letter waits for a person."""
    cutoff = _latest_cutoff(tx, rules)
    in_scope = rules.steps_in_scope()
    its_step = "SELECT 1 FROM ow_steps_v2 WHERE ow_steps_v2.id = ow_outbox.step"
    is_old = f"ow_outbox.created < {rules.now} - {rules.keep_of('ow_steps_v2.namespace')}"
    condition = (
        f"state = 'delivered' AND created < {cutoff} "
        f"AND (NOT EXISTS ({its_step}) OR EXISTS ({its_step} AND {is_old} AND {in_scope.sql}))"
    )
    return OldRows("ow_outbox", cutoff, condition, in_scope.parameters)


def old_refusals(tx: Tx, rules: Rules) -> OldRows:
    is_old = Condition(f"latest < {rules.now} - {rules.keep_of('ow_refusals.namespace')}", ())
    # The refusals of built-in tools are kept under the realm.
    scope = rules.scope and rules.scope._replace(namespaces=[*rules.scope.namespaces, rules.scope.realm])
    old = all_of(is_old, rules._replace(scope=scope).steps_in_scope())
    return OldRows("ow_refusals", _latest_cutoff(tx, rules), old.sql, old.parameters)


def _past_keep(rules: Rules) -> str:
    """SQL for a step that is older than `keep`, but that has to stay.

    Either it is a doubt, or only the first release has used its namespace, whose keys may be wanted for longer.
    """
    keep = f"COALESCE({rules.keep_of('ow_steps_v2.namespace')}, {_USUAL_KEEP})"
    return f"({_FINISHED} OR {_LEFT_TO_CALLER}) AND {_unused_for(keep, rules.now)}"


def _finished_read_or_action(rules: Rules) -> str:
    """SQL for a step that created nothing, that nobody had to approve, and that is too old to be retried."""
    read_period = keeps.at_least_repeat_window(0, "ow_steps_v2.namespace")
    action_period = keeps.at_least_repeat_window(ACTION_PAYLOADS_KEPT, "ow_steps_v2.namespace")
    period = f"CASE WHEN kind = 'read' THEN {read_period} ELSE {action_period} END"
    return f"kind != 'create' AND approval IS NULL AND {_FINISHED} AND {_unused_for(period, rules.now)}"


def next_with_large_payloads(tx: Tx, after: int) -> list[int]:
    query = f"SELECT DISTINCT step FROM ow_large_payloads WHERE step > ? ORDER BY step LIMIT {BATCH}"
    return [seq for (seq,) in tx.execute(query, (after,)).fetchall()]


def split_by_age(tx: Tx, rules: Rules, seqs: Sequence[int]) -> tuple[list[Step], list[Step]]:
    """Of these steps, return those that are older than `keep`, and the finished reads and actions that are not yet."""
    in_scope = rules.steps_in_scope()

    def matching(condition: str) -> list[Step]:
        clause = f"WHERE seq IN ({marks(seqs)}) AND {in_scope.sql} AND {_AT_REST} AND {condition}"
        return STEPS.select(tx, clause, *seqs, *in_scope.parameters)

    past_keep = matching(_past_keep(rules))
    taken = {step.seq for step in past_keep}
    return past_keep, [step for step in matching(_finished_read_or_action(rules)) if step.seq not in taken]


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
        if old.table == STEPS.name:
            words.remove_pruned(tx, removed)
    return len(removed)


def _old_run(rules: Rules) -> Condition:
    """A top-level run that has been unused for `keep` and has no steps left, whether or not anyone finished it."""
    cutoff = f"{rules.now} - {rules.keep_of('ow_runs.realm')}"
    has_no_steps = "NOT EXISTS (SELECT 1 FROM ow_steps_v2 WHERE root = ow_runs.id)"
    old = Condition(f"parent IS NULL AND created < {cutoff} AND active < {cutoff} AND {has_no_steps}", ())
    return all_of(old, Condition("realm = ?", (rules.scope.realm,))) if rules.scope else old


def find_old_runs(tx: Tx, rules: Rules) -> list[str]:
    """The ids of a batch of top-level runs that may be removed."""
    old = _old_run(rules)
    rows = tx.execute(f"SELECT id FROM ow_runs WHERE {old.sql} LIMIT {BATCH}", old.parameters).fetchall()
    return [root for (root,) in rows]


def remove_runs(tx: Tx, roots: list[str], rules: Rules) -> int:
    """Remove those of the top-level runs that are still old, with their subagents' runs, and return their number."""
    old = _old_run(rules)
    query = f"DELETE FROM ow_runs WHERE id IN ({marks(roots)}) AND {old.sql} RETURNING id"
    removed = [root for (root,) in tx.execute(query, (*roots, *old.parameters)).fetchall()]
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
