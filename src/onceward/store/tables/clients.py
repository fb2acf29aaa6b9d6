"""The queries on `ow_clients`: the clients that have been seen to cancel a call when it timed out."""

from onceward.common.values import digest
from onceward.policy.callers import Caller
from onceward.policy.step import Step
from onceward.store.tx import Tx

_REMEMBERED_FOR = 30 * 86400


def note_that_it_cancels(tx: Tx, caller: Caller, client: str) -> None:
    query = "INSERT INTO ow_clients VALUES (?,?) ON CONFLICT (name) DO UPDATE SET until = excluded.until"
    tx.execute(query, (_scoped(caller, client), tx.now + _REMEMBERED_FOR))


def cancels(tx: Tx, step: Step, client: str) -> bool:
    query = "SELECT 1 FROM ow_clients WHERE name = ? AND until > ?"
    return bool(tx.execute(query, (_scoped(step, client), tx.now)).fetchone())


def _scoped(who: Caller | Step, client: str) -> str:
    """A client chooses its own name, so what one principal's client does must not count for another's."""
    return digest(ascii((who.tenant, who.principal, client)))
