import functools
import secrets

import click

from onceward.cli import ledger, options, terminal
from onceward.common.durations import seconds
from onceward.common.values import InputError, Json, visible
from onceward.policy.callers import Caller
from onceward.policy.config.auth import Credential, checked_name, token_hash
from onceward.reports import operator_text
from onceward.store.store import Store
from onceward.store.tables import tokens

_MAX_LIFETIME_SECONDS = 3650 * 86400


def _parse_lifetime(text: str) -> float:
    lifetime = seconds(text)
    if not 0 < lifetime <= _MAX_LIFETIME_SECONDS:
        raise ValueError("expected more than 0s and at most 3650d")
    return lifetime


@click.group("token", short_help="Make, list and revoke bearer tokens.")
def command() -> None:
    """Bearer tokens for `serve --http` with `auth`. The ledger keeps only their hashes."""


@command.command("create")
@click.option("--tenant", required=True, type=checked_name, metavar="NAME", help="The tenant that it acts in.")
@click.option("--principal", required=True, type=checked_name, metavar="NAME", help="Who holds it.")
@click.option("--role", "roles", multiple=True, type=checked_name, metavar="NAME", help="Once for each role.")
@click.option("--operator", is_flag=True, help="For a person at the console. It cannot call tools.")
@click.option("--metrics", is_flag=True, help="For a scraper. It reads /metrics, and opens nothing else.")
@click.option("--expires", type=_parse_lifetime, metavar="DURATION", help="Such as 90d. By default, never.")
@options.as_json
@functools.partial(ledger.on_ledger, create=True)
async def create(
    store: Store,
    tenant: str,
    principal: str,
    roles: list[str],
    operator: bool,
    metrics: bool,
    expires: float | None,
    as_json: bool,
) -> None:
    """Make a token and print it, this once."""
    if operator and metrics:
        raise InputError("give --operator or --metrics, and not both")
    token = tokens.PREFIX + secrets.token_hex(24)
    token_id = secrets.token_hex(5)
    credential = Credential(Caller(tenant, principal, frozenset(roles)), operator, metrics)
    stored = await store.write(tokens.add, token_id, token_hash(token), credential, expires)
    if as_json:
        terminal.print_json({"token": token, **stored.record(store.clock())})
    else:
        click.echo(token)
        terminal.remark(f"Its id is {stored.id}. It cannot be shown again.")


@command.command("list")
@options.tenant
@options.as_json
@ledger.on_ledger
async def list_tokens(store: Store, tenant: str | None, as_json: bool) -> None:
    """List the tokens, oldest first."""
    records = await store.read(tokens.records, tenant)
    if as_json:
        terminal.print_json(records)
    elif not records:
        click.echo("No tokens: `onceward token create` makes one.")
    else:
        rows = [_row(record) for record in records]
        terminal.table(rows, ["ID", "TENANT", "PRINCIPAL", "ROLES", "KIND", "STATUS", "EXPIRES"])


def _row(token: Json) -> list[str]:
    kind = next((flag for flag in ("operator", "metrics") if token[flag]), "agent")
    return [
        visible(token["id"]),
        visible(token["tenant"]),
        visible(token["principal"]),
        visible(", ".join(token["roles"])),
        kind,
        token["status"],
        operator_text.timestamp(token["expires"]) if token["expires"] else "never",
    ]


@command.command("revoke")
@click.argument("name", metavar="ID")
@ledger.on_ledger
async def revoke(store: Store, name: str) -> None:
    """Revoke a token, given its id or the token itself."""
    token = await store.write(tokens.revoke, visible(name), token_hash(name))
    if token is None:
        raise InputError("no token has that id; `onceward token list` shows them")
    click.echo(f"Revoked {token.id}, of {visible(token.principal)} in {visible(token.tenant)}.")
