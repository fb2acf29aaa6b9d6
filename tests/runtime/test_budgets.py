"""Rates, concurrency, resources, pauses and staleness."""

import asyncio
import itertools

import pytest

from onceward.lifecycle import pauses
from support.wire import until
from support.world import GATEWAY, LOOKED_UP, NO_LOOKUP, PERSON, A, B


async def test_a_rate_limit_holds_across_processes_and_restarts_and_spares_replays(world):
    contract = {"rate_limit": {"per_user_per_hour": 6}}
    clients = await asyncio.gather(world.serve(contract), world.serve(contract))
    answers = await asyncio.gather(*[clients[n % 2].call("create_ticket", A, key=f"k{n}") for n in range(24)])
    assert len(world.desk.effects) == len(await world.steps()) == 6
    for client in clients:
        await client.kill()
    agent = await world.open(contract)
    refused = await agent.create(B)
    assert refused.code == "rate_limited"
    assert "rate_limit.per_user_per_hour (6)" in refused.text
    assert 3500 < refused.step["retry_after"] <= 3601
    done = next(n for n, answer in enumerate(answers) if answer.ok)
    assert (await agent.create(key=f"k{done}")).code == "replayed"


@pytest.mark.parametrize(
    ("config", "limited"),
    [
        ({"tools": {"*": {"rate_limit": {"per_hour": 1}}}}, {"principal", "tenant"}),
        ({"tools": {"*": {"rate_limit": {"per_tenant_per_hour": 1}}}}, {"principal"}),
        ({"tools": {"*": {"rate_limit": {"per_principal_per_hour": 1}}}}, set()),
        ({"limits": {"per_principal_per_hour": 1}}, {"tool", "read"}),
        ({"limits": {"per_tenant_per_day": 1}}, {"tool", "read", "principal"}),
        (
            {"limits": {"risk": {"high": {"per_tenant_per_hour": 1}}}, "tools": {"create_*": {"risk": "high"}}},
            {"principal"},
        ),
    ],
)
async def test_a_limit_covers_its_scope_and_no_more(world, config, limited):
    agent = await world.open(**config)
    await agent.create()
    answers = {
        "same": await agent.create(B),
        "tool": await agent.call("open_task", A),
        "read": await agent.call("find_tickets"),
        "principal": await agent.other().create(),
        "tenant": await agent.other(tenant="globex").create(),
    }
    assert {name for name, answer in answers.items() if answer.code == "rate_limited"} == limited | {"same"}


async def test_a_call_waits_for_a_budget_that_will_come_in_time(world):
    agent = await world.open({"rate_limit": {"per_second": 20, "burst": 1}})
    await asyncio.gather(*[agent.create(key=f"k{n}") for n in range(6)])
    sent = sorted(step.first_sent for step in await world.steps())
    assert len(sent) == 6
    assert all(later - earlier > 0.049 for earlier, later in itertools.pairwise(sent))


async def test_a_refusal_by_one_limit_spends_no_other(world):
    agent = await world.open({"rate_limit": {"per_hour": 1}}, limits={"per_hour": 2})
    assert [(await agent.create(key=key)).code for key in "abc"] == ["ok", "rate_limited", "rate_limited"]
    assert (await agent.call("open_task", A)).code == "ok"


async def test_retries_and_lookups_count(world):
    agent = await world.open(LOOKED_UP, limits={"per_hour": 2})
    world.desk.next_write("apply", GATEWAY)
    assert (await agent.create()).code == "reconciled"
    assert (await agent.create(B)).code == "rate_limited"
    rules = {"outcomes": [{"when": "is_error", "outcome": "retryable_failure"}], "rate_limit": {"per_hour": 1}}
    agent = await world.open(tools={"open_task": rules}, reply_within="1s")
    world.desk.next_write(("error", "busy"))
    assert (await agent.call("open_task", A)).code == "in_progress"
    assert len(world.desk.writes) == 2


@pytest.mark.parametrize("contract", [{"rate_limit": {"concurrent": 1}}, {"resource": "args.customer"}])
async def test_a_write_waits_for_the_one_in_flight_in_another_process(world, contract):
    first, second = await world.open(contract), await world.open(contract)
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    calls = [asyncio.ensure_future(first.create(A | {"customer": "acme"}))]
    await until(lambda: world.desk.writes)
    calls.append(asyncio.ensure_future(second.create(B | {"customer": "acme"})))
    await asyncio.sleep(0.2)
    assert len(world.desk.writes) == 1
    world.desk.open("gate")
    assert [answer.code for answer in await asyncio.gather(*calls)] == ["ok", "ok"]


async def test_a_grave_doubt_holds_its_resource_until_settle_and_an_ordinary_error_does_not(world):
    agent = await world.open(NO_LOOKUP | {"resource": "args.customer"}, reply_within="100ms")
    for customer, error in (("acme", GATEWAY), ("globex", ("error", "The project is archived"))):
        world.desk.next_write(error)
        await agent.create({"title": "x", "customer": customer}, key=customer)
    held = await agent.create(B | {"customer": "acme"}, key="1")
    assert (held.code, "acme" in held.text) == ("rate_limited", True)
    assert (await agent.create(B | {"customer": "globex"}, key="2")).code == "ok"
    await world.skip(61)
    assert (await agent.create(B | {"customer": "acme"}, key="1")).code == "ok"


async def test_reads_can_be_limited_in_flight_and_a_killed_process_frees_its_slot(world):
    tools = {"find_tickets": {"rate_limit": {"concurrent": 1}}}
    client = await world.serve(tools=tools)
    world.desk.next_read()
    client.spawn(client.call("find_tickets"))
    await until(lambda: world.desk.reads)
    assert (await (await world.open(tools=tools, reply_within=0)).call("find_tickets")).code == "rate_limited"
    await client.kill()
    agent = await world.open(tools=tools)
    assert [(await agent.call("find_tickets")).ok for _ in range(2)] == [True, True]
    assert await world.steps() == []


@pytest.mark.parametrize(("kind", "name"), [("tool", "create_*"), ("server", "desk"), ("tenant", "local")])
async def test_a_pause_stops_new_and_approved_writes_in_a_live_process_until_it_is_lifted(world, kind, name):
    agent, store = await world.open({"approval": {"when": "has(args.amount)"}}), await world.store()
    pending = await agent.create(A | {"amount": 1})
    await store.write(pauses.pause, kind, name, PERSON, "incident")
    await world.decide(pending)
    refused = await agent.create(B)
    assert (refused.code, "incident" in refused.text) == ("unavailable", True)
    assert (await agent.call("find_tickets")).ok
    await world.step(waiting_for_limit="pause")
    assert world.desk.writes == []
    assert await store.write(pauses.resume, kind, name, PERSON)
    await world.effects(1)


async def test_a_stale_write_is_neither_sent_nor_retried(world):
    rules = {"outcomes": [{"when": "is_error", "outcome": "retryable_failure"}]}
    agent = await world.open(rules | {"expires": "1m", "approval": {"when": "has(args.amount)"}})
    world.desk.next_write(("error", "Retry-After: 90"))
    assert (await agent.create()).code == "failed"
    await agent.create(A | {"amount": 1})
    await world.skip(61)
    await world.step(state="failed")
    assert [step.reason for step in await world.steps()] == ["expired", "expired"]
    assert len(world.desk.writes) == 1


async def test_queued_writes_on_one_resource_keep_their_order(world):
    contract = {"delivery": "queued", "resource": "'status'", "rate_limit": {"per_second": 20, "burst": 1}}
    agent = await world.open(tools={"set_status": contract}, reply_within=0)
    for number in range(10):
        await agent.call("set_status", {"status": str(number)})
    assert [it["status"] for it in await world.effects(10)] == list("0123456789")


async def test_a_backlog_under_a_rate_limit_costs_linear_work(world):
    agent = await world.open({"delivery": "queued", "rate_limit": {"per_second": 40, "burst": 1}}, reply_within=0)
    await asyncio.gather(*(agent.create({"title": str(number)}) for number in range(50)))
    await world.effects(50)
    assert sum(step.fence for step in await world.steps()) <= 4 * 50


async def test_a_rate_limit_bounds_approval_requests(world):
    agent = await world.open({"approval": "required", "rate_limit": {"per_hour": 2}})
    for number in range(30):
        await agent.create({"title": str(number)})
    assert len(await world.steps()) == 2
