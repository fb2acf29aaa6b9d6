"""Dataclasses as rows. Only the columns that differ are written, so untouched indexes cost nothing."""

from collections.abc import Sized
from dataclasses import MISSING, fields
from functools import cache
from itertools import compress
from operator import attrgetter, ne
from typing import Any, Generic, TypeVar

from onceward.store.tx import Tx

R = TypeVar("R")
Row = tuple[Any, ...]


class StaleRow(Exception):
    """A conditional update found that its row had changed: a driver let two transactions overlap."""


class Table(Generic[R]):
    """The dataclass's fields are the columns, in any order, and its defaults are theirs."""

    def __init__(self, name: str, kind: type[R]) -> None:
        columns = fields(kind)  # type: ignore[arg-type]
        self.name = name
        self._kind = kind
        self._names = tuple(column.name for column in columns)
        self._defaults = tuple(object() if column.default is MISSING else column.default for column in columns)
        self._select = f"SELECT {', '.join(self._names)} FROM {name} "
        self._id, self._version = (self._names.index(n) if n in self._names else 0 for n in ("id", "version"))
        self.row = attrgetter(*self._names)

    def select(self, tx: Tx, clause: str, *parameters: object) -> list[R]:
        return [self._kind(*row) for row in tx.execute(self._select + clause, parameters).fetchall()]

    def first(self, tx: Tx, clause: str, *parameters: object) -> R | None:
        found = self.select(tx, clause + " LIMIT 1", *parameters)
        return found[0] if found else None

    def copy(self, item: R) -> R:
        return self._kind(*self.row(item))

    def insertion(self, item: R) -> tuple[str, Row]:
        names, values = self._changes(self._defaults, item)
        return _insert(self.name, names), values

    def update(self, tx: Tx, old: Row, item: R) -> None:
        """Write what differs from `old`, on condition that the row still has `old`'s version."""
        names, values = self._changes(old, item)
        if tx.execute(_update(self.name, names), (*values, old[self._id], old[self._version])).rowcount != 1:
            raise StaleRow(f"{self.name} {old[self._id]}")

    def _changes(self, old: Row, item: R) -> tuple[tuple[str, ...], Row]:
        new = self.row(item)
        differs = tuple(map(ne, old, new))
        return tuple(compress(self._names, differs)), tuple(compress(new, differs))


def marks(values: Sized) -> str:
    """A `?` for each value."""
    return ",".join("?" * len(values))


@cache
def _insert(table: str, names: tuple[str, ...]) -> str:
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({marks(names)})"


@cache
def _update(table: str, names: tuple[str, ...]) -> str:
    return f"UPDATE {table} SET {', '.join(f'{name} = ?' for name in names)} WHERE id = ? AND version = ?"
