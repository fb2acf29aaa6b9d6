"""`onceward migrate`."""

import asyncio

import click

from onceward.common.system import default_store, is_postgres
from onceward.common.values import InputError, shown
from onceward.reports import operator_text
from onceward.store.store import merge_earlier_defaults, open_store


@click.command("migrate", short_help="Move a ledger from SQLite to Postgres.")
@click.argument("url")
@click.option("--store", help="The SQLite ledger. Otherwise that of $ONCEWARD_STORE, or the default one.")
def command(url: str, store: str | None) -> None:
    """Move a SQLite ledger, whole, into the empty Postgres ledger at URL.

    Stop its proxies first. The file is kept, and proxies refuse it from then on.
    """
    if not is_postgres(url) or "://" in (store or "") or is_postgres(store or ""):
        raise InputError("a ledger moves from a SQLite path, given with --store, to a postgresql:// URL")
    if not store:
        asyncio.run(merge_earlier_defaults())
    asyncio.run(_move(store or default_store(), url))


async def _move(path: str, url: str) -> None:
    # This comes before the imports below, because it explains what to install if psycopg is missing.
    target = open_store(url)

    from onceward.store.postgres import PostgresStore
    from onceward.store.postgres.transfer import namespaces_to_configure, transfer
    from onceward.store.sqlite import SqliteStore

    assert isinstance(target, PostgresStore)
    async with SqliteStore(path, create=False, moving=True) as source, target:
        counts = await transfer(source, target)
        namespaces = await source.read(namespaces_to_configure)
    steps = operator_text.counted(counts["ow_steps_v2"], "step")
    rows = operator_text.counted(sum(counts.values()), "row")
    click.echo(f"Moved {steps} to {target.address.name}: {rows} in {len(counts)} tables, counted on both sides.")
    if namespaces:
        click.echo("A proxy knows these steps only if its configuration names their namespace:")
        for namespace in namespaces:
            click.echo(f"  namespace: {shown(namespace)}")
