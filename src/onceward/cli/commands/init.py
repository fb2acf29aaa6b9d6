import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onceward.common.values import InputError, shown, visible

if TYPE_CHECKING:
    from onceward.onboarding.client_files import ClientFile
    from onceward.onboarding.convert import Entries
    from onceward.onboarding.survey import Survey


@click.command("init", short_help="Draft a configuration from a client's servers.")
@click.argument("source", metavar="[FILE]", required=False, type=click.Path(path_type=Path))
@click.option(
    "--output",
    default="onceward.yaml",
    show_default=True,
    type=click.Path(path_type=Path),
    help="Where the draft goes.",
)
@click.option("--server", "names", metavar="NAME", multiple=True, help="Take only these, separated by commas.")
@click.option("--connect/--no-connect", default=True, help="Start the servers to see their tools (the default).")
@click.option(
    "--timeout", default=60, show_default=True, type=click.IntRange(1, 3600), help="Seconds for a server to start."
)
@click.option("--schema", "only_schema", is_flag=True, help="Print the configuration's JSON Schema instead.")
def command(
    source: Path | None, output: Path, names: tuple[str, ...], connect: bool, timeout: int, only_schema: bool
) -> None:
    """Draft a configuration from the servers in a client's FILE, which is left as it is.

    Without FILE, look where Claude Code, Claude Desktop, Cursor, VS Code, Codex and Gemini CLI keep theirs.
    """
    from onceward.onboarding import client_files, draft, json_schema

    schema = json.dumps(json_schema.schema(), indent=2)
    if only_schema:
        click.echo(schema)
        return
    if os.path.lexists(output):
        raise InputError(f"{output} exists already; move it, or give another --output")
    if not os.path.isdir(output.parent):  # noqa: PTH112 - pathlib raises on a long name
        raise InputError(f"there is no folder {output.parent}; make it, or give another --output")
    entries = _entries(client_files.read(source) if source else _discover(), names)
    found = _connect(entries, timeout) if connect else None
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(draft.text(entries.servers, entries.timeouts, found, output.resolve().parent))
        if not os.path.lexists(beside := output.with_name(draft.SCHEMA_FILE)):
            beside.write_text(schema + "\n")
    except OSError as error:
        raise InputError(f"cannot write {error.filename or output}: {error.strerror}") from None
    _explain(entries, output)


def _discover() -> "ClientFile":
    from onceward.onboarding import client_files

    files = []
    for path in client_files.usual_places():
        try:
            files += [file] if (file := client_files.read(path)).servers else []
        except InputError as error:
            click.echo(visible(f"Passing over {error}"), err=True)
    if not files:
        raise InputError("found no client configuration that lists a server; name one: onceward init FILE")
    if len(files) == 1:
        return files[0]
    choices = [f"{number}. {file.path} ({', '.join(file.servers)})" for number, file in enumerate(files, 1)]
    if not sys.stdin.isatty():
        raise InputError("\n".join(["several clients list servers; name one's file: onceward init FILE", *choices]))
    click.echo("\n".join(map(visible, choices)))
    chosen: int = click.prompt("Which", type=click.IntRange(1, len(files)), default=1)
    return files[chosen - 1]


def _entries(file: "ClientFile", given: tuple[str, ...]) -> "Entries":
    from onceward.onboarding.convert import convert

    # A client's name for a server may have spaces and commas of its own.
    names = [name for it in given for name in ([it] if it in file.servers else map(str.strip, it.split(",")))]
    if unknown := [name for name in names if name not in file.servers]:
        raise InputError(f"{file.path} has no server `{unknown[0]}`; it has: {', '.join(file.servers) or 'none'}")
    entries = convert(file, names or list(file.servers))
    left_out = [f"  {name}: left out, since {reason}" for name, reason in entries.left_out.items()]
    if not entries.servers:
        raise InputError("\n".join([f"{file.path} lists no server to guard", *left_out]))
    click.echo("\n".join(map(visible, [f"Read {file.path} ({file.client.title}).", *left_out])))
    return entries


def _connect(entries: "Entries", timeout: float) -> "Survey":
    import asyncio

    from onceward.onboarding.survey import survey
    from onceward.policy.config import yaml_loader
    from onceward.policy.config.root import Config
    from onceward.policy.config.servers import ServerConfig

    servers: dict[str, ServerConfig] = {}
    environ = {**os.environ, **entries.withheld}
    for name, server in entries.servers.items():
        try:
            servers |= yaml_loader.parse(shown({"servers": {name: server}}), Config, "", environ).servers
        except InputError as error:
            click.echo(visible(f"  {name}: not started: {str(error).partition(': ')[2]}"))
    if servers:
        click.echo(f"Starting {', '.join(servers)}, to list the tools. None is called.")
    found = asyncio.run(survey(Config(servers=servers), timeout))
    for name in servers:
        tools = found.tools(name)
        writes = sum(tool.contract.mode != "read" for tool in tools)
        preset = next((f"preset {tool.preset.name}" for tool in tools if tool.preset), "no preset")
        summary = f"{name}: {len(tools) - writes} to read, {writes} to write; {preset}"
        click.echo(visible(f"  {found.problems.get(name, summary)}"))
    return found


def _explain(entries: "Entries", output: Path) -> None:
    from onceward.onboarding import client_files, client_timeouts

    # Clients start their servers without the shell's PATH.
    program = shutil.which("onceward", path=Path(sys.executable).parent)
    start = [
        *([program] if program else [sys.executable, "-m", "onceward"]),
        "serve",
        "--config",
        str(output.resolve()),
    ]
    click.echo(visible(f"Wrote {output}."))
    click.echo("\n" + visible(f"In {entries.file.path}, put this in place of {', '.join(entries.taken)}:") + "\n")
    client = entries.file.client
    longest = client_timeouts.for_client(client, [entries.file.servers[name] for name in entries.taken])
    click.echo(client_files.snippet(client, start, longest, entries.variables, entries.env_files) + "\n")
    if entries.withheld:
        click.echo(
            "Each value in <...> may be a secret, so it was not copied: move it over from the entry that it names."
        )
    for other in sorted(set(entries.env_files) - set(entries.env_files[:1])):
        click.echo(visible(f"An entry takes one envFile: add what is in {other} to it."))
    if len(entries.servers) > 1:
        click.echo("Each tool's name now begins with its server's; mend any rule in the client that names a tool.")
    if unset := [
        name for name, value in entries.variables.items() if name not in os.environ and ":-" not in str(value)
    ]:
        click.echo(visible(f"Export {', '.join(unset)} in this shell for the next steps."))
    option = "" if output == Path("onceward.yaml") else f" --config {shlex.quote(str(output))}"
    click.echo(visible(f"Next: onceward check{option}, then onceward drill{option} --server NAME"))
