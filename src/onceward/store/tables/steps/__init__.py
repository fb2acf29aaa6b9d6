"""Steps' rows, and the bulky values that stand beside them."""

import json
from typing import TYPE_CHECKING, Literal

from onceward.common.values import Json, dumps, encode
from onceward.policy.callers import Caller
from onceward.policy.replies import Answered
from onceward.policy.step import Intent, Step
from onceward.store.tables.table import Table
from onceward.store.tx import Tx

if TYPE_CHECKING:
    from onceward.policy.config.resolved import ResolvedContract

STEPS = Table("ow_steps", Step)
NOT_VOID = "state != 'failed' AND COALESCE(reason, '') != 'undone'"
"""The opposite of `Step.void`, in SQL."""

# A version is the hash of its text, so one cache serves every ledger.
_contract: dict[str, "ResolvedContract"] = {}


def get(tx: Tx, step_id: str) -> Step | None:
    return STEPS.first(tx, "WHERE id = ?", step_id)


def latest(tx: Tx, held: Step) -> Step | None:
    """A step that this process owns, as it now is. It seldom has changed, and asking costs a fraction of reading it."""
    stale = "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM ow_steps WHERE id = ? AND version = ?)"
    return get(tx, held.id) if tx.execute(stale, (held.id, held.version)).fetchone() else STEPS.copy(held)


def owned(tx: Tx, caller: Caller, step_id: str) -> Step | None:
    """Another principal's step is as good as absent."""
    return STEPS.first(tx, "WHERE id = ? AND tenant = ? AND principal = ?", step_id, caller.tenant, caller.principal)


def intent_text(intent: Intent) -> str:
    given = {name: value for name in Intent.__slots__ if (value := getattr(intent, name)) or name == "arguments"}
    return dumps(given)


def intent(tx: Tx, step: Step) -> Intent:
    return Intent(**_body(tx, "ow_intents", step))


def reply(tx: Tx, step: Step) -> Answered | None:
    """The first result, or else the latest error."""
    body = _body(tx, "ow_results", step)
    return Answered(**body) if body.keys() & {"result", "error"} else None


def match(tx: Tx, step: Step) -> Json:
    """`{"match": ...}` if a lookup or a person attached an object in place of a result, or else nothing."""
    body = _body(tx, "ow_results", step)
    return body if "match" in body else {}


def reply_variables(tx: Tx, step: Step) -> Json:
    """What an expression sees of a step's result. An attached object stands in for a lost one."""
    if answered := reply(tx, step):
        return answered.variables()
    found = match(tx, step).get("match")
    return {"text": encode(found), "result": found, "is_error": False, "error": None}


def readings(tx: Tx, step: Step) -> Json:
    return _body(tx, "ow_readings", step)


def keep(tx: Tx, table: Literal["ow_results", "ow_readings"], step: Step, body: Json) -> None:
    tx.execute(
        f"INSERT INTO {table} VALUES (?,?) ON CONFLICT (step) DO UPDATE SET body = excluded.body",
        (step.seq, dumps(body)),
    )


def contract_of(tx: Tx, step: Step) -> "ResolvedContract":
    if step.contract_version not in _contract:
        from onceward.policy.config.stored import read_contract

        (body,) = tx.execute("SELECT body FROM ow_contracts WHERE version = ?", (step.contract_version,)).fetchone()
        _contract[step.contract_version] = read_contract(body)
    return _contract[step.contract_version]


class Contracts:
    """Stores each version of the terms once."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._kept: set[str] = set()

    def keep(self, kept: "ResolvedContract") -> None:
        if kept.version not in self._kept:
            self._tx.execute("INSERT INTO ow_contracts VALUES (?,?) ON CONFLICT DO NOTHING", (kept.version, kept.text))
            self._kept.add(kept.version)
            _contract[kept.version] = kept

    def flush(self) -> None:
        pass


def _body(tx: Tx, table: str, step: Step) -> Json:
    row = tx.execute(f"SELECT body FROM {table} WHERE step = ?", (step.seq,)).fetchone()
    body: Json = json.loads(row[0]) if row else {}
    return body
