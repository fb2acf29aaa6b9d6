"""A tracer for Onceward's own spans, at a fraction of the SDK's cost.

The SDK takes as long to make and encode a write's three spans as the write itself takes. Our spans have no links, no
events and only scalar attributes, so they need little of that work. The sampler, the ids, the resource and the batching
are still the SDK's.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from onceward.runtime.telemetry.collector import Collector
from onceward.runtime.telemetry.spans import SCOPE

# The bit of a trace's flags which says that its id is random, by W3C Trace Context.
_RANDOM_TRACE_ID = 0x02
_KINDS = {kind: trace_pb2.Span.SpanKind.Value(f"SPAN_KIND_{kind.name}") for kind in trace.SpanKind}
_LOCAL_PARENT = trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE_PARENT = _LOCAL_PARENT | trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_VALUE_FIELDS = ((bool, "bool_value"), (int, "int_value"), (float, "double_value"), (str, "string_value"))


class LightTracer:
    def __init__(self, provider: TracerProvider) -> None:
        self._sampler = provider.sampler
        self._ids = provider.id_generator
        self._batches = BatchSpanProcessor(_Exporter(provider.resource))
        self.force_flush = self._batches.force_flush

    def start_span(
        self, name: str, context: Context, kind: trace.SpanKind, *, start_time: int | None = None
    ) -> trace.Span:
        parent = trace.get_current_span(context).get_span_context()
        if parent.is_valid:
            trace_id, flags = parent.trace_id, parent.trace_flags & _RANDOM_TRACE_ID
        else:
            trace_id, flags = self._ids.generate_trace_id(), _RANDOM_TRACE_ID
        sampling = self._sampler.should_sample(context, trace_id, name, kind)
        is_sampled = sampling.decision is Decision.RECORD_AND_SAMPLE
        own = trace.SpanContext(
            trace_id,
            self._ids.generate_span_id(),
            is_remote=False,
            trace_flags=trace.TraceFlags(flags | is_sampled),
            trace_state=sampling.trace_state,
        )
        if not is_sampled:
            return trace.NonRecordingSpan(own)
        return _Span(name, own, parent, kind, start_time or time.time_ns(), self._batches.on_end)


class _Span(trace.NonRecordingSpan):
    """Records what `spans.py` sets on a span. The base class ignores everything else."""

    def __init__(
        self,
        name: str,
        context: trace.SpanContext,
        parent: trace.SpanContext,
        kind: trace.SpanKind,
        start_time: int,
        on_end: Callable[[Any], None],
    ) -> None:
        super().__init__(context)
        self.context = context
        self._name = name
        self._parent = parent
        self._kind = kind
        self._start_time = start_time
        self._end_time = start_time
        self._on_end = on_end
        self._attributes: dict[str, Any] = {}
        self._failed = False

    def is_recording(self) -> bool:
        return True

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._attributes.update(attributes)

    def set_status(self, status: trace.Status | trace.StatusCode, description: str | None = None) -> None:
        self._failed = status is trace.StatusCode.ERROR

    def end(self, end_time: int | None = None) -> None:
        self._end_time = end_time or time.time_ns()
        self._on_end(self)

    def add_to(self, scope: trace_pb2.ScopeSpans) -> None:
        encoded = scope.spans.add()
        encoded.MergeFromString(b"".join(starmap(_encoded_attribute, self._attributes.items())))
        encoded.trace_id = self.context.trace_id.to_bytes(16)
        encoded.span_id = self.context.span_id.to_bytes(8)
        encoded.name = self._name.encode(errors="replace").decode()
        encoded.kind = _KINDS[self._kind]
        encoded.start_time_unix_nano = self._start_time
        encoded.end_time_unix_nano = self._end_time
        encoded.flags = _REMOTE_PARENT if self._parent.is_remote else _LOCAL_PARENT
        if self._parent.is_valid:
            encoded.parent_span_id = self._parent.span_id.to_bytes(8)
        if self.context.trace_state:
            encoded.trace_state = self.context.trace_state.to_header()
        if self._failed:
            encoded.status.code = trace_pb2.Status.STATUS_CODE_ERROR


@lru_cache(maxsize=1024, typed=True)
def _encoded_attribute(name: str, value: object) -> bytes:
    """Encode a span that has only this attribute. Protobuf merges messages that are joined end to end."""
    span = trace_pb2.Span()
    try:
        encoded = span.attributes.add(key=name).value
        for kind, field in _VALUE_FIELDS:
            if isinstance(value, kind):
                setattr(encoded, field, value)
                break
    except ValueError:  # OTLP cannot hold a lone surrogate, or an integer of more than 64 bits.
        return b""
    return bytes(span.SerializeToString())


class _Exporter(SpanExporter):
    def __init__(self, resource: Resource) -> None:
        self._collector = Collector()
        # The SDK's encoder writes the resource and the scope, which are the same in every request.
        example = ReadableSpan(
            "", trace.INVALID_SPAN_CONTEXT, resource=resource, instrumentation_scope=InstrumentationScope(SCOPE)
        )
        request = encode_spans([example])
        request.resource_spans[0].scope_spans[0].ClearField("spans")
        self._empty_request = request.SerializeToString()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        request = ExportTraceServiceRequest.FromString(self._empty_request)
        scope = request.resource_spans[0].scope_spans[0]
        for span in cast("Sequence[_Span]", spans):
            span.add_to(scope)
        accepted = self._collector.post(request.SerializeToString())
        return SpanExportResult.SUCCESS if accepted else SpanExportResult.FAILURE
