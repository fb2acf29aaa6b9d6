"""The figures that say how well writes are going.

Totals come from the hourly tallies, which are kept after their steps have been pruned. What is unresolved or waiting
is counted from the steps themselves.
"""

from collections import Counter
from typing import NamedTuple, get_args

from onceward.common.values import Json
from onceward.policy.step import WouldHave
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


def tallies_by_period(tx: Tx, tenant: str | None, hours: int, period_hours: int) -> list[tuple[float, Counter[str]]]:
    """Divide the latest `hours` into periods, and return the start time and the tallies of each, oldest first.

    `hours` must be a multiple of `period_hours`. The last period is the current one, which is not yet over.
    """

    def start_of_period(hour: int) -> int:
        return hour - hour % period_hours

    end_hour = start_of_period(int(tx.now // HOUR)) + period_hours
    start_hour = end_hour - hours
    periods: dict[int, Counter[str]] = {hour: Counter() for hour in range(start_hour, end_hour, period_hours)}
    for hour, name, amount in tallies.by_hour(tx, tenant, start_hour, end_hour):
        periods[start_of_period(hour)][name] += amount
    return [(hour * HOUR, amounts) for hour, amounts in periods.items()]


def summary(tx: Tx, tenant: str | None, days: int) -> Json:
    """Return the figures for the latest `days`, in the form that `onceward stats --json` prints."""
    totals: Counter[str] = Counter()
    for _, amounts in tallies_by_period(tx, tenant, days * 24, period_hours=1):
        totals += amounts
    doubts, oldest_age = unresolved(tx, tenant)

    recovered = totals["settled_by_proxy"] + totals["settled_by_agent"]
    # A doubt that the proxy or the caller may still settle counts neither as recovered nor as needing a person.
    left_to_a_person = doubts.total() - doubts["recovering"] - doubts["agent"]
    needed_a_person = totals["settled_by_person"] + left_to_a_person
    decided = recovered + needed_a_person
    return {
        "recovered_share": recovered / decided if decided else None,
        "duplicates": totals["duplicates"],
        "unresolved": doubts.total(),
        "days": days,
        "recovered_by_proxy": totals["settled_by_proxy"],
        "recovered_by_agent": totals["settled_by_agent"],
        "needed_a_person": needed_a_person,
        "unresolved_by_queue": dict(doubts),
        "oldest_unresolved_seconds": oldest_age,
        "repeats_stopped": totals["repeats_stopped"],
        "observed": totals["observed"],
        "would_have": {name: totals[f"would_have_{name}"] for name in get_args(WouldHave)},
        "confirmed": totals["confirmed"],
        "failed": totals["failed"],
        "awaiting_approval": counts.by_inbox(tx, tenant)["approval"],
        "dead_letters": outbox.count_in_state(tx, "dead", tenant),
    }


def servers(tx: Tx, tenant: str | None) -> list[Json]:
    """Describe each server's recent activity, with the fields of `counts.ServerActivity`."""
    return [activity._asdict() for activity in counts.recent_by_server(tx, tenant)]
