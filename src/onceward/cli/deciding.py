"""`approve` and `deny`, which differ only in the answer."""

import click

from onceward.cli import ledger, terminal
from onceward.common.values import InputError
from onceward.reports import operator_text, search
from onceward.store.store import Store

BRIEF = ("Asked by", "Asked at", "Server", "Target", "Account", "Risk", "Key", "Caller's key", "Undoes", "Run")


async def decide(store: Store, name: str, *, approve: bool, note: str, yes: bool) -> None:
    from onceward.lifecycle import approvals
    from onceward.reports import approval_view

    operator = ledger.operator()
    review = ledger.done(await store.read(approval_view.review, (await ledger.find_step(store, name)).id, operator))
    step = review.packet.step
    if step.state != "planned":
        by = f"{step.approver} approved it, and " if step.approver else ""
        raise InputError(f"step {step.id} is not awaiting approval: {by}its status is `{operator_text.status(step)}`")
    if review.forbidden:
        raise InputError(f"step {step.id} cannot be decided here: {review.forbidden}")

    terminal.summary(review.packet, BRIEF)
    terminal.block("Arguments, exactly as they will be sent", review.arguments)
    if review.beside:
        terminal.block("Sent with them", review.beside)
    for other, differences in review.versions:
        same = "" if differences else ", with the same arguments"
        terminal.heading(f"The same caller also has step {other.id} ({operator_text.status(other)}){same}")
        terminal.table([[path, f"there {theirs}", f"here {ours}"] for path, theirs, ours in differences])
    click.echo(f"\n{review.undo}")

    ledger.confirm("Approve it?" if approve else "Deny it?", yes=yes)
    async with ledger.traced(store):
        outcome = await store.write(
            approvals.decide, step.id, step.approval or "", operator, approve=approve, note=note
        )
    ledger.done(outcome)
    sender = operator_text.who_sends(await store.read(search.proxies))
    click.echo(f"Approved step {step.id}. {sender}" if approve else f"Denied step {step.id}.")
