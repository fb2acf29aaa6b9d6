import click

from onceward.cli import deciding, ledger
from onceward.store.store import Store


@click.command("approve", short_help="Approve a step that is waiting.")
@click.argument("step")
@ledger.note_option
@ledger.yes_option
@ledger.on_ledger
async def command(store: Store, step: str, note: str, yes: bool) -> None:
    """Show exactly what a waiting step will send, and approve it."""
    await deciding.decide(store, step, approve=True, note=note, yes=yes)
