import click

from onceward.cli import deciding, ledger
from onceward.store.store import Store


@click.command("deny", short_help="Deny a step that is waiting.")
@click.argument("step")
@ledger.note_option
@ledger.yes_option
@ledger.on_ledger
async def command(store: Store, step: str, note: str, yes: bool) -> None:
    """Show what a waiting step would send, and deny it. The agent is told your note."""
    await deciding.decide(store, step, approve=False, note=note, yes=yes)
