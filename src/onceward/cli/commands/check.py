import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onceward.cli import terminal
from onceward.cli.serving import config_option
from onceward.common.values import InputError, Json, visible

if TYPE_CHECKING:
    from onceward.onboarding.survey import Survey

_CELLS = {"ok": ("ok", "green"), "missing": ("add", "yellow"), "broken": ("BROKEN", "red")}


@click.command("check", short_help="Grade each write tool's contract.")
@config_option
@click.option(
    "--timeout", default=60, show_default=True, type=click.IntRange(1, 3600), help="Seconds for a server to start."
)
@click.option("--strict", is_flag=True, help="Fail also for what is missing, and for a warning.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the reason for each grade.")
def command(path: Path, timeout: int, strict: bool, as_json: bool) -> None:
    """Connect to the servers, grade each write tool's contract, and say what to add. No tool is called."""
    import asyncio

    from onceward.onboarding.survey import survey
    from onceward.runtime.load_config import load_config

    if not (config := load_config(path)).servers:
        raise InputError(f"{path} has no `servers`, so there is nothing to connect to")
    report = _report(asyncio.run(survey(config, timeout)))
    failing = report["errors"] or report["broken"] or (strict and (report["missing"] or report["warnings"]))
    if as_json:
        terminal.print_json({"passed": not failing} | report)
    else:
        _print(report)
        click.secho("Failed." if failing else "Passed.", fg="red" if failing else "green", bold=True)
    sys.exit(1 if failing else 0)


def _report(found: "Survey") -> Json:
    from onceward.onboarding import checklist

    errors, warnings = list(found.problems.values()), list[str]()
    try:
        warnings += found.catalog.warnings()
    except InputError as error:
        errors.append(str(error))
    servers = [
        {
            "name": name,
            "preset": next((tool.preset.name for tool in found.tools(name) if tool.preset), None),
            "reads": [tool.name for tool in found.tools(name) if tool.contract.mode == "read"],
        }
        for name in found.catalog.servers
        if name not in found.problems
    ]
    writes = [
        {
            "server": tool.server.name,
            "tool": tool.name,
            "when": when,
            "marks": {n: it._asdict() for n, it in marks.items()},
        }
        for tool in found.catalog
        for when, marks in checklist.grade(found.catalog, tool)
    ]
    report: Json = {"errors": errors, "warnings": warnings, "servers": servers, "writes": writes}
    grades = [mark["grade"] for write in report["writes"] for mark in write["marks"].values()]
    return {grade: grades.count(grade) for grade in _CELLS} | report


def _print(report: Json) -> None:
    advice: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for server in report["servers"]:
        writes = [write for write in report["writes"] if write["server"] == server["name"]]
        preset = f"preset {server['preset']}" if server["preset"] else "no preset"
        terminal.heading(f"{server['name']} ({preset}; {len(server['reads'])} to read)")
        rows = []
        for write in writes:
            name = visible(write["tool"] + (f" if {visible(write['when'], 30)}" if write["when"] else ""))
            cells = (_CELLS[mark["grade"]] for mark in write["marks"].values())
            rows.append([name, *(click.style(word, fg=colour) for word, colour in cells)])
            for item, mark in write["marks"].items():
                advice[mark["grade"], item, mark["detail"]].append(f"{server['name']}/{name}")
        if rows:
            terminal.table(rows, ("WRITE", *map(str.upper, writes[0]["marks"])))
    for grade, title in (("missing", "To add"), ("broken", "Broken")):
        if report[grade]:
            terminal.heading(title)
        for (_, item, detail), tools in (entry for entry in advice.items() if entry[0][0] == grade):
            click.echo(visible(f"{item}: {detail}"))
            click.secho(
                "  " + ("every write" if len(tools) == len(report["writes"]) > 3 else ", ".join(tools)), dim=True
            )
    for title in ("warnings", "errors"):
        if report[title]:
            terminal.heading(title.capitalize())
            click.echo("\n".join(map(visible, report[title])))
    click.echo(f"\n{report['ok']} ok, {report['missing']} to add, {report['broken']} broken. ", nl=False)
