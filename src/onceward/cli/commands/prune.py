from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from onceward.cli import ledger, options, terminal
from onceward.common.values import InputError, visible
from onceward.reports import operator_text
from onceward.reports.operator_text import counted
from onceward.store import retention
from onceward.store.store import Store
from onceward.store.tx import DiskFull

if TYPE_CHECKING:
    from onceward.policy.config.root import Config


@click.command("prune", short_help="Remove old finished steps.")
@click.option("--keep", metavar="DURATION", help="Such as 90d. By default, the `keep` of --config.")
@click.option("--namespace", help="Only this namespace. By default those of --config, or else all.")
@click.option("--dry-run", is_flag=True, help="Only count what would go.")
@options.yes
@ledger.on_ledger
async def command(store: Store, keep: str | None, namespace: str | None, dry_run: bool, yes: bool) -> None:
    """Remove finished steps older than `keep`, with their events, results and keys. Proxies do this by themselves.

    A step that is unresolved, in the queue or still awaited is never removed. The key of a removed step is
    forgotten, so a call that brings it again is a new write. The space is given back to the disk, even a full one.
    """
    from onceward.policy.config.root import Config
    from onceward.runtime.load_config import load_config

    config_path = ledger.given_config()
    config = load_config(config_path, servers=False) if config_path else Config()
    keep_seconds = config.keep if keep is None else options.parse_duration("--keep", keep)
    # Each namespace's own repeat window applies too, where a proxy has recorded it.
    keep_seconds = max(keep_seconds, config.repeat_window)
    if namespace:
        scope = retention.Scope([visible(namespace)], visible(namespace))
    elif config_path:
        scope = _scope_of(config, config_path)
    else:
        scope = None

    removable = await retention.prune(store, keep_seconds, scope, dry=True)
    where = f"in {', '.join(scope.namespaces)}" if scope else "in every namespace"
    click.echo(
        f"{counted(removable['steps'], 'finished step')} older than {operator_text.duration(keep_seconds)}, {where}."
    )
    if removable["refusals"]:
        click.echo(f"Also {counted(removable['refusals'], 'record')} of refused calls.")
    if dry_run:
        return
    if config_path is None and keep is None:
        # The default period is only a guess at what the proxies on this ledger are configured to keep.
        # So only those payloads go that a proxy would drop by itself.
        await _make_room(store, None, scope)
        if removable["steps"]:
            raise InputError("no step was removed: a proxy here may keep its steps longer, so pass --keep or --config")
        return

    if removable["steps"] or removable["refusals"]:
        terminal.confirm("Remove them for good?", yes=yes)
    removed = await retention.prune(store, keep_seconds, scope)
    click.echo(
        f"Removed {counted(removed['steps'], 'step')}, {counted(removed['runs'], 'run')} "
        f"and {counted(removed['letters'], 'message')} that the outbox had delivered."
    )
    if removed["refusals"]:
        click.echo(f"Removed {counted(removed['refusals'], 'record')} of refused calls.")
    await _make_room(store, keep_seconds, scope)


async def _make_room(store: Store, keep: float | None, scope: retention.Scope | None) -> None:
    from onceward.runtime.background import eraser, pruner

    # Erasing frees no space, so on a full disk it is left for next time.
    with suppress(DiskFull):
        if await eraser.erase(store):
            click.echo("Erased the secrets that finished steps no longer need.")
    if dropped := await pruner.drop_large_payloads(store, keep, scope):
        click.echo(f"Dropped the large arguments or results of {counted(dropped, 'other step')}.")
    await store.shrink(may_block_writers=True)
    with suppress(DiskFull):
        if not await store.discard_old_copies():
            terminal.remark("Another process is reading the ledger, so its log may still hold secrets. Run this again.")


def _scope_of(config: "Config", path: Path) -> retention.Scope:
    """Return the namespaces in which a proxy with this configuration keeps its steps."""
    from onceward.runtime.load_config import server_names

    if config.namespace:
        return retention.Scope([config.namespace], config.namespace)
    servers = server_names(path)
    if not servers:
        raise InputError(f"{path} names no servers, so say which steps are its own with --namespace")
    if ledger.given_store() or config.store:
        # In a ledger that was named explicitly, each server's name is its namespace.
        return retention.Scope(servers, "")
    # All of a user's projects share the default ledger, so there the namespace is the configuration's path.
    namespace = str(path.resolve())
    return retention.Scope([namespace], namespace)
