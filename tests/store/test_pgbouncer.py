"""A ledger behind a real PgBouncer."""

import os
import shutil

import psycopg
import pytest

from onceward.store.store import open_store
from onceward.store.tables import meta
from onceward.store.tx import StoreError
from support.postgres import PASSWORD
from support.sites import listener
from support.wire import Program, until

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
pytestmark = [pytest.mark.drivers("postgres"), pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")]


async def pooled(world, postgres, mode):
    """The URL, through PgBouncer, of a new role that is set up as the manual says."""
    role = f"pooled_by_{mode}"
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA {role}_ledger AUTHORIZATION {role}")
    postgres.sql(f"ALTER ROLE {role} SET search_path = {role}_ledger; ALTER ROLE {role} SET onceward.lease = 30")
    with listener() as probe:
        port = probe.getsockname()[1]
    settings = postgres.folder / f"{role}.ini"
    settings.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={postgres.port} user={role} password={PASSWORD}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = {mode}\n"
    )
    not_as_root = ["-u", "nobody"] if os.geteuid() == 0 else []
    program = await world.enter(Program([PGBOUNCER, *not_as_root, settings]))
    await until(lambda: "process up" in program.log)
    return f"postgresql://{role}@127.0.0.1:{port}/postgres"


async def test_session_mode_works_with_the_roles_settings_and_options_get_advice(world, postgres):
    url = await pooled(world, postgres, "session")
    with pytest.raises(StoreError, match="ALTER ROLE"):
        async with open_store(url + "?options=-conceward.lease%3D30"):
            pass
    world.ledger = url
    agent = await world.open()
    assert (await agent.create(key="k")).ok
    assert (await agent.create(key="k")).ok
    assert len(world.desk.effects) == 1
    assert agent.proxy.store.write_session.lease == 30
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(*) FROM pooled_by_session_ledger.ow_steps_v2").fetchone() == (1,)


async def test_transaction_mode_is_named_as_the_cause(world, postgres):
    url = await pooled(world, postgres, "transaction")
    with pytest.raises(StoreError, match="pooler in transaction mode"):
        async with open_store(url) as store:
            await store.read(meta.format_number)
