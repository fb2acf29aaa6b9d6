"""A ledger behind a real PgBouncer."""

import contextlib
import os

import pytest

from onceward.store.store import open_store
from onceward.store.tables import meta
from onceward.store.tx import StoreError
from support import host
from support.pgbouncer import PgBouncer, program
from support.postgres import PASSWORD
from support.wire import until

pytestmark = pytest.mark.drivers("postgres")


async def pooled(world, postgres, mode):
    """The URL, through PgBouncer, of a new role, with the schema and the lease chosen as the manual says."""
    if not host.call(program):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("PgBouncer is not installed")
    role = f"pooled_by_{mode}"
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA {role}_ledger AUTHORIZATION {role}")
    stack = await world.enter(contextlib.AsyncExitStack())
    pooler = stack.enter_context(contextlib.closing(host.make(PgBouncer, postgres.port, role, mode)))
    port = await until(pooler.port_if_up)
    options = f"-csearch_path%3D{role}_ledger%20-conceward.lease%3D30"
    return f"postgresql://{role}@127.0.0.1:{port}/postgres?options={options}"


async def test_session_mode_takes_the_manuals_options_and_others_get_advice(world, postgres):
    url = await pooled(world, postgres, "session")
    with pytest.raises(StoreError, match="ALTER ROLE"):
        async with open_store(url + "%20-cwork_mem%3D8MB"):
            pass
    world.ledger = url
    agent = await world.open()
    assert (await agent.create(key="k")).ok
    assert (await agent.create(key="k")).ok
    assert len(world.desk.effects) == 1
    assert agent.proxy.store.write_session.lease == 30
    assert postgres.sql("SELECT count(*) FROM pooled_by_session_ledger.ow_steps_v2") == [(1,)]


async def test_transaction_mode_is_named_as_the_cause(world, postgres):
    url = await pooled(world, postgres, "transaction")
    with pytest.raises(StoreError, match="pooler in transaction mode"):
        async with open_store(url) as store:
            await store.read(meta.format_number)
