"""One connection to the ledger, made again whenever it is lost, and the transactions on it.

A write transaction holds the ledger's one advisory lock from its start to its commit. That is how each function runs
as if alone: there is no anomaly to reason about, no deadlock, and nothing to retry under contention.

It is also what makes it safe to give up on a silent server. A commit is sent only once the lock has been granted, so
however late it lands, it does so before whatever is written next to make up for it.
"""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors

from onceward.common.values import digest, visible
from onceward.store.postgres.batching import Pipeline
from onceward.store.postgres.connection import Address, Silence
from onceward.store.store import LOCK_TIMEOUT
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)

T = TypeVar("T")

LEASE = 15.0
LEASES = (1, 3600)
# How many times the usual patience a statement gets that works through a whole table.
SLOWER = 24
# A plan that was made while a table was nearly empty may scan all of it, and is kept until it is next analysed.
PLANS_LAST = 1.0
# "once" in ASCII. With the oid of the ledger's schema, it is the key of the write lock.
LOCK_CLASS = 0x6F6E6365
NOW = "date_part('epoch', clock_timestamp())"
ADVISORY_LOCKS = (
    "pg_locks WHERE locktype = 'advisory' AND granted "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
# Roles can have different search paths, and must agree on the lock all the same.
_FACTS = """
SELECT COALESCE(
        (SELECT relnamespace FROM pg_class WHERE oid = to_regclass('ow_meta')),
        (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    )::int,
    current_setting('onceward.lease', true), current_setting('fsync'), current_setting('server_encoding'),
    current_setting('synchronous_commit')
"""
_RENEW = f"""
INSERT INTO ow_processes (id, heard, lease) VALUES (?, {NOW}, ?)
ON CONFLICT (id) DO UPDATE SET heard = excluded.heard, lease = excluded.lease
"""
_EVICT = f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE usename = session_user AND wait_event_type = 'Client' AND date_part('epoch', now() - state_change) > ?
AND pid IN (SELECT pid FROM {ADVISORY_LOCKS} AND objsubid = 2 AND classid::int = {LOCK_CLASS} AND objid::int = ?)
"""


def presence_key(process: str) -> int:
    """The advisory lock that a process holds for as long as it is connected."""
    return int(digest(process)[:15], 16)


class Session:
    """For one thread at a time."""

    def __init__(self, address: Address, *, writes: bool) -> None:
        self._address, self._writes = address, writes
        self._pipeline: Pipeline | None = None
        self._schema = 0
        self._present = False
        self._unreplicated = False
        self._planned = 0.0
        self.lease = LEASE
        self.process: str | None = None
        """Once set, each transaction renews this process's lease, or enlists it again if it was taken for dead."""
        self.offset = 0.0
        """How far the database's clock is ahead of this machine's."""

    @property
    def _stall(self) -> float:
        """How long a holder of the write lock may keep the server waiting. Others' leases must outlast that."""
        return self.lease / 3

    @property
    def patience(self) -> float:
        """How long the server may be silent. It outlasts any wait for a lock, which the server ends by itself."""
        return LOCK_TIMEOUT + self.lease

    def transaction(self, work: Callable[[Pipeline, float], T], *, durable: bool = True, slow: bool = False) -> T:
        """`work` is given the database's time."""
        try:
            pipeline, now = self._begin()
            if slow:
                pipeline.connection.patience *= SLOWER
            if self._writes and not 0 <= now - self._planned < PLANS_LAST:
                self._planned = now
                pipeline.execute("DISCARD PLANS")
            if not durable:
                pipeline.execute("SET LOCAL synchronous_commit = off")
            result = work(pipeline, now)
            # If `work` swallowed a statement's error, COMMIT alone would roll back and report no failure.
            pipeline.execute("SELECT 1")
            pipeline.execute("COMMIT")
            self._unreplicated = False
            pipeline.send()
            if self._unreplicated:
                raise psycopg.OperationalError("the wait for its standby was cancelled")
        except errors.ReadOnlySqlTransaction:
            # After a failover, a new connection may reach the new primary.
            self.close()
            raise
        except BaseException:
            self._rollback()
            raise
        return result

    def _noticed(self, notice: errors.Diagnostic) -> None:
        """A commit whose wait for the standby is cancelled succeeds with a warning, and a failover would lose it."""
        self._unreplicated |= notice.source_function == "SyncRepWaitForLSN"

    def cut(self) -> None:
        """From any thread, fail whatever waits for the server."""
        if pipeline := self._pipeline:
            pipeline.connection.patience = 0

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.connection.close()
        self._pipeline, self._present = None, False

    def _rollback(self) -> None:
        try:
            if self._pipeline:
                self._pipeline.rollback()
        except psycopg.Error:
            self.close()

    def _begin(self) -> tuple[Pipeline, float]:
        deadline = time.monotonic() + max(LOCK_TIMEOUT, 2 * self._stall)
        while True:
            rested = self._pipeline is not None
            pipeline = self._pipeline or self._connect()
            pipeline.connection.patience = self.patience
            try:
                return pipeline, self._lock(pipeline) if self._writes else self._snapshot(pipeline)
            except errors.LockNotAvailable:
                pipeline.rollback()
                if time.monotonic() > deadline:
                    raise psycopg.OperationalError("another connection has not let go of its write lock") from None
                self._evict(pipeline)
            except psycopg.Error as error:
                # A connection that broke while it was not in use has lost nothing.
                if isinstance(error, Silence) or not (rested and pipeline.connection.closed):
                    raise
                self.close()

    def _lock(self, pipeline: Pipeline) -> float:
        # Any stricter level would take its snapshot before the lock is granted.
        pipeline.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        pipeline.execute(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, {self._schema})")
        if self.process:
            if not self._present:
                # Shared, since the server may not yet know that this process's last connection is gone.
                pipeline.execute("SELECT pg_advisory_lock_shared(?)", (presence_key(self.process),))
            pipeline.execute(_RENEW, (self.process, self.lease))
        now = self._now(pipeline)
        self._present = bool(self.process)
        return now

    def _snapshot(self, pipeline: Pipeline) -> float:
        pipeline.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        return self._now(pipeline)

    def _now(self, pipeline: Pipeline) -> float:
        before = time.time()
        now: float = pipeline.execute(f"SELECT {NOW}").fetchone()[0]
        # A slow answer says little, so the offset moves only as far as this one proves it wrong.
        self.offset = min(max(self.offset, now - time.time()), now - before)
        return now

    def _evict(self, pipeline: Pipeline) -> None:
        """The server ends an idle holder by itself, but not one that has stopped reading a long answer."""
        with suppress(errors.InsufficientPrivilege):
            if pipeline.execute(_EVICT, (self._stall, self._schema)).fetchall():
                log.warning("ended the connection of a process that stalled while it was writing the ledger")

    def _connect(self) -> Pipeline:
        pipeline = self._pipeline = Pipeline(self._address.connect(self.patience))
        pipeline.connection.add_notice_handler(self._noticed)
        try:
            for name, value in self._settings(*pipeline.execute(_FACTS).fetchone()).items():
                pipeline.execute("SELECT set_config(?, ?, false)", (name, str(value)))
            pipeline.execute(
                "SELECT set_config('search_path', ?::int::oid::regnamespace::text, false)", (self._schema,)
            )
            pipeline.send()
        except BaseException:
            self.close()
            raise
        return pipeline

    def _settings(
        self, schema: int | None, lease: str | None, fsync: str, encoding: str, commit: str
    ) -> dict[str, Any]:
        """Refuse a server that cannot keep a ledger, and overrule the defaults that would weaken one."""
        try:
            seconds = float(lease or LEASE)
        except ValueError:
            seconds = math.nan
        problems = {
            "no schema of its search_path exists": schema is None,
            f"its encoding is {encoding}, and must be UTF8": encoding != "UTF8",
            "its server runs with fsync = off, so a power cut would lose the record of writes": fsync != "on",
            f"onceward.lease is {visible(lease or '', 40)}, and must be a number of seconds from {LEASES[0]} to "
            f"{LEASES[1]}": not LEASES[0] <= seconds <= LEASES[1],
        }
        for problem in filter(problems.get, problems):
            raise StoreError(f"cannot open the ledger {self._address.name}: {problem}")
        self._schema, self.lease = schema or 0, seconds
        # Fewer digits would round times. Compiling would take longer than any of our queries.
        settings: dict[str, Any] = {"extra_float_digits": 3, "jit": "off", "standard_conforming_strings": "on"}
        if self._writes:
            settings |= {
                "synchronous_commit": "remote_apply" if commit == "remote_apply" else "on",
                "client_min_messages": "warning",
                "idle_in_transaction_session_timeout": int(self._stall * 1000),
                "lock_timeout": int(self._stall * 500),
                # Writes find their rows by index. On a large ledger the server would plan some anew for each call.
                "plan_cache_mode": "force_generic_plan",
                "enable_seqscan": "off",
            }
        else:
            settings |= {
                # Giving up on our side alone would leave a backend behind each time, waiting for a locked table.
                "lock_timeout": LOCK_TIMEOUT * 1000,
                # A listing that is planned without its bounds and its limit walks the whole ledger.
                "plan_cache_mode": "force_custom_plan",
            }
        return settings
