"""What an identical call gets, by its kind and by whether the earlier answer was heard."""

import asyncio

import pytest

from support.kinds import (
    ACT,
    CALLS,
    READ,
    SET,
    SQLITE_ONLY,
    WINDOW,
    changed,
    codes,
    miss_the_answer,
    start,
    waiting_callers,
)
from support.wire import until
from support.world import LOOKED_UP, A, B


@pytest.mark.parametrize(("kind", "code"), [("read", "ok"), ("set", "ok"), ("act", "ok"), ("create", "replayed")])
async def test_after_its_answer_was_heard_only_a_create_is_replayed(world, kind, code):
    agent = await start(world)
    first, second = await agent.call(*CALLS[kind]), await agent.call(*CALLS[kind])
    assert second.code == code
    assert [first.value, second.value] == [world.desk.effects[0], world.desk.effects[-1]]
    assert len(world.desk.effects) == (2 if code == "ok" else 1)


@pytest.mark.parametrize("kind", CALLS)
async def test_after_its_answer_was_missed_a_call_of_any_guessed_kind_gets_that_result(world, kind):
    agent = await start(world)
    await miss_the_answer(world, agent, CALLS[kind])
    retry = await agent.call(*CALLS[kind])
    assert (retry.code, [retry.value]) == ("replayed", world.desk.effects)
    assert await codes(agent, CALLS[kind]) == ["replayed" if kind == "create" else "ok"]


@pytest.mark.parametrize(
    ("kind", "code"), [("read", "ok"), ("set", "ok"), ("act", "possible_duplicate"), ("create", "possible_duplicate")]
)
async def test_a_missed_result_is_not_replayed_once_a_later_write_may_have_changed_it(world, kind, code):
    agent = await start(world)
    await miss_the_answer(world, agent, CALLS[kind])
    await agent.call(*changed(SET, mode="off"))
    assert await codes(agent, CALLS[kind]) == [code]


@SQLITE_ONLY
async def test_a_declared_set_runs_even_if_its_answer_was_missed(world):
    agent = await start(world)
    call = ("set_status", {"status": "open"})
    await miss_the_answer(world, agent, call)
    assert await codes(agent, call) == ["ok"]


async def test_an_old_act_that_nobody_heard_does_not_hide_the_latest_one(world):
    agent = await start(world)
    await miss_the_answer(world, agent, ACT)
    await world.skip(WINDOW + 1)
    assert await codes(agent, ACT, ACT) == ["ok", "ok"]
    await miss_the_answer(world, agent, ACT)
    assert (await agent.call(*ACT)).value == world.desk.effects[3]


async def test_an_acts_late_reply_is_not_replayed_after_the_same_act_has_run_again(world):
    agent = await start(world, tools={"run_command": {"timeout": "1s"}})
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    first = await agent.call(*ACT)
    assert await codes(agent, ACT, ACT) == ["outcome_unknown", "ok"]
    world.desk.open("gate")
    await world.step(first, state="confirmed")
    assert await codes(agent, ACT) == ["ok"]


@pytest.mark.parametrize("kind", ["set", "act"])
async def test_identical_calls_in_flight_share_one_send(world, kind):
    agent = await start(world)
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    calls = asyncio.gather(*[agent.call(*CALLS[kind]) for _ in range(3)])
    await waiting_callers(world, 3)
    world.desk.open("gate")
    assert [answer.value for answer in await calls] == world.desk.effects * 3


@SQLITE_ONLY
async def test_identical_reads_in_flight_each_run(world):
    agent = await start(world)
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    slow = asyncio.ensure_future(agent.call(*READ))
    await world.effects(1)
    assert await codes(agent, READ) == ["ok"]
    world.desk.open("gate")
    assert (await slow).code == "ok"


@SQLITE_ONLY
@pytest.mark.parametrize(
    ("sql", "effects"), [("SELECT 1", 2), ("UPDATE parts SET n = n + 1", 2), ("INSERT INTO parts VALUES (1)", 1)]
)
async def test_a_tool_that_does_several_things_is_judged_by_each_call(world, sql, effects):
    agent = await start(world)
    await codes(agent, *[("execute_sql", {"sql": sql})] * 2)
    assert len(world.desk.effects) == effects


async def test_a_lookup_decides_whether_a_keyless_repeat_is_replayed_or_runs(world):
    """As with a file: an edit that is still in place is replayed, and one that has been reverted runs."""
    agent = await world.open(LOOKED_UP)
    await agent.create()
    await agent.call("set_status", {"status": "closed"})
    assert (await agent.create()).code == "replayed"
    (world.desk.folder / "effects.jsonl").write_text("")
    assert (await agent.create()).code == "ok"
    assert len(world.desk.effects) == 1


async def test_nine_identical_calls_at_once_write_once_and_all_get_the_result(world):
    agent = await world.open()
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    calls = asyncio.gather(*[agent.create() for _ in range(9)])
    await until(lambda: world.desk.writes)
    world.desk.open("gate")
    answers = await calls
    (effect,) = world.desk.effects
    assert sorted(answer.code for answer in answers) == ["ok"] + ["replayed"] * 8
    assert all(answer.value == effect for answer in answers)


async def test_a_first_result_is_untouched_and_a_replay_says_that_nothing_ran(world):
    agent = await world.open()
    first, second = await agent.create(), await agent.create()
    assert len(first["content"]) == 1
    assert first.step == second.step | {"code": "ok"}
    assert (first.step["state"], first.step["effect"], first.step["attempts"]) == ("confirmed", "applied", 1)
    assert second["content"][0] == first["content"][0]
    assert second["content"][1]["text"].startswith("[onceward] Not run again")
    assert len(world.desk.effects) == 1


async def test_a_result_that_its_caller_never_saw_is_replayed_under_a_fresh_key(world):
    agent = await world.open()
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    await world.give_up(agent.create(typed="first"))
    world.desk.open("gate")
    await world.step(state="confirmed")
    await agent.create(B, key="unrelated")
    assert (await agent.create(typed="second")).code == "replayed"
    assert (await agent.create(typed="second")).code == "replayed", "the key did not become its name"
    assert len(world.desk.effects) == 2


async def test_an_unseen_result_past_the_window_asks(world):
    agent = await world.open()
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    await world.give_up(agent.create())
    world.desk.open("gate")
    await world.step(state="confirmed")
    await world.skip(10 * WINDOW)
    asked = await agent.create()
    assert asked.code == "possible_duplicate"
    assert str(world.desk.effects[0]["id"]) in asked.text
    assert (await agent.create(typed="again")).code == "ok"


async def test_a_deliberate_repeat_takes_one_notice_and_then_each_new_key_runs(world):
    agent = await world.open()
    codes = [(await agent.create(typed=key)).code for key in "abbcdde"]
    assert codes == ["ok", "replayed", "replayed", "ok", "ok", "replayed", "ok"]
    assert len(world.desk.effects) == 4


async def test_a_keyless_repeat_asks_once_a_later_write_may_have_changed_its_result_and_runs_after_the_window(world):
    agent = await world.open()
    await agent.create(A)
    await agent.create(B)
    assert (await agent.create(A)).code == "replayed"
    await agent.call("close_ticket", {"id": 1})
    assert (await agent.create(A)).code == "possible_duplicate"
    await world.skip(WINDOW + 1)
    assert (await agent.create(A)).code == "ok"


@pytest.mark.parametrize(
    ("contract", "code"),
    [
        ({}, "ok"),
        ({"*": {"timeout": "1m"}}, "ok"),
        ({"run_tests": {}}, "ok"),
        ({"*": {"repeat": "replay"}}, "replayed"),
        ({"run_tests": {"repeat": "ask"}}, "possible_duplicate"),
        ({"run_tests": {"repeat": "run"}}, "ok"),
        ({"run_tests": {"mode": "read"}}, None),
    ],
)
async def test_a_tool_that_may_be_a_poll_gets_no_stale_success_unless_its_contract_says_so(world, contract, code):
    agent = await world.open(tools=contract)
    await agent.call("run_tests")
    assert (await agent.call("run_tests")).code == code


@pytest.mark.parametrize("moved", [{"target_env": ["SITE"], "env": {"SITE": "b"}}, {"env": {"JIRA_URL": "b"}}])
async def test_a_match_on_another_target_asks_and_is_never_replayed(world, moved):
    await (await world.open()).create(key="k")
    elsewhere = world.desk.config | moved
    agent = await world.open(servers={"desk": elsewhere})
    for answer in (await agent.create(key="k"), await agent.create()):
        assert answer.code == "possible_duplicate"
        assert "another target" in answer.text
    assert (await agent.create(typed="new")).code == "ok"


async def test_namespaces_share_no_steps(world):
    for namespace in ("one", "two"):
        assert (await (await world.open(namespace=namespace)).create(key="k")).code == "ok"


async def test_a_notice_that_a_timed_out_client_never_read_licenses_no_repeat(world):
    """The client drops two requests without cancelling them, as a 5 s timeout does."""
    client = await world.serve()
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    dropped = [asyncio.ensure_future(client.call("create_ticket", A | {"idempotency_key": "k1"}))]
    await until(lambda: world.desk.writes)
    dropped.append(asyncio.ensure_future(client.call("create_ticket", A | {"idempotency_key": "k2"})))

    async def joined():
        return len((await world.step()).waiters.split()) == 2

    await until(joined)
    world.desk.open("gate")
    await asyncio.gather(*dropped)  # The model sees neither.
    await client.call("create_ticket", A | {"idempotency_key": "k3"})
    assert len(world.desk.effects) == 1
