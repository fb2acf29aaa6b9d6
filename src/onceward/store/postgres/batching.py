"""Statements on their way to Postgres. They wait until a result is asked for, and then all go in one round trip.

They go as one message that executes prepared statements. The protocol's own pipeline would cost a system call and
a turn of the interpreter's lock for each, and the server puts no time limit on a client that stops halfway through it.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from psycopg.adapt import Buffer, Loader, Transformer

from onceward.store.postgres.connection import Connection

MAX_PREPARED = 1000
_PREPARABLE = re.compile(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)\b", re.IGNORECASE)
_STRING_OR_MARK = re.compile(r"'[^']*'|\?")
# Text and NULL take their type from where they stand.
_TYPES: dict[type, str] = {int: "bigint", bool: "bigint", float: "float8", bytes: "bytea"}


def storable(value: Any) -> Any:
    """As in SQLite, a flag is a number. Postgres cannot hold NUL in text, so its symbol stands for it."""
    if isinstance(value, str):
        return value.replace("\0", "\N{SYMBOL FOR NULL}")
    return int(value) if isinstance(value, bool) else value


class _Number(Loader):
    """Postgres sums integers into a decimal type, where SQLite gives a plain number."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class Result:
    __slots__ = ("_count", "_pipeline", "_rows")

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline
        self._rows: Iterator[Any] = iter(())
        self._count: int | None = None

    def fill(self, count: int, rows: list[Any]) -> None:
        self._count, self._rows = count, iter(rows)

    @property
    def rowcount(self) -> int:
        self._wait()
        return self._count or 0

    def fetchone(self) -> Any:
        self._wait()
        return next(self._rows, None)

    def fetchall(self) -> list[Any]:
        self._wait()
        return list(self._rows)

    def _wait(self) -> None:
        if self._count is None:
            self._pipeline.send()


class Pipeline:
    def __init__(self, connection: Connection) -> None:
        connection.adapters.register_loader("numeric", _Number)
        self.connection = connection
        self._quoting = Transformer(connection)
        self._prepared: dict[tuple[object, ...], bytes] = {}
        self._waiting: list[tuple[bytes, Result | None]] = []

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Result:
        shape = (sql, *map(type, parameters))
        if shape not in self._prepared and _PREPARABLE.match(sql):
            self._prepare(shape, sql, parameters)
        statement = self._prepared.get(shape) or sql.encode()
        if parameters:
            statement += b"(%b)" % b",".join([self._quoting.as_literal(storable(it)) for it in parameters])
        self._waiting.append((statement, result := Result(self)))
        return result

    def insert(self, sql: str, parameters: Sequence[Any], /) -> int:
        seq: int = self.execute(sql + " RETURNING seq", parameters).fetchone()[0]
        return seq

    def send(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        cursor = self.connection.execute(b"\n;".join([statement for statement, _ in waiting]))
        for _, result in waiting:
            if result:
                result.fill(cursor.rowcount, cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else [])
            cursor.nextset()

    def rollback(self) -> None:
        """Which statements were prepared before a failure is not known, so all are forgotten."""
        self._waiting.clear()
        self._prepared.clear()
        self.connection.execute("ROLLBACK; DEALLOCATE ALL")

    def _prepare(self, shape: tuple[object, ...], sql: str, parameters: Sequence[Any]) -> None:
        if len(self._prepared) >= MAX_PREPARED:
            self._prepared.clear()
            self._waiting.append((b"DEALLOCATE ALL", None))
        name, numbers = f"s{len(self._prepared)}", itertools.count(1)
        body = _STRING_OR_MARK.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)
        types = f"({','.join(_TYPES.get(type(it), 'unknown') for it in parameters)})" if parameters else ""
        self._waiting.append((f"PREPARE {name}{types} AS {body}".encode(), None))
        self._prepared[shape] = f"EXECUTE {name}".encode()
