import logging
import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onceward.capabilities.transports import child
from onceward.cli import options
from onceward.cli.logs import log_to_stderr, say_waiting_for_client
from onceward.common.values import InputError, Json, visible
from onceward.policy.config.patterns import NAME_FORM

if TYPE_CHECKING:
    from onceward.policy.config.root import Config
    from onceward.policy.config.servers import ServerConfig

log = logging.getLogger(__name__)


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
@click.option("--url-env", metavar="VARIABLE", help="The same, with the URL in this environment variable.")
@click.option(
    "--header-env", metavar="HEADER=VARIABLE", multiple=True, help="Send a header whose value is in this variable."
)
@click.option("--bearer-env", metavar="VARIABLE", help="Send the bearer token that is in this variable.")
@click.option("--config", "path", type=click.Path(path_type=Path), help="Take all but `servers` from this file.")
@options.store
@click.option(
    "--preset", metavar="NAME", help="Use this preset, and let it add a key to what is written; `none` for no preset."
)
@click.option("--account", metavar="NAME", help="The account that the server acts as, whichever credentials it has.")
@click.option("--read", metavar="GLOBS", multiple=True, help="Tools that only read, whatever they say of themselves.")
@click.option("--repeatable", metavar="GLOBS", multiple=True, help="Tools that are harmless to run again.")
@click.option("--approve", metavar="GLOBS", multiple=True, help="Tools that wait for a person's approval.")
@click.option("--timeout", metavar="DURATION", help="How long to wait for the server's reply to a write.")
@click.option("--reply-within", metavar="DURATION", help="How long a caller waits for a retry, a lookup or a budget.")
@click.option("--observe", is_flag=True, help="Change nothing, and record what would have been done.")
def command(
    name: str,
    server_command: tuple[str, ...],
    url: str | None,
    url_env: str | None,
    header_env: tuple[str, ...],
    bearer_env: str | None,
    path: Path | None,
    store: str | None,
    preset: str | None,
    account: str | None,
    read: tuple[str, ...],
    repeatable: tuple[str, ...],
    approve: tuple[str, ...],
    timeout: str | None,
    reply_within: str | None,
    observe: bool,
) -> None:
    """Guard one MCP server, known in the ledger as NAME, and serve it on stdio.

    \b
        onceward wrap git -- uvx mcp-server-git
    """
    log_to_stderr()
    if url and url_env:
        raise InputError("give --url or --url-env, not both")
    if url_env:
        url = _required_variable("--url-env", url_env)
    has_command = bool(server_command and server_command[0])
    if has_command == bool(url):
        raise InputError("give the server's command after `--`, or else its --url: onceward wrap NAME -- COMMAND...")
    if not re.fullmatch(NAME_FORM, name):
        raise InputError(f"`{name}` cannot be the NAME: use up to 64 letters, digits, `_`, `.` and `-`")
    timeout_seconds = options.parse_duration("--timeout", timeout) if timeout else None
    if timeout_seconds == 0:
        raise InputError("--timeout must be longer than 0s")
    reply_seconds = options.parse_duration("--reply-within", reply_within) if reply_within else None
    settings: Json = {"preset": preset, "account": account}
    early_start: AbstractContextManager[None] = nullcontext()
    if url:
        settings |= {"url": url, "headers": _headers(header_env, bearer_env)}
    elif header_env or bearer_env:
        raise InputError("--header-env and --bearer-env are for a server at a URL")
    else:
        # Some clients expand a `~` in an entry's command, but not in the arguments, where that command now is.
        program = os.path.expanduser(server_command[0])  # noqa: PTH111 - pathlib raises on `~.name`
        args = list(server_command[1:])
        settings |= {"command": program, "args": args, "inherit_env": True}
        # A configuration file is read first, because the hooks that it loads may set variables for the server.
        if path is None:
            early_start = child.started_early(child.Command(program, args, child.inherited_environment()))

    with early_start:
        from onceward.policy.config.layering import with_flags
        from onceward.server.proxy import Proxy

        servers = {name: _server(settings)}
        config = _load_config(path)
        config = with_flags(
            config, options.split_globs(read), options.split_globs(repeatable), options.split_globs(approve)
        )
        config = _with_durations(config, timeout_seconds, reply_seconds)
        config = config.model_copy(update={"servers": servers, "observe": observe or config.observe})
        say_waiting_for_client()
        # In the default ledger, this is the namespace. A local server may act on the folder that it runs in, so the
        # same NAME in two folders must not share steps.
        home = name if url else f"{name} {Path.cwd()}"
        Proxy(config, store=store, home=home).run()


def _server(settings: Json) -> "ServerConfig":
    from pydantic import ValidationError

    from onceward.policy.config.servers import ServerConfig

    try:
        return ServerConfig.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        option = "--header-env" if "headers" in problem["loc"] else "--url"
        raise InputError(f"{option}: {problem['msg'].removeprefix('Value error, ')}") from None


def _load_config(path: Path | None) -> "Config":
    from onceward.policy.config.root import Config

    if path is None:
        return Config()
    from onceward.runtime.load_config import load_config

    return load_config(path, servers=False)


def _required_variable(option: str, variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    # The name is not repeated, since the user may have given the secret itself by mistake.
    raise InputError(f"{option} takes the name of an environment variable, and this one is empty or not set")


def _headers(assignments: tuple[str, ...], token_variable: str | None) -> dict[str, str]:
    """Headers come from variables, because any user of the machine can read a command line."""
    headers = {}
    for assignment in assignments:
        header, _, variable = assignment.partition("=")
        if not variable:
            raise InputError("--header-env takes HEADER=VARIABLE, as in X-Api-Key=CRM_KEY")
        if variable in os.environ:
            headers[header] = os.environ[variable]
        else:
            log.warning("the header %s is left out, since its variable is not set", visible(header))
    if token_variable:
        headers["Authorization"] = f"Bearer {_required_variable('--bearer-env', token_variable)}"
    return headers


def _with_durations(config: "Config", timeout: float | None, reply_within: float | None) -> "Config":
    from onceward.policy.config.contracts import Contract
    from onceward.policy.config.layering import overlaid

    if reply_within is not None:
        config = config.model_copy(update={"reply_within": reply_within})
    if timeout is not None:
        every_tool = overlaid(config.tools.get("*", Contract()), Contract(timeout=timeout))
        config = config.model_copy(update={"tools": {**config.tools, "*": every_tool}})
    return config
