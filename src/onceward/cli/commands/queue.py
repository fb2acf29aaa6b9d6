from collections import Counter
from collections.abc import Sequence

import click

from onceward.cli import ledger, options, terminal
from onceward.policy.step import Inbox, Step
from onceward.reports import inboxes, outbox_view, pause_view, summaries
from onceward.reports.operator_text import counted
from onceward.store.store import Store
from onceward.store.tables import processes
from onceward.store.tx import Tx

# The heading of each inbox, in the order in which they are listed.
_HEADINGS: dict[Inbox, str] = {
    "person": "A person must decide (onceward resolve STEP)",
    "duplicate": "Duplicates found (onceward resolve STEP)",
    "approval": "Awaiting approval (onceward approve STEP, or deny)",
    "recovering": "Being looked up by the proxy",
    "agent": "Ordinary errors that the caller saw and may resolve itself",
}


@click.command("queue", short_help="Show what needs a person.")
@click.option("--all", "show_all", is_flag=True, help="Also list ordinary errors that the caller saw.")
@click.option("--kind", "queue", type=click.Choice(list(_HEADINGS)), help="Only this kind of decision.")
@click.option("--tool", help="Only this tool's.")
@click.option("--server", help="Only this server's.")
@click.option("--asked-by", "requester", help="Only those that this end user or principal asked for.")
@click.option("--risk", help="Only those with this risk.")
@options.tenant
@options.limit(50)
@options.as_json
@ledger.on_ledger
async def command(
    store: Store, show_all: bool, tenant: str | None, limit: int, as_json: bool, **given: str | None
) -> None:
    """Show doubts, duplicates and approvals, what needs a person first and the oldest first within each.

    JSON is one array in that order, with nothing folded away; each step's `queue` says which kind it is.
    """
    filters = {name: value for name, value in given.items() if value}
    counts = await store.read(inboxes.filter_counts, list(_HEADINGS), tenant, filters)
    sizes = Counter({inbox: size for inbox, size in counts["queue"].items() if filters.get("queue", inbox) == inbox})
    listed = [inbox for inbox in _HEADINGS if sizes[inbox]]
    hide_ordinary_errors = "agent" in listed and not (show_all or as_json or "queue" in filters)
    if hide_ordinary_errors:
        listed.remove("agent")
    steps_by_inbox = {inbox: await store.read(inboxes.oldest, [inbox], tenant, limit, 0, filters) for inbox in listed}

    if as_json:
        terminal.print_json([step.record() for steps in steps_by_inbox.values() for step in steps])
    else:
        waiting = inboxes.waiting_for_a_person(sizes)
        nothing = "No step that matches needs a person." if filters else "No step needs a person."
        click.echo(f"{counted(waiting, 'step')} for a person." if waiting else nothing)
        for inbox, steps in steps_by_inbox.items():
            terminal.heading(f"{_HEADINGS[inbox]}: {sizes[inbox]:,}")
            terminal.step_table(steps, store.clock(), await store.read(_flagged_summaries, steps))
        if hide_ordinary_errors:
            click.echo(f"\n{_HEADINGS['agent']}: {sizes['agent']:,} (onceward queue --all)")
        if sizes["recovering"] and not await store.read(processes.count):
            click.echo("\nNo proxy is running, so nothing is being looked up.")
        await _print_outbox_and_pauses(store, tenant)
    if any(sizes[inbox] > limit for inbox in listed):
        terminal.remark(f"These are the oldest {limit} of each kind. See more with --limit.")


def _flagged_summaries(tx: Tx, steps: Sequence[Step]) -> dict[str, str]:
    """Summarise each step's arguments, and say first if a write that awaits approval is a duplicate."""
    lines = summaries.by_id(tx, steps)
    for step_id, identical in inboxes.identical(tx, steps).items():
        if identical:
            lines[step_id] = f"{terminal.in_tone(f'Duplicate of {identical[0].id}', 'bad')}: {lines[step_id]}"
    return lines


async def _print_outbox_and_pauses(store: Store, tenant: str | None) -> None:
    """Mention what else may need a person, although it is not a step."""
    if dead := await store.read(outbox_view.count, "dead", tenant):
        click.echo(f"\nThe outbox has {counted(dead, 'message')} that could not be delivered (onceward outbox).")
    if overdue := await store.read(outbox_view.count_overdue, tenant):
        click.echo(f"\nNo running proxy delivers {counted(overdue, 'message')} in the outbox (onceward outbox).")
    if pauses := await store.read(pause_view.in_force, tenant):
        terminal.heading("Paused (onceward resume)")
        terminal.pause_table(pauses, store.clock())
