"""The little that a query needs from a database connection. Both drivers provide it, and so does `Tx`."""

from collections.abc import Sequence
from typing import Any, Protocol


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
