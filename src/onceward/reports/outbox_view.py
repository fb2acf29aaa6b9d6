"""The messages in the outbox, as operators see them."""

from onceward.common.values import Json, visible
from onceward.policy.redaction import hide_secrets
from onceward.reports.operator_text import counted
from onceward.store import redaction
from onceward.store.tables import outbox, steps, targets
from onceward.store.tables.outbox import OutboxMessage
from onceward.store.tables.steps.schedule import OVERDUE
from onceward.store.tx import Tx


def requeued(count: int) -> str:
    """Say what follows from a retry. It promises no delivery, since no running proxy may have the destination."""
    return f"Queued {counted(count, 'message')} again, for any running proxy that has the destination."


def latest(tx: Tx, state: str, tenant: str | None, limit: int, skip: int = 0) -> list[Json]:
    """Describe the newest messages that are `pending`, `delivered` or `dead`."""
    return [_record(tx, message, tenant) for message in outbox.latest_in_state(tx, state, tenant, limit, skip)]


def count(tx: Tx, state: str, tenant: str | None) -> int:
    return outbox.count_in_state(tx, state, tenant)


def newest_dead(tx: Tx, tenant: str | None) -> int:
    """Return the number of the newest message that was given up on, or 0. It bounds a request to retry them all."""
    return max((message.seq for message in outbox.latest_in_state(tx, "dead", tenant, 1, 0)), default=0)


def count_overdue(tx: Tx, tenant: str | None) -> int:
    """Count the messages that have been due for so long that no running proxy can be able to deliver them."""
    return outbox.count_due_before(tx, tx.now - OVERDUE, tenant)


def _record(tx: Tx, message: OutboxMessage, tenant: str | None) -> Json:
    """Describe a message without its body, because the arguments in a call's body are not redacted."""
    return {
        "id": message.id,
        "kind": message.kind,
        "state": message.state,
        "tenant": message.tenant,
        "step": message.step,
        "attempts": message.attempts,
        "error": _redacted_error(tx, message),
        "held_up": _why_held_up(tx, message, tenant),
        "created": message.created,
        "due": message.due,
        "what": _summary(message),
    }


def _why_held_up(tx: Tx, message: OutboxMessage, tenant: str | None) -> str | None:
    """Say why no running proxy can take a pending call, or return None if one can."""
    if message.kind != "call" or message.state != "pending":
        return None
    server = outbox.body_of(message)["server"]
    name = visible(server, 64)
    known = targets.routes_by_namespace(tx, server)
    if message.address.endswith(f"/{server}"):
        namespace = message.address.removesuffix(f"/{server}")
        if message.address == outbox.default_address(server):
            namespace = targets.default_namespace(tx, server)
        if known and namespace not in known:
            advice = f"no proxy has {name} in the call's namespace; enqueue it with the one that you mean"
            others = ", ".join(visible(other, 200) for other in list(known)[:3])
            # Those may be other tenants' projects, so only a view of all tenants names them.
            return advice if tenant else f"{advice}: {others}"
        routes = known.get(namespace, [])
    else:
        # An undo or a follow-up may be addressed to one route, and not to a server's name.
        routes = [message.address]
    serving = [served for route in routes for served in targets.serving(tx, route)]
    if not serving:
        return f"no running proxy has its server {name}"
    return None if any(served.is_up for served in serving) else f"its server {name} is down"


def _redacted_error(tx: Tx, message: OutboxMessage) -> str | None:
    """An error may quote the arguments of the step that the message is about."""
    step = steps.get(tx, message.step) if message.error and message.step else None
    redact = redaction.redactor(tx, step) if step else hide_secrets
    error: str | None = redact(message.error)
    return error


def _summary(message: OutboxMessage) -> str:
    body = outbox.body_of(message)
    if message.kind == "webhook":
        _, _, webhook_name = message.address.rpartition("#")
        return f"{body['type']} to {webhook_name}"
    return f"{body['server']}/{body['tool']}"
