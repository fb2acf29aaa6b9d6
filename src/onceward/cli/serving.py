"""What `wrap` and `serve` share."""

import logging
from collections.abc import Iterable

import click

store_option = click.option(
    "--store", help="The ledger: a SQLite path or a postgresql:// URL. By default, a file in your state directory."
)


def globs(values: Iterable[str]) -> list[str]:
    return [glob for value in values for glob in value.replace(",", " ").split()]


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.WARNING, format="onceward: %(message)s")
    logging.getLogger("onceward").setLevel(logging.INFO)
