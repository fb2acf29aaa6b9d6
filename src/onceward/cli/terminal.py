"""Printing steps. Whatever came from a tool or a caller passes through `visible` or `shown` on its way here."""

import json
from collections.abc import Iterable, Sequence

import click

from onceward.common.values import Json, shown, visible
from onceward.policy.step import Step
from onceward.reports import operator_text
from onceward.reports.step_detail import StepDetail, StoredEvent

_COLOURS = {"good": "green", "bad": "red", "doubt": "yellow", "waiting": "cyan", "quiet": None}


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def aside(text: str) -> None:
    """A remark that is no part of the output."""
    click.secho(text, dim=True, err=True)


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def table(rows: Sequence[Sequence[str]], header: Sequence[str] = ()) -> None:
    lines = [[click.style(name, dim=True) for name in header], *rows] if header else rows
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [cell + " " * (width - len(click.unstyle(cell))) for cell, width in zip(line, widths, strict=True)]
        click.echo("  ".join(cells).rstrip())


def status(step: Step) -> str:
    return click.style(operator_text.status(step), fg=_COLOURS[operator_text.tone(step)])


def step_table(steps: Iterable[Step], now: float) -> None:
    rows = [
        [
            *(step.id, operator_text.span(now - step.created), visible(f"{step.server}/{step.tool}", 50)),
            *(visible(step.principal, 30), status(step), visible(step.detail or step.external_id or "", 70)),
        ]
        for step in steps
    ]
    table(rows, ("STEP", "AGE", "TOOL", "ASKED BY", "STATUS", "DETAIL"))


def summary(packet: StepDetail, only: Sequence[str] = ()) -> None:
    step = packet.step
    click.echo(f"{click.style(f'Step {step.id}: {visible(step.tool)}', bold=True)}  {status(step)}")
    label = "Why it waits" if step.state == "planned" else "Detail"
    click.echo(operator_text.effect(step) + (f" {label}: {visible(step.detail)}" if step.detail else "") + "\n")
    table([[click.style(label, dim=True), value] for label, value in packet.facts() if not only or label in only])


def block(title: str, value: object) -> None:
    heading(title)
    click.echo(shown(value, indent=2))


def timeline(title: str, events: Sequence[StoredEvent]) -> None:
    if events:
        heading(title)
    for event in events:
        click.echo(f"{click.style(operator_text.moment(event.at), dim=True)}  {event.text}")
        for candidate in event.data.get("candidates", ()):
            click.echo(f"{'':25}- {shown(candidate, 300)}")


def pause_table(pauses: Sequence[Json], now: float) -> None:
    rows = [
        [
            it["kind"],
            it["name"],
            visible(it["tenant"] or "all"),
            it["operator"],
            operator_text.span(now - it["at"]),
            it["note"] or "",
        ]
        for it in pauses
    ]
    table(rows, ("KIND", "NAME", "TENANTS", "BY", "FOR", "NOTE"))
