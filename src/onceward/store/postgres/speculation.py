"""Running a batch of transaction functions in a few round trips, however many functions it holds.

A function makes one query after another, and each would cost a round trip. This module avoids that in three stages:

1. It runs the functions without the server, and records their statements. For each query whose result is not known
   yet, it guesses "no rows", which is what most queries of a new write find.
2. It sends all the guessed queries to the server at once. If any guess was wrong, it goes back to the first stage
   with the results that it has learned.
3. It sends all the recorded statements, queries included, to the server at once, and compares each result with the
   one that the function was given. If all agree, the functions did just what they would have done one statement at a
   time.

If a result differs, as when two calls in the batch share a key, the driver rolls back and runs the batch plainly.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg

from onceward.store.postgres.batching import NEXT_STEP_SEQ, Pipeline
from onceward.store.postgres.connection import is_outage
from onceward.store.sql import Connection
from onceward.store.tx import Function, Tx

Statement = tuple[str, tuple[Any, ...]]
"""SQL and its parameters."""

# Speculating on a smaller batch saves no round trips.
MIN_BATCH = 3
# The most times that the first two stages are repeated for one batch.
MAX_ROUNDS = 5
# The most statements of one function. A function that loops until its own writes change a result would never end,
# because writes have no effect in the first stage.
MAX_STATEMENTS = 100
# The most batches in a row that are run plainly after speculation has failed.
MAX_BACKOFF = 64
_NEXT_STEP_SEQ: Statement = (NEXT_STEP_SEQ, ())


class SpeculationFailed(Exception):
    """The batch has to be rolled back, and run one statement at a time."""


class _RecordedCursor:
    """A recorded statement. It remembers as much of its result as the function looked at."""

    __slots__ = ("_recorder", "_unread", "assumed_count", "assumed_rows", "statement")

    _unread: Iterator[Any]

    def __init__(self, recorder: "_Recorder", statement: Statement) -> None:
        self._recorder = recorder
        self.statement = statement
        self.assumed_count: int | None = None
        self.assumed_rows: list[Any] | None = None

    @property
    def rowcount(self) -> int:
        """The guess is always one row, which is what an update by id changes."""
        self.assumed_count = 1
        return 1

    def fetchone(self) -> Any:
        self._assume_rows()
        return next(self._unread, None)

    def fetchall(self) -> list[Any]:
        self._assume_rows()
        return list(self._unread)

    def _assume_rows(self) -> None:
        if self.assumed_rows is None:
            self.assumed_rows = self._recorder.rows_for(self.statement)
            self._unread = iter(self.assumed_rows)


class _Recorder:
    """Stands in for the connection in the first stage."""

    def __init__(self, known: dict[Statement, list[Any]]) -> None:
        self._known = known
        self._steps_inserted = 0
        self.cursors: list[_RecordedCursor] = []
        self.guessed: dict[Statement, None] = {}
        """The queries that were assumed to find no rows, as an ordered set."""
        self.max_cursors = 0

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> _RecordedCursor:
        if len(self.cursors) >= self.max_cursors:
            raise SpeculationFailed
        cursor = _RecordedCursor(self, (sql, tuple(parameters)))
        self.cursors.append(cursor)
        return cursor

    def insert(self, sql: str, parameters: Sequence[Any], /) -> int:
        """Predict a new step's `seq` from the next value of its sequence."""
        seq: int = self.rows_for(_NEXT_STEP_SEQ)[0][0] + self._steps_inserted
        self._steps_inserted += 1
        self.execute(sql + " RETURNING seq", parameters).assumed_rows = [(seq,)]
        return seq

    def rows_for(self, statement: Statement) -> list[Any]:
        if statement in self._known:
            return self._known[statement]
        sql, _ = statement
        if not sql.startswith("SELECT"):
            # A write that returns rows cannot be tried out in the second stage.
            raise SpeculationFailed
        self.guessed[statement] = None
        return []


class Speculation:
    """It backs off while it keeps failing, as it does when calls share a run or a concurrency limit."""

    def __init__(self) -> None:
        self._batches_to_skip = 0
        self._next_backoff = 0

    def should_try(self, functions: Sequence[Function]) -> bool:
        """Ask this once for each batch."""
        if len(functions) < MIN_BATCH:
            return False
        if self._batches_to_skip:
            self._batches_to_skip -= 1
            return False
        return True

    def run(
        self, pipeline: Pipeline, new_tx: Callable[[Connection], Tx], functions: Sequence[Function]
    ) -> tuple[Tx, list[Any]]:
        try:
            if not pipeline.may_read_next_seq:
                raise SpeculationFailed
            recorder, tx, results = _record(pipeline, new_tx, functions)
            _execute_and_compare(pipeline, recorder.cursors)
        except (SpeculationFailed, psycopg.Error) as error:
            if isinstance(error, psycopg.Error) and is_outage(error):
                raise
            self._batches_to_skip = self._next_backoff
            self._next_backoff = min(2 * self._next_backoff + 1, MAX_BACKOFF)
            raise SpeculationFailed from error
        self._next_backoff = 0
        return tx, results


def _record(
    pipeline: Pipeline, new_tx: Callable[[Connection], Tx], functions: Sequence[Function]
) -> tuple[_Recorder, Tx, list[Any]]:
    """The first two stages, repeated until every function finishes and every guess is right."""
    known: dict[Statement, list[Any]] = {}
    for _ in range(MAX_ROUNDS):
        recorder = _Recorder(known)
        tx = new_tx(recorder)
        results = _run_without_server(recorder, tx, functions)
        if results is None and not recorder.guessed:
            # A function raised although nothing was guessed, so another round would go the same way.
            break
        queries = list(recorder.guessed)
        if _NEXT_STEP_SEQ not in known and _NEXT_STEP_SEQ not in recorder.guessed:
            # A later round is likely to need it, and asking now costs no round trip of its own.
            queries.append(_NEXT_STEP_SEQ)
        sent = [pipeline.execute(*query) for query in queries]
        for query, result in zip(queries, sent, strict=True):
            known[query] = result.fetchall()
        guessed_wrong = any(known[query] for query in recorder.guessed)
        if results is not None and not guessed_wrong:
            return recorder, tx, results
    raise SpeculationFailed


def _run_without_server(recorder: _Recorder, tx: Tx, functions: Sequence[Function]) -> list[Any] | None:
    """The functions' results, or None if any raised. The rest are run even then, to learn their queries."""
    results = []
    all_finished = True
    for function in (*functions, Tx.flush):
        recorder.max_cursors = len(recorder.cursors) + MAX_STATEMENTS
        try:
            results.append(function(tx))
        except SpeculationFailed:
            raise
        except Exception:
            # Most likely it expected a row. If the error is its own, it is raised again when the batch is run plainly.
            all_finished = False
    return results[: len(functions)] if all_finished else None


def _execute_and_compare(pipeline: Pipeline, cursors: list[_RecordedCursor]) -> None:
    """The third stage. Every statement is queued before any result is read, so that all go in one round trip."""
    results = [pipeline.execute(*cursor.statement) for cursor in cursors]
    for cursor, result in zip(cursors, results, strict=True):
        if cursor.assumed_count not in (None, result.rowcount):
            raise SpeculationFailed
        if cursor.assumed_rows not in (None, result.fetchall()):
            raise SpeculationFailed
