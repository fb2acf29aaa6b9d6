"""The table `ow_tool_totals`: how many of each tool's steps have ended, and how long they took.

It has a few rows for each tool and tenant, however many steps there have been. They outlast the steps that they count.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from typing import NamedTuple

from onceward.policy.step import Step
from onceward.store.sql import for_tenant
from onceward.store.tx import Tx

BUCKET_LIMITS = (0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0, float("inf"))
"""The most seconds that a step in each bucket took. Rows store a position in this, so it is part of the format."""
NEVER_SENT = -1
"""The bucket of the steps that ended without being sent."""


class Total(NamedTuple):
    server: str
    tool: str
    state: str
    bucket: int
    steps: int
    seconds: float
    """The sum over those steps, from each one's first send to its end."""


def count_ending(tx: Tx, step: Step) -> None:
    """Count a step that has just been confirmed, or has just failed."""
    seconds, bucket = 0.0, NEVER_SENT
    if step.first_sent is not None and step.ever_sent:
        seconds = max(tx.now - step.first_sent, 0)
        bucket = bisect_left(BUCKET_LIMITS, seconds)
    row = step.tenant, step.server, step.tool, step.state, bucket
    unsaved = tx.buffer(_Unsaved)
    unsaved.steps[row] += 1
    unsaved.seconds[row] += seconds


class _Unsaved:
    """What a batch of transactions has counted, so that each row is written once."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self.steps: Counter[tuple[object, ...]] = Counter()
        self.seconds: defaultdict[tuple[object, ...], float] = defaultdict(float)

    def flush(self) -> None:
        query = (
            "INSERT INTO ow_tool_totals (tenant, server, tool, state, bucket, steps, seconds) VALUES (?,?,?,?,?,?,?) "
            "ON CONFLICT (tenant, server, tool, state, bucket) DO UPDATE SET "
            "steps = ow_tool_totals.steps + excluded.steps, seconds = ow_tool_totals.seconds + excluded.seconds"
        )
        for row, steps in self.steps.items():
            self._tx.execute(query, (*row, steps, self.seconds[row]))


def read(tx: Tx, tenant: str | None) -> list[Total]:
    """Return the totals of one tenant or, with None, their sums over all tenants."""
    scope = for_tenant(tenant)
    query = (
        "SELECT server, tool, state, bucket, CAST(SUM(steps) AS BIGINT), SUM(seconds) "
        f"FROM ow_tool_totals WHERE {scope.sql} GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4"
    )
    return [Total(*row) for row in tx.execute(query, scope.parameters).fetchall()]
