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
from onceward.drill.grading import Result
from onceward.drill.runner import Report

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
    verdicts = Counter(result.verdict for result in results)
    played = [(it.scenario, it.seen) for it in results if it.seen and it.verdict != "skipped"]
    failures = [seen for scenario, seen in played if scenario.has_failure]
    recovered = sum(seen.recovered for seen in failures)
    return {
        "passed": verdicts["passed"],
        "failed": verdicts["failed"],
        "errors": verdicts["error"],
        "skipped": verdicts["skipped"],
        "failures_injected": len(failures),
        "recovered": recovered,
        "recovered_share": round(recovered / len(failures), 4) if failures else None,
        "duplicates": sum(seen.duplicates for _, seen in played),
        "lost_writes": sum(seen.lost for _, seen in played),
        "unresolved": sum(len(seen.unresolved) for _, seen in played),
    }


def as_json(report: Report) -> Json:
    return {
        "passed": report.passed,
        "guarded": report.guarded,
        "seconds": round(report.seconds, 1),
        "totals": totals(report.results),
        "not_drilled": report.not_drilled,
        "results": [_record(result) for result in report.results],
    }


def _record(result: Result) -> Json:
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
    if seen := result.seen:
        facts = ("status", "effects", "duplicates", "lost", "recovered")
        record |= {name: getattr(seen, name) for name in facts}
        record |= {"sends": len(seen.sends), "unresolved": len(seen.unresolved), "answers": seen.codes}
        record["events"] = [event.record() for event in seen.events]
    return record


def as_junit(report: Report) -> bytes:
    root = ElementTree.Element("testsuites", _counts(report.results), name="onceward drill")
    for name, results in _by_tool(report):
        suite = ElementTree.SubElement(root, "testsuite", _counts(results), name=name)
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


def _counts(results: Sequence[Result]) -> dict[str, str]:
    sums = totals(results)
    counts = {"tests": len(results), "failures": sums["failed"], "errors": sums["errors"], "skipped": sums["skipped"]}
    return {name: str(count) for name, count in counts.items()}


def _by_tool(report: Report) -> Iterator[tuple[str, list[Result]]]:
    for name, results in groupby(report.results, lambda result: visible(f"{result.server}/{result.tool}")):
        yield name, list(results)


def line(result: Result) -> Text:
    """One scenario, as it ends."""
    name = visible(f"{result.server}/{result.tool}")
    status = f" ({result.seen.status})" if result.seen and result.verdict != "skipped" else ""
    return Text.assemble(
        (f"{result.verdict:<8}", _STYLES[result.verdict]), f"{name} {result.scenario.scenario_id}", (status, "dim")
    )


def as_table(report: Report) -> RenderableType:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column("tool", overflow="fold")
    for column in _COLUMNS:
        table.add_column(column, justify="right", no_wrap=True)
    several, server = len({result.server for result in report.results}) > 1, None
    for name, results in _by_tool(report):
        sums = totals(results)
        if several and results[0].server != server:
            table.add_row(Text(server := results[0].server, "bold"))
        table.add_row(
            Text(" " * several + name.partition("/")[2]),
            str(sums["passed"]),
            _alarm(sums["failed"] + sums["errors"], "failed"),
            str(sums["skipped"]),
            f"{sums['recovered']}/{sums['failures_injected']}",
            _alarm(sums["duplicates"], "failed"),
            _alarm(sums["lost_writes"], "failed"),
            _alarm(sums["unresolved"], "warning"),
        )
    return Group(Text(), table, Text(), *_notes(report, several), _summary(report))


def _alarm(count: int, kind: str) -> Text:
    return Text(str(count), _STYLES[kind] if count else "")


def _notes(report: Report, several: bool) -> Iterator[RenderableType]:
    """Each reason once, with all that it holds for. The worst come last, where the eye is."""
    notes: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, reason in report.not_drilled.items():
        notes["not drilled", reason][name] = []
    for result in report.results:
        name = f"{result.server}/{result.tool}" if several else result.tool
        for title, reasons in ((result.verdict, result.reasons), ("warning", result.warnings)):
            for reason in reasons:
                notes[title, reason][name].append(result.scenario.scenario_id)
    for title, reason in sorted(notes, key=lambda note: list(_STYLES).index(note[0])):
        yield Text.assemble((f"{title}: ", _STYLES[title]), visible(reason))
        alike: dict[str, list[str]] = defaultdict(list)
        for name, scenarios in notes[title, reason].items():
            alike[", ".join(scenarios)].append(name)
        for listed, names in alike.items():
            words = ": ".join(filter(None, (", ".join(names), listed)))
            yield Padding(Text(visible(words), "dim"), (0, 0, 0, 2), expand=False)
    if notes:
        yield Text()


def _summary(report: Report) -> Text:
    sums = totals(report.results)
    if report.idle:
        return Text.assemble(("FAILED", "bold red"), ": no scenario applied beyond an undisturbed write")
    share = "" if sums["recovered_share"] is None else f"recovered {sums['recovered_share']:.0%}, "
    return Text.assemble(
        ("PASSED", "bold green") if report.passed else ("FAILED", "bold red"),
        f"{'' if report.guarded else ' with the guard off'} in {report.seconds:.0f} s: {share}",
        f"duplicates {sums['duplicates']}, lost writes {sums['lost_writes']}, unresolved {sums['unresolved']}",
    )
