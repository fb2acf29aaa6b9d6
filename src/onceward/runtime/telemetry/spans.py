"""Spans and metrics, by OpenTelemetry's conventions for MCP. No argument, result or error text goes into one."""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from itertools import filterfalse
from typing import NamedTuple, Protocol

from opentelemetry import metrics, propagate, trace
from opentelemetry.context import Context

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, digest
from onceward.policy import hook_types
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.protocol.jsonrpc import member
from onceward.reports import stats
from onceward.runtime.calls import STEP_META, Call
from onceward.runtime.hooks import Hooks
from onceward.runtime.tasks import Background
from onceward.store import redaction
from onceward.store.store import Store
from onceward.store.tables import payloads
from onceward.store.tx import Event, StoreError, Tx

Attributes = dict[str, str | int | float | bool]

SCOPE = "onceward"
GAUGE_INTERVAL_SECONDS = 15.0
# How many ended attempts keep their trace context in memory until their outcome is committed.
_MAX_REMEMBERED = 4096
_DURATION_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
# The keys of `_meta` that carry a trace's context.
_CONTEXT_KEYS = ("traceparent", "tracestate", "baggage")
# The fields of an event that hold none of a user's text.
_EVENT_FIELDS = ("decision", "reason", "finding", "count", "attempt", "outcome", "via", "rule")
# The attributes that durations are grouped by. Each has few values, since every combination makes a time series.
_METRIC_ATTRIBUTES = ("error.type", "onceward.server", "onceward.step.code")


class Tracer(Protocol):
    """The part of OpenTelemetry's `Tracer` that is used here."""

    def start_span(
        self, name: str, context: Context, kind: trace.SpanKind, *, start_time: int | None = None
    ) -> trace.Span: ...


class OpenSpan(NamedTuple):
    """A span that has begun. Its attributes are set only when it ends, so that a hook can redact them first."""

    span: trace.Span
    parent: Context
    name: str
    attributes: Attributes
    began: float


class Telemetry:
    """Makes a span for each call, each attempt and a step's events, and keeps the metrics."""

    def __init__(self, store: Store, background: Background, hooks: Hooks, tracer: Tracer) -> None:
        self._store = store
        self._background = background
        self._hooks = hooks
        self.tracer = tracer
        self._parents: OrderedDict[str, Context] = OrderedDict()
        """The trace context of each step whose attempt has just ended, which saves reading it from the ledger."""
        meter = metrics.get_meter(SCOPE)
        self._call_durations = _duration_histogram(meter, "mcp.server.operation.duration")
        self._attempt_durations = _duration_histogram(meter, "mcp.client.operation.duration")
        self._event_count = meter.create_counter("onceward.events", "{event}", "Changes to steps, by event.")
        self._unresolved = meter.create_gauge("onceward.steps.unresolved", "{step}", "Steps whose effect is in doubt.")
        self._oldest_unresolved = meter.create_gauge("onceward.steps.unresolved.oldest_age", "s")
        store.listeners.append(self._on_commit)
        background.spawn(self._update_gauges(), awaited_at_shutdown=False)

    async def call(self, tool: Tool, call: Call, handle: Callable[[Tool, Call], Awaitable[Answered]]) -> Answered:
        """Handle a call inside a span. The span's context goes downstream, and into the ledger with the step."""
        opened = self._begin(tool.listed_name, trace.SpanKind.SERVER, call.params, None)
        # These stand if the call never returns an answer.
        attributes: Attributes = {"error.type": "cancelled"}
        try:
            answer = await handle(tool, call)
            meta = member(answer.result or {}, "_meta")
            attributes = _prefixed(member(meta, STEP_META))
            if answer.error:
                code = str(answer.error.get("code"))
                attributes |= {"error.type": code, "rpc.response.status_code": code}
            elif answer.is_error:
                attributes["error.type"] = "tool_error"
            return answer
        finally:
            self._end(opened, attributes | {"onceward.server": tool.server.name}, self._call_durations)

    def begin_attempt(self, step: Step, params: Json) -> OpenSpan:
        return self._begin(step.tool, trace.SpanKind.CLIENT, params, step)

    def end_attempt(self, opened: OpenSpan, step: Step, result: AttemptOutcome) -> None:
        attributes = _attributes_of(step) | {"onceward.step.outcome": result.outcome}
        if result.outcome != "success":
            attributes["error.type"] = result.outcome
        self._end(opened, attributes, self._attempt_durations)
        self._parents[step.id] = opened.parent
        if len(self._parents) > _MAX_REMEMBERED:
            self._parents.popitem(last=False)

    def _begin(self, tool: str, kind: trace.SpanKind, params: Json, step: Step | None) -> OpenSpan:
        """Start a span as a child of the context in `params`, and replace that context with the new span's."""
        name = f"tools/call {tool}"
        meta = dict(params.get("_meta") or {})
        parent = _parent_context(meta, step)
        span = self.tracer.start_span(name, parent, kind)
        propagate.inject(meta, trace.set_span_in_context(span, parent))
        if meta:
            params["_meta"] = meta
        attributes: Attributes = {
            "mcp.method.name": "tools/call",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
        }
        return OpenSpan(span, parent, name, attributes, time.monotonic())

    def _end(self, opened: OpenSpan, attributes: Attributes, durations: metrics.Histogram) -> None:
        grouped_by = {name: attributes[name] for name in _METRIC_ATTRIBUTES if name in attributes}
        durations.record(time.monotonic() - opened.began, opened.attributes | grouped_by)
        self._export(opened.span, opened.name, opened.attributes | attributes, time.time_ns())

    def _on_commit(self, tx: Tx) -> None:
        # Each call to the SDK is costly, so the events of a commit are counted together.
        for (name, tool), count in Counter((event.name, event.step.tool) for event in tx.events).items():
            self._event_count.add(count, {"onceward.event": name, "gen_ai.tool.name": tool})
        at = time.time_ns()
        need_ledger = []
        for event in filterfalse(_is_routine, tx.events):
            parent = self._parents.pop(event.step.id, None)
            if parent is None or event.step.caller_key is not None:
                need_ledger.append(event)
            else:
                self._trace_event(event, parent, None, at)
        if need_ledger:
            self._background.spawn(self._trace_events(need_ledger, at))

    async def _trace_events(self, events: list[Event], at: int) -> None:
        """Make a span of each event. The ledger holds each step's trace context, so a trace survives restarts."""
        distinct_steps = {event.step.id: event.step for event in events}.values()
        traces_and_keys = await self._store.read(_traces_and_keys, distinct_steps)
        for event in events:
            traceparent, caller_key = traces_and_keys[event.step.id]
            self._trace_event(event, _parent_context({"traceparent": traceparent}, event.step), caller_key, at)

    def _trace_event(self, event: Event, parent: Context, caller_key: str | None, at: int) -> None:
        step, name, data = event.step, event.name, event.data
        span = self.tracer.start_span(name, parent, trace.SpanKind.INTERNAL, start_time=at)
        if not span.is_recording():
            return
        attributes = _attributes_of(step)
        attributes["onceward.step.state"] = event.state
        for field in _EVENT_FIELDS:
            if data.get(field) is not None:
                attributes[f"onceward.event.{field}"] = data[field]
        if caller_key is not None:
            attributes["onceward.step.caller_key"] = caller_key
        if name == "recovery_decision":
            attributes["onceward.recovery.decision"] = data["decision"]
        self._export(span, name, attributes, at)

    def _export(self, span: trace.Span, name: str, attributes: Attributes, at: int) -> None:
        """End a span at the time `at`, in nanoseconds, once the `on_trace_export` hooks have seen it."""
        if self._hooks["on_trace_export"] and span.is_recording():
            self._background.spawn(self._export_redacted(span, hook_types.Span(name, attributes), at))
        else:
            _finish(span, attributes, at)

    async def _export_redacted(self, span: trace.Span, record: hook_types.Span, at: int) -> None:
        for hook in self._hooks["on_trace_export"]:
            answer = await self._hooks.run("on_trace_export", hook, record, (hook_types.Span,))
            if answer is not None:
                # If the hook failed, the span goes out empty, since the hook may have been meant to remove something.
                record = answer if isinstance(answer, hook_types.Span) else hook_types.Span("redacted", {})
        span.update_name(record.name)
        _finish(span, record.attributes, at)

    async def _update_gauges(self) -> None:
        while True:
            with suppress(StoreError):
                doubts, oldest_age = await self._store.read(stats.unresolved, None)
                self._unresolved.set(doubts.total())
                self._oldest_unresolved.set(oldest_age or 0)
            await asyncio.sleep(GAUGE_INTERVAL_SECONDS)


def _is_routine(event: Event) -> bool:
    """Whether it only says that a new write was allowed and sent at once, which the span of its attempt shows."""
    is_first_attempt = event.step.state == "dispatched" and event.step.attempts == 1
    # The first event of such a step says that it was allowed, and the second that it was sent.
    return is_first_attempt and event.number <= 2


def _duration_histogram(meter: metrics.Meter, name: str) -> metrics.Histogram:
    return meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=_DURATION_BUCKETS)


def _finish(span: trace.Span, attributes: Attributes, at: int) -> None:
    span.set_attributes(attributes)
    if "error.type" in attributes:
        span.set_status(trace.StatusCode.ERROR)
    span.end(at)


def _traces_and_keys(tx: Tx, wanted: Collection[Step]) -> dict[str, tuple[str | None, str | None]]:
    """Read each step's trace context and its caller's key. The key is redacted, since it may quote a secret."""
    traces = payloads.traces(tx, wanted)
    found = {}
    for step in wanted:
        caller_key = step.caller_key and redaction.redactor(tx, step)(step.caller_key)
        found[step.id] = (traces.get(step.seq), caller_key)
    return found


def _parent_context(meta: Json, step: Step | None) -> Context:
    """Read the trace context in `meta`. A step whose call had none gets a trace whose id comes from the step's."""
    carrier = {name: meta[name] for name in _CONTEXT_KEYS if isinstance(meta.get(name), str)}
    if step and "traceparent" not in carrier:
        carrier["traceparent"] = f"00-{digest(step.id)}-{digest(step.id)[:16]}-01"
    return propagate.extract(carrier, Context()) if carrier else Context()


def _prefixed(fields: Json) -> Attributes:
    """Name a step's fields as attributes, leaving out those whose values an attribute cannot hold."""
    return {f"onceward.step.{name}": value for name, value in fields.items() if isinstance(value, str | int | float)}


def _attributes_of(step: Step) -> Attributes:
    attributes: dict[str, str | int | None] = {
        "onceward.step.id": step.id,
        "onceward.step.key": step.key,
        "onceward.step.tool": step.tool,
        "onceward.step.outcome": step.outcome,
        "onceward.step.attempts": step.attempts,
        "onceward.step.tenant": step.tenant,
        "onceward.step.risk": step.risk,
        "onceward.approval.id": step.approval,
        "onceward.approval.by": step.approver,
        "onceward.recovery.decided_by": step.decided_by,
        "onceward.server": step.server,
    }
    return {name: value for name, value in attributes.items() if value is not None}
