"""What must follow a state change: rows written in that change's transaction, and delivered at least once."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from onceward.common.values import Json, encode, shown, visible
from onceward.policy.callers import Operator
from onceward.policy.step import Step
from onceward.store import redaction
from onceward.store.tables import steps
from onceward.store.tables.table import Table
from onceward.store.tx import Tx

if TYPE_CHECKING:
    from onceward.policy.config.resolved import ResolvedContract
    from onceward.policy.rollback import PlannedCall

# A delivery that its process has not finished by then is made again.
CLAIM = 60
MAX_ARGUMENTS = 16_000


@dataclass(slots=True)
class OutboxMessage:
    """One row of `ow_outbox`."""

    id: str
    kind: Literal["webhook", "call"]
    address: str
    """Who can deliver it: a route, `NAMESPACE/SERVER`, or `NAMESPACE#WEBHOOK`."""
    tenant: str
    body: str
    created: float
    due: float | None = None
    seq: int = 0
    step: str | None = None
    """The step that it is about; for a call that has been delivered, the step that it became."""
    state: Literal["pending", "delivered", "dead"] = "pending"
    attempts: int = 0
    error: str | None = None
    owner: str | None = None


OUTBOX = Table("ow_outbox", OutboxMessage)


def webhook_address(namespace: str, name: str) -> str:
    return f"{namespace}#{name}"


def server_address(namespace: str, server: str) -> str:
    return f"{namespace}/{server}"


def call_message(address: str, tenant: str, now: float, body: Json, step: str | None = None) -> OutboxMessage:
    return OutboxMessage(f"call_{secrets.token_hex(10)}", "call", address, tenant, encode(body), now, now, step=step)


def announce(tx: Tx, step: Step, contract: "ResolvedContract", what: str) -> None:
    if not (names := [name for name, events in contract.webhooks.items() if what in events]):
        return
    hide = redaction.redactor(tx, step)
    arguments, record = hide(steps.intent(tx, step).arguments), redaction.hidden(step, hide).record()
    if len(encode(arguments)) > MAX_ARGUMENTS:
        arguments = shown(arguments, MAX_ARGUMENTS)
    at = datetime.fromtimestamp(tx.now, UTC).isoformat(timespec="seconds")
    body = encode({"type": what, "timestamp": at, "data": record | {"arguments": arguments}})
    for name in names:
        letter_id = f"msg_{step.id}_{step.version}_{what}_{name}".replace(".", "-")
        address = webhook_address(step.namespace, name)
        _post(tx, OutboxMessage(letter_id, "webhook", address, step.tenant, body, tx.now, tx.now, step=step.id))


def post_call(tx: Tx, step: Step, call: "PlannedCall", *, key: str, **more: object) -> str:
    """Post a call that follows from a step, to be made as its principal and through a proxy with its target."""
    body = {"server": step.server, "tool": call.tool, "arguments": call.arguments, "principal": step.principal}
    return _post(tx, call_message(step.route, step.tenant, tx.now, body | {"key": key, **more}, step.id))


def post_undo(tx: Tx, step: Step, call: "PlannedCall", *, review: bool) -> str:
    return post_call(tx, step, call, key=undo_key(step), undoes=step.id, review=review, until=call.until)


def undo_key(step: Step) -> str:
    """However often and by whomever a step's compensation is asked for, it is one write."""
    return f"undo-{step.id}"


def _post(tx: Tx, letter: OutboxMessage) -> str:
    tx.execute(*OUTBOX.insertion(letter))
    tx.posted = True
    return letter.id


def get(tx: Tx, letter_id: str) -> OutboxMessage | None:
    return OUTBOX.first(tx, "WHERE id = ?", letter_id)


def is_pending(tx: Tx, letter_id: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM ow_outbox WHERE id = ? AND state = 'pending'", (letter_id,)).fetchone())


def withdraw_undo(tx: Tx, step: Step) -> None:
    """Take back a compensation that has not yet become a step."""
    for letter in OUTBOX.select(tx, "WHERE address = ? AND due IS NOT NULL AND step = ?", step.route, step.id):
        if body_of(letter).get("undoes"):
            tx.execute("DELETE FROM ow_outbox WHERE id = ?", (letter.id,))


def body_of(letter: OutboxMessage) -> Json:
    body: Json = json.loads(letter.body)
    return body


def next_due(tx: Tx, addresses: Sequence[str]) -> float | None:
    query = "SELECT MIN(due) FROM ow_outbox WHERE address = ? AND due IS NOT NULL"
    found = [due for address in addresses if (due := tx.execute(query, (address,)).fetchone()[0]) is not None]
    return min(found) - tx.now if found else None


def take(tx: Tx, addresses: Sequence[str], most: int) -> list[OutboxMessage]:
    taken: list[OutboxMessage] = []
    for address in addresses:
        clause = "WHERE address = ? AND due <= ? ORDER BY due, seq LIMIT ?"
        taken += OUTBOX.select(tx, clause, address, tx.now, most - len(taken))
    for letter in taken:
        letter.attempts += 1
        query = "UPDATE ow_outbox SET owner = ?, due = ?, attempts = ? WHERE id = ?"
        tx.execute(query, (tx.process, tx.now + CLAIM, letter.attempts, letter.id))
    return taken


def delivered(tx: Tx, letter_id: str, step: str | None = None) -> None:
    query = "UPDATE ow_outbox SET state = 'delivered', due = NULL, error = NULL, step = COALESCE(?, step) WHERE id = ?"
    tx.execute(query, (step, letter_id))


def undelivered(tx: Tx, letter_id: str, error: str, retry_after: float | None) -> None:
    """Try again later, or with no `retry_after` leave it as a dead letter."""
    state, due = ("dead", None) if retry_after is None else ("pending", tx.now + retry_after)
    query = "UPDATE ow_outbox SET state = ?, due = ?, owner = NULL, error = ? WHERE id = ? AND state = 'pending'"
    tx.execute(query, (state, due, visible(error, 300), letter_id))
    tx.posted = True


def revive(tx: Tx, letter_id: str, operator: Operator) -> bool:
    """Deliver a dead letter again, under its old id."""
    letter = get(tx, letter_id)
    if letter is None or letter.state != "dead" or not operator.acts_in(letter.tenant):
        return False
    tx.execute("UPDATE ow_outbox SET state = 'pending', attempts = 0, due = ? WHERE id = ?", (tx.now, letter_id))
    tx.posted = True
    return True
