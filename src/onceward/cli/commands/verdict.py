import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onceward.cli import options, terminal
from onceward.common.system import read_bounded
from onceward.common.values import InputError, Json, visible
from onceward.reports.operator_text import counted

if TYPE_CHECKING:
    from onceward.policy.config.expectations import Expectation, TrialCall

_FILE = click.Path(path_type=Path)
_NAMES_ALONE = "Judged from names alone, without the servers' schemas, hints or presets. --listing adds those."


@click.command("verdict", short_help="Say what the policy does with a call, with no server running.")
@click.argument("tool", required=False)
@click.argument("arguments", default="{}", metavar="[JSON]")
@options.config
@click.option("--expect", "expect_path", type=_FILE, metavar="FILE", help="Check this file of expected verdicts.")
@click.option("--listing", type=_FILE, metavar="FILE", help="The tools, as `check --save-listing` wrote them.")
@click.option("--principal", help="Who is calling.")
@click.option("--tenant", help="The caller's tenant.")
@click.option("--end-user", help="The person for whom the caller acts.")
@click.option("--role", "roles", multiple=True, help="A role that the caller holds. It may be repeated.")
@click.option("--key", help="The call's idempotency key.")
@options.as_json
def command(
    tool: str | None,
    arguments: str,
    config_path: Path,
    expect_path: Path | None,
    listing: Path | None,
    as_json: bool,
    **caller: Any,
) -> None:
    """Print the verdict on a call of TOOL with these JSON arguments, and the rule that gave it.

    With --expect, check each call in a file instead, and exit with 1 if a verdict differs.

    \b
        onceward verdict refund '{"amount": 500}' --role support
        onceward verdict --expect verdicts.yaml --listing tools.json
    """
    from onceward.policy.config.expectations import TrialCall

    if expect_path is None and tool:
        call = TrialCall.model_construct(None, tool=tool, arguments=_parse_arguments(arguments), **caller)
        (record,) = _judge(config_path, listing, [call], [""])
        _print_one(record, listing, as_json=as_json)
    elif expect_path is None or tool or any(caller.values()):
        raise click.UsageError("Give either a TOOL with its caller, or --expect FILE, which names its own.")
    else:
        expectations, places = _read_expectations(expect_path)
        records = _judge(config_path, listing, expectations, places)
        for record, expectation, place in zip(records, expectations, places, strict=True):
            record |= {"place": place, "expected": expectation.expect, "problem": _mismatch(expectation, record)}
        _print_all(records, listing, as_json=as_json)
        sys.exit(1 if any(record["problem"] for record in records) else 0)


def _parse_arguments(text: str) -> Json:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the arguments are not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise InputError("""the arguments must be a JSON object, as in '{"amount": 5}'""")
    return arguments


def _read_expectations(path: Path) -> tuple[list["Expectation"], list[str]]:
    """Return a file's calls, and for each its file and line."""
    from onceward.policy.config import yaml_loader
    from onceward.policy.config.expectations import Expectations

    text = read_bounded(path, yaml_loader.MAX_BYTES)
    expectations, lines = yaml_loader.parse_with_lines(text, Expectations, str(path), os.environ)
    return expectations.calls, [f"{path}:{lines['calls', index]}" for index in range(len(expectations.calls))]


def _judge(config_path: Path, listing: Path | None, calls: Sequence["TrialCall"], places: Sequence[str]) -> list[Json]:
    import asyncio

    from onceward.onboarding import listings, verdicts

    config = verdicts.load_policy(config_path)
    catalog = verdicts.catalog_of(config, listings.read(listing) if listing else None, calls)
    if listing:
        for warning in catalog.warnings():
            terminal.remark(visible(warning))
    tools = []
    for call, place in zip(calls, places, strict=True):
        prefix = f"{place}: " if place else ""
        try:
            tool = verdicts.find_tool(catalog, call.tool)
        except InputError as error:
            raise InputError(f"{prefix}{error}") from None
        if not listing and (doubt := verdicts.misspelling_warning(config, tool)):
            terminal.remark(visible(prefix + doubt))
        tools.append(tool)
    rulings = asyncio.run(verdicts.rule_on(catalog, list(zip(tools, calls, strict=True))))
    return [
        {"tool": call.tool, **ruling._asdict(), "observed": tool.observed}
        for call, tool, ruling in zip(calls, tools, rulings, strict=True)
    ]


def _mismatch(expectation: "Expectation", record: Json) -> str | None:
    if record["verdict"] != expectation.expect:
        return f"expected {expectation.expect}"
    roles = expectation.approver_roles
    if roles is not None and set(roles) != set(record["approver_roles"]):
        return f"expected approval by {' and '.join(roles) or 'anyone'}"
    return None


def _in_words(record: Json) -> str:
    verdict = record["verdict"]
    if verdict == "approval":
        verdict += f" by {' and '.join(record['approver_roles']) or 'anyone'}"
    rule = f" ({record['rule']})" if record["rule"] else ""
    return visible(f"{verdict}: {record['reason']}{rule}")


def _print_basis(records: Sequence[Json], listing: Path | None) -> None:
    click.echo(f"Judged with the tools in {listing}." if listing else _NAMES_ALONE)
    if observed := sorted({record["tool"] for record in records if record["observed"]}):
        click.echo(visible(f"`observe` is on for {', '.join(observed)}, so real calls would not be stopped."))


def _print_one(record: Json, listing: Path | None, *, as_json: bool) -> None:
    if as_json:
        terminal.print_json(record | {"basis": "listing" if listing else "names"})
        return
    click.echo(_in_words(record))
    _print_basis([record], listing)


def _print_all(records: Sequence[Json], listing: Path | None, *, as_json: bool) -> None:
    wrong = [record for record in records if record["problem"]]
    if as_json:
        terminal.print_json({"passed": not wrong, "basis": "listing" if listing else "names", "calls": records})
        return
    for record in wrong:
        click.echo(visible(f"{record['place']}: {record['tool']}: {record['problem']}, but got {_in_words(record)}"))
    _print_basis(records, listing)
    summary = f"{len(records) - len(wrong)} of {counted(len(records), 'verdict')} as expected."
    click.secho(summary, fg="red" if wrong else "green", bold=True)
