"""What is particular to a ledger on Postgres."""

import asyncio
import subprocess
import sys
import time

import psycopg
import pytest

from onceward.lifecycle import recovery
from onceward.policy.step import Step
from onceward.store.postgres import batching, notify, session, settings
from onceward.store.store import open_store
from onceward.store.tables import pauses
from onceward.store.tables.steps import STEPS
from onceward.store.tx import NOTIFY_CHANNEL, StoreError
from support.freezing import FREEZE_ITSELF, freeze, thaw
from support.notes import ask, bump, count, put
from support.postgres import PASSWORD, Postgres, short_lease
from support.wire import LONGEST_WAIT, Program, until
from support.world import A, B

pytestmark = pytest.mark.drivers("postgres")

STALL = f"""
import asyncio, sys
from onceward.store.store import open_store
def stall(tx):
    tx.execute("UPDATE notes SET amount = 100").rowcount
    if sys.argv[2] == "reading":
        # More than the sockets hold, so that the server is left in mid-answer.
        tx.execute.__self__.connection.pgconn.send_query(b"SELECT repeat('x', 1000000) FROM generate_series(1, 50)")
    print("holding", flush=True)
    {FREEZE_ITSELF}
async def main():
    async with open_store(sys.argv[1]) as store:
        await asyncio.gather(store.write(stall), return_exceptions=True)
asyncio.run(main())
"""
OURS = "FROM pg_stat_activity WHERE application_name = 'onceward'"


@pytest.fixture
def round_trips(monkeypatch):
    """The statements of each message that is sent to write."""
    sent, send = [], batching.Pipeline.send

    def counted(self):
        if self.connection.info.backend_pid in writers:
            sent.append(len(self._queued))
        send(self)

    async def watch(store):
        writers.add((await store.write(ask, "SELECT pg_backend_pid()"))[0][0])
        sent.clear()
        return sent

    writers = set()
    monkeypatch.setattr(batching.Pipeline, "send", counted)
    return watch


async def test_a_batch_of_guarded_writes_takes_a_few_round_trips(world, round_trips):
    agent = await world.open({"rate_limit": {"per_minute": 1000}})
    await agent.create()
    commits = []
    agent.proxy.store.listeners.append(commits.append)
    sent = await round_trips(agent.proxy.store)
    answers = await asyncio.gather(*[agent.create({"title": str(n)}, key=f"k{n}") for n in range(32)])
    assert {answer.code for answer in answers} == {"ok"} and len(await world.effects(33)) == 33
    assert len(sent) <= 7 * len(commits) and max(sent) > 5 * 32


async def test_commits_are_synced_whatever_the_servers_default(store, postgres):
    setting = "SELECT current_setting('synchronous_commit')"
    assert postgres.sql(setting) == await store.write_unsynced(ask, setting) == [("off",)]
    assert await store.write(ask, setting) == [("on",)]


async def test_replicas_wait_for_a_standby_side_by_side_and_neither_goes_on_without_it(postgres):
    with Postgres() as server:
        async with open_store(server.url) as one, open_store(server.url) as other, open_store(server.url) as command:
            await one.write(ask, "CREATE TABLE notes (name TEXT, amount BIGINT)")
            await asyncio.gather(one.enlist(), other.enlist())

            def wait_for_standby(name):
                server.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
                server.sql("SELECT pg_reload_conf()")

            def waiting():
                return server.sql("SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")[0][0]

            wait_for_standby("absent")
            # The setting takes a moment to reach every process of the server.
            first = one.write(put, "first")
            await until(lambda: first.done() or waiting())
            while first.done():
                first = one.write(ask, "SELECT 1")
                await until(lambda: first.done() or waiting())  # noqa: B023
            # Even a transaction that only reads must wait, since what it has read may not be on the standby.
            second = other.write(ask, "SELECT name FROM notes")
            await until(lambda: waiting() == 2)
            # So must that of a command, which is not enlisted.
            third = command.write(ask, "SELECT name FROM notes")
            await until(lambda: third.done() or waiting() == 3)
            assert not (first.done() or second.done() or third.done())
            wait_for_standby("")
            await first
            assert await second == await third == [("first",)]


async def test_a_crash_of_the_server_loses_no_commit_and_a_server_that_never_syncs_is_refused(postgres):
    with Postgres() as server:
        async with open_store(server.url) as store:
            await store.enlist()
            await store.write(ask, "CREATE TABLE notes (name TEXT, amount BIGINT)")
            for n in range(20):
                await store.write(put, str(n))
            server.crash()
            with pytest.raises(StoreError, match="cannot write the ledger postgresql://"):
                await store.write(put, "lost")
            server.start()
            assert await store.read(ask, "SELECT COUNT(*) FROM notes") == [(20,)]
        server.crash()
        server.start(fsync="off")
        with pytest.raises(StoreError, match="fsync = off"):
            await open_store(server.url).__aenter__()


@short_lease
@pytest.mark.parametrize("how", ["idle", "reading"])
async def test_a_process_that_is_frozen_in_a_transaction_does_not_hold_up_the_others(store, ledger, how):
    async with Program([sys.executable, "-c", STALL, ledger, how]) as frozen:
        assert (await frozen.process.stdout.readline()).strip() == b"holding"
        try:
            assert await store.write(bump) == 1
        finally:
            thaw(frozen.process.pid)
        await frozen.process.wait()
    assert await store.read(count) == 1


@short_lease
async def test_a_frozen_process_loses_its_lease_and_enlists_again_when_it_wakes(store, enlisted):
    program, name = await enlisted()
    freeze(program.process.pid)
    try:
        assert await until(lambda: store.read(store.dead)) == [name]
        await store.write(recovery.recover_dead_processes, store.dead)
        assert await store.read(ask, "SELECT id FROM ow_processes") == []
    finally:
        thaw(program.process.pid)
    assert await until(lambda: store.read(ask, "SELECT id FROM ow_processes")) == [(name,)]
    assert await store.read(store.dead) == []


async def test_a_process_whose_connections_are_cut_carries_on(store, other, postgres):
    await store.enlist()
    postgres.sql(f"SELECT pg_terminate_backend(pid, 60000) {OURS}")
    await asyncio.gather(store.write(put, "perhaps"), return_exceptions=True)  # It may share a renewal's fate.
    assert (await store.write(bump), await store.read(count)) == (1, 1)
    assert await other.read(other.dead) == []


async def test_time_is_the_databases_however_wrong_this_machines_is(ledger, monkeypatch):
    true = time.time
    monkeypatch.setattr(time, "time", lambda: true() + 86400)
    async with open_store(ledger) as store:
        assert abs(store.clock() - true()) < 60 and abs(await store.write(lambda tx: tx.now) - true()) < 60


async def test_a_commit_wakes_the_waiters_and_workers_of_other_processes(store, other, monkeypatch):
    monkeypatch.setattr(notify, "LONGEST_WAIT", 2 * LONGEST_WAIT)
    woken = []
    other.on_work.append(lambda: woken.append(True))
    await asyncio.wait_for(other.changed(), LONGEST_WAIT)  # It has begun to listen.
    await until(lambda: woken)
    woken.clear()
    await store.write(lambda tx: setattr(tx, "posted", True))
    await asyncio.wait_for(other.changed(), LONGEST_WAIT)
    await until(lambda: woken)


async def test_a_function_that_swallows_an_error_does_not_seem_to_commit(store):
    def careless(tx):
        bump(tx)
        try:
            ask(tx, "SELECT 1 / 0")
        except Exception:
            return

    with pytest.raises(StoreError):
        await store.write(careless)
    assert await store.write(bump) == 1


async def test_a_dump_of_its_tables_is_a_whole_ledger(world, postgres):
    for name in ("original", "restored"):
        postgres.sql(f"CREATE DATABASE {name}")
    original, restored = (postgres.url.removesuffix("postgres") + name for name in ("original", "restored"))
    world.ledger = original
    await (await world.open()).create(key="k")
    dump = postgres.run("pg_dump", "--table", "ow_*", original)
    postgres.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", restored, input=dump)
    world.ledger = restored
    agent = await world.open()
    assert [(await agent.create(key=key)).code for key in ("k", "new")] == ["replayed", "ok"]


async def test_prepared_statements_do_not_pile_up(store, monkeypatch):
    monkeypatch.setattr(batching, "MAX_PREPARED", 20)
    for n in range(50):
        assert await store.read(ask, f"SELECT {n}") == [(n,)]
    assert (await store.read(ask, "SELECT COUNT(*) FROM pg_prepared_statements"))[0][0] <= 20


async def test_a_plan_that_was_made_on_an_empty_table_is_not_kept_as_it_grows(store, postgres, ledger, monkeypatch):
    def rows_read(tx):
        counter = "SELECT idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relid = 'ow_steps_v2'::regclass"
        ((before,),) = ask(tx, counter)
        ask(tx, "SELECT id FROM ow_steps_v2 WHERE undoes = ? ORDER BY seq", "absent")
        return ask(tx, counter)[0][0] - before

    postgres.sql("ALTER TABLE ow_steps_v2 SET (autovacuum_enabled = off)", ledger)
    postgres.sql("VACUUM ANALYZE ow_steps_v2", ledger)
    await store.write(rows_read)
    columns = "id, key, contract_version, call_hash, args_hash"
    postgres.sql(f"INSERT INTO ow_steps_v2 ({columns}) SELECT n, n, n, n, n FROM generate_series(1, 5000) AS n", ledger)
    monkeypatch.setattr(session, "PLAN_LIFETIME", 0)
    assert await store.write(rows_read) == 0


async def test_writes_share_one_plan_and_each_read_has_its_own(store):
    def plans(tx):
        for _ in range(10):
            ask(tx, "SELECT amount FROM notes WHERE name = ?", "count")
        query = "SELECT generic_plans, custom_plans FROM pg_prepared_statements WHERE generic_plans + custom_plans = 10"
        return ask(tx, f"{query} AND cardinality(parameter_types) = 1")

    assert (await store.write(plans), await store.read(plans)) == ([(10, 0)], [(0, 10)])


async def test_text_sorts_by_its_bytes_in_any_locale(store):
    query = "SELECT DISTINCT collation_name FROM information_schema.columns"
    ours = "table_name LIKE 'ow%' AND table_schema = current_schema() AND data_type = 'text'"
    assert await store.read(ask, f"{query} WHERE {ours}") == [("C",)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((PASSWORD, "hunter2"), "password authentication failed"),
        ((PASSWORD, "hunter2%zz"), "percent-encode"),
        ((PASSWORD, "x@hunter2"), "percent-encode"),
        ((PASSWORD, "hunter2/hunter2"), "percent-encode"),
        (("/postgres?", "/nowhere?"), 'database "nowhere" does not exist'),
        (("?", "?sslmod=require&"), "is not of the form"),
        (("search_path%3D", "search_path%3Dno"), "no schema of its search_path exists"),
        (("lease%3D60", "lease%3Dsoon"), "onceward.lease is soon"),
        (("lease%3D60", "lease%3D60%20-cdefault_transaction_read_only%3Don"), "read-only"),
    ],
)
async def test_a_bad_url_is_explained_without_its_password(ledger, change, cause):
    with pytest.raises(StoreError, match=cause) as raised:
        await open_store(ledger.replace(*change)).__aenter__()
    assert "hunter2" not in str(raised.value) and PASSWORD not in str(raised.value)


def test_psycopg_is_needed_only_for_postgres_and_is_asked_for_by_name(ledger, tmp_path):
    def run(store):
        script = "import sys; sys.modules['psycopg'] = None; from onceward.cli import main; main()"
        return subprocess.run([sys.executable, "-c", script, "steps", "--store", store], capture_output=True, text=True)

    assert (
        run(ledger).stderr
        == "onceward: a ledger on Postgres needs Onceward installed with its extra, onceward[postgres]\n"
    )
    assert run(tmp_path / "none.db").stderr.startswith("onceward: there is no ledger at")


async def test_a_ledger_that_is_made_while_a_process_connects_is_found(ledger):
    """Names are looked up in the latest catalog, and its tables are read as of the snapshot."""
    with psycopg.connect(ledger) as connecting:
        (before, *_) = connecting.execute(settings.SERVER_FACTS).fetchone()
        async with open_store(ledger):
            # Taking a new lock makes it catch up with the catalog, as a backend may at any moment.
            connecting.execute("SELECT 1 FROM pg_am")
            assert connecting.execute("SELECT to_regclass('ow_meta')").fetchone() == ("ow_meta",)
            assert connecting.execute(settings.SERVER_FACTS).fetchone()[0] == before


async def test_a_lone_write_takes_eight_round_trips_and_notifies_nobody(world, round_trips):
    agent = await world.open({"rate_limit": {"per_minute": 1000}})
    await agent.create()
    sent = await round_trips(agent.proxy.store)
    counts = []

    def on_commit(tx):
        if tx.changed:
            counts.append(len(sent))
        sent.clear()

    agent.proxy.store.listeners.append(on_commit)
    with psycopg.connect(world.ledger, autocommit=True) as listener:
        listener.execute(f"LISTEN {NOTIFY_CHANNEL}")
        assert (await agent.create(B)).code == "ok"
        assert len(counts) == 2 and sum(counts) <= 8
        listener.execute(f"NOTIFY {NOTIFY_CHANNEL}, 'the end'")
        assert [notice.payload for notice in listener.notifies(stop_after=1)] == ["the end"]


@pytest.mark.parametrize(
    "follower", [{"owner": "another"}, {"waiters": "another:1"}, {"waiters": "{this}:1 another:1", "owner": "{this}"}]
)
async def test_a_change_to_a_step_that_another_process_follows_is_announced(store, other, follower, monkeypatch):
    monkeypatch.setattr(notify, "LONGEST_WAIT", 2 * LONGEST_WAIT)
    await asyncio.wait_for(other.changed(), LONGEST_WAIT)  # It has begun to listen.
    step = Step(**{name: value.format(this=store.process) for name, value in follower.items()})
    await store.write(lambda tx: tx.changed.append(step))
    await asyncio.wait_for(other.changed(), LONGEST_WAIT)


async def test_pauses_that_were_read_ahead_do_not_hide_one_that_the_transaction_adds(store):
    pause = pauses.Pause("tool", "create_*", "", "pat", None, 1.0)

    def add_and_list(tx):
        pauses.add(tx, pause)
        return pauses.current(tx)

    assert await store.write(add_and_list) == [pause]


async def test_a_step_that_does_not_get_the_expected_seq_is_not_committed(store):
    def insert(tx):
        ask(tx, "SELECT nextval('ow_steps_seq_seq')")
        return tx.insert(*STEPS.insertion(Step(id="a", key="a", contract_version="c", call_hash="t", args_hash="h")))

    with pytest.raises(psycopg.errors.DivisionByZero):
        await store.write(insert)
    assert await store.read(STEPS.select, "") == []


async def test_a_process_that_was_taken_for_dead_while_cut_off_enlists_with_its_next_write(
    store, other, postgres, monkeypatch
):
    monkeypatch.setattr(session, "FRESH_LEASE", 1)
    await store.enlist()
    ((backend,),) = await store.write(ask, "SELECT pg_backend_pid()")
    postgres.sql(f"SELECT pg_terminate_backend({backend}, 60000)")
    await other.write(recovery.recover_dead_processes, other.dead)
    assert await store.write_unsynced(ask, "SELECT id FROM ow_processes") == [(store.process,)]


async def test_a_role_that_was_granted_only_the_tables_can_write(world, postgres):
    await (await world.open()).close()
    [(schema,)] = postgres.sql("SELECT current_schema()", world.ledger)
    role = f"user_of_{schema}"
    postgres.sql(
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA {schema} TO {role}; "
        f"GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {role}"
    )
    world.ledger = world.ledger.replace("//onceward:", f"//{role}:")
    agent = await world.open()
    answers = await asyncio.gather(*[agent.create(B, key=f"order-{number}") for number in range(5)])
    assert (await agent.create(A)).ok
    assert len(world.desk.effects) == 1 + sum(answer.code == "ok" for answer in answers) > 1
