"""Printing the kind of each of a server's tools, for `init` and `check`."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

import click

from onceward.cli import terminal
from onceward.common.values import Json, visible
from onceward.policy.kinds.kind import Kind

# A longer list of an argument's values, or a longer condition, is cut short. `check --json` has the whole.
_MAX_LENGTH = 70


def print_server(name: str, preset: str | None, tools: Sequence[Json]) -> None:
    """Each of `tools` has the fields of a `ToolKind`. Those that matter most, which create, come first."""
    order: tuple[Kind, ...] = get_args(Kind)[::-1]
    counts = Counter(tool["kind"] for tool in tools)
    summary = ", ".join(f"{counts[kind]} {kind}" for kind in order if counts[kind]) or "no tools"
    terminal.heading(visible(f"{name} ({f'preset {preset}' if preset else 'no preset'}; {summary})"))
    if not tools:
        return
    tools = sorted(tools, key=lambda tool: order.index(tool["kind"]))
    rows = []
    for tool in tools:
        rows.append([visible(tool["tool"]), tool["kind"], visible(tool["reason"])])
        rows += [["", "", click.style(line, dim=True)] for line in _exceptions(tool)]
    terminal.table(rows, ("TOOL", "KIND", "WHY"))
    click.echo(visible(f"To change a kind, put a line such as this under `tools`:  {tools[0]['override']}"))


def _exceptions(tool: Json) -> list[str]:
    """Say which calls of a tool have another kind."""
    lines = []
    if tool["decided_by"]:
        lines.append(visible(f"`{tool['decided_by']}` decides for each call"))
    for kind, values in tool["by_value"].items():
        lines.append(f"  {kind}: {visible(', '.join(values), _MAX_LENGTH)}")
    for when, kind in tool["cases"].items():
        lines.append(f"{kind} if {visible(when, _MAX_LENGTH)}")
    return lines
