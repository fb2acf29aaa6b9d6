"""A Postgres that keeps its connections open and stops answering."""

import asyncio
from contextlib import suppress

import psycopg
import pytest

from onceward.store.postgres import session
from onceward.store.postgres.transfer import transfer
from onceward.store.sqlite import SqliteStore
from onceward.store.store import open_store
from onceward.store.tx import StoreError
from support import host
from support.freezing import freeze, thaw
from support.notes import ask, bump, count
from support.wire import until

pytestmark = pytest.mark.drivers("postgres")

SILENT = "the ledger postgresql://.*: it has not answered for 1 s"


class Relay:
    """Once it has seen the bytes `stall_at`, it holds back everything in both directions until `resume`."""

    def __init__(self, port):
        self._port, self._flowing, self._tasks = port, asyncio.Event(), []
        self.connections = 0
        self.resume()

    @property
    def stalled(self):
        return not self._flowing.is_set()

    def resume(self):
        self.stall_at = None
        self._flowing.set()

    async def serve(self, *near):
        self.connections += 1
        far = await asyncio.open_connection("127.0.0.1", self._port)
        self._tasks += [asyncio.create_task(self._pass(a[0], b[1])) for a, b in ((near, far), (far, near))]

    async def _pass(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                if self.stall_at is not None and self.stall_at in data:
                    self._flowing.clear()
                await self._flowing.wait()
                writer.write(data)
        await self._flowing.wait()
        writer.close()


@pytest.fixture(autouse=True)
def short_silence_timeout(monkeypatch):
    monkeypatch.setattr(session.Session, "silence_timeout", 1)


@pytest.fixture
async def relay(postgres, ledger):
    made = Relay(postgres.port)
    server = await asyncio.start_server(made.serve, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    made.url = ledger.replace(f":{postgres.port}/", f":{port}/") + "&connect_timeout=2"
    yield made
    made.resume()
    # From Python 3.12, waiting for it would wait for its connections, and a test's proxy is closed after it.
    server.close()


async def recovered(attempt):
    async def answered():
        with suppress(StoreError):
            return [await attempt()]

    return (await until(answered))[0]


@pytest.mark.parametrize(("verb", "function", "amount"), [("read", count, 0), ("write", bump, 1)])
async def test_a_frozen_backend_is_given_up_and_another_takes_its_place(store, verb, function, amount):
    run = getattr(store, verb)
    ((backend,),) = await run(ask, "SELECT pg_backend_pid()")
    host.call(freeze, backend)
    try:
        with pytest.raises(StoreError, match=f"cannot {verb} {SILENT}"):
            await run(function)
        assert await recovered(lambda: run(function)) == amount
    finally:
        host.call(thaw, backend)


@pytest.mark.parametrize("moment", [b"current_setting", b"set_config", b"BEGIN", b"CREATE TABLE", b"COMMIT"])
async def test_opening_gives_up_wherever_the_answers_stop(relay, moment, monkeypatch):
    monkeypatch.setattr(session, "SLOW_FACTOR", 1)
    relay.stall_at = moment
    with pytest.raises(StoreError, match=f"cannot open {SILENT}"):
        await open_store(relay.url).__aenter__()


@pytest.mark.parametrize("verb", ["read", "write"])
async def test_those_who_wait_in_line_do_not_each_wait_out_the_stall(store, relay, verb):
    async with open_store(relay.url) as behind:
        relay.stall_at = b""
        outcomes = await asyncio.gather(*[getattr(behind, verb)(count) for _ in range(2000)], return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {StoreError} and relay.connections < 10


async def test_closing_does_not_wait_for_a_read_whose_caller_has_left(store, relay, monkeypatch):
    monkeypatch.setattr(session.Session, "silence_timeout", 3600)
    async with open_store(relay.url) as behind:
        relay.stall_at = b""
        reading = asyncio.ensure_future(behind.read(count))
        await until(lambda: relay.stalled)
        reading.cancel()


async def test_a_read_does_not_wait_for_ever_for_a_locked_table(store, ledger, monkeypatch):
    monkeypatch.setattr(session.Session, "silence_timeout", 3600)
    monkeypatch.setattr(session, "LOCK_TIMEOUT", 1)
    async with open_store(ledger) as reader:
        with psycopg.connect(ledger) as holder:
            holder.execute("LOCK TABLE notes")
            with pytest.raises(StoreError, match=r"cannot read .* lock timeout"):
                await reader.read(count)


async def test_an_intent_whose_commit_arrives_after_it_was_given_up_is_sent_once(world, relay):
    direct, world.ledger = world.ledger, relay.url
    agent = await world.open()
    world.ledger = direct
    relay.stall_at = b"step_dispatched"
    assert ((await agent.create(key="k")).code, world.desk.writes) == ("unavailable", [])
    relay.resume()
    await world.step(state="failed")
    assert (await recovered_call(agent)).code == "ok"
    await world.effects(1)


async def test_a_result_that_meets_a_stall_goes_to_its_caller_and_is_recorded_later(world, relay):
    direct, world.ledger = world.ledger, relay.url
    agent = await world.open()
    world.ledger = direct
    relay.stall_at = b"ow_results"
    assert (await agent.create(key="k")).code == "ok"
    relay.resume()
    await world.step(state="confirmed")
    assert (await recovered_call(agent)).code == "replayed"
    await world.effects(1)


async def recovered_call(agent):
    async def answered():
        return (answer := await agent.create(key="k")).code != "unavailable" and answer

    return await until(answered)


async def test_a_move_gives_up_and_can_be_made_again(relay, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "SLOW_FACTOR", 1)
    async with SqliteStore(str(tmp_path / "old.db"), moving=True) as source, open_store(relay.url) as target:
        relay.stall_at = b"COPY ow_steps_v2"
        with pytest.raises(StoreError, match=f"cannot fill {SILENT}\n.* run this command again"):
            await transfer(source, target)
        relay.resume()
        assert (await recovered(lambda: transfer(source, target)))["ow_steps_v2"] == 0
