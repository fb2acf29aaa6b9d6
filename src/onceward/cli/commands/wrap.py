from pathlib import Path

import click

from onceward.cli.serving import explain_the_silence, globs, log_to_stderr, store_option
from onceward.common.values import InputError


class _Wrap(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after = args[args.index("--") + 1 :] if "--" in args else []
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()}\nA server's own options go after `--`.", ctx) from None
        # Click would take the command's first word for the NAME, and then run its second.
        if len(after) > len(ctx.params["words"]):
            raise InputError("give the server a NAME before `--`: onceward wrap NAME -- COMMAND...")
        return rest


@click.command("wrap", cls=_Wrap, options_metavar="[OPTIONS]", short_help="Guard one MCP server.")
@click.argument("name")
@click.argument("words", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--url", metavar="URL", help="Reach the server at this URL instead of running a command.")
@click.option("--config", "path", type=click.Path(path_type=Path), help="Take all but `servers` from this file.")
@store_option
@click.option(
    "--preset", metavar="NAME", help="Use this preset, and let it add a key to what is written; `none` for no preset."
)
@click.option("--read", metavar="GLOBS", multiple=True, help="Tools that only read, whatever they say of themselves.")
@click.option("--repeatable", metavar="GLOBS", multiple=True, help="Tools that are harmless to run again.")
@click.option("--approve", metavar="GLOBS", multiple=True, help="Tools that wait for a person's approval.")
def command(
    name: str,
    words: tuple[str, ...],
    url: str | None,
    path: Path | None,
    store: str | None,
    preset: str | None,
    read: tuple[str, ...],
    repeatable: tuple[str, ...],
    approve: tuple[str, ...],
) -> None:
    """Guard one MCP server, known in the ledger as NAME, and serve it on stdio.

    \b
        onceward wrap git -- uvx mcp-server-git
    """
    from pydantic import TypeAdapter, ValidationError

    from onceward.policy.config.layering import with_flags
    from onceward.policy.config.root import Config, Name
    from onceward.policy.config.servers import ServerConfig
    from onceward.runtime.load_config import load_config
    from onceward.server.proxy import Proxy

    if bool(words and words[0]) == bool(url):
        raise InputError("give the server's command after `--`, or else its --url: onceward wrap NAME -- COMMAND...")
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise InputError(f"`{name}` cannot be the NAME: use up to 64 letters, digits, `_`, `.` and `-`") from None
    try:
        reach = {"url": url} if url else {"command": words[0], "args": words[1:], "inherit_env": True}
        server = ServerConfig.model_validate({**reach, "preset": preset})
    except ValidationError as error:
        raise InputError(f"--url: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    config = load_config(path, servers=False) if path else Config()
    config = with_flags(config, globs(read), globs(repeatable), globs(approve))
    log_to_stderr()
    explain_the_silence()
    home = name if url else f"{name} {Path.cwd()}"
    Proxy(config.model_copy(update={"servers": {name: server}}), store=store, home=home).run()
