"""The queries on `ow_keys`, which maps callers' idempotency keys to steps. A key is stored as a hash with its scope."""

from onceward.policy.step import Step
from onceward.store.tables.steps import MAY_HAVE_EFFECT
from onceward.store.tx import Tx

_REBIND = "INSERT INTO ow_keys VALUES (?,?) ON CONFLICT (name) DO UPDATE SET step = excluded.step"
_BIND = f"{_REBIND} WHERE NOT EXISTS (SELECT 1 FROM ow_steps_v2 WHERE seq = ow_keys.step AND {MAY_HAVE_EFFECT})"


def bind(tx: Tx, key_hash: str, step: Step, *, take_over: bool) -> None:
    """Make a key name this step. Without `take_over`, a key stays with any step of its own that may have an effect."""
    tx.execute(_REBIND if take_over else _BIND, (key_hash, step.seq))
