"""The table `ow_processes`: the processes that may own steps.

A row stays until another process has recovered the steps that its process left. Whether a process is still alive is
for each driver to say.
"""

from typing import NamedTuple

from onceward.store.sql import Executor
from onceward.store.tx import Tx

POSTGRES_NOW = "date_part('epoch', clock_timestamp())"


def add_this_process(tx: Tx) -> None:
    tx.execute("INSERT INTO ow_processes (id, heard) VALUES (?,?) ON CONFLICT DO NOTHING", (tx.process, tx.now))


def others(tx: Tx) -> list[str]:
    rows = tx.execute("SELECT id FROM ow_processes WHERE id != ?", (tx.process,)).fetchall()
    return [process for (process,) in rows]


def count(tx: Tx) -> int:
    return int(tx.execute("SELECT COUNT(*) FROM ow_processes").fetchone()[0])


def remove(tx: Tx, process: str) -> None:
    tx.execute("DELETE FROM ow_processes WHERE id = ?", (process,))


class Lease(NamedTuple):
    process: str
    renewed_since_restart: bool
    """Whether the process has written since the Postgres server last started."""
    expired: bool


def renew_lease(tx: Executor, process: str, seconds: float) -> None:
    """For Postgres only. A process that was taken for dead gets its row back."""
    tx.execute(
        f"INSERT INTO ow_processes (id, heard, lease) VALUES (?, {POSTGRES_NOW}, ?) "
        "ON CONFLICT (id) DO UPDATE SET heard = excluded.heard, lease = excluded.lease",
        (process, seconds),
    )


def leases_of_others(tx: Tx) -> list[Lease]:
    """For Postgres only. After the server restarts, each process has a whole lease in which to reconnect."""
    query = (
        f"SELECT id, heard > started, GREATEST(heard, started) + lease < {POSTGRES_NOW} "
        "FROM ow_processes, date_part('epoch', pg_postmaster_start_time()) AS started WHERE id != ?"
    )
    return [Lease(*row) for row in tx.execute(query, (tx.process,)).fetchall()]
