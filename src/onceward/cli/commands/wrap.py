from pathlib import Path

import click

from onceward.cli import options
from onceward.cli.logs import log_to_stderr, say_waiting_for_client
from onceward.common.values import InputError, Json


class _WrapCommand(click.Command):
    """Explains the two common mistakes with `--`: leaving it out, and leaving out the NAME before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after_dashes = args[args.index("--") + 1 :] if "--" in args else []
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()}\nA server's own options go after `--`.", ctx) from None
        # If the NAME is missing, click takes the command's first word for it, and we would run the second word.
        if len(after_dashes) > len(ctx.params["server_command"]):
            raise InputError("give the server a NAME before `--`: onceward wrap NAME -- COMMAND...")
        return rest


@click.command("wrap", cls=_WrapCommand, options_metavar="[OPTIONS]", short_help="Guard one MCP server.")
@click.argument("name")
@click.argument("server_command", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--url", metavar="URL", help="Reach the server at this URL instead of running a command.")
@click.option("--config", "path", type=click.Path(path_type=Path), help="Take all but `servers` from this file.")
@options.store
@click.option(
    "--preset", metavar="NAME", help="Use this preset, and let it add a key to what is written; `none` for no preset."
)
@click.option("--account", metavar="NAME", help="The account that the server acts as, whichever credentials it has.")
@click.option("--read", metavar="GLOBS", multiple=True, help="Tools that only read, whatever they say of themselves.")
@click.option("--repeatable", metavar="GLOBS", multiple=True, help="Tools that are harmless to run again.")
@click.option("--approve", metavar="GLOBS", multiple=True, help="Tools that wait for a person's approval.")
@click.option("--observe", is_flag=True, help="Change nothing, and record what would have been done.")
def command(
    name: str,
    server_command: tuple[str, ...],
    url: str | None,
    path: Path | None,
    store: str | None,
    preset: str | None,
    account: str | None,
    read: tuple[str, ...],
    repeatable: tuple[str, ...],
    approve: tuple[str, ...],
    observe: bool,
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

    has_command = bool(server_command and server_command[0])
    if has_command == bool(url):
        raise InputError("give the server's command after `--`, or else its --url: onceward wrap NAME -- COMMAND...")
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise InputError(f"`{name}` cannot be the NAME: use up to 64 letters, digits, `_`, `.` and `-`") from None
    settings: Json = {"preset": preset, "account": account}
    if url:
        settings["url"] = url
    else:
        settings |= {"command": server_command[0], "args": server_command[1:], "inherit_env": True}
    try:
        server = ServerConfig.model_validate(settings)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"--url: {cause}") from None

    config = load_config(path, servers=False) if path else Config()
    config = with_flags(
        config, options.split_globs(read), options.split_globs(repeatable), options.split_globs(approve)
    )
    config = config.model_copy(update={"servers": {name: server}, "observe": observe or config.observe})
    log_to_stderr()
    say_waiting_for_client()
    # In the default ledger, this is the namespace. A local server may act on the folder that it runs in, so the same
    # NAME in two folders must not share steps.
    home = name if url else f"{name} {Path.cwd()}"
    Proxy(config, store=store, home=home).run()
