"""What `wrap` and `serve` share."""

import logging
from collections.abc import Iterable
from datetime import UTC, datetime

import click

from onceward.policy.values import encode

store_option = click.option(
    "--store", help="The ledger: a SQLite path or a postgresql:// URL. By default, a file in your state directory."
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
