"""The large values of a step, which have tables of their own so that updating the step's row stays cheap.

`ow_intents` has what is sent, `ow_results` what came back, and `ow_readings` what lookups read before the send.
"""

from typing import Literal

from onceward.common.values import Json, dumps, encode, object_or_empty
from onceward.policy.replies import Answered
from onceward.policy.step import Intent, Step
from onceward.store.tx import Tx


def encode_intent(intent: Intent) -> str:
    """Return the stored form. Callers do this outside the transaction, since arguments can be large."""
    fields = {name: value for name in Intent.__slots__ if (value := getattr(intent, name))}
    return dumps({"arguments": intent.arguments} | fields)


def save_intent(tx: Tx, step: Step, encoded: str) -> None:
    tx.execute("INSERT INTO ow_intents VALUES (?,?)", (step.seq, encoded))


def intent(tx: Tx, step: Step) -> Intent:
    """Return the step's intent, or an empty one that is marked `unreadable`."""
    body = _load(tx, "ow_intents", step)
    if not isinstance(body.get("arguments"), dict) or not body.keys() <= set(Intent.__slots__):
        return Intent(arguments={}, unreadable="its stored arguments are missing, damaged, or from a later release")
    return Intent(**body)


def save_reply(tx: Tx, step: Step, reply: Answered) -> None:
    _save(tx, "ow_results", step, {"error": reply.error} if reply.result is None else {"result": reply.result})


def save_match(tx: Tx, step: Step, found: object) -> None:
    """Keep what a lookup found in place of the reply that was lost."""
    _save(tx, "ow_results", step, {"match": found})


def clear_result(tx: Tx, step: Step) -> None:
    _save(tx, "ow_results", step, {})


def reply(tx: Tx, step: Step) -> Answered | None:
    """Return the first successful reply, or else the latest error."""
    body = _load(tx, "ow_results", step)
    return Answered(**body) if "result" in body or "error" in body else None


def match(tx: Tx, step: Step) -> Json:
    """Return `{"match": ...}` if a lookup's finding stands in for the reply, or else an empty dict."""
    body = _load(tx, "ow_results", step)
    return body if "match" in body else {}


def reply_variables(tx: Tx, step: Step) -> Json:
    """What an expression sees of a step's result. A lookup's finding stands in for a lost reply."""
    if answered := reply(tx, step):
        return answered.variables()
    found = match(tx, step).get("match")
    return {"text": encode(found), "result": found, "is_error": False, "error": None}


def save_readings(tx: Tx, step: Step, by_lookup: Json) -> None:
    _save(tx, "ow_readings", step, by_lookup)


def readings(tx: Tx, step: Step) -> Json:
    return _load(tx, "ow_readings", step)


def _save(tx: Tx, table: Literal["ow_results", "ow_readings"], step: Step, body: Json) -> None:
    query = f"INSERT INTO {table} VALUES (?,?) ON CONFLICT (step) DO UPDATE SET body = excluded.body"
    tx.execute(query, (step.seq, dumps(body)))


def _load(tx: Tx, table: Literal["ow_intents", "ow_results", "ow_readings"], step: Step) -> Json:
    """A damaged value counts as missing. A step can do without its result or its readings, as after a lost reply."""
    row = tx.execute(f"SELECT body FROM {table} WHERE step = ?", (step.seq,)).fetchone()
    return object_or_empty(row[0]) if row else {}
