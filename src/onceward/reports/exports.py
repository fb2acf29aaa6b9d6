"""The audit trail as JSON Lines, and a review packet as Markdown."""

import re

from onceward.common.values import Json, shown, visible
from onceward.reports import operator_text, search, step_detail
from onceward.reports.step_detail import StepDetail
from onceward.store import redaction
from onceward.store.tables import payloads
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

BATCH = 500
_HAS_EVENTS = "EXISTS (SELECT 1 FROM ow_events WHERE step = ow_steps_v2.seq AND at >= ?)"
_ON_EACH_LINE = ("tool", "server", "namespace", "tenant", "principal", "run", "key", "caller_key")


def trail(tx: Tx, after: int, tenant: str | None, since: float) -> tuple[list[Json], int | None]:
    """The events of the next few steps, and where to go on. A step's first event comes with its intent."""
    first = tx.execute("SELECT MIN(seq) FROM ow_steps_v2 WHERE seq > ?", (after,)).fetchone()[0]
    if first is None:
        return [], None
    scope, within = search.scoped(tenant)
    clause = f"WHERE seq BETWEEN ? AND ? AND {scope} AND {_HAS_EVENTS} ORDER BY seq"
    lines = []
    for step in STEPS.select(tx, clause, first, first + BATCH, *within, since):
        hide = redaction.redactor(tx, step)
        fit = redaction.hidden(step, hide)
        about = {name: getattr(fit, name) for name in _ON_EACH_LINE}
        for index, event in enumerate(step_detail.events(tx, step, hide)):
            if event.at < since:
                continue
            lines.append({"step": step.id} | about | event.record())
            if index == 0:
                intent = payloads.intent(tx, step)
                lines[-1]["intent"] = step_detail.intent_record(step, intent) | {"arguments": hide(intent.arguments)}
    return lines, first + BATCH


def markdown(packet: StepDetail) -> str:
    step = packet.step
    lines = [
        f"# Step {step.id}: {_code(visible(step.tool))}",
        "",
        f"**{operator_text.status(step)}.** {operator_text.effect(step)}",
    ]
    lines += ["", _code(visible(step.detail))] if step.detail else []
    lines += ["", "## Intent", "", *(f"- {label}: {_code(value)}" for label, value in packet.facts())]
    lines += ["", _block(packet.intent.arguments)]
    sections = {name: packet.section(name) for name in step_detail.SECTIONS} | {"timeline": packet.events}
    for name, events in sections.items():
        lines += ["", f"## {name.capitalize()}", "", *([] if events else ["None."])]
        for event in events:
            lines.append(f"- {operator_text.moment(event.at)}: {_code(event.text)}")
            lines += [f"  - {_code(shown(each))}" for each in event.data.get("candidates", ()) if name == "evidence"]
    if packet.result is not None:
        lines += ["", f"## {packet.result_title}", "", _block(packet.result)]
    return "\n".join(lines) + "\n"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """No renderer makes a link, an image or a mention of what is in a code span."""
    fence, gap = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{gap}{text}{gap}{fence}"


def _block(value: object) -> str:
    fence = _fence(text := shown(value, indent=2), 3)
    return f"{fence}json\n{text}\n{fence}"
