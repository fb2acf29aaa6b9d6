import click

from onceward.cli import ledger, terminal
from onceward.policy.step import Step
from onceward.reports import search
from onceward.store.store import Store


@click.command("steps", short_help="List steps, newest first.")
@click.option("--state", type=click.Choice(search.STATES), metavar="STATE", help=f"{', '.join(search.STATES)}.")
@click.option("--tool", help="The tool's name at its server.")
@click.option("--server", help="The server's name.")
@click.option("--principal", help="Who asked.")
@ledger.tenant_option
@click.option("--namespace", help="As `onceward show` prints it.")
@click.option("--run", help="A run or branch, or the start of its handle.")
@click.option("--key", help="The step's key or the caller's.")
@click.option("--external-id", help="The id of the object that it made.")
@ledger.limit_option(100)
@click.option("--all", "everything", is_flag=True, help="Show every match, however long that takes.")
@click.option("--before", type=click.IntRange(0, search.NEWEST), metavar="N", help="Go on from an earlier listing.")
@ledger.json_option
@ledger.on_ledger
async def command(
    store: Store, limit: int, everything: bool, before: int | None, as_json: bool, **filters: str
) -> None:
    """List the steps that match every filter, newest first."""
    if filters["run"]:
        filters["run"] = await ledger.find_run(store, filters["run"])
    found: list[Step] = []
    while True:
        start = search.NEWEST if before is None else before
        page, before = await store.read(search.search, filters, None, 5000 if everything else limit, start)
        found += page
        if before is None or not everything:
            break
    if as_json:
        terminal.print_json([step.record() for step in found])
    elif found:
        terminal.step_table(found, store.clock())
    elif before is None:
        click.echo("No step matches." if any(filters.values()) else "No steps: each guarded write makes one.")
    if before is not None:
        cut = f"These are the newest {limit}." if len(found) == limit else "Older steps have not been searched."
        terminal.aside(f"{cut} Go on with --before {before}, or see them all with --all.")
