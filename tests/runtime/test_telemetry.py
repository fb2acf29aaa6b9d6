"""Spans and metrics, as a real OTLP receiver gets them."""

import gzip
import os
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.context import Context
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind
from prometheus_client.parser import text_string_to_metric_families

from onceward.runtime.telemetry.light_tracer import LightTracer
from onceward.server.http import metrics
from support.wire import StdioClient, until
from support.world import GATEWAY, LOOKED_UP, A, B

pytestmark = pytest.mark.drivers("sqlite")
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01", "baggage": "user=ada"}
DECOMPRESS = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(body := self.rfile.read(int(self.headers["content-length"])))
            body = DECOMPRESS[self.headers["content-encoding"]](body)
            if self.path.endswith("/traces"):
                server.requests.append((self.path, self.headers))
                if server.refusals:
                    self.send_error(server.refusals.pop())
                    return
                for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                    server.origins.append((attributes(resource.resource), resource.scope_spans[0].scope.name))
                    server.spans += [span for scope in resource.scope_spans for span in scope.spans]
            else:
                for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                    server.metrics |= {it.name: it for scope in resource.scope_metrics for it in scope.metrics}
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.spans, server.metrics = [], [], {}
        server.requests, server.origins, server.refusals = [], [], []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        server.env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "20"}
        server.named = lambda name: [span for span in server.spans if span.name == name]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


async def test_one_trace_follows_a_step_across_a_restart_and_holds_no_argument(world, collector):
    client = await world.serve(LOOKED_UP, env=collector.env)
    world.desk.next_write("apply")
    client.spawn(client.call("create_ticket", A, meta=PARENT))
    await world.effects(1)
    await client.kill()
    client = await world.serve(LOOKED_UP, env=collector.env)
    (reconciled,) = await until(lambda: collector.named("reconciled"))
    step = await world.step()
    assert {"reconciliation_started", "verification_result"} < {it.name for it in collector.spans}
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    assert attributes(reconciled).items() >= {"onceward.step.key": step.key, "onceward.step.attempts": 1}.items()
    passed = world.desk.writes[0]["_meta"]
    assert (passed["traceparent"].split("-")[1], passed["baggage"]) == (TRACE, "user=ada")

    world.desk.next_write(("rpc", -32602, f"Input validation error: {B['title']}"))
    await client.call("create_ticket", B, key="b")
    client.process.stdin.close()
    await client.process.wait()
    sent, served = sorted(collector.named("tools/call create_ticket"), key=lambda span: -span.kind)
    assert sent.parent_span_id == served.span_id
    assert sent.span_id.hex() == world.desk.writes[1]["_meta"]["traceparent"].split("-")[2]
    assert attributes(sent)["error.type"] == "validation_failure"
    assert attributes(served).items() >= {"mcp.method.name": "tools/call", "error.type": "tool_error"}.items()
    assert {"mcp.server.operation.duration", "onceward.steps.unresolved.oldest_age"} <= collector.metrics.keys()
    assert not any(it["title"].encode() in body for body in collector.bodies for it in (A, B))


async def test_on_trace_export_redacts_and_exports_nothing_that_it_failed_to(world, collector):
    (world.folder / "redact.py").write_text(
        "from onceward import Span\n"
        "def on_trace_export(span):\n"
        "    assert 'onceward.step.code' not in span.attributes\n"
        "    return Span(span.name, {k: v for k, v in span.attributes.items() if 'caller_key' not in k})\n"
    )
    client = await world.serve(hooks="redact:on_trace_export", env=collector.env)
    await client.call("create_ticket", A, key="order-of-ada")
    client.process.stdin.close()
    await client.process.wait()
    assert attributes(collector.named("tool_execution")[0])["onceward.step.outcome"] == "success"
    assert attributes(collector.named("redacted")[0]) == {}
    assert not any(b"order-of-ada" in body for body in collector.bodies)


async def test_a_decision_in_the_terminal_is_a_span_of_its_steps_trace(world, collector, monkeypatch):
    contract = {"approval": "required", "redact": ["title"]}
    step = (await (await world.open(contract)).create(key=f"for {A['title']}", _meta=PARENT)).step["id"]
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"])
    await world.cli("approve", step, "--yes", "--config", world.config_file(contract))
    (span,) = collector.named("approval_granted")
    assert (span.trace_id.hex(), attributes(span)["onceward.step.caller_key"]) == (TRACE, "for [redacted]")


async def test_a_plain_write_has_three_spans_and_all_of_its_events_are_counted(world, collector):
    client = await world.serve(env=collector.env)
    await client.call("create_ticket", A)
    client.process.stdin.close()
    await client.process.wait()
    assert sorted(span.name for span in collector.spans) == ["tool_execution", *["tools/call create_ticket"] * 2]
    assert [point.as_int for point in collector.metrics["onceward.events"].sum.data_points] == [1, 1, 1]


async def spans_of_calls(world, collector, variables, *calls):
    """Run a proxy for these calls, given as arguments and `_meta`, and return its spans in the order of their start."""
    collector.spans = []
    client = await world.serve(env=collector.env | variables)
    for arguments, meta in calls:
        await client.call("create_ticket", arguments, meta=meta)
    client.process.stdin.close()
    await client.process.wait()
    return sorted(collector.spans, key=lambda span: span.start_time_unix_nano)


async def test_the_light_tracer_exports_what_the_sdk_does(world, collector):
    def comparable(spans):
        own_ids = [span.span_id for span in spans]
        for span in spans:
            assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
            parent = own_ids.index(span.parent_span_id) if span.parent_span_id in own_ids else span.parent_span_id
            values = attributes(span)
            assert values.pop("onceward.step.key").startswith(values.pop("onceward.step.id"))
            typed_values = {name: (type(value), value) for name, value in values.items()}
            place = (span.trace_id.hex() == TRACE, parent, span.trace_state, span.flags)
            yield span.name, span.kind, span.status.code, place, typed_values

    exports = []
    # A limit, even one that changes nothing, selects the SDK.
    for number, variables in enumerate([{}, {"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "128"}]):
        world.desk.next_write(("rpc", -32602, "Input validation error"))
        calls = [({"title": f"refused {number}"}, None), ((A, B)[number], PARENT | {"tracestate": "a=b,c=d"})]
        spans = await spans_of_calls(world, collector, variables | {"OTEL_RESOURCE_ATTRIBUTES": "team=ops"}, *calls)
        resource, scope = collector.origins[-1]
        resource.pop("service.instance.id", None)
        flags = [write["_meta"]["traceparent"][-2:] for write in world.desk.writes[-2:]]
        exports.append((list(comparable(spans)), resource, scope, flags))
    assert exports[0] == exports[1]
    assert len(spans) >= 6
    assert resource.items() >= {"team": "ops", "service.name": "onceward"}.items()


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
async def test_the_exporters_variables_are_obeyed_and_a_busy_collector_is_tried_again(world, collector, compression):
    collector.refusals.append(503)
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/own/traces",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20general",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS": "authorization=Bearer%20traces",
        "OTEL_EXPORTER_OTLP_COMPRESSION": compression,
    }
    assert len(await spans_of_calls(world, collector, variables, (A, None))) == 3
    seen = {(path, headers["authorization"], headers["content-encoding"]) for path, headers in collector.requests}
    assert seen == {("/own/traces", "Bearer traces", compression)}


async def test_the_sampler_and_the_limits_are_obeyed(world, collector):
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_always_off"}
    spans = await spans_of_calls(world, collector, sampler, (A, None), (B, PARENT))
    assert [span.trace_id.hex() for span in spans] == [TRACE] * 3
    assert [int(write["_meta"]["traceparent"][-2:], 16) & 1 for write in world.desk.writes] == [0, 1]
    spans = await spans_of_calls(world, collector, {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "4"}, ({"title": "c"}, None))
    assert attributes(spans[0])["gen_ai.tool.name"] == "crea"


async def test_a_value_that_otlp_cannot_hold_costs_only_its_own_attribute(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"])
    tracer = LightTracer(TracerProvider(shutdown_on_exit=False))
    span = tracer.start_span("odd \ud800", Context(), SpanKind.SERVER)
    span.set_attributes({"surrogate": "\ud800", "huge": 2**70, "flag": True, "count": 1, "share": 0.5})
    span.end()
    tracer.force_flush()
    await until(lambda: collector.spans)
    assert repr(attributes(collector.named("odd ?")[0])) == repr({"flag": True, "count": 1, "share": 0.5})


OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider(resource=Resource({"service.name": "host"}))
provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter(headers={"exported-by": "host"})))
trace.set_tracer_provider(provider)
import onceward.__main__
"""


async def test_a_programs_own_provider_gets_the_spans(world, collector):
    async with StdioClient([sys.executable, "-c", OWN_PROVIDER, *world.command()[3:]], env=collector.env) as client:
        await client.call("create_ticket", A)
        await until(lambda: len(collector.spans) == 3)
    assert {headers["exported-by"] for _, headers in collector.requests} == {"host"}
    assert collector.origins[0] == ({"service.name": "host"}, "onceward")


async def test_with_no_exporter_the_callers_trace_passes_through_and_is_kept(world):
    agent = await world.open()
    await agent.create(_meta=PARENT)
    assert world.desk.writes[0]["_meta"].items() >= PARENT.items()
    assert TRACE in await world.cli("show", (await world.step()).id)


async def test_the_prometheus_page_gives_a_tenants_figures(world):
    agent = await world.open()
    await agent.create(A)
    world.desk.next_write(GATEWAY)
    await agent.create(B)
    await world.skip(300)

    async def figures(tenant):
        text = (await metrics.page(agent.proxy.engine.services, tenant)).decode()
        return {it.name: it.value for family in text_string_to_metric_families(text) for it in family.samples}

    own, other = await figures("local"), await figures("globex")
    assert (own["onceward_confirmed_total"], own["onceward_unresolved"], own["onceward_server_up"]) == (1, 1, 1)
    assert 300 <= own["onceward_oldest_unresolved_seconds"] < 400
    assert other["onceward_confirmed_total"] == other["onceward_unresolved"] == 0


async def test_an_observed_call_has_a_span_and_is_sent_without_its_context(collector, world):
    """The collector comes first so that it outlives the proxy, which exports once more as it ends."""
    client = await world.serve(observe=True, env=collector.env)
    await client.call("create_ticket", A)
    await client.call("create_ticket", B, meta=PARENT)
    await until(lambda: len(collector.named("tools/call create_ticket")) == 2)
    assert [write.get("_meta") for write in world.desk.writes] == [None, PARENT]
