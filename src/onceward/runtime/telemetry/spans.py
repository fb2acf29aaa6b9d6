"""Spans and metrics, by OpenTelemetry's conventions for MCP. No argument, result or error text goes into one."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from opentelemetry import metrics, propagate, trace
from opentelemetry.context import Context

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, digest
from onceward.policy import hook_types as records
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.protocol.jsonrpc import member
from onceward.reports import stats
from onceward.runtime.background.tasks import Background
from onceward.runtime.calls import STEP_META, Call
from onceward.runtime.hooks import Hooks
from onceward.store import redaction
from onceward.store.store import Store
from onceward.store.tables import payloads
from onceward.store.tx import Event, StoreError, Tx

Attributes = dict[str, str | int | float | bool]

GAUGE_EVERY = 15.0
_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_CARRIED = ("traceparent", "tracestate", "baggage")
# The fields of an event that hold none of a user's text.
_EVENT_FIELDS = ("decision", "reason", "finding", "count", "attempt", "outcome", "via", "rule")


class Open(NamedTuple):
    span: trace.Span
    name: str
    attributes: Attributes
    began: float


class Telemetry:
    def __init__(self, store: Store, background: Background, hooks: Hooks) -> None:
        self._store, self._background, self._hooks = store, background, hooks
        self._tracer = trace.get_tracer("onceward")
        meter = metrics.get_meter("onceward")
        self._served, self._sent = (
            meter.create_histogram(f"mcp.{side}.operation.duration", "s", explicit_bucket_boundaries_advisory=_BUCKETS)
            for side in ("server", "client")
        )
        self._counted = meter.create_counter("onceward.events", "{event}", "Changes to steps, by event.")
        self._unresolved = meter.create_gauge("onceward.steps.unresolved", "{step}", "Steps whose effect is in doubt.")
        self._oldest = meter.create_gauge("onceward.steps.unresolved.oldest_age", "s")
        store.listeners.append(self._committed)
        background.spawn(self._measure(), awaited_at_shutdown=False)

    async def call(self, tool: Tool, call: Call, handle: Callable[[Tool, Call], Awaitable[Answered]]) -> Answered:
        """The span of a call. Its context goes downstream, and into the ledger with the step."""
        opened = self._begin(tool.listed_name, trace.SpanKind.SERVER, call.params, None)
        attributes: Attributes = {"error.type": "cancelled"}
        try:
            answer = await handle(tool, call)
            attributes = _step_attributes(member(member(answer.result or {}, "_meta"), STEP_META))
            if answer.error:
                attributes |= dict.fromkeys(("error.type", "rpc.response.status_code"), str(answer.error.get("code")))
            elif answer.is_error:
                attributes["error.type"] = "tool_error"
            return answer
        finally:
            self._end(opened, attributes | {"onceward.server": tool.server.name}, self._served)

    def begin_attempt(self, step: Step, params: Json) -> Open:
        return self._begin(step.tool, trace.SpanKind.CLIENT, params, step)

    def end_attempt(self, opened: Open, step: Step, verdict: AttemptOutcome) -> None:
        failure: Attributes = {} if verdict.outcome == "success" else {"error.type": verdict.outcome}
        self._end(opened, _about(step) | {"onceward.step.outcome": verdict.outcome} | failure, self._sent)

    def _begin(self, tool: str, kind: trace.SpanKind, params: Json, step: Step | None) -> Open:
        """Start a span below the context in `params`, and put its own context there."""
        name, meta = f"tools/call {tool}", dict(params.get("_meta") or {})
        parent = _context(meta, step)
        span = self._tracer.start_span(name, parent, kind)
        propagate.inject(meta, trace.set_span_in_context(span, parent))
        if meta:
            params["_meta"] = meta
        attributes: Attributes = {
            "mcp.method.name": "tools/call",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
        }
        return Open(span, name, attributes, time.monotonic())

    def _end(self, opened: Open, more: Attributes, durations: metrics.Histogram) -> None:
        few = {name: more[name] for name in ("error.type", "onceward.server", "onceward.step.code") if name in more}
        durations.record(time.monotonic() - opened.began, opened.attributes | few)
        self._export(opened.span, records.Span(opened.name, opened.attributes | more), time.time_ns())

    def _committed(self, tx: Tx) -> None:
        for event in tx.events:
            self._counted.add(1, {"onceward.event": event.name, "gen_ai.tool.name": event.step.tool})
        if tx.events:
            self._background.spawn(self._trace_events(tx.events, time.time_ns()))

    async def _trace_events(self, events: list[Event], at: int) -> None:
        """Each event is a span in its step's trace, which the ledger holds, so that one trace spans restarts."""
        parents = await self._store.read(_traces, {event.step.id: event.step for event in events}.values())
        for step, _, name, state, data in events:
            parent, caller_key = parents[step.id]
            span = self._tracer.start_span(name, _context({"traceparent": parent}, step), start_time=at)
            own = {f"onceward.event.{field}": data[field] for field in _EVENT_FIELDS if field in data}
            own |= _step_attributes({"caller_key": caller_key})
            if name == "recovery_decision":
                own["onceward.recovery.decision"] = data["decision"]
            self._export(span, records.Span(name, _about(step) | {"onceward.step.state": state} | own), at)

    def _export(self, span: trace.Span, record: records.Span, at: int) -> None:
        if span.is_recording() and self._hooks["on_trace_export"]:
            self._background.spawn(self._export_redacted(span, record, at))
        else:
            _finish(span, record, at)

    async def _export_redacted(self, span: trace.Span, record: records.Span, at: int) -> None:
        for hook in self._hooks["on_trace_export"]:
            answer = await self._hooks.run("on_trace_export", hook, record, (records.Span,))
            if answer is not None:
                # A redaction that failed must not let through what it would have removed.
                record = answer if isinstance(answer, records.Span) else records.Span("redacted", {})
        _finish(span, record, at)

    async def _measure(self) -> None:
        while True:
            with suppress(StoreError):
                doubts, oldest = await self._store.read(stats.unresolved, None)
                self._unresolved.set(doubts.total())
                self._oldest.set(oldest or 0)
            await asyncio.sleep(GAUGE_EVERY)


def _finish(span: trace.Span, record: records.Span, at: int) -> None:
    span.update_name(record.name)
    span.set_attributes(record.attributes)
    if "error.type" in record.attributes:
        span.set_status(trace.StatusCode.ERROR)
    span.end(at)


def _traces(tx: Tx, wanted: Iterable[Step]) -> dict[str, tuple[str | None, str | None]]:
    """Each step's trace context, and its caller's key, which a caller may have made of a field that is hidden."""
    return {
        step.id: (payloads.intent(tx, step).trace, redaction.redactor(tx, step)(step.caller_key)) for step in wanted
    }


def _context(meta: Json, step: Step | None) -> Context:
    """A step that no traced call made has a trace all the same, named after its id."""
    carrier = {name: meta[name] for name in _CARRIED if isinstance(meta.get(name), str)}
    if step and "traceparent" not in carrier:
        carrier["traceparent"] = f"00-{digest(step.id)}-{digest(step.id)[:16]}-01"
    return propagate.extract(carrier, Context())


def _step_attributes(summary: Json) -> Attributes:
    return {f"onceward.step.{name}": it for name, it in summary.items() if isinstance(it, str | int | float)}


def _about(step: Step) -> Attributes:
    named = ("id", "key", "tool", "outcome", "attempts", "tenant", "risk")
    more = {"onceward.approval.id": step.approval, "onceward.approval.by": step.approver}
    more |= {"onceward.recovery.decided_by": step.decided_by, "onceward.server": step.server}
    return _step_attributes({name: getattr(step, name) for name in named}) | {
        name: it for name, it in more.items() if it
    }
