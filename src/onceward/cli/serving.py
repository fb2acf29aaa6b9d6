"""What the commands that start servers share."""

import logging
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import click

from onceward.common.values import encode

config_option = click.option(
    "--config",
    "path",
    default="onceward.yaml",
    show_default=True,
    type=click.Path(path_type=Path),
    help="The configuration file.",
)
store_option = click.option(
    "--store",
    metavar="PATH|URL",
    help="The ledger, on SQLite or Postgres. By default that of --config, $ONCEWARD_STORE, or your state directory.",
)


def globs(values: Iterable[str]) -> list[str]:
    return [glob for value in values for glob in value.replace(",", " ").split()]


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        return encode(line | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def log_to_stderr(*, as_json: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if as_json else logging.Formatter("onceward: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(as_json)
    logging.getLogger("onceward").setLevel(logging.INFO)


def explain_the_silence() -> None:
    """To a person who has typed the command, a proxy that waits on stdio looks hung."""
    if sys.stdin and sys.stdin.isatty():
        logging.getLogger(__name__).info(
            "waiting for an MCP client on standard input. Put this command in your client's configuration, "
            "or try `onceward demo`. Ctrl-C stops it."
        )
