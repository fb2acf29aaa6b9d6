import click

from onceward.cli import ledger, terminal
from onceward.reports import step_detail
from onceward.store.store import Store


@click.command("show", short_help="Show one step, from intent to outcome.")
@click.argument("step")
@ledger.json_option
@ledger.on_ledger
async def command(store: Store, step: str, as_json: bool) -> None:
    """Show a step's intent, keys, approvals, attempts, evidence and decisions.

    STEP is its id, a unique start of that, its key or its caller's key.
    """
    packet = ledger.done(
        await store.read(step_detail.step_detail, (await ledger.find_step(store, step)).id, whole=as_json)
    )
    if as_json:
        terminal.print_json(packet.record())
        return
    terminal.summary(packet)
    terminal.block("Arguments", packet.intent.arguments)
    terminal.timeline("Timeline", packet.events)
    if packet.left_out:
        terminal.aside(f"{packet.left_out:,} events in the middle are left out; --json has them all.")
    if packet.result is not None:
        terminal.block(packet.result_title, packet.result)
