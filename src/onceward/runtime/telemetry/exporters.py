"""Setting up telemetry, if anything is there to receive it. Otherwise OpenTelemetry is never imported."""

import asyncio
import importlib.util
import logging
import os
import re
import sys
import threading
from typing import TYPE_CHECKING, cast

from onceward.runtime.hooks import Hooks
from onceward.runtime.tasks import Background
from onceward.store.store import Store

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

    from onceward.runtime.telemetry.spans import Telemetry, Tracer

log = logging.getLogger(__name__)

# How long a shutdown waits for each provider to export what it has left.
FLUSH_MS = 3000
# The variables that only the SDK's own tracer and exporter obey: limits on a span, and the SDK's extensions.
_NEEDS_SDK = re.compile(r"OTEL_(\w*ATTRIBUTE\w*_LIMIT|PYTHON_\w+)")


def start(store: Store, background: Background, hooks: Hooks) -> "Telemetry | None":
    """Use the providers that the host program has set up, or else make those that the `OTEL_*` variables describe."""
    has_provider = _has_provider()
    if not has_provider and not _set_up_from_environment():
        return None
    from onceward.runtime.telemetry.spans import Telemetry

    return Telemetry(store, background, hooks, _tracer(hooks, provider_is_ours=not has_provider))


def _tracer(hooks: Hooks, *, provider_is_ours: bool) -> "Tracer":
    """Choose the light tracer wherever it exports the same as the provider's would."""
    from opentelemetry import trace

    from onceward.runtime.telemetry.spans import SCOPE

    # A hook may give a span attributes of any type.
    needs_sdk = hooks["on_trace_export"] or any(map(_NEEDS_SDK.fullmatch, os.environ))
    if needs_sdk or not (provider_is_ours and wanted("TRACES")):
        return trace.get_tracer(SCOPE)
    from onceward.runtime.telemetry.light_tracer import LightTracer

    return LightTracer(cast("TracerProvider", trace.get_tracer_provider()))


async def flush(telemetry: "Telemetry") -> None:
    from opentelemetry import metrics, trace

    providers = (telemetry.tracer, trace.get_tracer_provider(), metrics.get_meter_provider())
    # The SDK ignores its timeout while a collector is down, so its threads must not keep the process alive.
    threads = [
        threading.Thread(target=provider.force_flush, args=(FLUSH_MS,), daemon=True)
        for provider in providers
        if hasattr(provider, "force_flush")
    ]
    for thread in threads:
        thread.start()
    await asyncio.gather(*[asyncio.to_thread(thread.join, FLUSH_MS / 1000) for thread in threads])


def _has_provider() -> bool:
    """Whether a program that embeds the proxy has set up tracing. If it has, it has imported the module already."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def wanted(signal: str) -> bool:
    """Whether the environment asks for `TRACES` or `METRICS` over OTLP, by naming that exporter or an endpoint."""
    exporter = os.environ.get(f"OTEL_{signal}_EXPORTER", "")
    endpoint = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    return "otlp" in exporter or bool(endpoint and not exporter)


def _set_up_from_environment() -> bool:
    """Install the providers that the environment asks for, and say whether there are any."""
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if disabled or not (wanted("TRACES") or wanted("METRICS")):
        return False
    problem = None
    if importlib.util.find_spec("opentelemetry.sdk") is None or not importlib.util.find_spec("opentelemetry.exporter"):
        problem = "exporting needs the `otel` extra"
    elif os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf") != "http/protobuf":
        problem = "only the protocol http/protobuf is supported"
    if problem:
        # The variables may be meant for the server that `wrap` starts, so they are no reason to stop.
        log.warning("OTEL_* variables are set, and Onceward exports nothing: %s", problem)
        return False

    from opentelemetry import metrics, trace
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "onceward"}).merge(OTELResourceDetector().detect())
    if wanted("TRACES"):
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
    if wanted("METRICS"):
        reader = PeriodicExportingMetricReader(OTLPMetricExporter())
        metrics.set_meter_provider(MeterProvider([reader], resource, shutdown_on_exit=False))
    return True
