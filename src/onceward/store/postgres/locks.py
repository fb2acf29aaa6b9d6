"""The advisory locks that the driver uses.

- The write lock is held by each write transaction, from its start to its commit.
- The upgrade lock is held as well by a transaction that upgrades the ledger. It tells others why they are waiting.
- A liveness lock is held by each enlisted process for as long as it is connected.

The first two are keyed by the oid of the ledger's schema, so that several ledgers can share a database.
"""

from onceward.common.values import digest
from onceward.store.sql import Executor

# These are "once" and "oncf" in ASCII. Every release must use the same write lock.
_WRITE = 0x6F6E6365
_UPGRADE = _WRITE + 1
_GRANTED = (
    "pg_locks WHERE locktype = 'advisory' AND granted "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
# In pg_locks, `objsubid` is 2 for a lock whose key is two integers, and 1 for a lock whose key is one bigint.
_HOLDER = f"SELECT pid FROM {_GRANTED} AND objsubid = 2 AND classid::int = ? AND objid::int = ?"


def take_write_lock(tx: Executor, schema: int) -> None:
    tx.execute(f"SELECT pg_advisory_xact_lock({_WRITE}, {schema})")


def take_upgrade_lock(tx: Executor, schema: int) -> None:
    tx.execute(f"SELECT pg_advisory_xact_lock({_UPGRADE}, {schema})")


def is_being_upgraded(tx: Executor, schema: int) -> bool:
    return bool(tx.execute(_HOLDER, (_UPGRADE, schema)).fetchall())


def writer(tx: Executor, schema: int) -> int | None:
    """The pid of the server process whose connection holds the write lock."""
    row = tx.execute(_HOLDER, (_WRITE, schema)).fetchone()
    return row[0] if row else None


def end_stalled_writer(tx: Executor, schema: int, seconds: float) -> bool:
    """End the write lock's holder if the server has waited for it this long. Returns whether it was ended."""
    query = (
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = session_user "
        f"AND wait_event_type = 'Client' AND date_part('epoch', now() - state_change) > ? AND pid IN ({_HOLDER})"
    )
    return bool(tx.execute(query, (seconds, _WRITE, schema)).fetchall())


def liveness_key(process: str) -> int:
    return int(digest(process)[:15], 16)


def take_liveness_lock(tx: Executor, process: str) -> None:
    """It is a shared lock, because the server may not know yet that the process's previous connection has gone."""
    tx.execute("SELECT pg_advisory_lock_shared(?)", (liveness_key(process),))


def held_liveness_keys(tx: Executor) -> set[int]:
    query = f"SELECT (classid::bigint << 32) | objid::bigint FROM {_GRANTED} AND objsubid = 1"
    return {key for (key,) in tx.execute(query).fetchall()}
