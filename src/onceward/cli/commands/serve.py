from pathlib import Path

import click

from onceward.cli import options
from onceward.cli.logs import log_to_stderr, say_waiting_for_client


def _parse_address(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    # The length is checked first, because `int` raises on a number with thousands of digits.
    is_port = port.isdecimal() and len(port) <= 5 and int(port) <= 65535
    if not is_port:
        raise click.BadParameter("expected HOST:PORT, such as 127.0.0.1:8000")
    # An IPv6 address is written in brackets, as in [::1]:8000.
    return host.strip("[]") or "127.0.0.1", int(port)


@click.command("serve", short_help="Guard the servers of a configuration file.")
@click.option("--config", "path", required=True, type=click.Path(path_type=Path), help="The configuration file.")
@options.store
@click.option(
    "--http", metavar="HOST:PORT", callback=_parse_address, help="Serve HTTP at /mcp and /sse instead of stdio."
)
@click.option("--log", type=click.Choice(["text", "json"]), default="text", help="The format of the log on stderr.")
def command(path: Path, store: str | None, http: tuple[str, int] | None, log: str) -> None:
    """Guard the servers of a configuration file, and serve them as one.

    With --http, SIGHUP reloads the file, and an address other than loopback needs `auth` in it.
    """
    from onceward.runtime.load_config import load_config
    from onceward.server.proxy import Proxy

    config = load_config(path)
    log_to_stderr(as_json=log == "json")
    if http is None:
        say_waiting_for_client()
    proxy = Proxy(config, store=store, home=str(path.resolve()))
    proxy.run(http, lambda: load_config(path))
