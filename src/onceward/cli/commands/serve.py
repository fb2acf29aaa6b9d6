from pathlib import Path

import click

from onceward.cli.serving import explain_the_silence, log_to_stderr, store_option


def _address(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and len(port) < 6 and int(port) < 65536):
        raise click.BadParameter("expected HOST:PORT, such as 127.0.0.1:8000")
    return host.strip("[]") or "127.0.0.1", int(port)


@click.command("serve", short_help="Guard the servers of a configuration file.")
@click.option("--config", "path", required=True, type=click.Path(path_type=Path), help="The configuration file.")
@store_option
@click.option("--http", metavar="HOST:PORT", callback=_address, help="Serve HTTP at /mcp and /sse instead of stdio.")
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
        explain_the_silence()
    Proxy(config, store=store, home=str(path.resolve())).run(http, lambda: load_config(path))
