from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import click

from onceward.cli import ledger, terminal
from onceward.common.values import InputError, shown, visible
from onceward.policy.step import Step
from onceward.reports import operator_text, run_trees, search
from onceward.store.store import Store
from onceward.store.tables import steps
from onceward.store.tx import Tx

if TYPE_CHECKING:
    from onceward.policy.config.resolved import Rollback
    from onceward.runtime.undo import Rules


@click.command("undo", short_help="Run the compensation of a step, or of a whole run.")
@click.argument("step", required=False)
@click.option("--run", help="Stop this run or branch, and undo its writes, the latest first.")
@click.option("--wait", type=click.IntRange(1), default=60, metavar="SECONDS", help="For each compensation (60).")
@ledger.yes_option
@ledger.on_ledger
async def command(store: Store, step: str | None, run: str | None, wait: int, yes: bool) -> None:
    """Send a step's compensation as a guarded step of its own, and wait for it.

    A running proxy sends it. With --config, this command starts the servers itself and uses that file's rollback
    rules. A run is undone up to its first write that cannot be.
    """
    from onceward.lifecycle import fanout
    from onceward.runtime import undo

    if (step is None) == (run is None):
        raise InputError("name either a STEP or a --run")
    run = None if run is None else await ledger.find_run(store, run)
    wanted = await store.read(run_trees.effects, run) if run else [await ledger.find_step(store, step or "")]
    if not wanted:
        click.echo("The run has no effect left to undo.")
        return

    async with _sender(store, wanted) as rules:
        calls, obstacle = await store.read(undo.plan, wanted, rules)
        if obstacle and not calls:
            raise InputError(obstacle.reason)
        if not await store.read(search.proxies):
            raise InputError("no proxy is running to send it; start one, or pass --config with its servers")
    rows = [[it.id, visible(it.tool), f"{visible(call.tool)} {shown(call.arguments)}"] for it, call in calls]
    terminal.table(rows, ("STEP", "TOOL", "UNDONE BY"))
    if obstacle:
        click.echo(f"It will stop there, as {visible(obstacle.reason)}")
    # Not while our own proxy runs: it would stand still, holding its steps, for as long as the question is open.
    ledger.confirm(
        f"{'Stop the run and undo' if run else 'Undo'} {operator_text.counted(len(calls), 'write')}?", yes=yes
    )

    async with _sender(store, wanted) as rules:
        operator = ledger.operator()
        if run:
            ledger.done(await store.write(fanout.stop_by_operator, run, operator, "to undo it"))
            if {it.id for it in await store.read(run_trees.effects, run)} - {it.id for it in wanted}:
                raise InputError("the run wrote more meanwhile, so nothing was undone; it is stopped now, so try again")
        for each, _ in calls:
            compensation = ledger.done(await undo.undo(store, each, operator, rules, wait))
            click.echo(f"Undid step {each.id} with step {compensation.id}.")
    if obstacle:
        raise InputError(f"{obstacle.reason}\n{operator_text.counted(len(wanted) - len(calls), 'write')} left in place")


@asynccontextmanager
async def _sender(store: Store, wanted: list[Step]) -> AsyncIterator["Rules"]:
    """Run a proxy for the servers of `--config`, if it has any."""
    from onceward.runtime.load_config import load_config
    from onceward.server.proxy import Proxy

    path = ledger.given("config")
    config = load_config(path) if path else None
    if config is None or not config.servers:
        yield lambda tx, step: None
        return
    others = await store.read(search.proxies)
    async with Proxy(config, store=ledger.given("store"), home=str(path.resolve())) as proxy:
        await proxy.ready()
        if wanted[0].route not in proxy.catalog.routes and not others:
            raise InputError(f"step {wanted[0].id} was sent to another namespace or target than those of {path}")

        def rules(tx: Tx, step: Step) -> "Rollback | None":
            tool = proxy.catalog.for_step(step, step.tool)
            return tool.contract_for(steps.intent(tx, step).arguments).rollback if tool else None

        yield rules
