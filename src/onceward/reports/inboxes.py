"""The steps that wait for someone. Users see all the inboxes together as "the queue"."""

from collections import Counter
from collections.abc import Sequence

from onceward.policy.step import Inbox, Step
from onceward.reports.search import redacted
from onceward.store.tables.steps import counts, search
from onceward.store.tx import Tx

# The inboxes whose steps stay there until a person acts.
FOR_A_PERSON: tuple[Inbox, ...] = ("person", "duplicate", "approval")


def oldest(tx: Tx, inboxes: Sequence[Inbox], tenant: str | None, limit: int, after: int = 0) -> list[Step]:
    """Return the oldest steps in these inboxes, redacted. To get the next page, pass the last `seq` as `after`."""
    found = [step for inbox in inboxes for step in search.in_inbox(tx, inbox, tenant, limit, after)]
    found.sort(key=lambda step: step.seq)
    return redacted(tx, found[:limit])


def sizes(tx: Tx, tenant: str | None) -> Counter[str]:
    return counts.by_inbox(tx, tenant)


def waiting_for_a_person(inbox_sizes: Counter[str]) -> int:
    return sum(inbox_sizes[inbox] for inbox in FOR_A_PERSON)
