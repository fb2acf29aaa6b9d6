"""The queries on `ow_pauses`. An operator can pause the writes of a tool, a server or a tenant."""

from typing import Literal, NamedTuple

from onceward.store.tx import Tx

Pausable = Literal["tool", "server", "tenant"]


class Pause(NamedTuple):
    kind: Pausable
    name: str
    """For a tool, this may be a glob."""
    tenant: str
    """The one tenant that it applies to, or empty for all."""
    operator: str
    note: str | None
    at: float


def current(tx: Tx) -> list[Pause]:
    """Return every pause. Each write asks, so the table is read once for a whole batch of transactions."""
    cache = tx.buffer(_Cache)
    if cache.pauses is None:
        rows = tx.execute("SELECT kind, name, tenant, operator, note, at FROM ow_pauses").fetchall()
        cache.pauses = [Pause(*row) for row in rows]
    return cache.pauses


def add(tx: Tx, pause: Pause) -> None:
    tx.execute("INSERT INTO ow_pauses VALUES (?,?,?,?,?,?) ON CONFLICT DO NOTHING", pause)
    tx.buffer(_Cache).pauses = None


def remove(tx: Tx, kind: Pausable, name: str, tenant: str) -> bool:
    """Remove the tenant's pause, or with an empty `tenant` everyone's, and return whether there was one."""
    query = "DELETE FROM ow_pauses WHERE kind = ? AND name = ? AND (tenant = ? OR ? = '')"
    tx.buffer(_Cache).pauses = None
    return tx.execute(query, (kind, name, tenant, tenant)).rowcount > 0


class _Cache:
    def __init__(self, tx: Tx) -> None:
        self.pauses: list[Pause] | None = None

    def flush(self) -> None:
        pass
