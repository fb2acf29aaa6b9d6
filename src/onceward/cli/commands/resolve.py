from typing import TYPE_CHECKING

import click

from onceward.cli import deciding, ledger, terminal
from onceward.common.values import InputError
from onceward.reports import operator_text, search
from onceward.store.store import Store

if TYPE_CHECKING:
    from onceward.lifecycle.resolution import Choice


@click.command("resolve", short_help="Decide what became of a write that is in doubt.")
@click.argument("step")
@click.argument("choice", type=click.Choice(list(operator_text.CHOICES)), required=False)
@click.option("--external-id", help="With `applied`: the id of the object that the write made.")
@ledger.note_option
@ledger.yes_option
@ledger.on_ledger
async def command(
    store: Store, step: str, choice: "Choice | None", external_id: str | None, note: str, yes: bool
) -> None:
    """Show a step's approval, attempts and evidence, and record your decision. With no choice, list those it has."""
    from onceward.lifecycle import resolution
    from onceward.reports import approval_view

    if external_id and choice != "applied":
        raise InputError("--external-id goes with `applied` only")
    operator = ledger.operator()
    review = ledger.done(await store.read(approval_view.review, (await ledger.find_step(store, step)).id, operator))
    packet, seen = review.packet, review.packet.step
    if not review.choices or (choice and choice not in review.choices):
        allowed = f"its choices are {', '.join(review.choices)}" if review.choices else "there is nothing to resolve"
        raise InputError(f"the status of step {seen.id} is `{operator_text.status(seen)}`, so {allowed}")
    if review.forbidden:
        raise InputError(f"step {seen.id} cannot be resolved here: {review.forbidden}")

    terminal.summary(packet, (*deciding.BRIEF, "External id"))
    terminal.block("Arguments", review.arguments)
    terminal.timeline("Original approval", packet.section("approvals"))
    terminal.timeline("Attempts", packet.section("attempts"))
    terminal.timeline("Evidence", packet.section("evidence"))
    click.echo(f"\n{review.undo}\n")
    terminal.table([[each, operator_text.meaning(seen, each)] for each in ([choice] if choice else review.choices)])
    if choice is None:
        raise InputError(f"nothing was changed: add one of these, as in `onceward resolve {seen.id} stop`")

    ledger.confirm("Record this decision?", yes=yes)
    async with ledger.traced(store):
        outcome = await store.write(resolution.resolve, seen, operator, choice, note=note, external_id=external_id)
    now = ledger.done(outcome)
    after = (
        operator_text.who_sends(await store.read(search.proxies)) if choice == "retry" else operator_text.effect(now)
    )
    click.echo(f"Step {now.id}: {terminal.status(now)}. {after}")
