"""Three `onceward serve --http` processes on one Postgres, in front of a helpdesk that counts effects."""

import asyncio
import time
from collections import Counter
from contextlib import closing, contextmanager

import psycopg
import pytest

from support.freezing import FREEZE_ITSELF, freeze, thaw
from support.postgres import Postgres, short_lease
from support.wire import LONGEST_WAIT, Answer, HttpClient, Program, SseClient, until
from support.world import LOOKED_UP, YES, A, B

pytestmark = pytest.mark.drivers("postgres")

HELD = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
TOKEN = "a-token-for-the-tests"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
AUTH = {"tokens": [{"token": TOKEN, "tenant": "acme", "principal": "agent"}]}


@pytest.fixture(scope="module")
def server(postgres):
    """Apart from the shared one, whose recovery would take as long as it has had tests."""
    with Postgres() as own:
        yield own


@pytest.fixture
def ledger(server, driver, lease):
    return server.ledger(lease)


@pytest.fixture
def replicas(world):
    """Start three, and give a stateless client of each. A client's `program` is its replica."""

    async def one(command):
        program = await world.enter(Program([*command, "--http", "127.0.0.1:0"]))
        client = await world.enter(HttpClient(await program.url(), stateless=True, headers=HEADERS))
        client.program = program
        await client.tools()
        return client

    async def start(contract=None, **top):
        command = world.command(contract, auth=AUTH, **top)
        return await asyncio.gather(*[one(command) for _ in range(3)])

    return start


@contextmanager
def frozen(client):
    freeze(client.program.process.pid)
    try:
        yield
    finally:
        thaw(client.program.process.pid)


def create(client, arguments=A, **options):
    return client.call("create_ticket", arguments, **options)


async def settled(client, arguments, key):
    """Repeat a call, as a program would, until it has succeeded."""

    async def again():
        return (answer := await create(client, arguments, key=key)).ok and answer

    return await until(again)


async def test_a_key_sent_to_all_replicas_at_once_is_one_write(world, replicas):
    clients = await replicas()
    calls = [create(client, {"title": str(n)}, key=f"k{n}") for n in range(40) for client in clients * 2]
    answers = await asyncio.gather(*calls)
    assert Counter(answer.code for answer in answers) == {"ok": 40, "replayed": 200}
    assert {answer.value["id"] for answer in answers} == {effect["id"] for effect in await world.effects(40)}


async def test_rate_and_concurrency_limits_hold_across_replicas(world, replicas):
    alone = {"open_task": {"rate_limit": {"concurrent": 1}}}
    clients = await replicas({"rate_limit": {"per_hour": 10}}, tools=alone, reply_within=1)
    answers = await asyncio.gather(*[create(clients[n % 3], {"title": str(n)}) for n in range(45)])
    assert Counter(answer.code for answer in answers) == {"ok": 10, "rate_limited": 35}
    await world.effects(10)

    world.desk.next_write(("wait", "gate"), "apply", "reply")
    first = clients[0].spawn(clients[0].call("open_task", A))
    await until(lambda: len(world.desk.writes) == 11)
    assert (await clients[1].call("open_task", B)).code == "rate_limited"
    world.desk.open("gate")
    assert ((await first).code, (await clients[2].call("open_task", B)).code) == ("ok", "ok")


async def test_an_approval_that_is_asked_for_at_one_replica_can_be_given_at_another(world, replicas):
    clients = await replicas({"approval": "required"})
    for client in clients:
        client.capabilities = {"elicitation": {}}
    call = {"name": "create_ticket", "arguments": A}
    asked = await clients[0].request("tools/call", call)
    reply = call | {"requestState": asked["requestState"], "inputResponses": dict.fromkeys(asked["inputRequests"], YES)}
    await clients[0].program.kill()
    assert world.desk.writes == []
    answers = await asyncio.gather(*[client.request("tools/call", reply) for client in clients[1:]])
    assert sorted(Answer(answer).code for answer in answers) == ["ok", "replayed"]
    await world.effects(1)

    for kind, client in zip((HttpClient, SseClient), clients[1:], strict=True):
        async with kind(client.url, headers=HEADERS, answer=lambda *_: YES) as older:
            codes = [(await create(older, {"title": kind.__name__})).code for _ in range(2)]
            assert (codes, len(older.questions)) == (["ok", "replayed"], 1)
    await world.effects(3)


@pytest.mark.parametrize("lease", [3600], ids=["long before its lease ends"])
async def test_the_writes_of_a_killed_replica_are_settled_by_the_others(world, replicas):
    doomed, second, third = await replicas(LOOKED_UP)
    for count, (acts, arguments) in enumerate([(["apply"], A), ([], B)], 1):
        world.desk.next_write(*acts)
        doomed.spawn(create(doomed, arguments, key=arguments["title"]))
        await until(lambda count=count: len(world.desk.writes) == count and world.desk.effects)
    await doomed.program.kill()
    await world.step(doubt_attempt=1)
    assert (await create(second, {"title": "The printer is on fire"})).code == "possible_duplicate"
    answers = await asyncio.gather(settled(second, A, A["title"]), settled(third, B, B["title"]))
    assert answers[0].code == "reconciled"
    assert [effect["title"] for effect in await world.effects(2)] == [A["title"], B["title"]]


@short_lease
async def test_a_replica_that_is_frozen_past_its_lease_causes_no_duplicate_and_carries_on(world, replicas):
    slow, second, _ = await replicas()
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    call = slow.spawn(create(slow, key="k"))
    await until(lambda: world.desk.writes)
    with frozen(slow):
        await world.step(state="needs_reconciliation")
        assert (await create(second, key="k")).code == "outcome_unknown"
        world.desk.open("gate")
        await world.effects(1)
    assert (await call).code in ("ok", "outcome_unknown")
    assert (await settled(second, A, "k")).code == "replayed"

    world.desk.next_write("apply")
    slow.spawn(create(slow, B))
    await world.effects(2)
    await slow.program.kill()
    await world.step(state="needs_reconciliation")


@short_lease
async def test_a_replica_that_is_frozen_before_its_send_is_fenced_off(world, replicas, monkeypatch):
    (world.folder / "freezing.py").write_text(
        "import pathlib\n"
        "class Once:\n"
        "    async def before_side_effect_commit(self, write):\n"
        "        if not (mark := pathlib.Path(__file__).with_name('froze')).exists():\n"
        "            mark.touch()\n"
        f"            {FREEZE_ITSELF}\n"
        "hook = Once()\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(world.folder))
    slow, second, _ = await replicas(hooks=["freezing:hook"], hook_timeout=600)
    call = slow.spawn(create(slow, key="k"))
    await until((world.folder / "froze").exists)
    try:
        await settled(second, A, "k")
    finally:
        thaw(slow.program.process.pid)
    await call
    assert (await create(slow, B)).code == "ok"
    assert [write["arguments"] for write in world.desk.writes] == [A, B]


async def restart(server):
    await asyncio.to_thread(server.crash)
    await asyncio.to_thread(server.start)


async def hold_commits(server):
    """From now on a synced commit happens, and its answer then waits for a standby that there is not."""

    def held():
        with closing(psycopg.connect(server.url, autocommit=True)) as probe:
            probe.pgconn.send_query(b"SET synchronous_commit = on; SELECT pg_logical_emit_message(true, '', '')")
            time.sleep(0.1)
            return server.sql(f"SELECT pg_terminate_backend(pid, 60000) {HELD}")

    server.sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    server.sql("SELECT pg_reload_conf()")
    await until(held)


async def test_a_commit_whose_wait_for_the_standby_is_cancelled_sends_nothing(world, server):
    agent = await world.open()
    await hold_commits(server)
    try:
        call = asyncio.ensure_future(agent.create())
        async with asyncio.timeout(LONGEST_WAIT):
            while not (await asyncio.wait([call], timeout=0.05))[0]:
                server.sql(f"SELECT pg_cancel_backend(pid) {HELD}")
    finally:
        server.sql("ALTER SYSTEM RESET synchronous_standby_names")
        server.sql("SELECT pg_reload_conf()")
    assert ((await call).code, world.desk.writes) == ("unavailable", [])


async def test_a_restart_of_postgres_in_the_middle_of_a_commit_loses_and_repeats_nothing(world, replicas, server):
    first, second, third = await replicas()

    async def restart_during_commit():
        await until(lambda: server.sql(f"SELECT 1 {HELD}"))
        server.sql("ALTER SYSTEM RESET synchronous_standby_names")
        await restart(server)

    # The intent is committed, and its replica never learns that.
    await hold_commits(server)
    call = first.spawn(create(first, A, key="a"))
    await restart_during_commit()
    assert ((await call).code, world.desk.writes) == ("unavailable", [])
    assert len(await world.steps()) == 1
    await settled(second, A, "a")

    # The same for the result.
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    call = first.spawn(create(first, B, key="b"))
    await world.effects(2)
    await hold_commits(server)
    world.desk.open("gate")
    await restart_during_commit()
    assert (await call).code == "ok"
    assert (await settled(third, B, "b")).code == "replayed"

    # The result comes while there is no ledger at all.
    world.desk.next_write("apply", ("wait", "later"), "reply")
    call = first.spawn(create(first, {"title": "c"}, key="c"))
    await world.effects(3)
    await asyncio.to_thread(server.crash)
    try:
        world.desk.open("later")
        assert ((await call).code, (await create(second, {"title": "d"})).code) == ("ok", "unavailable")
        assert (await second.call("find_tickets")).ok
    finally:
        await asyncio.to_thread(server.start)
    assert (await settled(third, {"title": "c"}, "c")).code == "replayed"
    await world.effects(3)


@short_lease
async def test_under_load_no_fault_loses_or_repeats_a_write(world, replicas, server):
    clients = await replicas(LOOKED_UP)
    alive, titles, stop = clients.copy(), [], asyncio.Event()

    async def caller(number):
        while not stop.is_set():
            titles.append(title := f"{number}-{len(titles)}")

            async def done(title=title):
                calls = [create(client, {"title": title}, key=title) for client in alive]
                return any(getattr(it, "ok", False) for it in await asyncio.gather(*calls, return_exceptions=True))

            await until(done)

    async def progress():
        before = len(titles)
        await until(lambda: len(titles) > before + 20)

    callers = [clients[0].spawn(caller(number)) for number in range(6)]
    await progress()
    await restart(server)
    await progress()
    with frozen(clients[1]):
        await until(lambda: server.sql("SELECT COUNT(*) FROM ow_processes", world.ledger) == [(2,)])
    await progress()
    await clients[2].program.kill()
    del alive[2]
    await progress()
    stop.set()
    await asyncio.gather(*callers)
    assert Counter(effect["title"] for effect in world.desk.effects) == Counter(titles)


async def test_a_cost_limit_holds_exactly_while_replicas_race(world, replicas):
    limit = {"per_tenant_per_day": 1.5, "by": "args.customer"}
    clients = await replicas({"cost": "args.amount", "cost_limit": limit})
    for _ in range(6):
        world.desk.next_write(("error", "403 Forbidden"))

    async def race(round_name):
        calls = [
            create(clients[n % 3], A | {"amount": 0.1, "customer": "ab"[n % 2]}, key=f"{round_name}{n}")
            for n in range(60)
        ]
        return [answer.code for answer in await asyncio.gather(*calls)]

    # The second round takes up whatever the refused writes gave back too late for the first.
    codes = await race("first") + await race("second")
    assert Counter(codes) == {"ok": 30, "failed": 6, "budget_exhausted": 84}
    assert Counter(effect["customer"] for effect in world.desk.effects) == {"a": 15, "b": 15}
