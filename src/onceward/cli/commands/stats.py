import click

from onceward.cli import ledger, terminal
from onceward.reports import operator_text
from onceward.reports import stats as figures
from onceward.store.store import Store


@click.command("stats", short_help="Show how doubts have ended.")
@click.option("--days", type=click.IntRange(1, 366), default=30, metavar="N", help="Count the last N days (30).")
@ledger.tenant_option
@ledger.json_option
@ledger.on_ledger
async def command(store: Store, days: int, tenant: str | None, as_json: bool) -> None:
    """Show the share of doubts recovered without a person, the duplicates found, and what is still unresolved."""
    stats = await store.read(figures.stats, tenant, days)
    if as_json:
        terminal.print_json(stats)
        return
    rows = [[label, click.style(value, bold=True), remark] for label, value, remark in operator_text.headlines(stats)]
    names = ("confirmed", "failed", "awaiting_approval", "dead_letters")
    terminal.table(rows + [[name.replace("_", " ").capitalize(), f"{stats[name]:,}", ""] for name in names])
    click.echo(
        f"\nOver the last {operator_text.counted(days, 'day')}. What is unresolved or waiting counts however old."
    )
