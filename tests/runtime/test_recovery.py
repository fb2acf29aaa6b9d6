"""Real processes that are killed, stopped and run side by side."""

import asyncio
import contextlib

import pytest
from mcp import Client, StdioServerParameters

from onceward.runtime.background import worker
from support.freezing import freeze, thaw
from support.wire import until
from support.world import BY_KEY, GATEWAY, LOOKED_UP, REWORDED, A, B


async def crash(world, client, *script):
    world.desk.next_write(*script)
    call = client.spawn(client.call("create_ticket", A))
    await until(lambda: world.desk.writes and ("apply" not in script or world.desk.effects))
    await client.kill()
    with contextlib.suppress(ConnectionError):
        await call


async def test_a_killed_proxys_write_is_a_doubt_that_stops_its_retries(world):
    await crash(world, await world.serve(), "apply")
    agent = await world.open()
    assert (await agent.create(REWORDED)).code == "possible_duplicate"
    assert (await agent.create(typed="fresh")).code == "outcome_unknown"
    assert (await world.step()).inbox == "person"
    assert len(world.desk.writes) == 1


async def test_a_live_process_reconciles_a_killed_ones_write_with_nobody_asking(world):
    await world.open(LOOKED_UP)
    await crash(world, await world.serve(LOOKED_UP), "apply")
    await world.step(state="confirmed", reason="reconciled")
    assert len(world.desk.writes) == 1


async def test_a_killed_proxys_backoff_is_taken_over(world):
    contract = {"outcomes": [{"when": "is_error", "outcome": "retryable_failure"}], "retry": {"initial_delay": "20s"}}
    client = await world.serve(contract)
    world.desk.next_write(("error", "busy"))
    client.spawn(client.call("create_ticket", A))
    await world.step(reason="backoff")
    await client.kill()
    await world.open(contract)
    await world.skip(30)
    await world.step(state="confirmed", attempts=2)


async def test_a_stalled_proxys_attempt_is_timed_out_by_another_and_its_late_reply_still_counts(world):
    client, agent = await world.serve(), await world.open()
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    call = client.spawn(client.call("create_ticket", A))
    await world.effects(1)
    freeze(client.process.pid)
    try:
        await world.skip(700)
        assert (await agent.create()).code == "outcome_unknown"
        world.desk.open("gate")
    finally:
        thaw(client.process.pid)
    await call
    await world.step(state="confirmed", reason="answered", attempts=1)


async def test_two_processes_given_the_same_calls_write_each_once(world):
    clients = await asyncio.gather(world.serve(), world.serve())
    calls = [client.call("create_ticket", A, key=f"k{n}") for n in range(50) for client in clients]
    answers = await asyncio.gather(*calls)
    assert len(world.desk.effects) == 50
    assert sorted(answer.code for answer in answers) == ["ok"] * 50 + ["replayed"] * 50


async def test_a_shutdown_that_cannot_wait_for_a_write_records_the_doubt(world):
    agent = await world.open()
    world.desk.next_write("apply")
    await world.give_up(agent.create())
    await agent.close()
    assert [(step.state, step.owner) for step in await world.steps()] == [("needs_reconciliation", None)]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_sdks_client_accepts_every_kind_of_answer_of_a_tool_with_an_output_schema(world, mode):
    lookup = BY_KEY | {
        "arguments": {},
        "matches": "result.tickets.filter(t, t.idempotency_key == key).map(t, 'found ' + key)",
    }
    command, *args = map(str, world.command(tools={"charge": {"reconcile": {"lookups": [lookup]}}}))
    async with Client(StdioServerParameters(command=command, args=args), mode=mode) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        first, replay = [await client.call_tool("charge", {"amount": 1}) for _ in range(2)]
        world.desk.next_write("apply", GATEWAY)
        found = await client.call_tool("charge", {"amount": 2})
        refused = await client.call_tool("charge", {"amount": "x"})
    codes = [answer.meta["onceward/step"]["code"] for answer in (first, replay, found, refused)]
    assert codes == ["ok", "replayed", "reconciled", "invalid_arguments"]
    assert first.structured_content == {"id": world.desk.effects[0]["id"]}
    assert replay.structured_content == first.structured_content | {"onceward": replay.content[-1].text}
    assert (found.is_error, list(found.structured_content), refused.structured_content) == (False, ["onceward"], None)
    assert f"found {found.meta['onceward/step']['key']}" in found.structured_content["onceward"]
    assert len(world.desk.effects) == 2


async def test_steps_on_a_target_that_is_gone_reach_a_person_and_resume_if_it_returns(world, monkeypatch):
    monkeypatch.setattr(worker, "SWEEP", 0.1)
    contract = LOOKED_UP | {"approval": {"when": "has(args.amount)"}, "deadline": "1d"}
    old = await world.open(contract | {"reconcile": {"settle": "1m", "lookups": [BY_KEY]}}, reply_within=0)
    world.desk.next_write(GATEWAY)
    doubt, pending = await old.create(key="a"), await old.create(B | {"amount": 1}, key="b")
    await old.close()
    await world.decide(pending)
    await world.open(servers={"desk": world.desk.config | {"args": [*world.desk.config["args"], "--verbose"]}})
    await world.skip(400)
    for answer in (doubt, pending):
        assert "another target" in (await world.step(answer, inbox="person")).detail
    await world.open(contract)
    await world.step(pending, state="confirmed", inbox=None)
