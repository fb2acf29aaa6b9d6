"""The queries on `ow_keys`, which maps callers' idempotency keys to steps. A key is stored as a hash with its scope."""

from onceward.policy.step import Step
from onceward.store.tables.steps import MAY_HAVE_EFFECT
from onceward.store.tx import Tx

_BIND = (
    "INSERT INTO ow_keys VALUES (?,?) ON CONFLICT (name) DO UPDATE SET step = excluded.step "
    f"WHERE NOT EXISTS (SELECT 1 FROM ow_steps_v2 WHERE seq = ow_keys.step AND {MAY_HAVE_EFFECT})"
)


def bind(tx: Tx, key_hash: str, step: Step) -> None:
    """Make a key name this step, unless it names another that may have taken effect."""
    tx.execute(_BIND, (key_hash, step.seq))
