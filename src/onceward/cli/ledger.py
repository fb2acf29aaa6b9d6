"""What the commands that work on a ledger share."""

import asyncio
import functools
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from onceward.cli.serving import store_option
from onceward.common.system import default_store, is_postgres, os_user
from onceward.common.values import InputError, shown
from onceward.lifecycle import takeover
from onceward.policy.callers import Operator
from onceward.policy.step import FOREVER, Refusal, Step
from onceward.reports import operator_text, run_trees, search
from onceward.store.store import Store, open_store
from onceward.store.tx import StoreError

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
tenant_option = click.option("--tenant", help="Only this tenant's.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
note_option = click.option("--note", default="", help="Why, for the record.")


def limit_option(default: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    kind = click.IntRange(1, 10**9)
    return click.option("--limit", type=kind, metavar="N", default=default, help=f"Show at most N ({default}).")


def on_ledger(function: Callable[..., Awaitable[None]], *, create: bool = False) -> Callable[..., None]:
    """Give a command `--store` and `--config`, and run it with the ledger that they name."""

    async def run(location: str, options: dict[str, Any]) -> None:
        async with open_store(location, create=create) as store:
            await takeover.recover_if_needed(store)
            await function(store, **options)

    @store_option
    @click.option("--config", type=click.Path(path_type=Path), help="Use the ledger that this configuration names.")
    @functools.wraps(function)
    def command(store: str | None, config: Path | None, **options: Any) -> None:
        if config and not store:
            from onceward.runtime.load_config import load_config

            store = load_config(config, servers=False).store
        location = store or default_store()
        try:
            asyncio.run(run(location, options))
        except StoreError as error:
            if create or is_postgres(location) or os.path.lexists(location):
                raise
            hint = "A proxy makes its ledger when it first starts. To use another, give --store or --config."
            raise InputError(f"{error}\n{hint}") from None

    return command


def given(option: str) -> Any:
    """`store` or `config`, for a command that needs more of them than the ledger."""
    return click.get_current_context().params[option]


@asynccontextmanager
async def traced(store: Store) -> AsyncIterator[None]:
    """Export the spans of what is decided meanwhile. Only with `--config`, whose hooks say what a span may hold."""
    from onceward.runtime import hooks
    from onceward.runtime.background.tasks import Background
    from onceward.runtime.load_config import load_config
    from onceward.runtime.telemetry import exporters

    if not (path := given("config")) or not exporters.wanted("TRACES"):
        yield
        return
    config, background = load_config(path, servers=False), Background(store)
    telemetry = exporters.start(store, background, hooks.Hooks(map(hooks.load, config.hooks), config.hook_timeout))
    try:
        yield
    finally:
        await background.finish(config.hook_timeout)
        if telemetry:
            await exporters.flush()


def operator() -> Operator:
    return Operator(os_user(), "cli")


async def find_step(store: Store, name: str) -> Step:
    found = await store.read(search.named, name, None)
    if not found:
        raise InputError(f"no step has the id or key {shown(name, 80)}; `onceward steps` lists them")
    if len(found) > 1:
        listed = "".join(f"\n  {step.id}  {step.tool}  {operator_text.status(step)}" for step in found)
        raise InputError(f"{shown(name, 80)} names several steps, among them:{listed}")
    return found[0]


async def find_run(store: Store, name: str) -> str:
    found = await store.read(run_trees.named, name, None)
    if len(found) != 1:
        problem = f"names several runs, among them {', '.join(found)}" if found else "names no run"
        raise InputError(f"{shown(name, 80)} {problem}; `onceward runs` lists them")
    return found[0]


def done(outcome: T | Refusal | None) -> T:
    if outcome is None:
        raise InputError("the step has just been pruned")
    if isinstance(outcome, Refusal):
        raise InputError(outcome.reason)
    return outcome


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError("nothing was changed: there is no terminal to confirm on; pass --yes to decide without one")
    # The loop's own handler would hold Ctrl-C back until the question was answered.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        click.confirm(question, abort=True)
    finally:
        signal.signal(signal.SIGINT, earlier)


def duration(option: str, text: str) -> float:
    from onceward.policy.config.types import seconds

    try:
        return min(seconds(text), FOREVER)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
