"""Runs, submissions and fanout."""

import asyncio

import pytest

from onceward.lifecycle import fanout
from onceward.runtime.background import worker
from onceward.store.tables import runs as run_table
from support.wire import until
from support.world import PERSON, A, B

FANOUT = {"fanout": {"subagent_count": 6}}
BY_CUSTOMER = {"resource": "args.customer"}


async def begin(agent, **arguments):
    return (await agent.call("onceward_begin_run", arguments)).value["run"]


def request(run, *branches, **more):
    return {
        "run": run,
        "delegation_reason": "parallel work",
        "branches": [{"task": "t"} | it for it in branches],
    } | more


async def delegate(agent, run, *branches, **more):
    answer = await agent.call("onceward_delegate", request(run, *branches, **more))
    return [branch["handle"] for branch in answer.value["branches"]] if answer.ok else answer


async def row(world, run):
    return (await (await world.store()).read(run_table.lineage, run))[0]


async def test_run_tools_and_the_run_argument_exist_only_where_configured(world):
    expected = {None: set(), "runs": {"begin_run", "finish"}, "fanout": {"begin_run", "finish", "delegate"}}
    for name, config in ((None, None), ("runs", {}), ("fanout", FANOUT)):
        tools = (await world.open(runs=config)).tools()
        assert {it[9:] for it in tools if it.startswith("onceward_")} == expected[name] | {"status", "resolve"}
        assert ("onceward_run" in tools["create_ticket"]["inputSchema"]["properties"]) == (name == "fanout")


@pytest.mark.parametrize("limit", [{"max_calls": 2}, {"max_writes": 2}, {"max_cost": 10}])
async def test_a_run_stops_for_good_when_a_budget_is_reached(world, limit):
    agent = await world.open({"cost": "double(args.amount) / 1.0"}, runs=limit)
    run = await begin(agent)
    calls = [await agent.create(A | {"amount": 5}, key=key, run=run) for key in "abca"]
    assert [answer.code for answer in calls] == ["ok", "ok", "budget_exhausted", "replayed"]
    assert (await agent.call("find_tickets", run=run)).code == "budget_exhausted"
    stopped = await row(world, run)
    assert (stopped.stopped, stopped.writes) == ("budget", 2)
    assert next(iter(limit)) in stopped.detail


async def test_a_run_runs_out_of_time(world):
    agent = await world.open(runs={"max_duration": "1h"})
    run = await begin(agent)
    await world.skip(3601)
    assert (await agent.create(run=run)).code == "budget_exhausted"
    assert "max_duration" in (await row(world, run)).detail


async def test_a_silent_run_is_seen_to_run_out_of_time_and_one_with_no_such_limit_is_left_alone(world, monkeypatch):
    monkeypatch.setattr(worker, "SWEEP", 0.1)
    timed, endless = [await begin(await world.open(runs=it)) for it in ({"max_duration": "1h"}, {"max_calls": 9})]
    assert await (await world.store()).read(run_table.ids_with_max_duration) == [timed]
    await world.skip(3601)

    async def stopped():
        return (await row(world, timed)).stopped

    assert await until(stopped) == "budget"
    assert (await row(world, endless)).stopped is None


async def test_leaving_the_run_out_or_using_anothers_escapes_nothing(world):
    agent = await world.open({"cost": "args.amount"}, runs={"max_writes": 1, "max_cost": 100})
    assert (await agent.create()).code == "invalid_arguments", "its cost is unknown"
    assert [(await agent.create(A | {"amount": 1}, key=key)).code for key in "ab"] == ["ok", "budget_exhausted"]
    for run in ("invented", await begin(agent.other())):
        assert (await agent.create(B | {"amount": 1}, run=run)).code == "invalid_arguments"


@pytest.mark.parametrize("named", [True, False])
async def test_the_same_call_over_and_over_is_stopped(world, named):
    agent = await world.open(runs={"max_repeats": 2})
    run = await begin(agent) if named else None
    titles = ["a", "a", "b", "a", "a", "a", "b"]
    stopped = [not (await agent.call("find_tickets", {"title": title}, run=run)).ok for title in titles]
    assert stopped == [False] * 5 + [True, named]
    assert not named or (await row(world, run)).stopped == "looping"


async def test_a_run_stops_on_an_unrecoverable_error(world):
    rules = {"outcomes": [{"when": "is_error", "outcome": "permission_denied"}]}
    agent = await world.open(rules, runs={"stop_on": ["unrecoverable_error"]})
    run = await begin(agent)
    world.desk.next_write(("error", "403"))
    assert [(await agent.create(run=run)).code for _ in range(2)] == ["failed", "budget_exhausted"]
    assert (await row(world, run)).stopped == "unrecoverable_error"


async def test_a_run_waits_for_a_person_and_then_goes_on(world):
    agent = await world.open({"approval": "required"}, runs={"stop_on": ["waiting_for_person"]})
    run = await begin(agent)
    pending = await agent.create(run=run)
    assert "waiting_for_person" in (await agent.call("open_task", A, run=run)).text
    await world.decide(pending)
    await world.effects(1)
    assert (await agent.call("open_task", A, run=run)).code == "ok"


async def test_an_operators_stop_holds_back_what_the_run_has_not_sent(world):
    agent = await world.open({"approval": "required"}, runs={})
    run = await begin(agent)
    pending = await agent.create(run=run)
    await (await world.store()).write(fanout.stop_by_operator, run, PERSON, "runaway")
    assert "runaway" in (await agent.call("open_task", A, run=run)).text
    await world.step(pending, state="failed", reason="withdrawn")
    assert world.desk.writes == []


async def test_a_redelivered_submission_gets_its_run_and_repeats_no_write(world):
    ids = {"agent_instance_id": "agent-1", "scheduled_wakeup_id": "wake-1", "resumable_stream_id": "stream-1"}
    client = await world.serve(runs={})
    first = (await client.call("onceward_begin_run", {"submission_id": "mail-1"} | ids)).value
    for arguments in (A, B):
        await client.call("create_ticket", arguments, meta={"onceward/run": first["run"]})
    await client.kill()
    await world.skip(86400)
    agent = await world.open(runs={})
    again = (await agent.call("onceward_begin_run", {"submission_id": "mail-1", "agent_instance_id": "x"})).value
    assert {name: again[name] for name in ("run", *ids)} == {"run": first["run"]} | ids
    assert again["durable_state_version"] > first["durable_state_version"]
    assert [step["state"] for step in again["steps"]] == ["confirmed", "confirmed"]
    for arguments, typed in ((A, None), (B, "fresh"), (B, None)):
        assert (await agent.create(arguments, typed=typed, run=again["run"])).code != "ok"
    assert len(world.desk.effects) == 2
    assert (await agent.other().call("onceward_begin_run", {"submission_id": "mail-1"})).code == "key_conflict"
    await agent.call("onceward_finish", {"run": again["run"], "result": "done"})
    assert (await agent.call("onceward_begin_run", {"submission_id": "mail-1"})).value["result"] == "done"
    assert (await agent.create({"title": "new"}, run=again["run"])).code == "budget_exhausted"


async def test_24_delegations_racing_from_two_processes_launch_exactly_six(world):
    clients = await asyncio.gather(world.serve(runs=FANOUT), world.serve(runs=FANOUT))
    run = await begin(clients[0])
    answers = await asyncio.gather(*[clients[n % 2].call("onceward_delegate", request(run, {})) for n in range(24)])
    assert sorted(answer.code for answer in answers) == ["budget_exhausted"] * 18 + ["ok"] * 6
    assert (await row(world, run)).subagents == 6


@pytest.mark.parametrize(
    ("branches", "more", "named"),
    [
        ([{}], {"delegation_reason": " "}, "delegation_reason"),
        ([{"resources": ["acme"]}, {"resources": ["ac*"]}], {}, "resource ac*"),
        ([{"token_budget": 400}], {"merge_tokens": 201}, "token_budget"),
        ([{"token_budget": None}], {}, "token_budget"),
        ([{"tools": ["create_ticket"]}, {"tools": ["*"]}], {}, "high-risk"),
        ([{}] * 4, {}, "max_parallel_branches"),
        ([{"context": "x" * 100}], {}, "context_handoff_size"),
    ],
)
async def test_a_delegation_is_refused_before_launch(world, branches, more, named):
    limits = {"max_parallel_branches": 3, "token_budget": 1000, "context_handoff_size": 100}
    agent = await world.open({"risk": "high"}, runs={"fanout": limits})
    run = await begin(agent)
    assert named in (await delegate(agent, run, *[{"token_budget": 1} | it for it in branches], **more)).text
    assert (await row(world, run)).subagents == 0


async def test_separate_delegations_are_held_to_the_same_rules_and_a_common_approval_lifts_one(world):
    tools = {"open_task": {"risk": "high", "approval": "required"}}
    agent = await world.open({"risk": "high"}, runs=FANOUT, tools=tools)
    run = await begin(agent)
    await delegate(agent, run, {"tools": ["create_ticket"], "resources": ["acme"]})
    assert (await delegate(agent, run, {"tools": ["create_ticket"]})).code == "denied"
    assert (await delegate(agent, run, {"resources": ["acme"]})).code == "denied"
    assert len(await delegate(agent, run, {"tools": ["open_task"]}, {"tools": ["open_task"]})) == 2


async def test_a_branch_is_held_to_what_it_declared_and_cannot_escape_by_dropping_its_handle(world):
    agent = await world.open(BY_CUSTOMER, runs={"fanout": {"max_depth": 2}})
    run = await begin(agent)
    acme, _ = await delegate(agent, run, {"tools": ["create_ticket"], "resources": ["acme"]}, {"resources": ["globex"]})
    (below,) = await delegate(agent, acme, {"tools": ["*"], "resources": ["acme", "initech"]})
    for handle, name, arguments in (
        (acme, "open_task", A),
        (acme, "find_tickets", {}),
        (acme, "create_ticket", A | {"customer": "globex"}),
        (acme, "create_ticket", A),
        (below, "open_task", A),
        (below, "create_ticket", A | {"customer": "initech"}),
        (await begin(agent, submission_id="another"), "create_ticket", A | {"customer": "globex"}),
    ):
        assert (await agent.call(name, arguments | {"onceward_run": handle})).code == "denied"
    unnamed = await agent.create(A | {"customer": "acme"})
    assert unnamed.code == "invalid_arguments" and "`onceward_run`" in unnamed.text
    assert "Correct the call." in unnamed.text and "another way" not in unnamed.text
    assert "max_depth" in (await delegate(agent, below, {})).text
    assert (await agent.create(A | {"customer": "acme", "onceward_run": below})).code == "ok"
    assert [write["arguments"] for write in world.desk.writes] == [A | {"customer": "acme"}]
    assert (await row(world, run)).writes == 1


async def test_a_childs_budget_comes_out_of_its_parents_and_what_is_unused_returns(world):
    agent = await world.open(runs={"fanout": {"token_budget": 1000}})
    run = await begin(agent)
    (branch,) = await delegate(agent, run, {"token_budget": 400})
    assert (await delegate(agent, run, {"token_budget": 400})).code == "budget_exhausted"
    for _ in range(2):
        await agent.call("onceward_finish", {"run": branch, "tokens_used": 150})
    parent = await row(world, run)
    assert (parent.tokens_used, parent.tokens_reserved) == (150, 0)
    assert len(await delegate(agent, run, {"token_budget": 400})) == 1


async def test_an_abandoned_branch_expires(world):
    agent = await world.open(runs={"fanout": {"max_parallel_branches": 1}})
    run = await begin(agent)
    (branch,) = await delegate(agent, run, {"tools": ["*"]})
    await world.skip(1801)
    assert len(await delegate(agent, run, {})) == 1
    assert "abandoned" in (await agent.create(run=branch)).text


async def test_a_delegating_tool_reserves_a_branch_while_it_runs(world):
    limits = {"fanout": {"subagent_count": 2, "max_parallel_branches": 1}}
    agent = await world.open(runs=limits, tools={"spawn": {"mode": "delegate"}})
    run = await begin(agent)

    def spawn(task, reason="research"):
        return agent.call("spawn", {"task": task, "delegation_reason": reason}, run=run)

    assert (await spawn("a", "")).code == "invalid_arguments"
    world.desk.next_write(("rpc", -32601, "Method not found"))
    assert (await spawn("a")).code == "failed"
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    first = asyncio.ensure_future(spawn("a"))
    await until(lambda: len(world.desk.writes) == 2)
    assert "max_parallel_branches" in (await spawn("b")).text
    world.desk.open("gate")
    assert [(await first).code, (await spawn("b")).code, (await spawn("c")).code] == ["ok", "ok", "budget_exhausted"]
    sent = world.desk.writes[1]
    assert sent["arguments"] == {"task": "a"}
    assert (await row(world, sent["_meta"]["onceward/run"])).stopped == "finished"


async def test_a_third_delivery_repeats_no_write(world):
    agent = await world.open({}, runs={"max_writes": 20})
    for delivery in range(3):
        run = await begin(agent, submission_id="mail-1")
        await agent.create(typed=f"minted-{delivery}", run=run)
        await world.skip(3600)
    assert len(world.desk.effects) == 1


async def test_a_queued_write_waits_for_the_rolling_budget(world):
    agent = await world.open({"delivery": "queued"}, runs={"max_writes": 1}, reply_within=1)
    await agent.create(A)
    answer = await agent.create(B)
    assert answer.step.get("state") != "failed"


async def test_an_approved_write_counts_as_one_call(world):
    agent = await world.open({"approval": "required"}, runs={"max_calls": 2})
    run = await begin(agent)
    await agent.call("find_tickets", run=run)
    pending = await agent.create(run=run)
    await world.decide(pending)
    step = await world.step(pending, final=True)
    assert step.state == "confirmed", step.detail


async def test_the_branch_of_a_delegating_call_that_erred_expires(world):
    agent = await world.open(
        {"resource": "args.customer"},
        tools={"spawn": {"mode": "delegate"}},
        runs={"fanout": {"max_parallel_branches": 3}},
    )
    world.desk.next_write(("error", "the subagent gave up"))
    await agent.call("spawn", {"task": "t", "delegation_reason": "r", "resources": ["acme"]}, run=await begin(agent))
    await world.skip(7 * 86400)
    answer = await agent.create(A | {"customer": "acme"}, run=await begin(agent))
    assert answer.code == "ok"


async def test_a_model_can_name_its_run_without_fanout_and_is_told_how(world):
    agent = await world.open(runs={"max_runs": 1})
    begun = await agent.call("onceward_begin_run")
    assert "onceward_run" in begun.text
    await agent.create(A | {"onceward_run": begun.value["run"]})
    assert (await row(world, begun.value["run"])).writes == 1
    assert "max_runs" in (await agent.call("onceward_begin_run")).text


async def test_a_branch_escapes_neither_through_undo_nor_by_beginning_a_run(world):
    rollback = {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": "{{ result.id }}"}}
    agent = await world.open({"rollback": rollback}, runs=FANOUT)
    run = await begin(agent)
    step = (await agent.create(run=run)).step["id"]
    (branch,) = await delegate(agent, run, {"tools": ["find_tickets"]})
    assert (await agent.call("onceward_undo", {"step": step, "onceward_run": branch})).code == "denied"
    assert (await agent.call("onceward_begin_run")).code == "denied"
    assert "onceward_begin_run" not in (await agent.create(B)).text
    assert (await agent.call("onceward_undo", {"step": step, "onceward_run": run})).code == "ok"


async def test_a_retried_delegation_that_would_collide_with_itself_gets_its_handles(world):
    agent = await world.open(runs=FANOUT)
    run, branch = await begin(agent), {"tools": ["*"], "resources": ["acme"]}
    first = await delegate(agent, run, branch)
    assert await delegate(agent, run, branch) == first
    await agent.call("find_tickets", run=first[0])
    assert (await delegate(agent, run, branch)).code == "denied"
