"""An operator's pause on the writes of a tool, a server or a tenant."""

from typing import Literal, NamedTuple

from onceward.common.values import visible
from onceward.policy.callers import Operator
from onceward.policy.config.patterns import matches
from onceward.policy.step import Refusal, Step
from onceward.store.tables.steps import limit_queue
from onceward.store.tx import Tx

Pausable = Literal["tool", "server", "tenant"]
LIMIT_NAME = "pause"


class Pause(NamedTuple):
    kind: Pausable
    name: str
    tenant: str
    """The one tenant that it applies to, or empty for all."""
    operator: str
    note: str | None
    at: float


def current(tx: Tx) -> list[Pause]:
    return [
        Pause(*row) for row in tx.execute("SELECT kind, name, tenant, operator, note, at FROM ow_pauses").fetchall()
    ]


def pause(tx: Tx, kind: Pausable, name: str, operator: Operator, note: str = "") -> None:
    values = (kind, visible(name), operator.tenant or "", visible(operator.name), visible(note, 300) or None, tx.now)
    tx.execute("INSERT INTO ow_pauses VALUES (?,?,?,?,?,?) ON CONFLICT DO NOTHING", values)
    tx.buffer(Pauses).all = current(tx)


def resume(tx: Tx, kind: Pausable, name: str, operator: Operator) -> bool:
    """Returns whether there was such a pause."""
    query = "DELETE FROM ow_pauses WHERE kind = ? AND name = ? AND (tenant = ? OR ? = '')"
    found = tx.execute(query, (kind, visible(name), operator.tenant or "", operator.tenant or "")).rowcount > 0
    limit_queue.wake_all(tx, LIMIT_NAME)
    tx.buffer(Pauses).all = current(tx)
    return found


class Pauses:
    def __init__(self, tx: Tx) -> None:
        self.all = current(tx)

    def refusal(self, step: Step) -> Refusal | None:
        for it in self.all:
            named = matches(it.name, step.server, step.tool) if it.kind == "tool" else getattr(step, it.kind) == it.name
            if named and it.tenant in ("", step.tenant):
                why = f" ({it.note})" if it.note else ""
                return Refusal(
                    "unavailable", f"an operator has paused writes for {it.kind} {it.name}{why}", limit=LIMIT_NAME
                )
        return None

    def flush(self) -> None:
        pass
