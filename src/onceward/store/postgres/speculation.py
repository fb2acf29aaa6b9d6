"""Running a batch in a few round trips, however many functions it holds.

A transaction function asks one question after another, and each would be a round trip. So the batch is first
rehearsed off line, with "no rows" for every answer that is not known. All of its questions are then asked at once, and
it is rehearsed again until it meets no new one. That gives a script, which goes to the server whole, questions
included. If every answer there is the one that the rehearsal used, the functions did just what they would have done
one statement at a time. If not, as when two calls in a batch share a key, it is rolled back and they are run that way.
"""

from collections.abc import Callable, Sequence
from typing import Any

import psycopg

from onceward.store.postgres.batching import Pipeline
from onceward.store.postgres.connection import is_trouble
from onceward.store.tx import Connection, Function, Tx

Statement = tuple[str, tuple[Any, ...]]

# A smaller batch saves no round trips.
SMALLEST = 3
MAX_REHEARSALS = 5
# For each function. One that loops until its writes change an answer would never end in a rehearsal.
MAX_STATEMENTS = 100
MAX_REST = 64
_NEXT_STEP: Statement = ("SELECT last_value + is_called::int FROM ow_steps_seq_seq", ())


class SpeculationFailed(Exception):
    """The batch has to be rolled back, and run one statement at a time."""


class _Line:
    """One statement of a script, with as much of its result as its function was shown."""

    __slots__ = ("_script", "_unread", "count", "rows", "statement")

    def __init__(self, script: "_Script", statement: Statement) -> None:
        self._script, self.statement = script, statement
        self.count: int | None = None
        self.rows: list[Any] | None = None

    @property
    def rowcount(self) -> int:
        self.count = 1
        return 1

    def fetchone(self) -> Any:
        self._ask()
        return next(self._unread, None)

    def fetchall(self) -> list[Any]:
        self._ask()
        return list(self._unread)

    def _ask(self) -> None:
        if self.rows is None:
            self.rows = self._script.answer(self.statement)
            self._unread = iter(self.rows)


class _Script:
    def __init__(self, known: dict[Statement, list[Any]]) -> None:
        self._known = known
        self._steps = 0
        self.lines: list[_Line] = []
        self.guessed: dict[Statement, None] = {}
        self.limit = 0

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> _Line:
        if len(self.lines) >= self.limit:
            raise SpeculationFailed
        self.lines.append(line := _Line(self, (sql, tuple(parameters))))
        return line

    def insert(self, sql: str, parameters: Sequence[Any], /) -> int:
        seq: int = self.answer(_NEXT_STEP)[0][0] + self._steps
        self._steps += 1
        self.execute(sql + " RETURNING seq", parameters).rows = [(seq,)]
        return seq

    def answer(self, statement: Statement) -> list[Any]:
        if statement in self._known:
            return self._known[statement]
        if not statement[0].startswith("SELECT"):
            raise SpeculationFailed
        self.guessed[statement] = None
        return []


class Speculation:
    """Rests for longer and longer while they fail, as they do when calls share a run or a concurrency limit."""

    def __init__(self) -> None:
        self._rest = self._resting = 0

    def suit(self, functions: Sequence[Function]) -> bool:
        if len(functions) < SMALLEST:
            return False
        self._resting -= 1
        return self._resting < 0

    def run(
        self, pipeline: Pipeline, begin: Callable[[Connection], Tx], functions: Sequence[Function]
    ) -> tuple[Tx, list[Any]]:
        try:
            script, outcome = _rehearse(pipeline, begin, functions)
            _perform(pipeline, script)
        except (SpeculationFailed, psycopg.Error) as error:
            if isinstance(error, psycopg.Error) and is_trouble(error):
                raise
            self._resting, self._rest = self._rest, min(2 * self._rest + 1, MAX_REST)
            raise SpeculationFailed from error
        self._rest = 0
        return outcome


def _rehearse(
    pipeline: Pipeline, begin: Callable[[Connection], Tx], functions: Sequence[Function]
) -> tuple[_Script, tuple[Tx, list[Any]]]:
    known: dict[Statement, list[Any]] = {}
    for _ in range(MAX_REHEARSALS):
        script, results = _Script(known), []
        tx = begin(script)
        for function in (*functions, Tx.flush):
            script.limit = len(script.lines) + MAX_STATEMENTS
            try:
                results.append(function(tx))
            except SpeculationFailed:
                raise
            except Exception:
                # Most likely it expected a row. An error that is its own comes again when it is run plainly.
                continue
        whole = len(results) > len(functions)
        if not (whole or script.guessed):
            break
        wanted = script.guessed if known else {_NEXT_STEP: None, **script.guessed}
        asked = {statement: pipeline.execute(*statement) for statement in wanted}
        known |= {statement: result.fetchall() for statement, result in asked.items()}
        if whole and not any(known[statement] for statement in script.guessed):
            return script, (tx, results[:-1])
    raise SpeculationFailed


def _perform(pipeline: Pipeline, script: _Script) -> None:
    for line, result in [(line, pipeline.execute(*line.statement)) for line in script.lines]:
        if line.count not in (None, result.rowcount) or line.rows not in (None, result.fetchall()):
            raise SpeculationFailed
