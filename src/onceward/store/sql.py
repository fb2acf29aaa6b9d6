"""What a query needs from a database connection, and the conditions that several tables' queries share."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Executor(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        """Run one statement, which has a `?` for each parameter."""


class Connection(Executor, Protocol):
    def insert(self, sql: str, parameters: Sequence[Any], /) -> int:
        """Insert one step, and return the `seq` that the database gave it."""


class Condition(NamedTuple):
    """A part of a WHERE clause, with a parameter for each `?` in it."""

    sql: str
    parameters: tuple[object, ...]


ALWAYS = Condition("1 = 1", ())


def all_of(*conditions: Condition) -> Condition:
    sql = " AND ".join(condition.sql for condition in conditions)
    return Condition(sql, tuple(value for condition in conditions for value in condition.parameters))


def for_tenant(tenant: str | None) -> Condition:
    """Select the rows of one tenant or, with None, those of all tenants."""
    return ALWAYS if tenant is None else Condition("tenant = ?", (tenant,))


def id_near_prefix(prefix: str) -> Condition:
    """Select the rows whose id may begin with `prefix`. The caller must check the ids that it gets.

    A range uses the index on both databases, which LIKE does not. But the range follows the database's collation,
    which may ignore case and punctuation. No id is longer than the padding, or has a character that sorts after `z`.
    """
    return Condition("id BETWEEN ? AND ?", (prefix, prefix + "z" * 64))
