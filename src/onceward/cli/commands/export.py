import click

from onceward.cli import ledger, terminal
from onceward.common.values import InputError, encode
from onceward.reports import exports, step_detail
from onceward.store.store import Store


@click.command("export", short_help="Write the audit trail, or one step's review packet.")
@click.argument("step", required=False)
@click.option("--format", "form", type=click.Choice(["json", "markdown"]), default="json", help="Of a packet (json).")
@click.option("--since", metavar="DURATION", help="Only the trail's events of the last 24h, 7d and so on.")
@ledger.tenant_option
@ledger.on_ledger
async def command(store: Store, step: str | None, form: str, since: str | None, tenant: str | None) -> None:
    """Write every event as JSON Lines, step by step. With STEP, write that step's review packet instead.

    Both go to standard output, with each contract's `redact` fields hidden.
    """
    if step is not None:
        if since or tenant:
            raise InputError("--since and --tenant are for the audit trail, not for one STEP")
        packet = ledger.done(
            await store.read(step_detail.step_detail, (await ledger.find_step(store, step)).id, whole=True)
        )
        if form == "json":
            terminal.print_json(packet.record())
        else:
            click.echo(exports.markdown(packet), nl=False)
        return
    if form == "markdown":
        raise InputError("Markdown is for one step's review packet; name the STEP")
    start = store.clock() - ledger.duration("--since", since) if since else 0
    after: int | None = 0
    while after is not None:
        lines, after = await store.read(exports.trail, after, tenant, start)
        click.echo("".join(f"{encode(line)}\n" for line in lines), nl=False)
