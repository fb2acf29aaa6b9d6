"""The large values of a step, which have tables of their own so that updating the step's row stays cheap.

`ow_intents` has what is sent, `ow_results` what came back, and `ow_readings` what lookups read before the send.
`ow_large_payloads` lists the long ones, which pruning may drop before their step goes.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from msgspec import structs

from onceward.common.values import Json, dumps, encode, object_or_empty
from onceward.policy.intent import Intent
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.store.tables.table import marks
from onceward.store.tx import Tx

if TYPE_CHECKING:
    from onceward.policy.repeats import StepBrief

Place = Literal["ow_intents", "ow_results", "ow_readings"]

LARGE = 4096
"""A payload with more characters than this is large."""
# When large arguments are dropped, those of up to this many characters stay, such as a file's path.
_SHORT_ARGUMENT = 200
_STEPS_PER_QUERY = 32
_DROPPED = "its large arguments or result are no longer kept"


def encode_intent(intent: Intent) -> str:
    """Return the stored form. Callers do this outside the transaction, since arguments can be large."""
    fields = {name: value for name, value in structs.asdict(intent).items() if value}
    return dumps({"arguments": intent.arguments} | fields)


def save_intent(tx: Tx, step: Step, encoded: str) -> None:
    tx.execute("INSERT INTO ow_intents VALUES (?,?)", (step.seq, encoded))
    _note_if_large(tx, "ow_intents", step, encoded)


def replace_intent(tx: Tx, step: Step, new: Intent) -> None:
    tx.execute("UPDATE ow_intents SET body = ? WHERE step = ?", (encode_intent(new), step.seq))


def intent(tx: Tx, step: "Step | StepBrief") -> Intent:
    """Return the step's intent, or an empty or shortened one that is marked `unreadable`."""
    body = _load(tx, "ow_intents", step)
    if not isinstance(body.get("arguments"), dict) or not body.keys() <= set(Intent.__struct_fields__):
        return Intent(arguments={}, unreadable="its stored arguments are missing, damaged, or from a later release")
    return Intent(**body)


def traces(tx: Tx, wanted: Collection[Step]) -> dict[int, str | None]:
    """Return the `trace` of each step's intent, by the step's `seq`."""
    found = {}
    seqs = [step.seq for step in wanted]
    for start in range(0, len(seqs), _STEPS_PER_QUERY):
        chunk = seqs[start : start + _STEPS_PER_QUERY]
        for seq, body in tx.execute(
            f"SELECT step, body FROM ow_intents WHERE step IN ({marks(chunk)})", chunk
        ).fetchall():
            found[seq] = object_or_empty(body).get("trace")
    return found


@contextmanager
def preloaded(tx: Tx, wanted: Collection[Step]) -> Iterator[None]:
    """Read the intents and results of many steps in a few queries, for a block that changes none of them.

    Steps with a large payload are left out, so that only one of those is in memory at a time.
    """
    bodies = tx.buffer(_Preloaded).bodies
    seqs = [step.seq for step in wanted]
    for start in range(0, len(seqs), _STEPS_PER_QUERY):
        chunk = seqs[start : start + _STEPS_PER_QUERY]
        query = (
            "SELECT step, body, (SELECT body FROM ow_results WHERE step = ow_intents.step) FROM ow_intents "
            f"WHERE step IN ({marks(chunk)}) "
            "AND (SELECT place FROM ow_large_payloads WHERE step = ow_intents.step LIMIT 1) IS NULL"
        )
        for seq, intent_body, result_body in tx.execute(query, chunk).fetchall():
            bodies["ow_intents", seq] = intent_body
            bodies["ow_results", seq] = result_body
    try:
        yield
    finally:
        bodies.clear()


def save_reply(tx: Tx, step: Step, reply: Answered) -> None:
    _save(tx, "ow_results", step, {"error": reply.error} if reply.result is None else {"result": reply.result})


def save_match(tx: Tx, step: Step, found: object) -> None:
    """Keep what a lookup found in place of the reply that was lost."""
    _save(tx, "ow_results", step, {"match": found})


def save_erased_reply(tx: Tx, step: Step, variables: Json) -> None:
    """Replace a reply with its redacted `reply_variables`. `reply` and `match` then find nothing to give a caller."""
    _save(tx, "ow_results", step, {"erased": variables})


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
        return tx.buffer(_LastParsed).variables(answered)
    body = _load(tx, "ow_results", step)
    if "erased" in body:
        return dict(body["erased"])
    found = body.get("match")
    return {"text": encode(found), "result": found, "is_error": False, "error": None}


def save_readings(tx: Tx, step: Step, by_lookup: Json) -> None:
    _save(tx, "ow_readings", step, by_lookup)


def readings(tx: Tx, step: Step) -> Json:
    return _load(tx, "ow_readings", step)


def large_places(tx: Tx, step: Step) -> set[Place]:
    rows = tx.execute("SELECT place FROM ow_large_payloads WHERE step = ?", (step.seq,)).fetchall()
    return {place for (place,) in rows}


def drop(tx: Tx, step: Step, places: Collection[Place], *, had_secrets: bool) -> None:
    """Replace large payloads with a note that says so. The step can then never be sent again, looked up or undone."""
    stored_intent = _load(tx, "ow_intents", step)
    fit_to_show = not had_secrets and stored_intent.get("fit_to_show", True)
    if "ow_intents" in places and isinstance(stored_intent.get("arguments"), dict):
        stored_intent["arguments"] = _shortened(stored_intent["arguments"])
        stored_intent.pop("params", None)
    _save(tx, "ow_intents", step, stored_intent | {"unreadable": _DROPPED, "fit_to_show": fit_to_show})
    if "ow_results" in places:
        _drop_result(tx, step)
    if "ow_readings" in places:
        save_readings(tx, step, {})
    for place in places:
        tx.execute("DELETE FROM ow_large_payloads WHERE step = ? AND place = ?", (step.seq, place))


def _shortened(arguments: Json) -> Json:
    """A long value goes whole. Its beginning could be part of a secret, which would no longer be recognised."""
    shortened = {}
    for name, value in arguments.items():
        shortened[name] = value if len(encode(value)) <= _SHORT_ARGUMENT else _note_in_place_of(value)
    return shortened if len(encode(shortened)) <= LARGE // 2 else {"(all arguments)": _note_in_place_of(arguments)}


def _drop_result(tx: Tx, step: Step) -> None:
    body = _load(tx, "ow_results", step)
    # A later, short reply may have replaced the large one.
    if len(dumps(body)) > LARGE:
        note = _note_in_place_of(body)
        is_error = reply_variables(tx, step)["is_error"]
        save_erased_reply(tx, step, {"text": note, "result": note, "is_error": is_error, "error": None})


def _note_in_place_of(value: object) -> str:
    length = len(value if isinstance(value, str) else encode(value))
    return f"[{length:,} characters, which Onceward no longer keeps]"


def _note_if_large(tx: Tx, place: Place, step: Step, encoded: str) -> None:
    if len(encoded) > LARGE:
        tx.execute("INSERT INTO ow_large_payloads VALUES (?,?) ON CONFLICT DO NOTHING", (step.seq, place))


def _save(tx: Tx, table: Place, step: Step, body: Json) -> None:
    query = f"INSERT INTO {table} VALUES (?,?) ON CONFLICT (step) DO UPDATE SET body = excluded.body"
    encoded = dumps(body)
    tx.execute(query, (step.seq, encoded))
    _note_if_large(tx, table, step, encoded)


def _load(tx: Tx, table: Place, step: "Step | StepBrief") -> Json:
    """A damaged value counts as missing. A step can do without its result or its readings, as after a lost reply.

    What is inside the returned object may be shared with other callers, and must not be changed.
    """
    bodies = tx.buffer(_Preloaded).bodies
    if (table, step.seq) in bodies:
        return object_or_empty(bodies[table, step.seq] or "{}")
    row = tx.execute(f"SELECT body FROM {table} WHERE step = ?", (step.seq,)).fetchone()
    if row is None:
        return {}
    return tx.buffer(_LastParsed).body(table, row[0]) if len(row[0]) > LARGE else object_or_empty(row[0])


class _LastParsed:
    """The latest large value that was read from each table. One page reads those of its step a dozen times."""

    def __init__(self, _: Tx) -> None:
        self._by_table: dict[Place, tuple[str, Json]] = {}
        self._reply: tuple[Answered, Json] | None = None

    def body(self, table: Place, text: str) -> Json:
        if table not in self._by_table or self._by_table[table][0] != text:
            self._by_table[table] = text, object_or_empty(text)
        return dict(self._by_table[table][1])

    def variables(self, answered: Answered) -> Json:
        """Return `answered.variables()`, which parses the reply's text."""
        if self._reply is None or answered.result is None or self._reply[0].result is not answered.result:
            self._reply = answered, answered.variables()
        return dict(self._reply[1])

    def flush(self) -> None:
        pass


class _Preloaded:
    def __init__(self, tx: Tx) -> None:
        self.bodies: dict[tuple[Place, int], str | None] = {}
        """By table and `seq`. None says that there is no row."""

    def flush(self) -> None:
        pass
