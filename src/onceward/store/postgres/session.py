"""One connection to the ledger, made again whenever it is lost, and the transactions on it.

A write transaction holds the ledger's write lock from its start to its commit. That is why a transaction function may
assume that it runs alone. There are no isolation anomalies, no deadlocks between writers, and nothing to retry.

The lock is not held while the commit waits for the disk or a standby, so replicas wait for those side by side. See
`Session._commit`.

The lock also makes it safe to give up on a silent server. A commit is sent only after the lock has been granted. So
however late that commit takes effect, it does so before whatever is written next to make up for it.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import psycopg
from psycopg import errors

from onceward.store import migrate
from onceward.store.base import LOCK_TIMEOUT
from onceward.store.postgres import locks, settings
from onceward.store.postgres.batching import Pipeline
from onceward.store.postgres.connection import Address, ServerSilent
from onceward.store.tables import meta, processes
from onceward.store.tx import StoreError

log = logging.getLogger(__name__)

T = TypeVar("T")

# A statement that works through a whole table may be silent for this many times the usual timeout.
SLOW_FACTOR = 24
# Cached plans are discarded after this many seconds. A plan that was made while a table was nearly empty may scan all
# of it, and the server would keep that plan until the table is next analysed.
PLAN_LIFETIME = 1.0
# A transaction does not renew a lease of which less than this share has passed.
FRESH_LEASE = 0.05


class Session:
    """Only one thread at a time may use a session."""

    def __init__(self, address: Address, *, writes: bool) -> None:
        self._address = address
        self._writes = writes
        self._pipeline: Pipeline | None = None
        self._schema = 0
        self._holds_liveness_lock = False
        self._commit_missed_standby = False
        self._plans_discarded_at = 0.0
        self._lease_renewed_at = 0.0
        """When this connection last committed a renewal of the lease, or a little earlier."""
        self.lease = settings.DEFAULT_LEASE
        self.is_open = False
        """Whether the ledger has been opened. From then on, each transaction checks its format."""
        self.process: str | None = None
        """The id of this process once it has enlisted. From then on, its transactions renew its lease."""
        self.clock_offset = 0.0
        """How many seconds the database's clock is ahead of this machine's."""

    @property
    def _stall_timeout(self) -> float:
        """How long the write lock's holder may keep the server waiting. Other processes' leases must outlast this."""
        return self.lease / 3

    @property
    def silence_timeout(self) -> float:
        """How long the server may be silent. It is longer than any wait for a lock, which the server ends by itself."""
        return LOCK_TIMEOUT + self.lease

    def transaction(self, work: Callable[[Pipeline, float], T], *, durable: bool = True, slow: bool = False) -> T:
        """Call `work` with the pipeline and the database's time, and commit. `slow` is for work on whole tables."""
        try:
            pipeline, now = self._begin()
            if slow:
                pipeline.connection.silence_timeout *= SLOW_FACTOR
            if self._writes and not 0 <= now - self._plans_discarded_at < PLAN_LIFETIME:
                self._plans_discarded_at = now
                pipeline.execute("DISCARD PLANS")
            if self.process or not durable:
                pipeline.execute("SET LOCAL synchronous_commit = off")
            # While the lease is fresh and the connection has kept its liveness lock, nobody takes the process for dead.
            lease_is_fresh = 0 <= now - self._lease_renewed_at < FRESH_LEASE * self.lease
            if self.process and not lease_is_fresh:
                processes.renew_lease(pipeline, self.process, self.lease)
            if not self.process and durable and self._writes and self.is_open:
                # A command may find its work done by a commit that is not durable yet, and so write nothing itself.
                # Postgres would then not wait, and a crash could undo what the command has reported.
                meta.touch(pipeline)
            result = work(pipeline, now)
            self._commit(pipeline, durable=durable)
            if self.process and not lease_is_fresh:
                self._lease_renewed_at = now
        except errors.ReadOnlySqlTransaction:
            # After a failover, a new connection may reach the new primary.
            self.close()
            raise
        except BaseException:
            self._rollback()
            raise
        return result

    def upgrade(self, work: Callable[[Pipeline], None]) -> None:
        """Run the transaction that creates or upgrades the tables. Other processes that are opening wait for it."""

        def with_upgrade_lock(pipeline: Pipeline, _now: float) -> None:
            locks.take_upgrade_lock(pipeline, self._schema)
            settings.configure_upgrade(pipeline, LOCK_TIMEOUT)
            work(pipeline)

        self.transaction(with_upgrade_lock, slow=True)

    def interrupt(self) -> None:
        """Make whatever is waiting for the server fail. Any thread may call this."""
        if pipeline := self._pipeline:
            pipeline.connection.silence_timeout = 0

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.connection.close()
        self._pipeline = None
        self._holds_liveness_lock = False
        self._lease_renewed_at = 0.0

    def _begin(self) -> tuple[Pipeline, float]:
        """Begin a transaction, reconnecting and waiting for the write lock as needed. Returns the database's time."""
        began = time.monotonic()
        lock_wait = max(LOCK_TIMEOUT, 2 * self._stall_timeout)
        deadline = began + lock_wait
        while True:
            was_connected = self._pipeline is not None
            pipeline = self._pipeline or self._connect()
            pipeline.connection.silence_timeout = self.silence_timeout
            try:
                return pipeline, self._begin_on(pipeline)
            except errors.LockNotAvailable:
                pipeline.rollback()
                if not self.is_open and locks.is_being_upgraded(pipeline, self._schema):
                    self._report_wait_for_upgrade(time.monotonic() - began)
                    deadline = time.monotonic() + lock_wait
                if time.monotonic() > deadline:
                    problem = "another connection has not let go of its write lock"
                    if pid := locks.writer(pipeline, self._schema):
                        problem += f" (pid {pid} in pg_stat_activity)"
                    raise psycopg.OperationalError(problem) from None
                self._end_stalled_writer(pipeline)
            except psycopg.Error as error:
                # A connection that broke while it was not in use has lost nothing, so it is simply replaced.
                broke_while_idle = was_connected and pipeline.connection.closed and not isinstance(error, ServerSilent)
                if not broke_while_idle:
                    raise
                self.close()

    def _begin_on(self, pipeline: Pipeline) -> float:
        """All of these statements go in one round trip."""
        if self._writes:
            # Any stricter level would take its snapshot before the lock is granted.
            pipeline.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            locks.take_write_lock(pipeline, self._schema)
        else:
            pipeline.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if self.process and not self._holds_liveness_lock:
            locks.take_liveness_lock(pipeline, self.process)
        asked_at = time.time()
        clock = pipeline.execute(f"SELECT {processes.POSTGRES_NOW}")
        found_format = meta.format_number(pipeline) if self.is_open else 0
        now: float = clock.fetchone()[0]
        self._holds_liveness_lock = bool(self.process)
        self._correct_clock_offset(now, asked_at)
        migrate.refuse_if_upgraded(found_format, self._address.name)
        return now

    def _correct_clock_offset(self, database_time: float, asked_at: float) -> None:
        """The server read its clock at some time during the round trip, which gives a range for the true offset.

        A slow round trip gives a wide range, so the offset is moved only if it lies outside the range.
        """
        lowest = database_time - time.time()
        highest = database_time - asked_at
        self.clock_offset = min(max(self.clock_offset, lowest), highest)

    def _commit(self, pipeline: Pipeline, *, durable: bool) -> None:
        """Commit, and wait until the commit is durable if that is wanted.

        A proxy commits without waiting, which frees the write lock, and then waits for a second, tiny transaction.
        Postgres has one log, so whatever makes that one durable does the same for every commit before it. Another
        replica may build on the first commit meanwhile, but it waits in the same way before it acts on its own.
        """
        # If a function swallowed a statement's error, COMMIT alone would roll back and report success. This fails.
        pipeline.execute("SELECT 1")
        pipeline.execute("COMMIT")
        if self.process and durable:
            pipeline.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            # Only a transaction that writes something is waited for.
            processes.renew_lease(pipeline, self.process, self.lease)
            pipeline.execute("COMMIT")
        self._commit_missed_standby = False
        pipeline.send()
        if self._commit_missed_standby:
            raise psycopg.OperationalError("the wait for its standby was cancelled")

    def _on_notice(self, notice: errors.Diagnostic) -> None:
        """A commit whose wait for the standby is cancelled succeeds with a warning, but a failover would lose it."""
        if notice.source_function == "SyncRepWaitForLSN":
            self._commit_missed_standby = True

    def _rollback(self) -> None:
        try:
            if self._pipeline:
                self._pipeline.rollback()
        except psycopg.Error:
            self.close()

    def _report_wait_for_upgrade(self, waited: float) -> None:
        waiting = migrate.waiting_for_upgrade(self._address.name)
        if waited > migrate.UPGRADE_TIMEOUT:
            raise StoreError(f"gave up {waiting}")
        migrate.report_progress(waiting, waited)

    def _end_stalled_writer(self, pipeline: Pipeline) -> None:
        """The server ends an idle holder of the lock by itself, but not one that has stopped reading a long result."""
        with suppress(errors.InsufficientPrivilege):
            if locks.end_stalled_writer(pipeline, self._schema, self._stall_timeout):
                log.warning("ended the connection of a process that stalled while it was writing the ledger")

    def _connect(self) -> Pipeline:
        pipeline = self._pipeline = Pipeline(self._address.connect(self.silence_timeout))
        pipeline.connection.add_notice_handler(self._on_notice)
        try:
            server = settings.check_server(pipeline, self._address.name)
            self._schema = server.schema
            self.lease = server.lease
            pipeline.may_read_next_seq = server.may_read_next_seq
            if self._writes:
                settings.configure_writer(pipeline, server, self._stall_timeout)
            else:
                settings.configure_reader(pipeline, server, LOCK_TIMEOUT)
            pipeline.send()
        except BaseException:
            self.close()
            raise
        return pipeline
