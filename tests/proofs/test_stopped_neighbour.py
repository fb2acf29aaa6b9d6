"""Another process holds the ledger's write lock, and has been suspended."""

import asyncio
import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from mcp.server import MCPServer

from onceward.policy.config.root import Config
from onceward.server.proxy import Proxy
from onceward.store.file_locks import Lock
from onceward.store.postgres import locks
from support.freezing import freeze
from support.wire import HttpClient, Program, until
from support.world import A, Agent, B

# It stays in a transaction until the file that is named by its second argument exists.
IN_A_TRANSACTION = """
import asyncio, os, sys, time
from onceward.store import suspension
from onceward.store.store import open_store
def linger(tx):
    print("writing", flush=True)
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.01)
async def main():
    async with open_store(sys.argv[1]) as store:
        await store.write(linger)
        await asyncio.sleep(3600)
with suspension.only_between_transactions():
    asyncio.run(main())
"""


@contextlib.asynccontextmanager
async def stopped_neighbour(world):
    async with Program([sys.executable, "-c", IN_A_TRANSACTION, world.ledger, world.folder / "never"]) as neighbour:
        assert await neighbour.process.stdout.readline()
        freeze(neighbour.process.pid)
        try:
            yield neighbour.process.pid
        finally:
            await neighbour.kill()


async def test_others_start_read_and_name_it_and_then_first_take_over_from_the_dead(world):
    crashed = await world.serve()
    world.desk.next_write("apply")
    crashed.spawn(crashed.call("create_ticket", A))
    await world.effects(1)
    await crashed.kill()

    async with stopped_neighbour(world) as pid:
        listing = asyncio.create_task(world.cli("steps"))
        client = await world.serve()
        assert (await client.call("find_tickets")).ok
        refused = await client.call("create_ticket", B)
        assert refused.code == "unavailable" and f"(pid {pid})" in refused.text
        assert "create_ticket" in await listing
    assert (await client.call("create_ticket", A)).code == "outcome_unknown"
    assert (await client.call("create_ticket", B, key="b")).code == "ok"
    await world.effects(2)


@pytest.mark.drivers("postgres")
async def test_on_postgres_a_proxy_starts_reads_and_names_the_connection(world, monkeypatch):
    await world.store()
    monkeypatch.setattr("onceward.store.postgres.session.LOCK_TIMEOUT", 3)
    monkeypatch.setattr("onceward.store.postgres.session.Session._stall_timeout", 1)
    monkeypatch.setattr(locks, "end_stalled_writer", lambda *_: False)
    with psycopg.connect(world.ledger) as holder:
        locks.take_write_lock(holder, holder.execute("SELECT current_schema()::regnamespace::oid::int").fetchone()[0])
        agent = await world.open()
        assert (await agent.call("find_tickets")).ok
        refused = await agent.create()
        assert refused.code == "unavailable" and f"pid {holder.info.backend_pid}" in refused.text

    async def written():
        return (await agent.create()).code == "ok"

    await until(written)
    await world.effects(1)


@pytest.mark.windows_lacks("Ctrl-Z")
async def test_ctrl_z_takes_effect_only_once_the_transaction_has_ended(world):
    store = await world.store()
    gate = world.folder / "gate"
    command = [sys.executable, "-c", IN_A_TRANSACTION, world.ledger, gate]
    # The system discards Ctrl-Z for a process in a session of its own, so this one has only a group.
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as neighbour:
        try:
            assert await asyncio.to_thread(neighbour.stdout.readline)
            neighbour.send_signal(signal.SIGTSTP)
            gate.touch()
            _, status = await asyncio.to_thread(os.waitpid, neighbour.pid, os.WUNTRACED)
            assert os.WIFSTOPPED(status)
            assert await store.write(lambda tx: "written") == "written"
        finally:
            neighbour.kill()


@pytest.mark.windows_lacks("Ctrl-Z")
async def test_a_busy_proxy_never_keeps_the_lock_when_it_gets_ctrl_z(world):
    command = [*map(str, world.command()), "--http", "127.0.0.1:0"]
    log = world.folder / "log"
    with log.open("w") as file, subprocess.Popen(command, stderr=file, process_group=0) as proxy:
        try:
            url = (await until(lambda: re.search(r"http://\S+/mcp", log.read_text())))[0]
            async with HttpClient(url, stateless=True) as client:

                async def keep_writing():
                    for number in itertools.count():
                        assert (await client.call("create_ticket", {"title": "x" * 50_000}, key=str(number))).ok

                writing = client.spawn(keep_writing())
                for count in range(1, 21):
                    await until(lambda count=count: len(world.desk.writes) >= count or writing.done())
                    proxy.send_signal(signal.SIGTSTP)
                    await asyncio.to_thread(os.waitpid, proxy.pid, os.WUNTRACED)
                    with contextlib.closing(Lock(Path(f"{world.ledger}.locks/write"))) as lock:
                        assert lock.acquire()
                    proxy.send_signal(signal.SIGCONT)
                assert not writing.done()
        finally:
            proxy.kill()


@pytest.mark.parametrize(
    ("rule", "goes_through"),
    [
        ({}, True),
        ({"approval": "required"}, False),
        ({"rate_limit": {"per_hour": 5}}, False),
        ({"mode": "write"}, False),
    ],
)
async def test_a_call_that_is_plainly_a_read_goes_through_unless_a_rule_holds_it(
    world, monkeypatch, rule, goes_through
):
    monkeypatch.setattr("onceward.store.sqlite.LOCK_TIMEOUT", 3 if goes_through else 0.1)
    server = MCPServer("orders")
    calls = []

    @server.tool()
    def list_orders() -> str:
        calls.append("list")
        return "none"

    config = Config.model_validate({"tools": {"list_orders": rule}, "drain": 0.2})
    async with Proxy(config, store=world.ledger, servers={"orders": server}) as proxy:
        await proxy.ready()
        async with stopped_neighbour(world):
            answers = [await Agent(proxy, proxy.caller).call("list_orders") for _ in range(2)]
    assert [answer.ok for answer in answers] == [goes_through] * 2
    assert len(calls) == 2 * goes_through
    assert [step for step in await world.steps() if step.ever_sent] == []
