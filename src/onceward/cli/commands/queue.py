import click

from onceward.cli import ledger, terminal
from onceward.policy.step import Inbox
from onceward.reports import operator_text, search
from onceward.store.store import Store

_SECTIONS: dict[Inbox, str] = {
    "person": "A person must decide (onceward resolve STEP)",
    "duplicate": "Duplicates found (onceward resolve STEP)",
    "approval": "Awaiting approval (onceward approve STEP, or deny)",
    "recovering": "Being reconciled by the proxy",
    "agent": "Ordinary errors that the caller saw and may resolve itself",
}


@click.command("queue", short_help="Show what needs a person.")
@click.option("--all", "unfolded", is_flag=True, help="Also list ordinary errors that the caller saw.")
@ledger.tenant_option
@ledger.limit_option(50)
@ledger.json_option
@ledger.on_ledger
async def command(store: Store, unfolded: bool, tenant: str | None, limit: int, as_json: bool) -> None:
    """Show doubts, duplicates and approvals, what needs a person first and the oldest first within each.

    JSON is one array in that order, with nothing folded away; each step's `queue` says which kind it is.
    """
    sizes = await store.read(search.queue_sizes, tenant)
    kinds = [kind for kind in _SECTIONS if sizes[kind] and (kind != "agent" or unfolded or as_json)]
    sections = {kind: await store.read(search.queued, [kind], tenant, limit) for kind in kinds}
    if as_json:
        terminal.print_json([step.record() for steps in sections.values() for step in steps])
    else:
        waiting = search.waiting(sizes)
        click.echo(f"{operator_text.counted(waiting, 'step')} for a person." if waiting else "No step needs a person.")
        for kind, steps in sections.items():
            terminal.heading(f"{_SECTIONS[kind]}: {sizes[kind]:,}")
            terminal.step_table(steps, store.clock())
        if sizes["agent"] and not unfolded:
            click.echo(f"\n{_SECTIONS['agent']}: {sizes['agent']:,} (onceward queue --all)")
        await _mention_the_rest(store, tenant, stalled=bool(sizes["recovering"]))
    if any(sizes[kind] > limit for kind in kinds):
        terminal.aside(f"These are the oldest {limit} of each kind. See more with --limit.")


async def _mention_the_rest(store: Store, tenant: str | None, *, stalled: bool) -> None:
    if stalled and not await store.read(search.proxies):
        click.echo("\nNo proxy is running, so nothing is being looked up.")
    if dead := await store.read(search.letter_count, "dead", tenant):
        click.echo(f"\nThe outbox has {operator_text.counted(dead, 'dead letter')} (onceward outbox).")
    if overdue := await store.read(search.overdue_letters, tenant):
        click.echo(
            f"\nNo running proxy delivers {operator_text.counted(overdue, 'letter')} in the outbox (onceward outbox)."
        )
    if pauses := await store.read(search.pauses, tenant):
        terminal.heading("Paused (onceward resume)")
        terminal.pause_table(pauses, store.clock())
