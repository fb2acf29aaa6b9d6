"""The commands that change a ledger, judged by what the helpdesk then holds."""

import asyncio
import json
import os
import re

import pytest

from onceward.store.tables import outbox
from support.wire import ONCEWARD, StdioClient, until
from support.world import GATEWAY, NO_LOOKUP, A, B

UNDO = {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": "{{ external_id }}"}}
UNDOABLE = {"external_id": "result.id", "rollback": UNDO}
RUNS = {"max_writes": 20, "fanout": {"subagent_count": 3}}


async def test_an_approver_sees_everything_and_nothing_is_decided_without_a_terminal(world):
    agent = await world.open(UNDOABLE | {"approval": "required", "risk": "high"})
    body = "x" * 5000
    other = await agent.create(A | {"amount": 2400, "body": body + "old"})
    step = (await agent.create(A | {"amount": 240, "body": body + "\u200bnew"})).step["id"]
    assert "pass --yes" in await world.cli("approve", step, check=False)
    assert (await world.step()).state == "planned"

    text = await world.cli("approve", step[:6], "--yes", "--note", "checked")
    for part in (body + "\\u200bnew", "high", "undone with close_ticket", other.step["id"], "- 2400", "- old"):
        assert part in text
    assert [effect["amount"] for effect in await world.effects(1)] == [240]
    assert "checked" in await world.cli("show", step)
    assert "is not awaiting approval" in await world.cli("deny", step, "--yes", check=False)

    await world.cli("deny", other.step["id"], "--yes", "--note", "too much")
    again = await agent.create(A | {"amount": 2400, "body": body + "old"})
    assert again.code == "denied" and "too much" in again.text and len(world.desk.effects) == 1


async def test_several_steps_are_approved_with_an_outcome_for_each_and_a_duplicate_is_left(world):
    agent = await world.open(NO_LOOKUP | {"approval": "required"}, tools={"open_task": {"approval": "required"}})
    first, twin, refused = [
        (await agent.create(arguments, key=key)).step["id"] for key, arguments in (("a", A), ("b", A), ("c", B))
    ]
    task = (await agent.call("open_task", A)).step["id"]
    listed = await world.cli("queue", "--tool", "create_ticket")
    assert task not in listed and listed.count("Duplicate of") == 2

    error = await world.cli("approve", first, twin, "--yes", check=False)
    assert f"step {twin} is the same write as step {first}" in error
    world.desk.next_write(("error", "400 Bad Request: no such queue"))
    assert f"Step {refused}: Refused by the server. 400 Bad" in await world.cli("approve", refused, "--yes")

    assert "at most 2,000" in await world.cli("deny", twin, task, "--yes", "--note", "x" * 2001, check=False)
    assert (await world.cli("deny", twin, task, "--yes")).count("Denied step") == 2
    assert [effect["title"] for effect in world.desk.effects] == [A["title"]]


async def test_an_unrelated_proxy_is_not_taken_for_one_that_can_send(world):
    agent = await world.open(UNDOABLE, tools={"open_task": {"approval": "required"}})
    done, pending = (await agent.create()).step["id"], (await agent.call("open_task", A)).step["id"]
    await agent.close()
    await world.open(namespace="unrelated")
    assert "not being sent: no running proxy has its server" in await world.cli("approve", pending, "--yes")
    assert "no running proxy has the server" in await world.cli("undo", done, "--yes", check=False)


@pytest.mark.windows_lacks("pty")
async def test_at_a_terminal_only_a_yes_approves(world):
    step = (await (await world.open({"approval": "required"})).create()).step["id"]
    for typed, approved in ((b"\n", False), (b"y\n", True)):
        ours, theirs = os.openpty()
        os.write(ours, typed)
        process = await asyncio.create_subprocess_exec(
            *ONCEWARD, "approve", step, "--store", world.ledger, stdin=theirs
        )
        assert (await process.wait() == 0) == approved == ((await world.step()).state != "planned")
        os.close(ours)
        os.close(theirs)
    await world.effects(1)


async def test_a_contract_can_leave_the_terminal_out(world):
    agent = await world.open({"approval": {"via": ["console"]}})
    step = (await agent.create()).step["id"]
    assert "only through: console" in await world.cli("approve", step, "--yes", check=False)
    assert (await world.step()).state == "planned"


@pytest.mark.parametrize(
    ("words", "state", "writes"),
    [
        ("applied --external-id T-9", "confirmed", 1),
        ("not-applied", "failed", 1),
        ("retry", "confirmed", 2),
        ("stop", "needs_reconciliation", 1),
        ("follow-up", "needs_reconciliation", 1),
    ],
)
async def test_resolving_shows_the_approval_and_the_evidence_and_empties_the_queue(world, words, state, writes):
    agent = await world.open(NO_LOOKUP | {"approval": "required"})
    world.desk.next_write(GATEWAY)
    await world.decide(await agent.create())
    step = await world.step(inbox="person")
    text = await world.cli("resolve", step.id, *words.split(), "--yes", "--note", "asked support")
    assert "Approved by pat" in text and "502 Bad Gateway" in text
    step = await world.step(state=state, inbox=None)
    assert (len(world.desk.writes), step.external_id) == (writes, "T-9" if "T-9" in words else None)
    assert "asked support" in json.dumps(await world.events(step))


async def test_a_resolution_that_does_not_fit_changes_nothing(world):
    agent = await world.open(NO_LOOKUP)
    done = (await agent.create(B)).step["id"]
    world.desk.next_write(GATEWAY)
    doubt = (await agent.create()).step["id"]
    assert "nothing to resolve" in await world.cli("resolve", done, "retry", "--yes", check=False)
    assert "`applied` only" in await world.cli("resolve", doubt, "retry", "--external-id", "1", "--yes", check=False)
    assert "add one of these" in await world.cli("resolve", doubt, "--yes", check=False)
    assert len(world.desk.writes) == 2 and (await world.step()).state == "needs_reconciliation"


async def test_undo_goes_through_a_live_proxy_once(world):
    made = await (await world.open(UNDOABLE)).create()
    assert "Undid step" in await world.cli("undo", made.step["id"], "--yes")
    assert "undone already" in await world.cli("undo", made.step["id"], "--yes", check=False)
    assert [effect.get("closes") for effect in world.desk.effects] == [None, made.value["id"]]


async def test_with_no_proxy_undo_posts_nothing_unless_it_can_start_the_right_server(world):
    async with StdioClient(world.command({"external_id": "result.id"})) as client:
        step = (await client.call("create_ticket", A)).step["id"]
    elsewhere = world.config_file(UNDOABLE, namespace="other")
    assert "another namespace" in await world.cli("undo", step, "--yes", "--config", elsewhere, check=False)
    assert "no compensation" in await world.cli("undo", step, "--yes", check=False)
    assert json.loads(await world.cli("outbox", "--json")) == []
    await world.cli("undo", step, "--yes", "--config", world.config_file(UNDOABLE))
    assert [effect["tool"] for effect in world.desk.effects] == ["create_ticket", "close_ticket"]


async def test_a_compensation_in_doubt_is_not_reported_as_done(world):
    made = await (await world.open(UNDOABLE)).create()
    world.desk.next_write(GATEWAY)
    assert "is not undone" in await world.cli("undo", made.step["id"], "--yes", check=False)
    assert (await world.step(made)).effect == "applied"


@pytest.mark.drivers("sqlite", "postgres")
async def test_a_run_is_stopped_and_undone_backwards_up_to_its_point_of_no_return(world):
    final = {"rollback": {"strategy": "manual_only", "point_of_no_return": "staff are paged", "owner": "ops"}}
    agent = await world.open(UNDOABLE, tools={"open_task": final}, runs=RUNS)
    run = (await agent.call("onceward_begin_run")).value["run"]
    await agent.create({"title": "0"}, run=run)
    await agent.call("open_task", A, run=run)
    made = [(await agent.create({"title": title}, run=run)).value["id"] for title in "12"]
    error = await world.cli("undo", "--run", run, "--yes", check=False)
    assert "staff are paged" in error and "its owner is ops" in error and "2 writes left" in error
    assert [effect["closes"] for effect in world.desk.effects[4:]] == made[::-1]
    assert (await agent.create(B, run=run)).code == "budget_exhausted"


@pytest.mark.parametrize("has_written", [False, True], ids=["no effect yet", "an effect that cannot be undone"])
async def test_a_run_with_nothing_to_undo_is_stopped_all_the_same(world, has_written):
    client = await world.serve({"delivery": "queued"}, runs=RUNS, reply_within=0.05)
    run = {"onceward_run": (await client.call("onceward_begin_run")).value["run"]}
    if has_written:
        await client.call("open_task", A | run)
    await world.cli("pause", "server", "desk")
    queued = await client.call("create_ticket", A | run)
    await world.cli("undo", "--run", run["onceward_run"], "--yes", check=not has_written)
    await world.cli("resume", "server", "desk")
    assert (await world.step(queued)).reason == "withdrawn"
    assert (await client.call("create_ticket", B | run)).code == "budget_exhausted"
    assert len(world.desk.writes) == has_written


@pytest.mark.drivers("sqlite", "postgres")
async def test_runs_show_as_trees_with_their_spending_and_can_be_stopped(world):
    agent = await world.open(runs=RUNS)
    run = (await agent.call("onceward_begin_run")).value["run"]
    wanted = {"run": run, "delegation_reason": "why", "branches": [{"task": "file it", "tools": ["create_ticket"]}]}
    branch = (await agent.call("onceward_delegate", wanted)).value["branches"][0]["handle"]
    await agent.create(run=branch)
    assert re.search(
        f"{run}.*writes 1 of 20, subagents 1 of 3.*\n└─ {branch}.*writes 1.*file it", await world.cli("runs")
    )
    await world.cli("runs", run[:8], "--stop", "--yes", "--note", "looping")
    refused = await agent.create(B, run=run)
    assert "looping" in refused.text and len(world.desk.effects) == 1


@pytest.mark.drivers("sqlite", "postgres")
async def test_a_pause_holds_a_live_proxy_until_it_is_lifted(world):
    agent = await world.open(reply_within=0.05)
    await agent.create(B)
    await world.cli("pause", "tool", "create_*")
    assert (await agent.create()).code == "unavailable"
    assert "is not paused" in await world.cli("resume", "tool", "create_ticket", check=False)
    await world.cli("resume", "tool", "create_*")
    assert (await agent.create()).code == "ok" and len(world.desk.effects) == 2


@pytest.mark.drivers("sqlite", "postgres")
async def test_a_dead_letter_is_listed_without_its_arguments_and_can_be_sent_again(world):
    agent, store = await world.open(tools={"open_task": {"mode": "deny"}}), await world.store()
    body = {"server": "desk", "tool": "open_task", "arguments": A, "principal": "app"}
    letter = outbox.call_message("desk/desk", "local", store.clock(), body)
    await store.write(lambda tx: tx.execute(*outbox.OUTBOX.insertion(letter)).rowcount)
    listed = await until(lambda: dead(world))
    assert [it["id"] for it in listed] == [letter.id] and A["title"] not in json.dumps(listed)
    assert "1 message that could not be delivered" in await world.cli("queue")
    await agent.close()
    await world.open()
    assert "was given up on" in await world.cli("outbox", "--retry", "nope", check=False)
    await world.cli("outbox", "--retry", letter.id)
    await world.effects(1)


async def dead(world):
    return json.loads(await world.cli("outbox", "--dead", "--json"))
