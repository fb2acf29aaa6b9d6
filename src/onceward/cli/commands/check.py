import sys
from collections import defaultdict
from pathlib import Path

import click

from onceward.cli import kind_table, options, terminal
from onceward.common.values import InputError, Json, visible

# The word and the colour that stand for each grade in the table.
_GRADE_CELLS = {
    "ok": ("ok", "green"),
    "untested": ("test", "cyan"),
    "missing": ("add", "yellow"),
    "broken": ("BROKEN", "red"),
}
# Advice that applies to every write names the writes one by one only if there are at most this many.
_FEW_WRITES = 3


@click.command("check", short_help="Show each tool's kind, and grade its contract.")
@options.config
@options.startup_timeout
@click.option("--strict", is_flag=True, help="Fail also for what is missing, and for a warning.")
@click.option("--try-lookups", is_flag=True, help="Call the read of each of your lookups once, to see that it fits.")
@click.option("--save-listing", type=click.Path(path_type=Path), metavar="FILE", help="Save the tools, for `verdict`.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the reason for each grade.")
def command(
    config_path: Path, timeout: int, strict: bool, try_lookups: bool, save_listing: Path | None, as_json: bool
) -> None:
    """Connect to the servers, show each tool's kind, grade each write's contract, and say what to add.

    No tool is called, unless you pass --try-lookups.
    """
    import asyncio

    from onceward.onboarding import checklist, listings
    from onceward.onboarding.survey import survey_servers
    from onceward.runtime.load_config import load_config

    config = load_config(config_path)
    if not config.servers:
        raise InputError(f"{config_path} has no `servers`, so there is nothing to connect to")
    survey = asyncio.run(survey_servers(config, timeout, try_lookups=try_lookups))
    # A listing that lacks a server's tools must not replace a whole one. The report names that server.
    if save_listing and not survey.problems:
        listings.save(save_listing, survey.catalog.servers.values())
    report = checklist.report(survey)

    has_faults = report["errors"] or report["broken"]
    has_gaps = report["missing"] or report["warnings"]
    failed = has_faults or (strict and has_gaps)
    if as_json:
        terminal.print_json({"passed": not failed} | report)
    else:
        _print_report(report)
        click.secho("Failed." if failed else "Passed.", fg="red" if failed else "green", bold=True)
    sys.exit(1 if failed else 0)


def _print_report(report: Json) -> None:
    for server in report["servers"]:
        kind_table.print_server(server["name"], server["preset"], server["tools"])
        _print_grades([write for write in report["writes"] if write["server"] == server["name"]])
    for grade, title in (("untested", "To test"), ("missing", "To add"), ("broken", "Broken")):
        if report[grade]:
            terminal.heading(title)
            _print_advice(report["writes"], grade)
    for section in ("warnings", "errors"):
        if report[section]:
            terminal.heading(section.capitalize())
            click.echo("\n".join(map(visible, report[section])))
    to_test = f"{report['untested']} to test, " if report["untested"] else ""
    click.echo(f"\n{report['ok']} ok, {to_test}{report['missing']} to add, {report['broken']} broken. ", nl=False)


def _print_grades(all_writes: list[Json]) -> None:
    """Print one server's table, with a row for each write and a column for each item of the checklist."""
    writes = list(filter(_deserves_a_row, all_writes))
    if not writes:
        return
    click.echo()
    rows = []
    for write in writes:
        cells = [_GRADE_CELLS[mark["grade"]] for mark in write["marks"].values()]
        rows.append([_label(write), *(click.style(word, fg=colour) for word, colour in cells)])
    items = [item.upper() for item in writes[0]["marks"]]
    terminal.table(rows, ("WRITE", *items))
    for write in writes:
        if found := write["found_lookups"]:
            click.echo(visible(f"After a lost reply, {_label(write)} is looked up with {', '.join(found)}."))


def _deserves_a_row(write: Json) -> bool:
    """A write that creates nothing is shown only if it has a fault of its own. A missing limit is every write's."""
    grades = [mark["grade"] for item, mark in write["marks"].items() if item != "limits"]
    return write["kind"] == "create" or any(grade != "ok" for grade in grades)


def _print_advice(writes: list[Json], grade: str) -> None:
    """Print each piece of advice for a grade once, followed by the writes that it applies to."""
    writes_by_advice: dict[str, list[str]] = defaultdict(list)
    for write in writes:
        for item, mark in write["marks"].items():
            if mark["grade"] == grade:
                writes_by_advice[f"{item}: {mark['detail']}"].append(f"{write['server']}/{_label(write)}")
    for advice, names in writes_by_advice.items():
        click.echo(visible(advice))
        applies_to_all = len(names) == len(writes) and len(writes) > _FEW_WRITES
        click.secho("  every write" if applies_to_all else f"  {', '.join(names)}", dim=True)


def _label(write: Json) -> str:
    """Name a write by its tool, and by its condition if the tool's contract has several cases."""
    condition = f" if {visible(write['when'], 30)}" if write["when"] else ""
    return visible(write["tool"]) + condition
