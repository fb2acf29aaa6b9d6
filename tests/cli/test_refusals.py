"""Refused calls are in the audit trail and the log, within a bound, with their secrets hidden."""

import json

import pytest

from onceward.policy.callers import Caller
from onceward.store import retention
from onceward.store.tables import refusals
from support.wire import until
from support.world import A, Agent, B

pytestmark = pytest.mark.drivers("sqlite", "postgres")

PASSWORD = "made-up-horse-7"
NO_DROPS = {"cases": [{"when": "args.title == 'drop'", "mode": "deny"}]}


async def rows(world, total):
    """Wait until so many refusals have been counted, and return their rows."""

    async def all_counted():
        found = await (await world.store()).read(refusals.page, 0, None, 0, 10_000)
        return sum(row.times for row in found) == total and found

    return await until(all_counted)


async def exported(world, *options):
    lines = map(json.loads, (await world.cli("export", *options)).splitlines())
    return [line for line in lines if line["event"] == "call_refused"]


async def test_each_kind_of_refusal_is_exported_and_logged(world):
    tools = {
        "create_ticket": NO_DROPS | {"rate_limit": {"per_tenant_per_day": 1}},
        "charge": {"cost": "args.amount", "cost_limit": {"per_tenant_per_day": 10}},
        "close_ticket": {"mode": "deny"},
        "open_task": {"roles": ["admin"]},
    }
    client = await world.serve(tools=tools)
    assert (await client.call("create_ticket", A)).ok
    refused = [
        ("create_ticket", {"title": "drop"}, "denied"),
        ("create_ticket", {"title": 5}, "invalid_arguments"),
        ("create_ticket", B, "rate_limited"),
        ("charge", {"amount": 11}, "budget_exhausted"),
        ("close_ticket", {"id": 1}, "denied"),
        ("open_task", A, "denied"),
        ("onceward_status", {}, "invalid_arguments"),
    ]
    assert not (await client.call("no_such_tool", {})).ok
    for name, arguments, _ in refused:
        assert not (await client.call(name, arguments)).ok
    await rows(world, len(refused))

    trail = await exported(world)
    assert [(line["tool"], line["data"]["arguments"], line["data"]["code"]) for line in trail] == refused
    assert {(line["step"], line["principal"], line["tenant"]) for line in trail} == {(None, "agent", "local")}
    assert trail[5]["text"] == "Refused (denied): it needs one of the roles admin"
    assert await exported(world, "--tenant", "other") == []
    assert len(world.desk.writes) == 1
    assert 'refused desk/charge for "agent" in tenant "local" (budget_exhausted): ' in client.program.log


async def test_a_repeat_of_a_denied_step_is_recorded(world):
    agent = await world.open({"approval": "required"})
    pending = await agent.create()
    await world.decide(pending, approve=False)
    assert (await agent.create()).code == "denied"
    (row,) = await rows(world, 1)
    assert (row.call["code"], pending.step["id"] in row.call["reason"]) == ("denied", True)


async def test_a_loop_is_counted_and_leaves_room_for_others(world, caplog):
    caplog.set_level("INFO", "onceward")
    agent = await world.open(NO_DROPS)
    for _ in range(50):
        await agent.create({"title": "drop"})
    for number in range(300):
        await agent.create({"title": "drop", "body": f"{number} " + "x" * 5000})
    await Agent(agent.proxy, Caller("local", "agent", conversation="other")).create({"title": "drop"})
    found = await rows(world, 351)
    # The hour may have ended during the loop, and the next has rows of its own.
    hours = len({row.created // 3600 for row in found})
    assert len(found) <= hours * (refusals.MAX_PER_CALLER + 1) + 1
    assert max(len(json.dumps(row.call)) for row in found) < 1500
    assert (found[-2].call["reason"], found[-1].call["conversation"]) == (None, "other") or hours > 1
    assert len([line for line in caplog.messages if line.startswith("refused")]) == len(found)

    for number in range(300):
        await Agent(agent.proxy, Caller("local", "agent", conversation=str(number))).create({"title": "drop"})
    found = await rows(world, 651)
    assert len(found) <= len({row.created // 3600 for row in found}) * (refusals.MAX_PER_PRINCIPAL + 1)


async def test_secrets_are_never_stored(world, caplog):
    caplog.set_level("INFO", "onceward")
    agent = await world.open(NO_DROPS | {"redact": ["customer", "amount"]})
    await agent.create({"title": "drop", "password": PASSWORD, "customer": "Ada Private", "body": f"use {PASSWORD}"})
    assert (await agent.create({"title": "x", "amount": "Ada Private"})).code == "invalid_arguments"
    await agent.create({"title": "drop", "body": "x" * 970 + " " + PASSWORD, "password": PASSWORD, "more": "y" * 99})
    everything = str(await rows(world, 3)) + caplog.text
    assert "made-up" not in everything
    assert "Ada" not in everything
    assert "[redacted]" in everything


async def test_refusals_are_pruned_after_keep(world):
    agent = await world.open(NO_DROPS, keep="2d")
    await agent.create({"title": "drop"})
    await rows(world, 1)
    await world.skip(86400)
    assert await retention.prune(await world.store()) == {}
    assert (len(await exported(world)), await exported(world, "--since", "1h")) == (1, [])
    await world.skip(86401)
    assert await retention.prune(await world.store()) == {"refusals": 1}
    assert await exported(world) == []
