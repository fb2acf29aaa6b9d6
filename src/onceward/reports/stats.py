"""The figures that say how well writes are going. They come from hourly tallies, which outlive pruned steps."""

import difflib
from collections import Counter

from onceward.common.values import Json, shown
from onceward.policy.config.patterns import matches
from onceward.reports import search
from onceward.store.tables.pauses import Pausable
from onceward.store.tx import HOUR, Tx

# How many of the latest steps tell of each server.
RECENT = 20_000
_RECENT = f"seq > (SELECT MAX(seq) FROM ow_steps_v2) - {RECENT}"


def unresolved(tx: Tx, tenant: str | None) -> tuple[Counter[str], float | None]:
    """The steps in doubt by their queue, `stopped` for those in none, and the age of the oldest."""
    scope, within = search.scoped(tenant)
    query = f"SELECT inbox, COUNT(*), MIN(created) FROM ow_steps_v2 WHERE doubt IS NOT NULL AND {scope} GROUP BY 1"
    found = tx.execute(query, within).fetchall()
    oldest = max((tx.now - created for _, _, created in found), default=None)
    return Counter({queue or "stopped": count for queue, count, _ in found}), oldest


def tallies(tx: Tx, tenant: str | None, hours: int, width: int) -> list[tuple[float, Counter[str]]]:
    """The latest `hours`, in periods of `width` hours, each with its start."""
    scope, within = search.scoped(tenant)
    end = (int(tx.now // HOUR) // width + 1) * width
    periods: dict[int, Counter[str]] = {start: Counter() for start in range(end - hours, end, width)}
    query = f"SELECT hour, name, SUM(amount) FROM ow_tallies WHERE hour >= ? AND hour < ? AND {scope} GROUP BY 1, 2"
    for hour, name, amount in tx.execute(query, (end - hours, end, *within)).fetchall():
        periods[hour // width * width][name] += int(amount)
    return [(start * HOUR, counts) for start, counts in periods.items()]


def stats(tx: Tx, tenant: str | None, days: int) -> Json:
    total = sum((counts for _, counts in tallies(tx, tenant, days * 24, 1)), Counter[str]())
    doubts, oldest = unresolved(tx, tenant)
    recovered = total["settled_by_proxy"] + total["settled_by_agent"]
    # A doubt that the proxy or its caller may yet settle counts neither way.
    needed_a_person = total["settled_by_person"] + doubts.total() - doubts["recovering"] - doubts["agent"]
    decided = recovered + needed_a_person
    return {
        "recovered_share": recovered / decided if decided else None,
        "duplicates": total["duplicates"],
        "unresolved": doubts.total(),
        "days": days,
        "recovered_by_proxy": total["settled_by_proxy"],
        "recovered_by_agent": total["settled_by_agent"],
        "needed_a_person": needed_a_person,
        "unresolved_by_queue": dict(doubts),
        "oldest_unresolved_seconds": oldest,
        "repeats_stopped": total["repeats_stopped"],
        "confirmed": total["confirmed"],
        "failed": total["failed"],
        "awaiting_approval": search.queue_sizes(tx, tenant)["approval"],
        "dead_letters": search.letter_count(tx, "dead", tenant),
    }


def servers(tx: Tx, tenant: str | None) -> list[Json]:
    """What the latest steps say of each server."""
    scope, within = search.scoped(tenant)
    query = (
        "SELECT server, COUNT(*), MAX(CASE WHEN confirmed_attempt > 0 THEN changed END), "
        "SUM(unsent_attempts), COUNT(doubt) FROM ow_steps_v2 "
        f"WHERE {_RECENT} AND {scope} GROUP BY server ORDER BY server"
    )
    names = ("name", "steps", "answered", "unsent", "doubts")
    return [dict(zip(names, row, strict=True)) for row in tx.execute(query, within).fetchall()]


def unmatched(tx: Tx, kind: Pausable, name: str, tenant: str | None) -> str | None:
    """A remark on a pause that names nothing seen lately, since a slip would leave the writes going."""
    scope, within = search.scoped(tenant)
    query = f"SELECT DISTINCT server, {kind} FROM ow_steps_v2 WHERE {_RECENT} AND {scope}"
    seen = tx.execute(query, within).fetchall()
    if any(matches(name, server, it) if kind == "tool" else name == it for server, it in seen):
        return None
    near = difflib.get_close_matches(name, [it for _, it in seen], 1)
    hint = f" Did you mean {shown(near[0])}?" if near else ""
    return f"The pause is in force, but no recent step has the {kind} {shown(name, 80)}.{hint}"
