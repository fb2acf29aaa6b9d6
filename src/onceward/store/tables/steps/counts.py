"""The queries that count and summarise steps for operators. A `tenant` of None means all tenants.

Each reads either a partial index that holds no finished step, or only the latest steps.
"""

from collections import Counter
from typing import Literal, NamedTuple

from onceward.policy.step import Inbox
from onceward.store.sql import Condition, all_of, for_tenant
from onceward.store.tx import Tx

# How many of the latest steps count as recent.
RECENT_STEPS = 20_000
_IS_RECENT = Condition(f"seq > (SELECT MAX(seq) FROM ow_steps_v2) - {RECENT_STEPS}", ())


def by_inbox(tx: Tx, tenant: str | None) -> Counter[str]:
    """Count the steps in each inbox."""
    scope = for_tenant(tenant)
    query = f"SELECT inbox, COUNT(*) FROM ow_steps_v2 WHERE inbox IS NOT NULL AND {scope.sql} GROUP BY inbox"
    return Counter(dict(tx.execute(query, scope.parameters).fetchall()))


class Approvals(NamedTuple):
    """The steps of one tool that await approval."""

    server: str
    tool: str
    steps: int
    oldest_asked: float


def approvals_by_tool(tx: Tx, tenant: str | None) -> list[Approvals]:
    where = all_of(Condition("inbox = ?", ("approval",)), for_tenant(tenant))
    query = f"SELECT server, tool, COUNT(*), MIN(changed) FROM ow_steps_v2 WHERE {where.sql} GROUP BY 1, 2"
    return [Approvals(*row) for row in tx.execute(query, where.parameters).fetchall()]


class Doubts(NamedTuple):
    """The steps in one inbox whose effect is in doubt."""

    inbox: Inbox | None
    """None for the steps that a person has taken out of the queue."""
    steps: int
    oldest_created: float


def doubts_by_inbox(tx: Tx, tenant: str | None) -> list[Doubts]:
    scope = for_tenant(tenant)
    query = (
        "SELECT inbox, COUNT(*), MIN(created) FROM ow_steps_v2 "
        f"WHERE doubt IS NOT NULL AND observed = 0 AND {scope.sql} GROUP BY 1"
    )
    return [Doubts(*row) for row in tx.execute(query, scope.parameters).fetchall()]


class ServerActivity(NamedTuple):
    """What the recent steps say about one server."""

    name: str
    steps: int
    answered: float | None
    """When a step that the server's own reply confirmed last changed."""
    unsent: int
    """The number of attempts that never reached the server."""
    doubts: int
    """The number of steps that are still in doubt."""


def recent_by_server(tx: Tx, tenant: str | None) -> list[ServerActivity]:
    where = all_of(_IS_RECENT, for_tenant(tenant))
    query = (
        "SELECT server, COUNT(*), MAX(CASE WHEN confirmed_attempt > 0 THEN changed END), SUM(unsent_attempts), "
        f"COUNT(CASE WHEN observed = 0 THEN doubt END) "
        f"FROM ow_steps_v2 WHERE {where.sql} GROUP BY server ORDER BY server"
    )
    return [ServerActivity(*row) for row in tx.execute(query, where.parameters).fetchall()]


def recent_names(tx: Tx, column: Literal["tool", "server", "tenant"], tenant: str | None) -> list[tuple[str, str]]:
    """Return each distinct pair of a server and a value of `column` among the recent steps."""
    where = all_of(_IS_RECENT, for_tenant(tenant))
    return tx.execute(
        f"SELECT DISTINCT server, {column} FROM ow_steps_v2 WHERE {where.sql}", where.parameters
    ).fetchall()
