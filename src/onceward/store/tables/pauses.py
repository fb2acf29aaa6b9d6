"""The queries on `ow_pauses`. An operator can pause the writes of a tool, a server or a tenant."""

from typing import Literal, NamedTuple

from onceward.policy.config.patterns import matches
from onceward.store.sql import Cursor
from onceward.store.tx import Tx

Pausable = Literal["tool", "server", "tenant"]
PAUSE_LIMIT = "pause"
"""A paused step queues under this name, as if for a limit."""
_ALL = "SELECT kind, name, tenant, operator, note, at FROM ow_pauses"


class Pause(NamedTuple):
    kind: Pausable
    name: str
    """For a tool, this may be a glob."""
    tenant: str
    """The one tenant that it applies to, or empty for all."""
    operator: str
    note: str | None
    at: float

    def covers(self, tenant: str, server: str, tool: str) -> bool:
        if self.tenant not in ("", tenant):
            return False
        if self.kind == "tool":
            return matches(self.name, server, tool)
        return self.name == (server if self.kind == "server" else tenant)


def current(tx: Tx) -> list[Pause]:
    """Return every pause. Each write asks, so the table is read once for a whole batch of transactions."""
    cache = tx.buffer(_Cache)
    if cache.pauses is None:
        rows = (cache.cursor or tx.execute(_ALL)).fetchall()
        cache.pauses = [Pause(*row) for row in rows]
    return cache.pauses


def read_ahead(tx: Tx) -> None:
    """Start the query of `current`, for a driver that sends several queries at once."""
    tx.buffer(_Cache).cursor = tx.execute(_ALL)


def add(tx: Tx, pause: Pause) -> None:
    """If the same pause is in force already, it keeps its start, and takes the new note if there is one."""
    query = (
        "INSERT INTO ow_pauses VALUES (?,?,?,?,?,?) ON CONFLICT (kind, name, tenant) "
        "DO UPDATE SET operator = excluded.operator, note = excluded.note WHERE excluded.note IS NOT NULL"
    )
    tx.execute(query, pause)
    tx.buffer(_Cache).clear()


def remove(tx: Tx, kind: Pausable, name: str, tenant: str) -> bool:
    """Remove exactly one pause, and return whether there was one."""
    query = "DELETE FROM ow_pauses WHERE kind = ? AND name = ? AND tenant = ?"
    tx.buffer(_Cache).clear()
    return tx.execute(query, (kind, name, tenant)).rowcount > 0


class _Cache:
    def __init__(self, tx: Tx) -> None:
        self.pauses: list[Pause] | None = None
        self.cursor: Cursor | None = None

    def clear(self) -> None:
        self.pauses = self.cursor = None

    def flush(self) -> None:
        pass
