"""Sending several statements to Postgres in one round trip.

Statements are queued until a result is asked for. They are then sent as one text message of `EXECUTE` commands for
prepared statements. libpq's own pipeline mode is not used: it costs a system call and a release of the interpreter's
lock for each statement, and the server puts no time limit on a client that stops in the middle of a pipeline.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from psycopg import errors
from psycopg.adapt import Buffer, Loader, Transformer
from psycopg.pq.abc import PGresult

from onceward.store.postgres.connection import Connection

# When a connection has this many prepared statements, all are dropped, so that they cannot fill the server's memory.
MAX_PREPARED = 1000
NEXT_STEP_SEQ = "SELECT last_value + is_called::int FROM ow_steps_seq_seq"
_PREPARABLE = re.compile(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)\b", re.IGNORECASE)
# String literals are matched too, so that a question mark inside one is not taken for a parameter.
_STRING_OR_PARAMETER = re.compile(r"'[^']*'|\?")
# Text and None are not listed. They are declared as `unknown`, and the server infers their type from the statement.
_PARAMETER_TYPES: dict[type, str] = {int: "bigint", bool: "bigint", float: "float8", bytes: "bytea"}


def storable(value: Any) -> Any:
    """A value as it is stored. A bool becomes 0 or 1, as in SQLite. NUL, which Postgres refuses, becomes its symbol."""
    if isinstance(value, str):
        return value.replace("\0", "\N{SYMBOL FOR NULL}")
    return int(value) if isinstance(value, bool) else value


class _NumericLoader(Loader):
    """Postgres gives the sum of integers as a decimal. This loads it as a plain number, which is what SQLite gives."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class Result:
    """The cursor of a queued statement. Reading from it sends the queue."""

    __slots__ = ("_pipeline", "_rows", "reply")

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline
        self._rows: Iterator[Any] | None = None
        self.reply: PGresult | None = None
        """What the server answered. Most are never looked at, so the rows are loaded only when they are asked for."""

    @property
    def rowcount(self) -> int:
        return self._wait_for_reply().command_tuples or 0

    def fetchone(self) -> Any:
        return next(self._unread_rows(), None)

    def fetchall(self) -> list[Any]:
        return list(self._unread_rows())

    def _unread_rows(self) -> Iterator[Any]:
        if self._rows is None:
            self._rows = iter(self._pipeline.load_rows(self._wait_for_reply()))
        return self._rows

    def _wait_for_reply(self) -> PGresult:
        if self.reply is None:
            self._pipeline.send()
        if self.reply is None:
            raise errors.InFailedSqlTransaction("a statement that was sent with this one failed")
        return self.reply


class Pipeline:
    """A connection with a queue of statements that have not been sent yet."""

    def __init__(self, connection: Connection) -> None:
        connection.adapters.register_loader("numeric", _NumericLoader)
        self.connection = connection
        self._transformer = Transformer(connection)
        self._prepared: dict[tuple[object, ...], bytes] = {}
        """The `EXECUTE` command for each signature, which is a statement's text and its parameters' types."""
        self._queued: list[tuple[bytes, Result | None]] = []
        self._next_seq: Result | None = None
        self.may_read_next_seq = False

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Result:
        signature = (sql, *map(type, parameters))
        if signature not in self._prepared and _PREPARABLE.match(sql):
            self._prepared[signature] = self._prepare(sql, parameters)
        statement = self._prepared.get(signature) or sql.encode()
        if parameters:
            literals = [self._transformer.as_literal(storable(value)) for value in parameters]
            statement += b"(%b)" % b",".join(literals)
        result = Result(self)
        self._queued.append((statement, result))
        return result

    def read_next_seq_ahead(self) -> None:
        """Queue the query that this transaction's first `insert` needs, to go with whatever is sent before that."""
        if self.may_read_next_seq:
            self._next_seq = self.execute(NEXT_STEP_SEQ)

    def insert(self, sql: str, parameters: Sequence[Any], /) -> int:
        """Queue the insert. Under the write lock, the step's `seq` is known to be the next value of its sequence."""
        if not self.may_read_next_seq:
            return int(self.execute(sql + " RETURNING seq", parameters).fetchone()[0])
        seq: int = (self._next_seq or self.execute(NEXT_STEP_SEQ)).fetchone()[0]
        self._next_seq = None
        # Should it get another all the same, this divides by zero, and so nothing is committed.
        self.execute(sql + " RETURNING 1 / (seq = ?)::int", (*parameters, seq))
        return seq

    def send(self) -> None:
        """Send the queued statements, and fill in their results."""
        queued, self._queued = self._queued, []
        if not queued:
            return
        replies = self.connection.run(b"\n;".join([statement for statement, _ in queued]))
        for (_, result), reply in zip(queued, replies, strict=True):
            if result:
                result.reply = reply

    def load_rows(self, reply: PGresult) -> list[Any]:
        if not reply.ntuples:
            return []
        self._transformer.set_pgresult(reply)
        rows = self._transformer.load_rows(0, reply.ntuples, tuple)
        # The transformer would otherwise keep a large reply in memory.
        self._transformer.set_pgresult(None)
        return rows

    def rollback(self) -> None:
        """This also drops every prepared statement, since it is not known which were prepared before a failure."""
        self._queued.clear()
        self._prepared.clear()
        self.connection.execute("ROLLBACK; DEALLOCATE ALL")

    def _prepare(self, sql: str, parameters: Sequence[Any]) -> bytes:
        """Queue a `PREPARE` for a statement, and return the command that executes it."""
        if len(self._prepared) >= MAX_PREPARED:
            self._prepared.clear()
            self._queued.append((b"DEALLOCATE ALL", None))
        name = f"s{len(self._prepared)}"
        types = ",".join(_PARAMETER_TYPES.get(type(value), "unknown") for value in parameters)
        declaration = f"{name}({types})" if parameters else name
        self._queued.append((f"PREPARE {declaration} AS {_number_parameters(sql)}".encode(), None))
        return f"EXECUTE {name}".encode()


def _number_parameters(sql: str) -> str:
    """Replace each `?` with `$1`, `$2` and so on."""
    numbers = itertools.count(1)
    return _STRING_OR_PARAMETER.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)
