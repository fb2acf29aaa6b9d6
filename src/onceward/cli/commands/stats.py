import click

from onceward.cli import ledger, options, terminal
from onceward.reports import operator_text, stats
from onceward.store.store import Store


@click.command("stats", short_help="Show how doubts have ended.")
@click.option("--days", type=click.IntRange(1, 366), default=30, metavar="N", help="Count the last N days (30).")
@options.tenant
@options.as_json
@ledger.on_ledger
async def command(store: Store, days: int, tenant: str | None, as_json: bool) -> None:
    """Show the share of doubts recovered without a person, the duplicates found, and what is still unresolved."""
    figures = await store.read(stats.summary, tenant, days)
    if as_json:
        terminal.print_json(figures)
        return
    rows = [[label, click.style(value, bold=True), remark] for label, value, remark in operator_text.headlines(figures)]
    for name in ("confirmed", "failed", "awaiting_approval", "dead_letters"):
        label = name.replace("_", " ").capitalize()
        rows.append([label, f"{figures[name]:,}", ""])
    terminal.table(rows)
    period = operator_text.counted(days, "day")
    click.echo(f"\nOver the last {period}. What is unresolved or waiting counts however old.")
