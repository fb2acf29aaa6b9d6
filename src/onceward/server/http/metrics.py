"""The Prometheus page. All but `onceward_server_up` come from the ledger, so every replica gives the same figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from onceward.policy.figures import FIGURES
from onceward.policy.step import Inbox
from onceward.reports import inboxes, outbox_view, server_view, stats
from onceward.runtime.services import Services
from onceward.store.tables import tallies, tool_totals
from onceward.store.tables.steps import counts
from onceward.store.tx import Tx

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# A counter must never fall, so these keep counting a write that has left their figure since.
_COUNTER_DESCRIPTIONS = {
    "confirmed": "Writes that took effect.",
    "failed": "Times that a write failed.",
    "doubted": "Writes that have been in doubt.",
    "duplicates": "Writes that took effect more than once.",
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
        # A server that has `tenants` is only a placeholder for the tenants that cannot use it.
        if server.config.tenants is None:
            up.add_metric([name], int(server.problem is None))
    registry = CollectorRegistry()
    registry.register(_Snapshot([*families, up]))
    return generate_latest(registry)


def _from_ledger(tx: Tx, tenant: str | None) -> list[Metric]:
    totals, standing = tallies.totals(tx, tenant)
    by_tool = tool_totals.read(tx, tenant)
    sizes = inboxes.sizes(tx, tenant)
    doubts, oldest = stats.unresolved(tx, tenant)
    settled = CounterMetricFamily("onceward_settled", "Writes that ended after a doubt.", labels=["by"])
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
        CounterMetricFamily(
            "onceward_repeats_stopped",
            "Writes whose repeat was not run. One stays counted if its caller later repeats it on purpose.",
            stats.repeats_stopped(totals),
        ),
        _writes(standing),
        _turned_away(totals),
        _failing(tx, tenant),
        settled,
        queue,
        GaugeMetricFamily("onceward_unresolved", "Steps whose effect is in doubt.", doubts.total()),
        GaugeMetricFamily("onceward_oldest_unresolved_seconds", "The age of the oldest of them.", oldest or 0),
        GaugeMetricFamily("onceward_dead_letters", "Messages given up on.", outbox_view.count(tx, "dead", tenant)),
        _endings(by_tool),
        _latencies(by_tool),
        *_approvals(tx, tenant),
    ]


def _writes(standing: Counter[str]) -> Metric:
    family = GaugeMetricFamily("onceward_writes", "The writes that each figure counts now.", labels=["figure"])
    for figure in FIGURES:
        family.add_metric([figure], standing[figure])
    return family


def _turned_away(totals: Counter[str]) -> Metric:
    family = CounterMetricFamily("onceward_turned_away", "Calls that found their server down.", labels=["server"])
    for server, calls in stats.turned_away_by_server(totals).items():
        family.add_metric([server], calls)
    return family


def _failing(tx: Tx, tenant: str | None) -> Metric:
    failing = GaugeMetricFamily("onceward_server_failing", "Whether its latest writes failed.", labels=["server"])
    for server in server_view.health(tx, tenant):
        failing.add_metric([server.name], int(server.is_failing))
    return failing


def _endings(totals: list[tool_totals.Total]) -> Metric:
    ended: Counter[tuple[str, str, str]] = Counter()
    for total in totals:
        ended[total.server, total.tool, total.state] += total.steps
    family = CounterMetricFamily("onceward_steps", "Steps that have ended.", labels=["server", "tool", "state"])
    for labels, steps in ended.items():
        family.add_metric(labels, steps)
    return family


def _latencies(totals: list[tool_totals.Total]) -> Metric:
    sent_by_tool = defaultdict(list)
    for total in totals:
        if total.bucket != tool_totals.NEVER_SENT:
            sent_by_tool[total.server, total.tool].append(total)
    description = "The time from a step's first send to its end."
    family = HistogramMetricFamily("onceward_write_seconds", description, labels=["server", "tool"])
    limits = [floatToGoString(limit) for limit in tool_totals.BUCKET_LIMITS]  # type: ignore[no-untyped-call]
    for labels, sent in sent_by_tool.items():
        steps_by_bucket = [0] * len(limits)
        for total in sent:
            steps_by_bucket[total.bucket] += total.steps
        # Each of Prometheus's buckets includes the ones below it.
        buckets = list(zip(limits, accumulate(steps_by_bucket), strict=True))
        family.add_metric(labels, buckets, sum(total.seconds for total in sent))
    return family


def _approvals(tx: Tx, tenant: str | None) -> list[Metric]:
    labels = ["server", "tool"]
    waiting = GaugeMetricFamily("onceward_awaiting_approval", "Steps that await approval.", labels=labels)
    oldest = GaugeMetricFamily("onceward_oldest_approval_seconds", "How long the oldest has waited.", labels=labels)
    for group in counts.approvals_by_tool(tx, tenant):
        waiting.add_metric([group.server, group.tool], group.steps)
        oldest.add_metric([group.server, group.tool], max(tx.now - group.oldest_asked, 0))
    return [waiting, oldest]
