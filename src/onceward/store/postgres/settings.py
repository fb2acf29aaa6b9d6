"""Checking that a server can keep a ledger, and overriding those of its settings that would weaken one."""

import math
from typing import NamedTuple

from onceward.common.values import visible
from onceward.store.sql import Executor
from onceward.store.tx import StoreError

# A process that has not written for a lease, in seconds, counts as dead. The setting `onceward.lease` changes it.
DEFAULT_LEASE = 15.0
MIN_LEASE = 1
MAX_LEASE = 3600
# The ledger's schema is the one that holds its tables, if they exist. Roles can have different search paths, and must
# still agree on the schema, because the write lock is keyed by it.
SERVER_FACTS = """
SELECT COALESCE(
        (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('ow_meta')),
        (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    )::int,
    current_setting('onceward.lease', true), current_setting('fsync'), current_setting('server_encoding'),
    current_setting('synchronous_commit'),
    COALESCE(has_sequence_privilege(to_regclass('ow_steps_seq_seq'), 'SELECT'), true)
"""
_FOR_ALL: dict[str, object] = {
    # With fewer digits, times would be rounded.
    "extra_float_digits": 3,
    # Compiling a query would take longer than running any of ours.
    "jit": "off",
    "standard_conforming_strings": "on",
}


class Server(NamedTuple):
    schema: int
    """The oid of the ledger's schema."""
    lease: float
    synchronous_commit: str
    may_read_next_seq: bool
    """A role that has been granted only the tables can insert a step, but cannot read the steps' sequence."""


def check_server(connection: Executor, ledger: str) -> Server:
    """Read what the driver needs to know about a server, and refuse one that cannot keep a ledger."""
    facts = connection.execute(SERVER_FACTS).fetchone()
    schema, lease_setting, fsync, encoding, synchronous_commit, may_read_next_seq = facts
    try:
        lease = float(lease_setting or DEFAULT_LEASE)
    except ValueError:
        lease = math.nan
    if schema is None:
        problem = "no schema of its search_path exists"
    elif encoding != "UTF8":
        problem = f"its encoding is {encoding}, and must be UTF8"
    elif fsync != "on":
        problem = "its server runs with fsync = off, so a power cut would lose the record of writes"
    elif not MIN_LEASE <= lease <= MAX_LEASE:
        problem = (
            f"onceward.lease is {visible(lease_setting, 40)}, "
            f"and must be a number of seconds from {MIN_LEASE} to {MAX_LEASE}"
        )
    else:
        return Server(schema, lease, synchronous_commit, may_read_next_seq)
    raise StoreError(f"cannot open the ledger {ledger}: {problem}")


def configure_writer(connection: Executor, server: Server, stall_timeout: float) -> None:
    settings: dict[str, object] = {
        # Only `remote_apply` is stronger than `on`.
        "synchronous_commit": "remote_apply" if server.synchronous_commit == "remote_apply" else "on",
        # A warning is the only sign that a commit did not reach the standby.
        "client_min_messages": "warning",
        "idle_in_transaction_session_timeout": _milliseconds(stall_timeout),
        # The wait for the write lock is made in short turns, with a look at its holder between them.
        "lock_timeout": _milliseconds(stall_timeout / 2),
        # Writes find their rows by index. On a large ledger, the server would plan some of them anew for each call.
        "plan_cache_mode": "force_generic_plan",
        "enable_seqscan": "off",
        # Until a table is analysed, the server would read all of a caller's steps and sort them to find the last few.
        "enable_bitmapscan": "off",
    }
    _configure(connection, server, settings)


def configure_reader(connection: Executor, server: Server, lock_timeout: float) -> None:
    settings: dict[str, object] = {
        # If only the client gave up, each try would leave a backend behind, still waiting for the locked table.
        "lock_timeout": _milliseconds(lock_timeout),
        # A listing that is planned without knowing its bounds and its limit reads the whole ledger.
        "plan_cache_mode": "force_custom_plan",
    }
    _configure(connection, server, settings)


def configure_upgrade(tx: Executor, lock_timeout: float) -> None:
    """For one transaction of the writer, allow statements that wait for readers and that work through whole tables."""
    tx.execute(f"SET LOCAL lock_timeout = {_milliseconds(lock_timeout)}")
    tx.execute("SET LOCAL statement_timeout = 0")
    tx.execute("SET LOCAL enable_seqscan = on")
    tx.execute("SET LOCAL enable_bitmapscan = on")


def _configure(connection: Executor, server: Server, settings: dict[str, object]) -> None:
    for name, value in (_FOR_ALL | settings).items():
        connection.execute("SELECT set_config(?, ?, false)", (name, str(value)))
    connection.execute("SELECT set_config('search_path', ?::int::oid::regnamespace::text, false)", (server.schema,))


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
