"""The options that several commands share, and the parsing of their values."""

from collections.abc import Callable, Iterable
from pathlib import Path

import click

from onceward.common.durations import seconds
from onceward.common.values import InputError
from onceward.policy.step import FOREVER

config = click.option(
    "--config",
    "config_path",
    default="onceward.yaml",
    show_default=True,
    type=click.Path(path_type=Path),
    help="The configuration file.",
)
store = click.option(
    "--store",
    metavar="PATH|URL",
    help="The ledger, on SQLite or Postgres. Otherwise that of --config or $ONCEWARD_STORE, or the default one.",
)
startup_timeout = click.option(
    "--timeout", default=60, show_default=True, type=click.IntRange(1, 3600), help="Seconds for a server to start."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
full = click.option("--full", is_flag=True, help="Print long values whole.")
tenant = click.option("--tenant", help="Only this tenant's.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
note = click.option("--note", default="", help="Why, for the record.")


def limit(default: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    allowed = click.IntRange(1, 10**9)
    return click.option("--limit", type=allowed, metavar="N", default=default, help=f"Show at most N ({default}).")


def split_globs(values: Iterable[str]) -> list[str]:
    """Collect the globs of an option that may be repeated, and whose values may be lists with commas or spaces."""
    return [glob for value in values for glob in value.replace(",", " ").split()]


def parse_duration(option: str, text: str) -> float:
    """Turn a duration such as `90d` into seconds. `option` is named in the error if the text is not a duration."""
    try:
        return min(seconds(text), FOREVER)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
