"""For the commands that work on a ledger: opening it, and finding the step or run that the user named."""

import asyncio
import atexit
import functools
import gc
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from onceward.cli import options
from onceward.common.system import default_ledger, default_store, is_postgres, os_user
from onceward.common.values import InputError, shown
from onceward.lifecycle import takeover
from onceward.policy.callers import Operator
from onceward.policy.refusals import Refusal
from onceward.policy.step import Step
from onceward.reports import operator_text, run_trees, search
from onceward.store import suspension
from onceward.store.store import Store, merge_earlier_defaults, open_store
from onceward.store.tx import StoreError

T = TypeVar("T")


def on_ledger(function: Callable[..., Awaitable[None]], *, create: bool = False) -> Callable[..., None]:
    """Add `--store` and `--config` to an async command, and pass it the open ledger as its first argument.

    The ledger must exist already, unless `create` is set.
    """

    async def run(location: str, arguments: dict[str, Any], *, is_default: bool) -> None:
        if is_default:
            await merge_earlier_defaults()
        async with open_store(location, create=create) as store:
            # If a proxy died and no other is running, its steps would otherwise still appear to be on their way.
            await takeover.recover_if_needed(store)
            await function(store, **arguments)

    @options.store
    @click.option("--config", type=click.Path(path_type=Path), help="Use the ledger that this configuration names.")
    @functools.wraps(function)
    def command(store: str | None, config: Path | None, **arguments: Any) -> None:
        if config and not store:
            from onceward.runtime.load_config import load_config

            store = load_config(config, servers=False).store
        # Python would otherwise search all of its objects for garbage as it exits, for a sixth of a listing's time.
        atexit.register(gc.freeze)
        location = store or default_store()
        if not store and os.environ.get("ONCEWARD_STORE"):
            _mention_default_ledger(instead_of=location)
        try:
            with suspension.only_between_transactions():
                asyncio.run(run(location, arguments, is_default=not store))
        except StoreError as error:
            file_is_missing = not is_postgres(location) and not os.path.lexists(location)
            if create or not file_is_missing:
                raise
            hint = "A proxy makes its ledger when it first starts. To use another, give --store or --config."
            raise InputError(f"{error}\n{hint}") from None

    return command


def _mention_default_ledger(instead_of: str) -> None:
    """A user who sets `ONCEWARD_STORE` in a shell may think that their proxies have it too, but clients drop it."""
    with suppress(InputError, OSError):  # The variable works without a home folder.
        default = default_ledger()
        if default.exists() and str(default.resolve()) != os.path.realpath(instead_of):
            note = f"Using ONCEWARD_STORE. Proxies whose clients do not pass that variable on use {default}."
            click.secho(note, dim=True, err=True)


def given_config() -> Path | None:
    """Return the `--config` of the running command, which `on_ledger` does not pass on."""
    path: Path | None = click.get_current_context().params["config"]
    return path


def given_store() -> str | None:
    """Return the `--store` of the running command, which `on_ledger` does not pass on."""
    location: str | None = click.get_current_context().params["store"]
    return location


@asynccontextmanager
async def traced(store: Store) -> AsyncIterator[None]:
    """Export OpenTelemetry spans for the decisions that are made inside the block.

    Nothing is exported without `--config`, because the configuration's hooks decide what a span may contain.
    """
    from onceward.runtime import hooks
    from onceward.runtime.load_config import load_config
    from onceward.runtime.tasks import Background
    from onceward.runtime.telemetry import exporters

    path = given_config()
    if path is None or not exporters.wanted("TRACES"):
        yield
        return
    config = load_config(path, servers=False)
    background = Background(store)
    telemetry = exporters.start(store, background, hooks.Hooks(map(hooks.load, config.hooks), config.hook_timeout))
    try:
        yield
    finally:
        await background.finish(config.hook_timeout)
        if telemetry:
            await exporters.flush(telemetry)


def operator() -> Operator:
    """Return the person at this terminal, who is recorded under their user name in the operating system."""
    return Operator(os_user(), "cli")


async def find_step(store: Store, name: str) -> Step:
    """Return the one step that has `name` as its id, as the start of its id, or as a key."""
    found = await store.read(search.steps_named, name, None)
    if not found:
        raise InputError(f"no step has the id or key {shown(name, 80)}; `onceward steps` lists them")
    if len(found) > 1:
        listing = "".join(f"\n  {step.id}  {step.tool}  {operator_text.status(step)}" for step in found)
        raise InputError(f"{shown(name, 80)} names several steps, among them:{listing}")
    return found[0]


async def find_run(store: Store, name: str) -> str:
    """Return the id of the one run or branch whose id begins with `name`."""
    found = await store.read(run_trees.ids_starting_with, name, None)
    if len(found) != 1:
        problem = f"names several runs, among them {', '.join(found)}" if found else "names no run"
        raise InputError(f"{shown(name, 80)} {problem}; `onceward runs` lists them")
    return found[0]


def require(outcome: T | Refusal | None) -> T:
    """Return what a transaction gave, or end the command if it was refused or its step no longer exists."""
    if outcome is None:
        raise InputError("the step has just been pruned")
    if isinstance(outcome, Refusal):
        raise InputError(outcome.reason)
    return outcome
