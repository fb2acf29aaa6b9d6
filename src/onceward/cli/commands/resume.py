import click

from onceward.cli import ledger
from onceward.common.values import InputError, shown
from onceward.lifecycle import pauses
from onceward.reports import pause_view
from onceward.store.store import Store
from onceward.store.tables.pauses import Pausable


@click.command("resume", short_help="Lift a pause.")
@click.argument("kind", type=click.Choice(pause_view.KINDS))
@click.argument("name")
@ledger.on_ledger
async def command(store: Store, kind: Pausable, name: str) -> None:
    """Let paused writes go on. Name the pause as `onceward pause` lists it."""
    if not await store.write(pauses.resume, kind, name.strip(), ledger.operator()):
        raise InputError(f"the {kind} {shown(name, 80)} is not paused; `onceward pause` lists what is")
    click.echo(f"Resumed the {kind} {shown(name, 80)}.")
