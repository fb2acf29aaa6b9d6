"""No byte of a write leaves after its send-by time, and waiting inside the proxy costs a write nothing."""

import asyncio

import pytest

from onceward.policy import send_checks
from support.freezing import freeze, thaw
from support.recorder import Recorder
from support.wire import until

# Together these are several times what a pipe holds.
LONG = "x" * 20_000
WRITES = 60


@pytest.fixture
def server(world):
    return Recorder(world.folder, "create_ticket")


@pytest.fixture
def short_window(monkeypatch):
    monkeypatch.setattr(send_checks, "LONGEST_SEND_WINDOW", 0.2)


def create_many(agent):
    return asyncio.gather(*[agent.create({"n": n, "text": LONG}, key=f"k{n}") for n in range(WRITES)])


@pytest.mark.usefixtures("short_window")
async def test_writes_that_queue_behind_a_busy_server_are_sent_at_their_first_attempt(world, server):
    agent = await world.open({"retry": {"max_attempts": 1}}, servers={"desk": server.config()})
    server.busy.touch()
    answers = create_many(agent)
    await asyncio.sleep(1)
    server.busy.unlink()
    assert {answer.code for answer in await answers} == {"ok"}
    assert sorted(call["n"] for call in server.calls) == list(range(WRITES))


async def test_writes_that_queue_for_longer_than_their_timeout_use_up_no_attempts(world, server):
    contract = {"timeout": "300ms", "retry": {"max_attempts": 1, "initial_delay": "10ms"}}
    agent = await world.open(contract, servers={"desk": server.config()})
    server.busy.touch()
    answers = create_many(agent)

    async def postponed_repeatedly():
        return any(step.postponed_attempts >= 3 for step in await world.steps())

    await until(postponed_repeatedly)
    server.busy.unlink()
    await answers

    async def all_confirmed():
        return {step.state for step in await world.steps()} == {"confirmed"}

    await until(all_confirmed)
    assert sorted(call["n"] for call in server.calls) == list(range(WRITES))
    # Only a request that had been begun when it was given up reaches the server, as a `ping`.
    assert server.pings < WRITES


async def test_a_proxy_that_is_frozen_in_the_middle_of_a_request_does_not_finish_it(world, server):
    client = await world.serve({"timeout": "2s"}, servers={"desk": server.config()})
    await client.tools()
    server.busy.touch()
    call = client.spawn(client.call("create_ticket", {"n": 1, "text": LONG * 50}, key="k"))
    await world.step(state="dispatched")
    await asyncio.sleep(0.3)
    freeze(client.process.pid)
    try:
        server.busy.unlink()
        await asyncio.sleep(3.5)
        assert (await world.step()).send_by < (await world.store()).clock()
    finally:
        thaw(client.process.pid)

    assert (await call).ok
    step = await world.step()
    assert (step.attempts, step.unsent_attempts, len(server.calls)) == (2, 1, 1)
