"""The queries on `ow_outbox`.

A webhook or a call that must follow from a change is written here in that change's transaction. A worker then
delivers it at least once.
"""

import json
import secrets
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from onceward.common.values import Json, encode, visible
from onceward.policy.step import Step
from onceward.store.sql import for_tenant
from onceward.store.tables import meta
from onceward.store.tables.table import Table
from onceward.store.tx import Tx

CLAIM_SECONDS = 60
"""A delivery that its process has not finished in this time is made again."""
# The name in `ow_meta` of the last message that may have been delivered without losing its arguments.
_OLD_ARGUMENTS = "outbox_has_arguments_up_to"


class OutboxMessage(Struct):
    """One row of `ow_outbox`."""

    id: str
    kind: Literal["webhook", "call"]
    address: str
    """Says which processes can deliver it: a route, `NAMESPACE/SERVER`, or `NAMESPACE#WEBHOOK`."""
    tenant: str
    body: str
    """The webhook's payload, or the call's server, tool, arguments and principal, as JSON."""
    created: float
    due: float | None = None
    """When it is next tried. It is None once the message is delivered or dead."""
    seq: int = 0
    step: str | None = None
    """The step that it is about; for a call that has been delivered, the step that it became."""
    state: Literal["pending", "delivered", "dead"] = "pending"
    """A `dead` message, or dead letter, is not tried again unless an operator asks."""
    attempts: int = 0
    error: str | None = None
    """Why the last attempt failed."""
    owner: str | None = None
    """The process that is delivering it."""


OUTBOX = Table("ow_outbox", OutboxMessage)


def webhook_address(namespace: str, name: str) -> str:
    return f"{namespace}#{name}"


def server_address(namespace: str, server: str) -> str:
    return f"{namespace}/{server}"


def default_address(server: str) -> str:
    """The address of an enqueued call that names no namespace."""
    return server_address(server, server)


def call_message(address: str, tenant: str, now: float, body: Json, step: str | None = None) -> OutboxMessage:
    return OutboxMessage(f"call_{secrets.token_hex(10)}", "call", address, tenant, encode(body), now, now, step=step)


def body_of(message: OutboxMessage) -> Json:
    body: Json = json.loads(message.body)
    return body


def add(tx: Tx, message: OutboxMessage) -> None:
    tx.execute(*OUTBOX.insertion(message))
    tx.posted = True


def get(tx: Tx, message_id: str) -> OutboxMessage | None:
    return OUTBOX.first(tx, "WHERE id = ?", message_id)


def delete(tx: Tx, message_id: str) -> None:
    tx.execute("DELETE FROM ow_outbox WHERE id = ?", (message_id,))


def is_pending(tx: Tx, message_id: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM ow_outbox WHERE id = ? AND state = 'pending'", (message_id,)).fetchone())


def count_pending(tx: Tx) -> int:
    (count,) = tx.execute("SELECT COUNT(*) FROM ow_outbox WHERE state = 'pending'").fetchone()
    return int(count)


def readdress_calls_about(tx: Tx, step: Step, route: str) -> None:
    tx.execute(
        "UPDATE ow_outbox SET address = ? WHERE address = ? AND due IS NOT NULL AND step = ?",
        (route, step.route, step.id),
    )


def pending_calls_about(tx: Tx, step: Step) -> list[OutboxMessage]:
    return OUTBOX.select(tx, "WHERE address = ? AND due IS NOT NULL AND step = ?", step.route, step.id)


def dead_calls_about(tx: Tx, step: Step) -> list[OutboxMessage]:
    return OUTBOX.select(tx, "WHERE state = 'dead' AND kind = 'call' AND step = ? ORDER BY seq", step.id)


def next_due(tx: Tx, addresses: Iterable[str]) -> float | None:
    """Return the seconds until a message to one of these addresses is due; zero or less if one is due now."""
    query = "SELECT MIN(due) FROM ow_outbox WHERE address = ? AND due IS NOT NULL"
    earliest = [tx.execute(query, (address,)).fetchone()[0] for address in addresses]
    return min((due - tx.now for due in earliest if due is not None), default=None)


def take(tx: Tx, capacities: Mapping[str, int]) -> list[OutboxMessage]:
    """Claim due messages for this process. `capacities` has the most to take for each address."""
    taken: list[OutboxMessage] = []
    for address, most in capacities.items():
        taken += OUTBOX.select(tx, "WHERE address = ? AND due <= ? ORDER BY due, seq LIMIT ?", address, tx.now, most)
    for message in taken:
        message.attempts += 1
        query = "UPDATE ow_outbox SET owner = ?, due = ?, attempts = ? WHERE id = ?"
        tx.execute(query, (tx.process, tx.now + CLAIM_SECONDS, message.attempts, message.id))
    return taken


def release_claims_of(tx: Tx, process: str) -> None:
    tx.execute("UPDATE ow_outbox SET owner = NULL, due = ? WHERE due IS NOT NULL AND owner = ?", (tx.now, process))


def delivered(tx: Tx, message_id: str, step: str | None = None) -> None:
    """Mark a message as delivered. For a call, `step` is the step that it became, which has its arguments now."""
    if message := get(tx, message_id):
        _drop_arguments(tx, message)
    query = "UPDATE ow_outbox SET state = 'delivered', due = NULL, error = NULL, step = COALESCE(?, step) WHERE id = ?"
    tx.execute(query, (step, message_id))


def _drop_arguments(tx: Tx, message: OutboxMessage) -> None:
    """Keep only what a listing shows of a delivered message, since the rest may hold secrets."""
    kept = {name: value for name, value in body_of(message).items() if name in ("type", "server", "tool")}
    tx.execute("UPDATE ow_outbox SET body = ? WHERE id = ?", (encode(kept), message.id))


def may_have_old_arguments(tx: Tx) -> bool:
    """Whether messages that the first release delivered may still have their arguments."""
    return int(meta.get(tx, _OLD_ARGUMENTS) or 0) > 0


def look_for_old_arguments(tx: Tx) -> None:
    """Have `drop_old_arguments` go through all the messages that there are now."""
    meta.put(tx, _OLD_ARGUMENTS, str(tx.execute("SELECT MAX(seq) FROM ow_outbox").fetchone()[0] or 0))


def drop_old_arguments(tx: Tx) -> int:
    """Drop the arguments of the next batch of those messages, and return the size of the batch."""
    up_to = int(meta.get(tx, _OLD_ARGUMENTS) or 0)
    batch = OUTBOX.select(tx, "WHERE seq <= ? AND state = 'delivered' ORDER BY seq DESC LIMIT 100", up_to)
    for message in batch:
        _drop_arguments(tx, message)
    meta.put(tx, _OLD_ARGUMENTS, str(batch[-1].seq - 1 if batch else 0))
    return len(batch)


def undelivered(tx: Tx, message_id: str, error: str, retry_after: float | None) -> None:
    """Schedule another try, or with no `retry_after` leave the message as a dead letter."""
    state, due = ("dead", None) if retry_after is None else ("pending", tx.now + retry_after)
    query = "UPDATE ow_outbox SET state = ?, due = ?, owner = NULL, error = ? WHERE id = ? AND state = 'pending'"
    tx.execute(query, (state, due, visible(error, 300), message_id))
    tx.posted = True


def revive(tx: Tx, message_id: str) -> None:
    """Make a dead letter pending again, under its old id."""
    tx.execute("UPDATE ow_outbox SET state = 'pending', attempts = 0, due = ? WHERE id = ?", (tx.now, message_id))
    tx.posted = True


# Delivered messages pile up and have no index, so only this many of the newest rows are searched for them.
_MAX_SCANNED = 100_000
# The condition for each state is written so that it uses a partial index, or a range of the primary key.
_IN_STATE = {
    "dead": "state = 'dead'",
    "pending": "seq IN (SELECT seq FROM ow_outbox WHERE due IS NOT NULL)",
    "delivered": f"state = 'delivered' AND seq > (SELECT MAX(seq) FROM ow_outbox) - {_MAX_SCANNED}",
}


def latest_in_state(tx: Tx, state: str, tenant: str | None, limit: int, skip: int) -> list[OutboxMessage]:
    """Return the newest messages in a state. Here and below, a `tenant` of None means all tenants."""
    scope = for_tenant(tenant)
    clause = f"WHERE {_IN_STATE[state]} AND {scope.sql} ORDER BY seq DESC LIMIT ? OFFSET ?"
    return OUTBOX.select(tx, clause, *scope.parameters, limit, skip)


def oldest_dead(tx: Tx, tenant: str | None, after: int, up_to: int, limit: int) -> list[OutboxMessage]:
    """Return the oldest dead letters whose `seq` is greater than `after` and no greater than `up_to`."""
    scope = for_tenant(tenant)
    clause = f"WHERE state = 'dead' AND seq > ? AND seq <= ? AND {scope.sql} ORDER BY seq LIMIT ?"
    return OUTBOX.select(tx, clause, after, up_to, *scope.parameters, limit)


def count_in_state(tx: Tx, state: str, tenant: str | None) -> int:
    scope = for_tenant(tenant)
    query = f"SELECT COUNT(*) FROM ow_outbox WHERE {_IN_STATE[state]} AND {scope.sql}"
    return int(tx.execute(query, scope.parameters).fetchone()[0])


def count_due_before(tx: Tx, time: float, tenant: str | None) -> int:
    scope = for_tenant(tenant)
    query = f"SELECT COUNT(*) FROM ow_outbox WHERE due < ? AND {scope.sql}"
    return int(tx.execute(query, (time, *scope.parameters)).fetchone()[0])
