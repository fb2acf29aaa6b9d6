"""The figures that say how well writes are going. `policy/figures.py` defines them.

Those of a period come from the hourly tallies, which are kept after their steps have been pruned. What is unresolved
or waiting now is counted from the steps themselves.
"""

from collections import Counter
from typing import NamedTuple, get_args

from onceward.common.values import Json
from onceward.policy.figures import FIGURES
from onceward.policy.step import WouldHave
from onceward.reports import suggestions
from onceward.store.tables import outbox, tallies
from onceward.store.tables.steps import counts
from onceward.store.tx import HOUR, Tx


class Unresolved(NamedTuple):
    by_inbox: Counter[str]
    """How many steps are in doubt in each inbox. Those that a person took out of the queue count as `stopped`."""
    oldest_age: float | None
    """In seconds, or None if no step is in doubt."""


def unresolved(tx: Tx, tenant: str | None) -> Unresolved:
    groups = counts.doubts_by_inbox(tx, tenant)
    by_inbox = Counter[str]({group.inbox or "stopped": group.steps for group in groups})
    oldest_age = max((tx.now - group.oldest_created for group in groups), default=None)
    return Unresolved(by_inbox, oldest_age)


def period_start(now: float, days: int) -> int:
    """Return when the latest `days` began. Tallies are hourly, so the present hour counts as a whole one."""
    return (int(now // HOUR) + 1 - days * 24) * HOUR


def totals_since(tx: Tx, tenant: str | None, since: int) -> Counter[str]:
    totals: Counter[str] = Counter()
    for _, name, writes in tallies.by_hour(tx, tenant, since // HOUR):
        totals[name] += writes
    return totals


def repeats_stopped(totals: Counter[str]) -> int:
    """The first release's name for `duplicates_prevented`. What that release counted is still kept under it."""
    return totals["duplicates_prevented"] + totals["repeats_stopped"]


def turned_away_by_server(totals: Counter[str]) -> Counter[str]:
    prefix = tallies.TURNED_AWAY
    return Counter({name.removeprefix(prefix): calls for name, calls in totals.items() if name.startswith(prefix)})


class Interval(NamedTuple):
    start: int
    end: int
    totals: Counter[str]


def intervals(tx: Tx, tenant: str | None, since: int, hours: int) -> list[Interval]:
    """Divide the time from `since` until now into intervals, oldest first.

    Each ends at a multiple of `hours`, so the first may be shorter than the others.
    """
    length = hours * HOUR
    by_number = {
        number: Interval(max(number * length, since), (number + 1) * length, Counter())
        for number in range(since // length, int(tx.now // length) + 1)
    }
    for hour, name, writes in tallies.by_hour(tx, tenant, since // HOUR):
        if interval := by_number.get(hour // hours):
            interval.totals[name] += writes
    return list(by_number.values())


def summary(tx: Tx, tenant: str | None, days: int) -> Json:
    """Return the figures for the latest `days`, in the form that `onceward stats --json` prints."""
    since = period_start(tx.now, days)
    totals = totals_since(tx, tenant, since)
    doubts, oldest_age = unresolved(tx, tenant)

    recovered = totals["recovered_by_proxy"] + totals["recovered_by_agent"]
    # A write that the proxy or its caller may still recover counts neither way.
    decided = recovered + totals["needed_a_person"] + totals["not_recovered"]
    return {
        "recovered_share": recovered / decided if decided else None,
        "duplicates": totals["duplicates"],
        "unresolved": doubts.total(),
        "days": days,
        "since": since,
        **{figure: totals[figure] for figure in FIGURES if not figure.startswith("would_have_")},
        "would_have": {name: totals[f"would_have_{name}"] for name in get_args(WouldHave)},
        "repeats_stopped": repeats_stopped(totals),
        "turned_away": turned_away_by_server(totals).total(),
        "unresolved_by_queue": dict(doubts),
        "oldest_unresolved_seconds": oldest_age,
        "awaiting_approval": counts.by_inbox(tx, tenant)["approval"],
        "dead_letters": outbox.count_in_state(tx, "dead", tenant),
        "suggestions": [suggestion._asdict() for suggestion in suggestions.for_period(tx, tenant, since, totals)],
    }
