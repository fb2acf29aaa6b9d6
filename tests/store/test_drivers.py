"""What every driver does."""

import asyncio
import random
import time

import pytest
from msgspec.structs import fields

from onceward.policy.runs import Run
from onceward.policy.step import Step
from onceward.store import migrate
from onceward.store.base import MAX_BATCH
from onceward.store.store import open_store
from onceward.store.tables import meta
from onceward.store.tables.outbox import OUTBOX, OutboxMessage
from onceward.store.tables.runs import RUNS
from onceward.store.tables.steps import STEPS, latest
from onceward.store.tables.table import StaleRow
from onceward.store.tx import StoreError
from support.notes import ask, bump, count, names, put
from support.wire import until


@pytest.fixture
def migrations(monkeypatch, tmp_path):
    """Add scripts to those of this release."""

    def add(*scripts):
        paths = [tmp_path / f"{len(migrate.MIGRATIONS) + n}.sql" for n, _ in enumerate(scripts, 1)]
        for path, script in zip(paths, scripts, strict=True):
            path.write_text(script)
        monkeypatch.setattr(migrate, "MIGRATIONS", [*migrate.MIGRATIONS, *paths])

    return add


async def test_functions_run_in_order_and_each_sees_those_before_it(store):
    assert await asyncio.gather(*[store.write(bump) for _ in range(300)]) == list(range(1, 301))


async def test_writes_that_come_in_successive_turns_of_the_loop_share_a_commit_until_it_is_full(store, monkeypatch):
    monkeypatch.setattr("onceward.store.base._LONGEST_FILL", 3600)
    writes = [store.write(lambda tx: tx)]
    for _ in range(MAX_BATCH + 9):
        writes.append(store.write(lambda tx: tx))
        await asyncio.sleep(0)
    transactions = await asyncio.gather(*writes)
    assert transactions.count(transactions[0]) == MAX_BATCH


async def test_functions_of_two_processes_run_as_if_alone(store, other):
    async def some(each):
        return [amount for _ in range(20) for amount in await asyncio.gather(*[each.write(bump) for _ in range(4)])]

    first, second = await asyncio.gather(some(store), some(other))
    assert sorted(first + second) == list(range(1, 161))


async def test_only_one_of_two_processes_finds_a_name_free(store, other):
    def claim(tx, name):
        if free := not ask(tx, "SELECT 1 FROM notes WHERE name = ?", name):
            put(tx, name)
        return free

    for turn in range(10):
        claims = [each.write(claim, f"{turn}-{n}") for each in (store, other) for n in range(8)]
        assert sum(await asyncio.gather(*claims)) == 8


@pytest.mark.parametrize("seed", range(3))
async def test_any_batch_gives_what_its_functions_give_one_by_one(store, seed):
    def act(tx, verb, name):
        if verb == "remove":
            return tx.execute("DELETE FROM notes WHERE name = ?", (name,)).rowcount
        found = tx.execute("SELECT amount FROM notes WHERE name = ?", (name,)).fetchone()
        if verb == "add" and found:
            tx.execute("UPDATE notes SET amount = ? WHERE name = ?", (found[0] + 1, name))
        elif verb == "add":
            put(tx, name)
        return found and found[0]

    def expected(verb, name):
        if verb == "remove":
            return int(model.pop(name, None) is not None)
        found = model.get(name)
        if verb == "add":
            model[name] = 0 if found is None else found + 1
        return found

    chance, model = random.Random(seed), {}
    for _ in range(60):
        verbs = chance.choices(["add", "look", "remove"], [8, 4, 1], k=chance.randint(1, 8))
        batch = [(verb, f"n{chance.randrange(30)}") for verb in verbs]
        assert await asyncio.gather(*[store.write(act, *it) for it in batch]) == [expected(*it) for it in batch]
    assert await store.read(names) == sorted(model)


async def test_a_function_may_loop_until_its_own_writes_end_it(store):
    def clear(tx):
        while found := names(tx):
            tx.execute("DELETE FROM notes WHERE name = ?", (found[0],))

    await asyncio.gather(*[store.write(put, name) for name in "abc"])
    await asyncio.gather(*[store.write(clear) for _ in range(3)])
    assert await store.read(names) == []


async def test_writes_that_wait_together_share_one_commit(store):
    commits = []
    store.listeners.append(commits.append)
    await asyncio.gather(*[store.write(put, str(n)) for n in range(100)])
    assert (len(commits), len(await store.read(names))) == (1, 100)


async def test_a_function_that_raises_is_undone_and_spoils_no_other(store):
    def broken(tx):
        put(tx, "broken")
        raise ZeroDivisionError

    writes = [store.write(put, "a"), store.write(broken), store.write(put, "a"), store.write(put, "b")]
    first, raised, repeated, last = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, type(raised), last) == (None, ZeroDivisionError, None)
    assert isinstance(repeated, Exception) and not isinstance(repeated, StoreError)
    assert await store.read(names) == ["a", "b"]


async def test_a_write_happens_although_its_caller_is_cancelled_and_the_store_is_closed(store, other):
    other.write(put, "kept").cancel()
    await other.close()
    assert await store.read(names) == ["kept"]
    with pytest.raises(StoreError, match="is closed"):
        await other.write(bump)


async def test_a_read_sees_one_snapshot_and_holds_up_no_writer(store, other):
    loop = asyncio.get_running_loop()

    async def meanwhile():
        return await other.write(bump)

    def twice(tx):
        return count(tx), asyncio.run_coroutine_threadsafe(meanwhile(), loop).result(60), count(tx)

    assert await store.read(twice) == (0, 1, 0)


@pytest.mark.parametrize(
    "text",
    ["", "it's", "'); DROP TABLE notes; --", "\\'\\\\", "? $1 %s {x}", "日本語 😀", "a\nb", "x" * 3_000_000],
    ids=len,
)
async def test_text_comes_back_as_it_went_in(store, text):
    await store.write(meta.put, "text", text)
    assert await store.read(meta.get, "text") == text


async def test_text_with_a_nul_is_found_again_and_is_not_cut_short(store):
    await asyncio.gather(store.write(put, "a\0b"), store.write(put, "a\0c"))
    assert await store.read(ask, "SELECT COUNT(*) FROM notes WHERE name = ?", "a\0b") == [(1,)]


async def test_numbers_and_order_are_the_same_on_every_driver(store):
    values = (0.1 + 0.2, 1798869787.1234567, 1e18, -1.5, 2**63 - 1, -1, True, None)
    assert await store.read(ask, f"SELECT {', '.join('?' * len(values))}, '?'", *values) == [(*values, "?")]
    ((total,),) = await store.read(ask, "SELECT SUM(amount) FROM notes")
    assert type(total) is int


async def test_an_update_of_a_row_that_has_changed_fails(store):
    step = Step(id="a", key="a", contract_version="c", call_hash="t", args_hash="h")
    await store.write(lambda tx: tx.insert(*STEPS.insertion(step)))
    stale = STEPS.row(Step(id="a", version=7))
    outcomes = await asyncio.gather(*[store.write(STEPS.update, stale, step) for _ in range(3)], return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {StaleRow}


async def test_a_held_step_stands_for_its_row_only_while_that_is_unchanged(store):
    held = Step(id="a", key="a", contract_version="c", call_hash="t", args_hash="h")
    held.seq = await store.write(lambda tx: tx.insert(*STEPS.insertion(held)))

    def change(tx, statement):
        tx.execute(statement)

    async def around(statement):
        """In one batch with the change, as a reply and a cancellation can be."""
        jobs = [store.write(latest, held), store.write(change, statement), store.write(latest, held)]
        return (await asyncio.gather(*jobs))[::2]

    before, after = await around("UPDATE ow_steps_v2 SET caller_answered = 1, version = 1")
    assert before == held and before is not held
    assert (after.caller_answered, after.version) == (1, 1)
    assert await around("DELETE FROM ow_steps_v2") == [after, None]


@pytest.mark.parametrize(
    ("table", "kind"), [(STEPS, Step), (RUNS, Run), (OUTBOX, OutboxMessage)], ids=["steps", "runs", "outbox"]
)
async def test_the_defaults_of_a_dataclass_are_those_of_its_table(store, table, kind):
    never_default = ("id", "key", "contract_version", "call_hash", "args_hash")
    given = [field for field in fields(kind) if field.required or field.name in never_default]
    item = kind(**{field.name: 1.0 if field.type is float else "x" for field in given})
    await store.write(lambda tx: tx.execute(*table.insertion(item)).rowcount)
    if hasattr(item, "seq"):
        item.seq = 1
    assert await store.read(table.select, "") == [item]
    assert len((await store.read(ask, f"SELECT * FROM {table.name}"))[0]) == len(fields(kind))


async def test_transactions_keep_the_time_of_the_store(store):
    before, now, after = store.clock(), await store.write(lambda tx: tx.now), store.clock()
    assert before - 1 < now < after + 1 and abs(now - time.time()) < 60


async def test_a_given_clock_stands_in_for_the_ledgers(ledger):
    async with open_store(ledger, clock=lambda: 42.0) as store:
        assert (store.clock(), await store.write(lambda tx: tx.now), await store.read(lambda tx: tx.now)) == (42,) * 3


@pytest.mark.parametrize("lease", [3600])
async def test_a_killed_process_is_dead_at_once_and_a_live_one_is_not(store, enlisted):
    (doomed, name), _ = await asyncio.gather(enlisted(), enlisted())
    assert await store.read(store.dead) == []
    await doomed.kill()
    assert await until(lambda: store.read(store.dead)) == [name]


async def test_a_ledger_that_is_not_there_is_not_made_by_one_who_only_looks(ledger):
    for _ in range(2):
        with pytest.raises(StoreError, match="there is no ledger at"):
            await open_store(ledger, create=False).__aenter__()


async def test_many_processes_can_create_one_ledger_at_once(world, enlisted):
    started = await asyncio.gather(*[enlisted() for _ in range(6)])
    found = await (await world.store()).read(ask, "SELECT id FROM ow_processes ORDER BY id")
    assert found == sorted((name,) for _, name in started)


async def test_a_newer_format_is_refused(store, ledger):
    await store.write(meta.put, "format", "99")
    with pytest.raises(StoreError, match=r"has format 99, .* upgrade Onceward"):
        await open_store(ledger).__aenter__()


async def test_migrations_are_applied_in_order_and_once(store, ledger, migrations):
    migrations(
        "UPDATE notes SET amount = amount + 1; -- a comment; with a semicolon", "UPDATE notes SET amount = amount * 5"
    )
    for _ in range(2):
        async with open_store(ledger) as newer:
            assert await newer.read(count) == 5


async def test_a_migration_that_fails_leaves_the_ledger_as_it_was(store, ledger, migrations):
    before = await store.read(meta.get, "format")
    migrations("DROP TABLE ow_keys; UPDATE notes SET amount = 9", "UPDATE nothing_here SET amount = 1")
    with pytest.raises(StoreError, match=r"cannot open .*nothing_here"):
        await open_store(ledger).__aenter__()
    assert (await store.read(count), await store.read(meta.get, "format")) == (0, before)
    assert await store.read(ask, "SELECT * FROM ow_keys") == []


@pytest.mark.parametrize(
    "location",
    [
        "mysql://pat:hunter2@db/x",
        "postgresql:/pat:hunter2@db/x",
        "host=db password=hunter2",
        "/etc/postgres:/x:hunter2@db",
    ],
)
def test_a_mistyped_url_does_not_become_a_file(location):
    with pytest.raises(StoreError, match="a store is a SQLite path, or a URL") as raised:
        open_store(location)
    assert "hunter2" not in str(raised.value)
