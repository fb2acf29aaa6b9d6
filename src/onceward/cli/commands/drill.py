import signal
import sys
from pathlib import Path

import click

from onceward.cli import options, terminal
from onceward.cli.logs import log_to_stderr
from onceward.common.durations import seconds
from onceward.common.values import InputError


def _parse_duration(ctx: click.Context, option: click.Parameter, text: str) -> float:
    """Turn a duration into seconds. A number without a unit is taken as seconds."""
    try:
        value = seconds(f"{text}s" if text[-1:].isdigit() else text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not 0 < value <= 3600:
        raise click.BadParameter("expected more than nothing, and at most an hour")
    return value


def _parse_variables(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("expected NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command("drill", short_help="Prove a configuration by injecting faults.")
@options.config
@click.option("--server", "safe_servers", metavar="NAME", multiple=True, help="A server that is safe to write to.")
@click.option("--tool", "tools", metavar="GLOBS", multiple=True, help="Drill only these tools.")
@click.option(
    "--scenario",
    "scenario_names",
    metavar="WHICH",
    multiple=True,
    help="Files, directories, or globs of built-in ids and labels.",
)
@click.option(
    "--var",
    "variables",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_variables,
    help="A value for the sample writes.",
)
@click.option(
    "--delay",
    metavar="DURATION",
    default="2s",
    show_default=True,
    callback=_parse_duration,
    help="How late a late commit lands.",
)
@click.option(
    "--timeout",
    metavar="DURATION",
    default="2s",
    show_default=True,
    callback=_parse_duration,
    help="How long a silence lasts.",
)
@click.option("--jobs", default=12, show_default=True, type=click.IntRange(1, 64), help="Scenarios at once.")
@click.option("--unguarded", is_flag=True, help="Turn the guard off, to see the drill fail.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
@click.option("--junit", type=click.Path(path_type=Path, dir_okay=False), help="Write JUnit XML to this file too.")
def command(
    config_path: Path,
    safe_servers: tuple[str, ...],
    tools: tuple[str, ...],
    scenario_names: tuple[str, ...],
    variables: dict[str, str],
    delay: float,
    timeout: float,
    jobs: int,
    unguarded: bool,
    as_json: bool,
    junit: Path | None,
) -> None:
    """Make real writes to the named servers while replies are lost and the proxy is killed, and count the effects.

    The writes are not cleaned up. The ledger is a throwaway one, and no webhook is sent.
    """
    import asyncio

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from onceward.drill import reports, runner, scenario
    from onceward.drill.trial import Options
    from onceward.runtime.load_config import load_config

    config = load_config(config_path)
    scenarios = scenario.choose(scenario_names)
    servers = options.split_globs(safe_servers)
    if not servers:
        raise InputError(
            "a drill makes real writes and leaves them there. Name each server that is safe to write to with "
            f"--server; {config_path} has: {', '.join(config.servers) or 'none'}"
        )
    if junit:
        # Emptying the file now reveals a bad path early. If the drill is cut short, no older report is left either.
        _write(junit, b"")
    log_to_stderr()
    # CI ends a job with SIGTERM. Treat it as Ctrl-C, so that the proxies are stopped and their ledgers removed.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))

    stderr = Console(stderr=True, soft_wrap=True)
    columns = ("Drilling", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def show_progress(report: runner.Report) -> None:
            done = len(report.results)
            bar.update(task, total=report.planned, completed=done)
            if done and not stderr.is_terminal:
                stderr.print(f"{done}/{report.planned}", reports.progress_line(report.results[-1]))

        settings = Options(not unguarded, delay, timeout, jobs, variables)
        drill = runner.run(config, servers, options.split_globs(tools), scenarios, settings, show_progress)
        report = asyncio.run(drill)

    if as_json:
        terminal.print_json(reports.as_json(report))
    else:
        Console(width=None if sys.stdout.isatty() else 120).print(reports.as_table(report))
    if junit:
        _write(junit, reports.as_junit(report))
    sys.exit(0 if report.passed else 1)


def _write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
