import click

from onceward.cli import ledger, terminal
from onceward.common.values import InputError, Json, shown, visible
from onceward.reports import operator_text, search
from onceward.store.store import Store


@click.command("outbox", short_help="List undelivered webhooks and calls, or retry them.")
@click.option("--dead", is_flag=True, help="Only the dead letters, which no proxy will try again by itself.")
@click.option("--delivered", is_flag=True, help="What was delivered lately, instead.")
@click.option("--retry", metavar="ID", multiple=True, help="Deliver this dead letter again, under the same id.")
@ledger.tenant_option
@ledger.limit_option(50)
@ledger.json_option
@ledger.on_ledger
async def command(
    store: Store, dead: bool, delivered: bool, retry: tuple[str, ...], tenant: str | None, limit: int, as_json: bool
) -> None:
    """List the webhooks, follow-up tasks, compensations and enqueued calls that are dead or still pending."""
    for letter_id in retry:
        from onceward.lifecycle import resolution

        if not await store.write(resolution.redeliver, visible(letter_id.strip()), ledger.operator()):
            raise InputError(f"there is no dead letter {shown(letter_id, 120)}; `onceward outbox --dead` lists them")
        click.echo(f"{visible(letter_id)} will be delivered again.", err=as_json)
    if retry and not as_json:
        return
    states = ["dead"] * dead + ["delivered"] * delivered or ["dead", "pending"]
    found = [each for state in states for each in await store.read(search.letters, state, tenant, limit + 1)]
    records = [search.letter_record(letter) for letter in found[:limit]]
    if as_json:
        terminal.print_json(records)
    elif records:
        rows = [_row(record, store.clock()) for record in records]
        terminal.table(rows, ("ID", "AGE", "STATE", "WHAT", "STEP", "TRIES", "ERROR"))
    else:
        click.echo(f"Nothing in the outbox is {' or '.join(states)}.")
    if len(found) > limit:
        terminal.aside(f"These are the first {limit}. See more with --limit.")


def _row(letter: Json, now: float) -> list[str]:
    cells = (letter[name] or "" for name in ("state", "what", "step", "attempts", "error"))
    return [
        visible(letter["id"]),
        operator_text.span(now - letter["created"]),
        *(visible(str(it), 100) for it in cells),
    ]
