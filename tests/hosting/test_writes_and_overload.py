"""An authenticated caller's writes, on each transport and ledger, and the limits on each tenant."""

import asyncio

import pytest

from onceward.store.tables import refusals
from support.hosted import WAYS
from support.wire import TIMED_OUT, until
from support.world import LOOKED_UP, YES, A, B


@pytest.mark.drivers("sqlite", "postgres")
@pytest.mark.parametrize("way", WAYS)
async def test_repeats_are_one_write_a_lost_reply_is_recovered_and_approval_is_asked_for(world, hosts, way):
    host = await hosts.open(LOOKED_UP | {"approval": {"when": "has(args.amount)"}})
    agent = await host.client("alice", way, answer=lambda method, params: YES)

    together = await asyncio.gather(*[agent.call("create_ticket", A, key="one") for _ in range(5)])
    assert sorted(answer.code for answer in together) == ["ok"] + ["replayed"] * 4
    assert len(world.desk.effects) == 1

    world.desk.next_write("apply", "exit")
    recovered = await agent.call("create_ticket", B)
    assert (recovered.code, len(world.desk.effects)) == ("reconciled", 2)

    world.desk.next_write("apply", ("wait", "gate"), "reply")
    impatient = asyncio.create_task(agent.call("create_ticket", {"title": "slow"}))
    await world.effects(3)
    agent.cancellation = TIMED_OUT
    impatient.cancel()
    await world.step(waiters="")
    world.desk.open("gate")
    again = await (await host.client("alice", way)).call("create_ticket", {"title": "slow"})
    assert (again.code, again.value["id"]) == ("replayed", world.desk.effects[2]["id"])

    assert not agent.questions
    approved = await agent.call("create_ticket", {"title": "refund", "amount": 70})
    assert (approved.code, len(agent.questions), len(world.desk.effects)) == ("ok", 1, 4)
    step = await world.step(approved)
    assert (step.tenant, step.principal) == ("acme", "alice")


async def test_a_flood_is_refused_with_a_retry_time_and_starves_no_other_tenant(world, hosts):
    host = await hosts.open(capacity={"running": 1, "running_per_tenant": 2, "waiting_per_tenant": 1})
    flooder, neighbour = await host.client("alice"), await host.client("mallory")
    for _ in range(2):
        world.desk.next_write(("wait", "gate"), "apply", "reply")
    calls = [asyncio.create_task(flooder.call("create_ticket", {"title": str(n)}, key=str(n))) for n in range(8)]
    await until(lambda: sum(call.done() for call in calls) == 5 and len(world.desk.writes) == 2)
    for refused in [call.result() for call in calls if call.done()]:
        assert (refused.code, refused.step["effect"], refused.step["retry_after"]) == ("rate_limited", "none", 1)
    assert (await neighbour.call("create_ticket", A)).code == "ok"
    world.desk.open("gate")
    assert [answer.code for answer in await asyncio.gather(*calls)].count("ok") == 3
    assert len(world.desk.effects) == 4
    recorded = await (await world.store()).read(refusals.page, 0, "acme", 0, 10)
    assert sum(row.times for row in recorded if row.call["code"] == "rate_limited") == 5


async def test_a_call_that_leaves_the_queue_or_waits_too_long_is_never_run_and_frees_its_place(world, hosts):
    host = await hosts.open(capacity={"running_per_tenant": 1}, reply_within=0.3)
    agent = await host.client()
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    first = asyncio.create_task(agent.call("create_ticket", A))
    await until(lambda: world.desk.writes)
    leaving = asyncio.create_task(agent.call("open_task", A))
    await asyncio.sleep(0.05)
    leaving.cancel()
    assert (await agent.call("open_task", B)).code == "rate_limited"
    world.desk.open("gate")
    assert (await first).ok and (await agent.call("create_ticket", B)).ok
    assert [effect["tool"] for effect in world.desk.effects] == ["create_ticket"] * 2


async def test_a_tenant_that_holds_too_many_connections_gets_429_and_others_do_not(hosts):
    host = await hosts.open(capacity={"connections_per_tenant": 1})
    async with host.http.stream("GET", "/sse", headers={"Authorization": "Bearer token-of-alice-0123456789"}):
        refused = await host.knock("bob")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert (await host.knock("mallory")).status_code == 200
