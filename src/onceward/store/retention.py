"""Removing what is finished and older than `keep`, in batches small enough not to hold up a write.

Steps belong to a namespace and runs to a realm, and a proxy prunes only its own: another that shares the ledger may
keep its steps longer, and relies on them to recognise a key.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from onceward.store.store import Store
from onceward.store.tables.table import marks
from onceward.store.tx import StoreError, Tx

log = logging.getLogger(__name__)

BATCH = 200
# Rows that one read looks at for a batch.
WINDOW = 5000
# A proxy that lives only a moment leaves pruning to one that stays.
FIRST_SWEEP = 30.0
SWEEP_EVERY = 3600.0
# Between batches, so that pruning takes a small share of the writer's time.
PAUSE = 0.05
_BESIDE = ("ow_intents", "ow_results", "ow_readings", "ow_events", "ow_keys", "ow_questions")

# A step's age runs from the last that its caller heard of it, and one that a pending or dead letter is about stays.
_STEP = """
    state IN ('confirmed', 'failed') AND waiters = '' AND owner IS NULL AND doubt IS NULL AND inbox IS NULL
    AND task IS NULL AND blocks_repeats_until IS NULL AND changed < {cutoff} AND COALESCE(outcome_seen_at, 0) < {cutoff}
    AND NOT EXISTS (
        SELECT 1 FROM ow_steps AS undo WHERE undo.undoes = ow_steps.id AND undo.state NOT IN ('confirmed', 'failed')
    )
    AND NOT EXISTS (SELECT 1 FROM ow_runs WHERE ow_runs.id = ow_steps.root AND active >= {cutoff})
    AND id NOT IN (SELECT step FROM ow_outbox WHERE due IS NOT NULL AND step IS NOT NULL)
    AND id NOT IN (SELECT step FROM ow_outbox WHERE state = 'dead' AND step IS NOT NULL)
"""


class Scope(NamedTuple):
    """Whose rows to prune."""

    namespaces: Sequence[str]
    realm: str
    routes: Sequence[str] = ()


async def forever(store: Store, keep: float, scope: Scope) -> None:
    """A proxy's own pruning, until it is cancelled."""
    await asyncio.sleep(FIRST_SWEEP)
    while True:
        try:
            await prune(store, keep, scope, pause=PAUSE)
        except StoreError as error:
            log.warning("pruning is held up: %s", error)
        await asyncio.sleep(SWEEP_EVERY)


async def prune(store: Store, keep: float, scope: Scope | None, *, pause: float = 0, dry: bool = False) -> Counter[str]:
    """Returns how many `steps`, `runs` and `letters` went. With no `scope`, every namespace is pruned."""
    cutoff = await store.read(lambda tx: tx.now - keep)
    gone: Counter[str] = Counter()
    for kind, table, (condition, values) in (
        ("steps", "ow_steps", _old_steps(cutoff, scope)),
        ("letters", "ow_outbox", _old_letters(cutoff, scope)),
    ):
        after: int | None = 0
        while after is not None:
            found, after = await store.read(_find, table, condition, values, cutoff, after)
            if found:
                gone[kind] += (
                    len(found) if dry else await store.write_unsynced(_remove, table, condition, values, found)
                )
            await asyncio.sleep(pause)
    if not dry:
        while roots := await store.read(_old_runs, cutoff, scope):
            gone["runs"] += await store.write_unsynced(_remove_runs, roots, cutoff)
            await asyncio.sleep(pause)
        while await store.write_unsynced(_remove_expired):
            await asyncio.sleep(pause)
    return gone


def _old_steps(cutoff: float, scope: Scope | None) -> tuple[str, Sequence[str]]:
    condition = _STEP.format(cutoff=cutoff)
    return (f"{condition} AND namespace IN ({marks(scope.namespaces)})", scope.namespaces) if scope else (condition, ())


def _old_letters(cutoff: float, scope: Scope | None) -> tuple[str, Sequence[str]]:
    """Only delivered ones. A dead letter waits for a person."""
    condition = f"state = 'delivered' AND created < {cutoff}"
    if scope is None:
        return condition, ()
    own = [f"substr(address, 1, {len(name) + 1}) IN (?, ?)" for name in scope.namespaces]
    own += ["address = ?"] * len(scope.routes)
    starts = [name + mark for name in scope.namespaces for mark in "/#"]
    return f"{condition} AND ({' OR '.join(own)})", [*starts, *scope.routes]


def _find(
    tx: Tx, table: str, condition: str, values: Sequence[str], cutoff: float, after: int
) -> tuple[list[int], int | None]:
    """The next batch, and where to go on. Rows are in the order of their creation, so a young one ends the walk."""
    first = tx.execute(f"SELECT seq, created FROM {table} WHERE seq > ? ORDER BY seq LIMIT 1", (after,)).fetchone()
    # One from the future was made under a wrong clock, and says nothing of those behind it.
    if first is None or cutoff <= first[1] <= tx.now:
        return [], None
    end = first[0] + WINDOW
    query = f"SELECT seq FROM {table} WHERE seq > ? AND seq <= ? AND {condition} ORDER BY seq LIMIT {BATCH}"
    found = [seq for (seq,) in tx.execute(query, (after, end, *values)).fetchall()]
    return found, found[-1] if len(found) == BATCH else end


def _remove(tx: Tx, table: str, condition: str, values: Sequence[str], found: list[int]) -> int:
    """The condition is checked again, since a late reply may have reopened a step."""
    query = f"DELETE FROM {table} WHERE seq IN ({marks(found)}) AND {condition} RETURNING seq"
    gone = [seq for (seq,) in tx.execute(query, (*found, *values)).fetchall()]
    for beside in _BESIDE if gone and table == "ow_steps" else ():
        tx.execute(f"DELETE FROM {beside} WHERE step IN ({marks(gone)})", gone)
    return len(gone)


_RUN = "parent IS NULL AND created < ? AND active < ? AND NOT EXISTS (SELECT 1 FROM ow_steps WHERE root = ow_runs.id)"


def _old_runs(tx: Tx, cutoff: float, scope: Scope | None) -> list[str]:
    """Those that have been silent all this time, whether or not anyone finished them, and have no step left."""
    realm = () if scope is None else (scope.realm,)
    query = f"SELECT id FROM ow_runs WHERE {_RUN} {'AND realm = ?' * len(realm)} LIMIT {BATCH}"
    return [root for (root,) in tx.execute(query, (cutoff, cutoff, *realm)).fetchall()]


def _remove_runs(tx: Tx, roots: list[str], cutoff: float) -> int:
    query = f"DELETE FROM ow_runs WHERE id IN ({marks(roots)}) AND {_RUN} RETURNING id"
    gone = [root for (root,) in tx.execute(query, (*roots, cutoff, cutoff)).fetchall()]
    if gone:
        tx.execute(f"DELETE FROM ow_runs WHERE root IN ({marks(gone)})", gone)
    return len(gone)


def _remove_expired(tx: Tx) -> bool:
    """Budgets, slots and logins that have run out hold nothing for anyone. Returns whether there may be more."""
    removed = [
        tx.execute(
            f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE until < ? LIMIT {BATCH})", (tx.now,)
        ).rowcount
        for table, key in (("ow_budgets", "name"), ("ow_slots", "name, holder"), ("ow_logins", "id"))
    ]
    return BATCH in removed
