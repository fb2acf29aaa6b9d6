"""The steps that wait for someone. Users see all the inboxes together as "the queue"."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from onceward.common.values import visible
from onceward.policy.step import Inbox, Step
from onceward.reports.search import redacted
from onceward.store.tables.steps import backlog, counts, neighbours
from onceward.store.tx import Tx

# The inboxes whose steps stay there until a person acts.
FOR_A_PERSON: tuple[Inbox, ...] = ("person", "duplicate", "approval")
# `queue` names one inbox, and each of the others one value that a step must have.
FILTERS = ("queue", *backlog.FILTERS)

Filters = Mapping[str, str]


def oldest(
    tx: Tx, inboxes: Sequence[Inbox], tenant: str | None, limit: int, after: int = 0, filters: Filters | None = None
) -> list[Step]:
    """Return the oldest steps in these inboxes, redacted. To get the next page, pass the last `seq` as `after`."""
    return redacted(tx, oldest_unredacted(tx, inboxes, tenant, limit, after, filters or {}))


def oldest_unredacted(
    tx: Tx, inboxes: Sequence[Inbox], tenant: str | None, limit: int, after: int, filters: Filters
) -> list[Step]:
    """Like `oldest`, but without reading the steps' arguments. What it returns is not fit to show."""
    # A database would refuse some control characters in a parameter.
    values = {name: visible(value) for name, value in filters.items() if name != "queue"}
    wanted = [inbox for inbox in inboxes if filters.get("queue", inbox) == inbox]
    found = [step for inbox in wanted for step in backlog.oldest(tx, inbox, values, tenant, limit, after)]
    found.sort(key=lambda step: step.seq)
    return found[:limit]


def identical(tx: Tx, steps: Iterable[Step]) -> dict[str, list[Step]]:
    """Return the steps that make the very same write, by the id of each of these that awaits approval.

    This reads no arguments, so it suits a long list.
    """
    return neighbours.same_writes(tx, [step for step in steps if step.state == "planned"])


def sizes(tx: Tx, tenant: str | None) -> Counter[str]:
    return counts.by_inbox(tx, tenant)


def waiting_for_a_person(inbox_sizes: Counter[str]) -> int:
    return sum(inbox_sizes[inbox] for inbox in FOR_A_PERSON)


def filter_counts(tx: Tx, inboxes: Sequence[Inbox], tenant: str | None, filters: Filters) -> dict[str, Counter[str]]:
    """For each filter, count the steps that each of its values would show, with the other filters as they are."""
    found: dict[str, Counter[str]] = {name: Counter() for name in FILTERS}
    for group in backlog.groups(tx, inboxes, tenant):
        unmet = {name for name, value in filters.items() if group.values[name] != value}
        for name in FILTERS:
            if unmet <= {name}:
                found[name][group.values[name]] += group.size
    return found
