import click

from onceward.cli import ledger, options, terminal
from onceward.common.values import InputError, Json, shown, visible
from onceward.reports import operator_text, outbox_view
from onceward.store.store import Store

_STATES = {"dead": "given up on", "pending": "being tried", "delivered": "delivered"}


@click.command("outbox", short_help="List undelivered webhooks and calls, or retry them.")
@click.option("--dead", is_flag=True, help="Only those given up on, which no proxy will try again by itself.")
@click.option("--delivered", is_flag=True, help="What was delivered lately, instead.")
@click.option("--retry", metavar="ID", multiple=True, help="Try this message again, under the same id.")
@click.option("--retry-all", is_flag=True, help="Try every message again that was given up on.")
@options.tenant
@options.limit(50)
@options.as_json
@ledger.on_ledger
async def command(
    store: Store,
    dead: bool,
    delivered: bool,
    retry: tuple[str, ...],
    retry_all: bool,
    tenant: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List the webhooks, follow-up tasks, undos and enqueued calls that are given up on or still being tried."""
    for message_id in retry:
        await _redeliver(store, message_id)
    if retry or retry_all:
        count = len(retry) + (await _redeliver_all(store, tenant) if retry_all else 0)
        # With --json, stdout must hold nothing but the listing.
        click.echo(outbox_view.requeued(count), err=as_json)
        if not as_json:
            return

    states = [state for state, chosen in (("dead", dead), ("delivered", delivered)) if chosen]
    if not states:
        states = ["dead", "pending"]
    records = []
    for state in states:
        # One more than the limit is read, to learn whether the listing is cut short.
        records += await store.read(outbox_view.latest, state, tenant, limit + 1)
    cut_short = len(records) > limit
    records = records[:limit]

    if as_json:
        terminal.print_json(records)
    elif records:
        rows = [_row(record, store.clock()) for record in records]
        terminal.table(rows, ("ID", "AGE", "STATE", "WHAT", "STEP", "TRIES", "ERROR"))
    else:
        click.echo(f"Nothing in the outbox is {' or '.join(_STATES[state] for state in states)}.")
    if cut_short:
        terminal.remark(f"These are the first {limit}. See more with --limit.")


async def _redeliver(store: Store, message_id: str) -> None:
    from onceward.lifecycle import resolution

    if not await store.write(resolution.redeliver, visible(message_id.strip()), ledger.operator()):
        raise InputError(f"no message {shown(message_id, 120)} was given up on; `onceward outbox --dead` lists those")


async def _redeliver_all(store: Store, tenant: str | None) -> int:
    from onceward.lifecycle import dead_letters

    newest = await store.read(outbox_view.newest_dead, tenant)
    return await dead_letters.redeliver_all(store, ledger.operator(), tenant, newest)


def _row(record: Json, now: float) -> list[str]:
    age = operator_text.duration(now - record["created"])
    state = "held up" if record["held_up"] else _STATES[record["state"]]
    cells = [visible(str(record[name] or ""), 100) for name in ("what", "step", "attempts")]
    return [visible(record["id"]), age, state, *cells, record["held_up"] or visible(record["error"] or "", 100)]
