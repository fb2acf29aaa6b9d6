"""A drill's results as a table, as JSON and as JUnit XML."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from xml.etree import ElementTree

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from onceward.common.values import Json, visible
from onceward.drill.grading import Observed, Result
from onceward.drill.runner import Report

# The notes under the table come in this order, so that the worst are at the bottom, where they are seen first.
_STYLES = {
    "passed": "green",
    "skipped": "dim",
    "not drilled": "yellow",
    "warning": "yellow",
    "error": "bold red",
    "failed": "bold red",
}
_COLUMNS = ("pass", "fail", "skip", "recovered", "duplicates", "lost", "unresolved")


def totals(results: Sequence[Result]) -> Json:
    """Add up some results. `failures_injected` counts the played scenarios that had something to recover from."""
    verdicts = Counter(result.verdict for result in results)
    played: list[Observed] = []
    failures: list[Observed] = []
    for result in results:
        if result.observed and result.verdict != "skipped":
            played.append(result.observed)
            if result.scenario.has_failure:
                failures.append(result.observed)
    recovered = sum(observed.recovered for observed in failures)
    return {
        "passed": verdicts["passed"],
        "failed": verdicts["failed"],
        "errors": verdicts["error"],
        "skipped": verdicts["skipped"],
        "failures_injected": len(failures),
        "recovered": recovered,
        "recovered_share": round(recovered / len(failures), 4) if failures else None,
        "duplicates": sum(observed.duplicates for observed in played),
        "lost_writes": sum(observed.lost for observed in played),
        "unresolved": sum(len(observed.unresolved) for observed in played),
    }


def as_json(report: Report) -> Json:
    return {
        "passed": report.passed,
        "guarded": report.guarded,
        "seconds": round(report.seconds, 1),
        "totals": totals(report.results),
        "not_drilled": report.not_drilled,
        "results": [_result_as_json(result) for result in report.results],
    }


def _result_as_json(result: Result) -> Json:
    scenario = result.scenario
    record = {
        "server": result.server,
        "tool": result.tool,
        **scenario.model_dump(include={"scenario_id", "labels", "risk_class"}),
        "verdict": result.verdict,
        "reasons": result.reasons,
        "warnings": result.warnings,
        "seconds": round(result.seconds, 2),
    }
    if observed := result.observed:
        record |= {
            "status": observed.status,
            "effects": observed.effects,
            "duplicates": observed.duplicates,
            "lost": observed.lost,
            "recovered": observed.recovered,
            "sends": len(observed.send_times),
            "unresolved": len(observed.unresolved),
            "answers": observed.codes,
            "events": [event.record() for event in observed.events],
        }
    return record


def as_junit(report: Report) -> bytes:
    root = ElementTree.Element("testsuites", _junit_counts(report.results), name="onceward drill")
    for name, results in _by_tool(report):
        suite = ElementTree.SubElement(root, "testsuite", _junit_counts(results), name=name)
        for result in results:
            case = ElementTree.SubElement(
                suite, "testcase", classname=name, name=result.scenario.scenario_id, time=f"{result.seconds:.2f}"
            )
            if result.verdict != "passed":
                tag = "failure" if result.verdict == "failed" else result.verdict
                ElementTree.SubElement(case, tag, message=visible("; ".join(result.reasons)))
            if result.warnings:
                ElementTree.SubElement(case, "system-out").text = visible("; ".join(result.warnings))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document


def _junit_counts(results: Sequence[Result]) -> dict[str, str]:
    sums = totals(results)
    counts = {"tests": len(results), "failures": sums["failed"], "errors": sums["errors"], "skipped": sums["skipped"]}
    return {name: str(count) for name, count in counts.items()}


def _by_tool(report: Report) -> Iterator[tuple[str, list[Result]]]:
    for name, results in groupby(report.results, lambda result: visible(f"{result.server}/{result.tool}")):
        yield name, list(results)


def progress_line(result: Result) -> Text:
    """The line that is printed when a scenario ends, where there is no terminal to show a progress bar."""
    name = visible(f"{result.server}/{result.tool}")
    status = f" ({result.observed.status})" if result.observed and result.verdict != "skipped" else ""
    return Text.assemble(
        (f"{result.verdict:<8}", _STYLES[result.verdict]), f"{name} {result.scenario.scenario_id}", (status, "dim")
    )


def as_table(report: Report) -> RenderableType:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column("tool", overflow="fold")
    for column in _COLUMNS:
        table.add_column(column, justify="right", no_wrap=True)
    several_servers = len({result.server for result in report.results}) > 1
    indent = " " if several_servers else ""
    server = None
    for name, results in _by_tool(report):
        sums = totals(results)
        if several_servers and results[0].server != server:
            server = results[0].server
            table.add_row(Text(server, "bold"))
        table.add_row(
            Text(indent + name.partition("/")[2]),
            str(sums["passed"]),
            _highlighted_count(sums["failed"] + sums["errors"], "failed"),
            str(sums["skipped"]),
            f"{sums['recovered']}/{sums['failures_injected']}",
            _highlighted_count(sums["duplicates"], "failed"),
            _highlighted_count(sums["lost_writes"], "failed"),
            _highlighted_count(sums["unresolved"], "warning"),
        )
    return Group(Text(), table, Text(), *_notes(report, several_servers), _summary(report))


def _highlighted_count(count: int, kind: str) -> Text:
    return Text(str(count), _STYLES[kind] if count else "")


def _notes(report: Report, several_servers: bool) -> Iterator[RenderableType]:
    """Show each reason once, followed by the tools and scenarios that it applies to."""
    # For each heading and reason, the ids of the scenarios by tool.
    notes: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for tool, reason in report.not_drilled.items():
        notes["not drilled", reason][tool] = []
    for result in report.results:
        tool = f"{result.server}/{result.tool}" if several_servers else result.tool
        for reason in result.reasons:
            notes[result.verdict, reason][tool].append(result.scenario.scenario_id)
        for warning in result.warnings:
            notes["warning", warning][tool].append(result.scenario.scenario_id)
    headings = list(_STYLES)
    for heading, reason in sorted(notes, key=lambda note: headings.index(note[0])):
        yield Text.assemble((f"{heading}: ", _STYLES[heading]), visible(reason))
        for line in _tools_and_scenarios(notes[heading, reason]):
            yield Padding(Text(visible(line), "dim"), (0, 0, 0, 2), expand=False)
    if notes:
        yield Text()


def _tools_and_scenarios(scenarios_by_tool: dict[str, list[str]]) -> Iterator[str]:
    """Tools that have the same scenarios share a line."""
    tools_by_scenarios: dict[str, list[str]] = defaultdict(list)
    for tool, scenario_ids in scenarios_by_tool.items():
        tools_by_scenarios[", ".join(scenario_ids)].append(tool)
    for scenarios, tools in tools_by_scenarios.items():
        names = ", ".join(tools)
        yield f"{names}: {scenarios}" if scenarios else names


def _summary(report: Report) -> Text:
    if report.only_control_played:
        return Text.assemble(("FAILED", "bold red"), ": no scenario applied beyond an undisturbed write")
    sums = totals(report.results)
    verdict = ("PASSED", "bold green") if report.passed else ("FAILED", "bold red")
    mode = "" if report.guarded else " with the guard off"
    recovered = "" if sums["recovered_share"] is None else f"recovered {sums['recovered_share']:.0%}, "
    return Text.assemble(
        verdict,
        f"{mode} in {report.seconds:.0f} s: {recovered}",
        f"duplicates {sums['duplicates']}, lost writes {sums['lost_writes']}, unresolved {sums['unresolved']}",
    )
