"""Reading and writing structs as the rows of a table."""

from collections.abc import Callable, Sized
from functools import cache
from itertools import compress
from operator import is_not
from typing import Any, Generic, TypeVar

from msgspec import Struct, structs

from onceward.store.tx import Tx

R = TypeVar("R", bound=Struct)
Row = tuple[Any, ...]

# Stands for the default of a field that has none. It equals no value, so that column is always inserted.
_NO_DEFAULT = object()


class StaleRow(Exception):
    """A row changed between being read and being updated. That is a bug: a driver let two transactions overlap."""


class Table(Generic[R]):
    """A table whose columns are the fields of a struct, in any order, with the same defaults.

    An insert names only the columns that differ from their defaults, and an update only those that have changed. The
    database then has no work to do for the indexes on the others.

    The items are msgspec's structs because a step has ninety fields, and copying a dataclass is ten times slower.
    """

    row: Callable[[R], Row] = staticmethod(structs.astuple)
    """Returns an item's values as a tuple. Take one before changing an item, to pass to `update`."""

    def __init__(self, name: str, kind: type[R]) -> None:
        self.name = name
        self._kind = kind
        self._names = kind.__struct_fields__
        required = len(self._names) - len(kind.__struct_defaults__)
        self._defaults = (_NO_DEFAULT,) * required + kind.__struct_defaults__
        self._positions = {name: position for position, name in enumerate(self._names)}
        self._select = f"SELECT {', '.join(self._names)} FROM {name} "
        self._insert_statement = cache(self._build_insert)
        self._update_statement = cache(self._build_update)

    def select(self, tx: Tx, clause: str, *parameters: object) -> list[R]:
        """`clause` is the part of the query that follows the table's name."""
        return [self._kind(*row) for row in tx.execute(self._select + clause, parameters).fetchall()]

    def first(self, tx: Tx, clause: str, *parameters: object) -> R | None:
        found = self.select(tx, clause + " LIMIT 1", *parameters)
        return found[0] if found else None

    def insertion(self, item: R) -> tuple[str, Row]:
        """The statement that inserts an item, and its parameters."""
        differs, values = self._differences(self._defaults, item)
        return self._insert_statement(differs), values

    def update(self, tx: Tx, old: Row, item: R) -> None:
        """Write the fields that differ from `old`. The table must have the columns `id` and `version`."""
        differs, values = self._differences(old, item)
        row_id = old[self._positions["id"]]
        version = old[self._positions["version"]]
        if tx.execute(self._update_statement(differs), (*values, row_id, version)).rowcount != 1:
            raise StaleRow(f"{self.name} {row_id}")

    def _differences(self, old: Row, item: R) -> tuple[bytes, Row]:
        """A byte for each field that says whether it differs, and the new values of those that do.

        This runs for every write, so it avoids a loop, and compares identities. A field that was given an equal value
        may then be written needlessly, which does no harm.
        """
        new = self.row(item)
        differs = bytes(map(is_not, old, new))
        return differs, tuple(compress(new, differs))

    def _build_insert(self, differs: bytes) -> str:
        names = list(compress(self._names, differs))
        return f"INSERT INTO {self.name} ({', '.join(names)}) VALUES ({marks(names)})"

    def _build_update(self, differs: bytes) -> str:
        assignments = ", ".join(f"{name} = ?" for name in compress(self._names, differs))
        return f"UPDATE {self.name} SET {assignments} WHERE id = ? AND version = ?"


def marks(values: Sized) -> str:
    """A `?` for each value, with commas between them."""
    return ",".join("?" * len(values))
