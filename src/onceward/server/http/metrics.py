"""The Prometheus page. All but `onceward_server_up` come from the ledger, so every replica gives the same figures."""

from collections.abc import Iterable
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from onceward.policy.step import Inbox
from onceward.reports import inboxes, outbox_view, stats
from onceward.runtime.services import Services
from onceward.store.tables import tallies
from onceward.store.tx import Tx

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_COUNTER_DESCRIPTIONS = {
    "confirmed": "Steps that took effect.",
    "failed": "Steps that ended with no effect.",
    "doubted": "Times that a step's effect became unknown.",
    "duplicates": "Duplicates found at a downstream.",
    "repeats_stopped": "Calls that repeated a write and were not run.",
}


class _Snapshot(Collector):
    """Hands the Prometheus library figures that have already been read."""

    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def page(services: Services, tenant: str | None) -> bytes:
    """Return the page for one tenant or, with None, for all of them."""
    families = await services.store.read(_from_ledger, tenant)
    up = GaugeMetricFamily("onceward_server_up", "Whether this process can reach the server.", labels=["server"])
    for name, server in services.catalog.of(tenant or services.config.tenant).servers.items():
        up.add_metric([name], int(server.problem is None))
    registry = CollectorRegistry()
    registry.register(_Snapshot([*families, up]))
    return generate_latest(registry)


def _from_ledger(tx: Tx, tenant: str | None) -> list[Metric]:
    totals = tallies.totals(tx, tenant)
    sizes = inboxes.sizes(tx, tenant)
    doubts, oldest = stats.unresolved(tx, tenant)
    settled = CounterMetricFamily("onceward_settled", "Doubts that were settled.", labels=["by"])
    for who in ("proxy", "agent", "person"):
        settled.add_metric([who], totals[f"settled_by_{who}"])
    queue = GaugeMetricFamily("onceward_queue", "Steps in the queue, by what they wait for.", labels=["queue"])
    for name in get_args(Inbox):
        queue.add_metric([name], sizes[name])
    return [
        *(
            CounterMetricFamily(f"onceward_{name}", description, totals[name])
            for name, description in _COUNTER_DESCRIPTIONS.items()
        ),
        settled,
        queue,
        GaugeMetricFamily("onceward_unresolved", "Steps whose effect is in doubt.", doubts.total()),
        GaugeMetricFamily("onceward_oldest_unresolved_seconds", "The age of the oldest of them.", oldest or 0),
        GaugeMetricFamily("onceward_dead_letters", "Outbox rows given up on.", outbox_view.count(tx, "dead", tenant)),
    ]
