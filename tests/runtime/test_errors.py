"""What an error does to a call of each kind, with no rule in its contract."""

import pytest

from support.kinds import (
    ACT,
    CALLS,
    CREATE,
    READ,
    SET,
    SQLITE_ONLY,
    WINDOW,
    codes,
    keyed,
    leave_a_doubt,
    miss_the_answer,
    start,
)
from support.wire import RpcError
from support.world import GATEWAY, UNCLEAR

REFUSALS = [
    ("error", "Missing required field: subject"),
    ("error", "You are not signed in"),
    ("text", "Error: 401 Unauthorized"),
    ("text", '{"ok": false, "error": "rate limit exceeded"}'),
    ("error", "503 Service Unavailable. Retry after 20 seconds"),
    ("rpc", -32603, "403 Forbidden"),
]
MAY_HAVE_ARRIVED = [
    ("error", "Request timed out"),
    ("error", ""),
    ("error", "503 Service Unavailable"),
    ("error", "The mail was sent, but the attachment was not found"),
    ("text", '{"error": "socket hang up"}'),
]


async def test_a_doubt_is_joined_even_under_a_fresh_key_and_for_good(world):
    agent = await world.open()
    world.desk.next_write("apply", GATEWAY)
    first = await agent.create(typed="a")
    await world.skip(100 * WINDOW)
    for key in (None, "b", "c"):
        again = await agent.create(typed=key)
        assert (again.code, again.step["id"]) == ("outcome_unknown", first.step["id"])
        assert again.text.startswith("[onceward] Not run again")
        assert "502 Bad Gateway" in again.text
    assert len(world.desk.writes) == 1


async def test_an_unclear_error_asks_once_and_then_the_call_runs(world):
    agent = await world.open()
    world.desk.next_write(("error", "The project is archived"))
    first = await agent.create()
    assert [(await agent.create()).code for _ in range(3)] == ["possible_duplicate", "ok", "replayed"]
    assert (await world.step(first)).inbox == "agent"
    assert len(world.desk.effects) == 1


async def test_an_old_error_that_only_a_person_may_resolve_still_blocks(world):
    agent = await world.open({"risk": "high"})
    world.desk.next_write("apply", ("error", "The project is archived"))
    await agent.create()
    await world.skip(WINDOW + 1)
    assert [(await agent.create()).code for _ in range(2)] == ["outcome_unknown"] * 2


@SQLITE_ONLY
@pytest.mark.parametrize("error", REFUSALS, ids=str)
async def test_a_refused_create_had_no_effect_and_runs_again(world, error):
    agent = await start(world)
    world.desk.next_write(error)
    refused = await agent.call(*CREATE)
    assert (refused.ok, refused.code, refused.step["effect"]) == (False, "failed", "none")
    assert refused.text.count(error[-1]) == 1
    assert (await world.step()).inbox is None
    assert await codes(agent, CREATE) == ["ok"]
    assert len(world.desk.writes) == 2


@SQLITE_ONLY
@pytest.mark.parametrize("error", MAY_HAVE_ARRIVED, ids=str)
async def test_a_create_that_may_have_arrived_is_not_sent_again(world, error):
    agent = await start(world)
    world.desk.next_write("apply", error)
    assert await codes(agent, CREATE, CREATE, CREATE, keyed(CREATE, "new")) == ["outcome_unknown"] * 4
    assert len(world.desk.effects) == 1


@SQLITE_ONLY
async def test_bad_input_that_is_sent_as_a_success_reaches_a_model_as_it_is_and_a_program_as_an_error(world):
    agent = await world.open()
    words = "Error: the subject is too long"
    world.desk.next_write(("text", words))
    answer = await agent.create()
    assert (answer.ok, answer.text, answer.step["effect"]) == (True, words, "none")
    world.desk.next_write(("text", words))
    answer = await agent.create(key="order-7")
    assert (answer.ok, answer.step["effect"]) == (False, "none")
    assert ((await agent.create()).code, len(world.desk.effects)) == ("ok", 1)


@SQLITE_ONLY
async def test_a_result_that_only_mentions_an_error_is_a_success(world):
    agent = await start(world)
    world.desk.next_write("apply", ("text", '{"id": 7, "subject": "Error: 502 on the login page"}'))
    assert await codes(agent, CREATE, CREATE) == ["ok", "replayed"]


@pytest.mark.parametrize("kind", ["read", "set", "act"])
async def test_on_other_kinds_an_error_passes_through_and_the_next_call_runs(world, kind):
    agent = await start(world)
    errors = [GATEWAY, UNCLEAR, ("error", "403 Forbidden"), ("text", "Error: no such file")]
    for form, words in errors:
        world.desk.next_write((form, words))
        answer = await agent.call(*CALLS[kind])
        assert (answer.text, answer.ok) == (words, form == "text")
        assert answer.step["effect"] != "applied"
    world.desk.next_write(("rpc", -32603, "It broke"))
    with pytest.raises(RpcError, match="It broke"):
        await agent.call(*CALLS[kind])
    assert await codes(agent, CALLS[kind]) == ["ok"]
    assert {step.inbox for step in await world.steps()} == {None}


@pytest.mark.parametrize(
    ("kind", "expected"), [("read", ["ok"]), ("set", ["ok"]), ("act", ["possible_duplicate", "ok"])]
)
async def test_an_error_that_nobody_heard_is_not_the_answer_to_the_next_call(world, kind, expected):
    agent = await start(world)
    await miss_the_answer(world, agent, CALLS[kind], reply=("error", "exit status 1"))
    assert await codes(agent, *[CALLS[kind]] * len(expected)) == expected


async def test_a_server_that_dies_leaves_a_doubt_on_an_act(world):
    agent = await start(world)
    await leave_a_doubt(world, agent, ACT)
    assert await codes(agent, ACT) == ["outcome_unknown"]
    assert len(world.desk.effects) == 1
    assert await codes(agent, ACT, ACT) == ["ok", "ok"]


async def test_a_doubt_about_a_set_needs_no_person_and_closes_when_its_repeat_succeeds(world):
    agent = await start(world)
    first = await leave_a_doubt(world, agent, SET)
    assert (await world.step()).inbox == "agent"
    assert await codes(agent, SET) == ["ok"]
    await world.step(first, reason="superseded", inbox=None)


@SQLITE_ONLY
async def test_a_server_that_dies_leaves_no_doubt_on_a_read(world):
    agent = await start(world)
    world.desk.next_write("exit")
    assert await codes(agent, READ, READ) == ["unavailable", "ok"]
    assert {step.inbox for step in await world.steps()} == {None}
