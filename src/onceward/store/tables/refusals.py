"""The table `ow_refusals`: the calls that were turned away, which have no step to record them.

An agent that loops must not fill the disk. So the same refusal in the same hour only raises its row's count, and once a
caller has had its share of an hour's rows, its further refusals are only counted, by tool and code.
"""

from typing import NamedTuple

from onceward.common.values import Json, encode, fingerprint, object_or_empty
from onceward.store.sql import Condition, all_of, for_tenant
from onceward.store.tx import HOUR, Tx

MAX_PER_PRINCIPAL = 200
"""The most refusals of one principal that are recorded in full in an hour."""
MAX_PER_CALLER = 20
"""How many of those one end user or conversation may have on one tool, so that its loop leaves room for others."""


class RefusedCall(NamedTuple):
    """Its text is already fit to show, and of bounded length."""

    namespace: str
    server: str | None
    """None for a built-in tool."""
    tool: str
    tenant: str
    principal: str
    code: str
    end_user: str | None = None
    conversation: str | None = None
    run: str | None = None
    reason: str | None = None
    """None in a row that only counts."""
    arguments: object = None

    def without_details(self) -> "RefusedCall":
        return RefusedCall(self.namespace, self.server, self.tool, self.tenant, self.principal, self.code)


def record(tx: Tx, call: RefusedCall) -> RefusedCall | None:
    """Record a refusal. Return what its new row says, or None if it only raised a count."""
    hour = int(tx.now // HOUR)
    if _count_again(tx, hour, call):
        return None
    principal = fingerprint(hour, call.namespace, call.tenant, call.principal)
    caller = fingerprint(call.end_user, call.conversation, call.server, call.tool)
    query = "SELECT COUNT(*), COUNT(CASE WHEN caller = ? THEN 1 END) FROM ow_refusals WHERE principal_hour = ?"
    of_principal, of_caller = tx.execute(query, (caller, principal)).fetchone()
    if of_principal >= MAX_PER_PRINCIPAL or of_caller >= MAX_PER_CALLER:
        call = call.without_details()
        if _count_again(tx, hour, call):
            return None
    tx.execute(
        "INSERT INTO ow_refusals (name, principal_hour, caller, namespace, tenant, created, latest, body) "
        "VALUES (?,?,?,?,?,?,?,?)",
        (
            fingerprint(hour, call),
            principal,
            caller,
            call.namespace,
            call.tenant,
            tx.now,
            tx.now,
            encode(call._asdict()),
        ),
    )
    return call


def _count_again(tx: Tx, hour: int, call: RefusedCall) -> bool:
    """Raise the count of this hour's row for the same refusal, and return whether there is one."""
    query = "UPDATE ow_refusals SET times = times + 1, latest = ? WHERE name = ?"
    return bool(tx.execute(query, (tx.now, fingerprint(hour, call))).rowcount)


class RefusalRow(NamedTuple):
    seq: int
    created: float
    latest: float
    times: int
    call: Json
    """The fields of its `RefusedCall`."""


def page(tx: Tx, after: int, tenant: str | None, since: float, limit: int) -> list[RefusalRow]:
    """Return the oldest rows after a `seq`, among those that have counted a refusal since a time."""
    where = all_of(Condition("seq > ? AND latest >= ?", (after, since)), for_tenant(tenant))
    query = f"SELECT seq, created, latest, times, body FROM ow_refusals WHERE {where.sql} ORDER BY seq LIMIT ?"
    rows = tx.execute(query, (*where.parameters, limit)).fetchall()
    return [
        RefusalRow(seq, created, latest, times, object_or_empty(body)) for seq, created, latest, times, body in rows
    ]
