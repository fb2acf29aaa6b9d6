"""What operators ask of the ledger. No query here costs more as finished steps pile up.

`tenant` is the one tenant that the operator may see, or None for all. Nothing here imports pydantic, so that
commands which only read start quickly.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from onceward.common.values import Json, visible
from onceward.policy.states import State
from onceward.policy.step import ID_LENGTH, Inbox, Step
from onceward.store import redaction
from onceward.store.tables import steps
from onceward.store.tables.outbox import OUTBOX, OutboxMessage
from onceward.store.tables.pauses import Pausable
from onceward.store.tables.steps import STEPS
from onceward.store.tables.steps.schedule import OVERDUE
from onceward.store.tx import Tx

# Rows that one page looks at where no index serves its filters. An index for each would slow every write.
SCAN = 100_000
NEWEST = (1 << 62) - 1
STATES: tuple[State, ...] = get_args(State)
FOR_A_PERSON: tuple[Inbox, ...] = ("person", "duplicate", "approval")
PAUSABLE: tuple[Pausable, ...] = get_args(Pausable)
FILTERS = ("state", "tool", "server", "tenant", "principal", "namespace", "run", "key", "external_id")


class Page(NamedTuple):
    steps: list[Step]
    """Newest first."""
    before: int | None
    """Where the next page starts, if there can be more."""


def scoped(tenant: str | None) -> tuple[str, tuple[str, ...]]:
    """A condition and its parameters."""
    return ("1 = 1", ()) if tenant is None else ("tenant = ?", (tenant,))


def _listed(tx: Tx, clause: str, *parameters: object) -> list[Step]:
    return [redaction.hidden(step, redaction.redactor(tx, step)) for step in STEPS.select(tx, clause, *parameters)]


def named(tx: Tx, name: str, tenant: str | None) -> list[Step]:
    """A few of the steps that an id, the start of one, or either key stands for."""
    name, (scope, within) = visible(name.strip()), scoped(tenant)
    if not name:
        return []
    low = name.lower()
    clause = f"WHERE id BETWEEN ? AND ? AND {scope} ORDER BY id LIMIT 6"
    by_id = [step for step in _listed(tx, clause, low, low + "z" * ID_LENGTH, *within) if step.id.startswith(low)]
    if by_id and len(low) == ID_LENGTH:
        return by_id
    keyed = search(tx, {"key": name}, tenant, 6).steps
    # A failed step hands its key on to the same call's next step.
    keyed = [step for step in keyed if step.state != "failed"] or keyed[:1]
    return list({step.id: step for step in keyed + by_id}.values())


def anything(tx: Tx, words: str, tenant: str | None, limit: int) -> list[Step]:
    """The steps that have this as an id, the start of one, a key or an external id."""
    found = named(tx, words, tenant)
    for name in ("key", "external_id"):
        found += search(tx, {name: words}, tenant, limit).steps
    return list({step.id: step for step in found}.values())


def search(tx: Tx, filters: Mapping[str, str], tenant: str | None, limit: int, before: int = NEWEST) -> Page:
    """Steps that match all of `filters`, which are among `FILTERS`."""
    filters = {name: visible(value) for name, value in filters.items() if value}
    scope, within = scoped(tenant)
    conditions, values = [scope], [*within]
    source, given = _indexed(filters)
    for name in [name for name in FILTERS if name in filters and name != "key"]:
        # The concatenation keeps the planner on the index that `source` has chosen.
        conditions.append("? IN (run, root)" if name == "run" else f"{name} || '' = ?")
        values.append(filters[name])

    before = min(before, (tx.execute("SELECT MAX(seq) FROM ow_steps_v2").fetchone()[0] or 0) + 1)
    oldest = tx.execute("SELECT MIN(seq) FROM ow_steps_v2").fetchone()[0] or 0
    floor = 0 if source else before - SCAN
    if not source and "principal" in filters:
        source, given = "principal = ?", (filters["principal"],)
        edge = "SELECT seq FROM ow_steps_v2 WHERE principal = ? AND seq < ? ORDER BY seq DESC LIMIT 1 OFFSET ?"
        floor = (tx.execute(edge, (*given, before, SCAN // 4)).fetchone() or (0,))[0]
    elif source:
        source = f"seq IN ({source})"
    clause = f"WHERE {source or '1 = 1'} AND seq >= ? AND seq < ? AND {' AND '.join(conditions)}"
    found = _listed(tx, f"{clause} ORDER BY seq DESC LIMIT ?", *given, floor, before, *values, limit + 1)
    if len(found) > limit:
        return Page(found[:limit], found[limit - 1].seq)
    return Page(found, floor if floor > oldest else None)


def _indexed(filters: Mapping[str, str]) -> tuple[str, tuple[object, ...]]:
    """A query for the few steps that can match, if an index knows them."""
    select = "SELECT seq FROM ow_steps_v2 WHERE"
    if key := filters.get("key"):
        # A step's key begins with the id of the first step that bore it, and only that step's twins inherit it.
        own = f"{select} call_hash = (SELECT call_hash FROM ow_steps_v2 WHERE id = ?) AND key = ?"
        return f"{own} UNION {select} caller_key = ?", (key[:ID_LENGTH], key, key)
    if external_id := filters.get("external_id"):
        return f"{select} external_id = ?", (external_id,)
    if run := filters.get("run"):
        return f"{select} root = (SELECT root FROM ow_runs WHERE id = ?)", (run,)
    if filters.get("state") not in (None, "confirmed", "failed"):
        return f"{select} open = 1", ()
    return "", ()


def queued(tx: Tx, queues: Sequence[Inbox], tenant: str | None, limit: int, after: int = 0) -> list[Step]:
    """The oldest steps in these queues that come after a `seq`, oldest first."""
    scope, within = scoped(tenant)
    clause = f"WHERE inbox = ? AND seq > ? AND {scope} ORDER BY seq LIMIT ?"
    found = [step for queue in queues for step in _listed(tx, clause, queue, after, *within, limit)]
    return sorted(found, key=lambda step: step.seq)[:limit]


def queue_sizes(tx: Tx, tenant: str | None) -> Counter[str]:
    scope, within = scoped(tenant)
    query = f"SELECT inbox, COUNT(*) FROM ow_steps_v2 WHERE inbox IS NOT NULL AND {scope} GROUP BY inbox"
    return Counter(dict(tx.execute(query, within).fetchall()))


def waiting(sizes: Counter[str]) -> int:
    return sum(sizes[queue] for queue in FOR_A_PERSON)


def letters(tx: Tx, state: str, tenant: str | None, limit: int, skip: int = 0) -> list[OutboxMessage]:
    """The latest rows of the outbox in one state."""
    scope, within = scoped(tenant)
    clause = f"WHERE {_LETTERS[state]} AND {scope} ORDER BY seq DESC LIMIT ? OFFSET ?"
    found = OUTBOX.select(tx, clause, *within, limit, skip)
    for letter in found:
        if letter.error and letter.step and (step := steps.get(tx, letter.step)):
            letter.error = redaction.redactor(tx, step)(letter.error)
    return found


def letter_count(tx: Tx, state: str, tenant: str | None) -> int:
    scope, within = scoped(tenant)
    return int(tx.execute(f"SELECT COUNT(*) FROM ow_outbox WHERE {_LETTERS[state]} AND {scope}", within).fetchone()[0])


def overdue_letters(tx: Tx, tenant: str | None) -> int:
    scope, within = scoped(tenant)
    query = f"SELECT COUNT(*) FROM ow_outbox WHERE due < ? AND {scope}"
    return int(tx.execute(query, (tx.now - OVERDUE, *within)).fetchone()[0])


_LETTERS = {
    "dead": "state = 'dead'",
    "pending": "seq IN (SELECT seq FROM ow_outbox WHERE due IS NOT NULL)",
    "delivered": f"state = 'delivered' AND seq > (SELECT MAX(seq) FROM ow_outbox) - {SCAN}",
}


def letter_record(letter: OutboxMessage) -> Json:
    """Without its body, whose arguments are not redacted."""
    body = json.loads(letter.body)
    webhook = letter.kind == "webhook"
    what = f"{body['type']} to {letter.address.rpartition('#')[2]}" if webhook else f"{body['server']}/{body['tool']}"
    names = ("id", "kind", "state", "tenant", "step", "attempts", "error", "created", "due")
    return {name: getattr(letter, name) for name in names} | {"what": what}


def rows(tx: Tx, table: str, names: Sequence[str], clause: str, *parameters: object) -> list[Json]:
    found = tx.execute(f"SELECT {', '.join(names)} FROM {table} {clause}", parameters).fetchall()
    return [dict(zip(names, row, strict=True)) for row in found]


def pauses(tx: Tx, tenant: str | None) -> list[Json]:
    """Those that hold up this tenant's writes."""
    found = rows(tx, "ow_pauses", ("kind", "name", "tenant", "operator", "note", "at"), "ORDER BY at")
    return [
        pause
        for pause in found
        if tenant is None
        or (pause["tenant"] in ("", tenant) and (pause["kind"] != "tenant" or pause["name"] == tenant))
    ]


def proxies(tx: Tx) -> int:
    """How many are running on this ledger, once the dead have been reaped."""
    return int(tx.execute("SELECT COUNT(*) FROM ow_processes").fetchone()[0])
