"""The Prometheus page. Its figures come from the ledger, so every replica gives the same ones."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from onceward.policy.step import Inbox
from onceward.reports import search, stats
from onceward.runtime.services import Services
from onceward.store.tx import Tx

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_TALLIES = {
    "confirmed": "Steps that took effect.",
    "failed": "Steps that ended with no effect.",
    "doubted": "Times that a step's effect became unknown.",
    "duplicates": "Duplicates found at a downstream.",
    "repeats_stopped": "Calls that repeated a write and were not run.",
}


class _Page(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def page(services: Services, tenant: str | None) -> bytes:
    """The figures of one tenant, or with None of all."""
    families = await services.store.read(_from_ledger, tenant)
    up = GaugeMetricFamily("onceward_server_up", "Whether this process can reach the server.", labels=["server"])
    for name, server in services.catalog.of(tenant or services.config.tenant).servers.items():
        up.add_metric([name], int(server.problem is None))
    registry = CollectorRegistry()
    registry.register(_Page([*families, up]))
    return generate_latest(registry)


def _from_ledger(tx: Tx, tenant: str | None) -> list[Metric]:
    scope, within = search.scoped(tenant)
    rows = tx.execute(f"SELECT name, SUM(amount) FROM ow_tallies WHERE {scope} GROUP BY name", within).fetchall()
    totals, sizes = Counter({name: int(amount) for name, amount in rows}), search.queue_sizes(tx, tenant)
    doubts, oldest = stats.unresolved(tx, tenant)
    settled = CounterMetricFamily("onceward_settled", "Doubts that were settled.", labels=["by"])
    for who in ("proxy", "agent", "person"):
        settled.add_metric([who], totals[f"settled_by_{who}"])
    queue = GaugeMetricFamily("onceward_queue", "Steps in the queue, by what they wait for.", labels=["queue"])
    for name in get_args(Inbox):
        queue.add_metric([name], sizes[name])
    return [
        *(CounterMetricFamily(f"onceward_{name}", about, totals[name]) for name, about in _TALLIES.items()),
        settled,
        queue,
        GaugeMetricFamily("onceward_unresolved", "Steps whose effect is in doubt.", doubts.total()),
        GaugeMetricFamily("onceward_oldest_unresolved_seconds", "The age of the oldest of them.", oldest or 0),
        GaugeMetricFamily("onceward_dead_letters", "Outbox rows given up on.", search.letter_count(tx, "dead", tenant)),
    ]
