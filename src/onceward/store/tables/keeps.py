"""The table `ow_keeps`: how long each proxy wants the steps of its namespaces to be kept.

A row outlasts its process. So any proxy can prune a project that is never opened again, and can do so by that project's
own `keep`. Where a namespace has several rows, the longest period applies.
"""

from collections.abc import Collection
from typing import NamedTuple

from onceward.store.tx import HOUR, Tx

RENEW_EVERY = HOUR
"""How often a running proxy confirms its rows, in seconds."""


class Keep(NamedTuple):
    """What one proxy asks for. Periods are in seconds."""

    proxy: str
    """Names the proxy across restarts, so that a changed configuration can replace its own earlier rows."""
    namespaces: Collection[str]
    """The namespaces of its steps, and the realm of its runs."""
    keep: float
    repeat_window: float
    since: float
    """When its configuration was loaded."""


def record(tx: Tx, wanted: Keep) -> None:
    """Add or renew this process's rows, and remove those of ended processes that no longer protect anything."""
    # During the repeat window, a finished step is what stops a retry from running again, so it must stay that long.
    keep = max(wanted.keep, wanted.repeat_window)
    for namespace in wanted.namespaces:
        tx.execute(
            "INSERT INTO ow_keeps VALUES (?,?,?,?,?,?,?) ON CONFLICT (namespace, process) DO UPDATE SET keep = "
            "excluded.keep, repeat_window = excluded.repeat_window, since = excluded.since, renewed = excluded.renewed",
            (namespace, tx.process, wanted.proxy, keep, wanted.repeat_window, wanted.since, tx.now),
        )
        # Either this proxy has been restarted since, or another has been gone for as long as it wanted its steps kept.
        tx.execute(
            "DELETE FROM ow_keeps WHERE namespace = ? AND process != ? "
            "AND process NOT IN (SELECT id FROM ow_processes) "
            "AND ((proxy = ? AND since <= ?) OR renewed + keep < ?)",
            (namespace, tx.process, wanted.proxy, wanted.since, tx.now - 2 * RENEW_EVERY),
        )


def recorded_keep(namespace: str) -> str:
    """SQL for the `keep` of the namespace that is in this column of another table. It is NULL if none is known."""
    return f"(SELECT MAX(keep) FROM ow_keeps WHERE ow_keeps.namespace = {namespace})"


def at_least_repeat_window(seconds: float, namespace: str) -> str:
    """SQL for this period, or for the repeat window of the namespace in that column if that is longer."""
    window = f"SELECT MAX(repeat_window) FROM ow_keeps WHERE ow_keeps.namespace = {namespace}"
    return f"COALESCE(({window} AND repeat_window > {seconds}), {seconds})"


def shortest_keep(tx: Tx) -> float | None:
    shortest: float | None = tx.execute("SELECT MIN(keep) FROM ow_keeps").fetchone()[0]
    return shortest
