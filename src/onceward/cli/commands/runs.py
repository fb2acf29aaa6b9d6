import click

from onceward.cli import ledger, terminal
from onceward.common.values import InputError, Json, visible
from onceward.reports import operator_text, run_trees
from onceward.store.store import Store


@click.command("runs", short_help="Show runs and their spending, or stop one.")
@click.argument("run", required=False)
@click.option("--stop", is_flag=True, help="Stop RUN and its branches: what they have not sent is never sent.")
@ledger.note_option
@ledger.yes_option
@ledger.tenant_option
@ledger.limit_option(20)
@ledger.json_option
@ledger.on_ledger
async def command(
    store: Store, run: str | None, stop: bool, note: str, yes: bool, tenant: str | None, limit: int, as_json: bool
) -> None:
    """Show the latest runs, or RUN, each as a tree of its branches with what they have spent."""
    if run is None:
        if stop:
            raise InputError("--stop needs the RUN to stop")
        found = await store.read(run_trees.latest, tenant, limit + 1)
    else:
        run = await ledger.find_run(store, run)
        if stop:
            from onceward.lifecycle import fanout

            ledger.confirm(f"Stop run {run}? It cannot be started again.", yes=yes)
            ledger.done(await store.write(fanout.stop_by_operator, run, ledger.operator(), note))
        found = [await store.read(run_trees.tree, run)]

    runs = [each for tree in found[:limit] for each in tree]
    if as_json:
        terminal.print_json(runs)
    elif runs:
        rows = [_row(each, each["depth"] - runs[0]["depth"], store.clock()) for each in runs]
        terminal.table(rows, ("RUN", "AGE", "STATUS", "SPENT", "ABOUT"))
    else:
        click.echo("No runs: an agent begins one with onceward_begin_run, where `runs` is configured.")
    if len(found) > limit:
        terminal.aside(f"These are the newest {limit}. See more with --limit.")


def _row(run: Json, depth: int, now: float) -> list[str]:
    spent = ", ".join(f"{name} {amount}" for name, amount, _ in operator_text.spending(run))
    about = [run["task"] or run["principal"], run["submission_id"], run["detail"]]
    handle = "   " * (depth - 1) + "└─ " * (depth > 0) + run["id"]
    return [
        handle,
        operator_text.span(now - run["created"]),
        operator_text.run_status(run),
        spent,
        visible("; ".join(filter(None, about)), 120),
    ]
