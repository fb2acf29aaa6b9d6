"""Calls with other arguments that may be an earlier call in other words."""

import asyncio
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from onceward.lifecycle.change import StepChange
from onceward.lifecycle.history import LedgerHistory
from onceward.policy.repeats import NewCall
from onceward.policy.rewording import calls
from onceward.store.tables import contracts, payloads
from support.kinds import (
    ACT,
    CREATE,
    READ,
    SET,
    SQLITE_ONLY,
    WINDOW,
    changed,
    codes,
    leave_a_doubt,
    miss_the_answer,
    start,
)
from support.wire import until
from support.world import GATEWAY, REWORDED, UNCLEAR, A, B

IN_OTHER_WORDS = changed(CREATE, body="The parcel is leaving our depot today")
NEARLY_IDENTICAL = changed(CREATE, body="Your parcel leaves the depot today!")
TO_SOMEONE_ELSE = changed(CREATE, to="bo@example.com")


@pytest.mark.parametrize("lost", ["caller", "gateway"])
async def test_a_reworded_retry_is_stopped_once_and_shown_the_earlier_write(world, lost):
    agent = await world.open()
    if lost == "caller":
        world.desk.next_write("apply")
        await world.give_up(agent.create())
    else:
        world.desk.next_write("apply", GATEWAY)
        await agent.create()
    assert (await agent.other().create(REWORDED)).code == "ok"
    assert (await agent.call("open_task", REWORDED)).code == "ok"
    assert (await agent.create(B)).code == "ok"
    held = await agent.create(REWORDED)
    assert held.code == "possible_duplicate"
    assert A["title"] in held.text
    assert (await agent.create(REWORDED)).code == "ok"


async def test_other_arguments_just_run_after_an_ordinary_error_and_beside_a_write_that_is_awaited(world):
    agent = await world.open()
    world.desk.next_write(("error", "The project is archived"))
    await agent.create(A)
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    slow = asyncio.ensure_future(agent.create(B))
    await until(lambda: len(world.desk.writes) == 2)
    assert (await agent.create({"title": "third"})).code == "ok"
    world.desk.open("gate")
    assert (await slow).code == "ok"


async def test_parallel_reworded_retries_are_each_asked(world):
    client = await world.serve()
    for _ in range(3):
        world.desk.next_write("apply", GATEWAY)

    async def creates(*titles):
        return await asyncio.gather(*(client.call("create_ticket", {"title": it}) for it in titles))

    assert [it.code for it in await creates("toner", "lift", "badge")] == ["outcome_unknown"] * 3
    assert [it.code for it in await creates("Toner!", "Lift!", "Badge!")] == ["possible_duplicate"] * 3
    assert [it.code for it in await creates("Toner!", "other")] == ["ok", "ok"]


@pytest.mark.parametrize("lose", [miss_the_answer, leave_a_doubt])
async def test_a_call_that_names_something_else_runs_and_does_not_use_up_the_question(world, lose):
    agent = await start(world)
    await lose(world, agent, CREATE)
    await lose(world, agent, ACT)
    assert await codes(agent, TO_SOMEONE_ELSE, changed(ACT, command="git status")) == ["ok", "ok"]
    reworded_act = changed(ACT, command="bash ./release.sh staging 2>&1")
    assert await codes(agent, IN_OTHER_WORDS, reworded_act) == ["possible_duplicate"] * 2
    assert len(world.desk.effects) == 4


@SQLITE_ONLY
@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ({"body": "Remind Ines about the audit"}, {"body": "Remind Omar about the audit"}, "ok"),
        ({"body": "See you next Mon"}, {"body": "See you next Monday"}, "possible_duplicate"),
        ({"body": "It is done. Thanks"}, {"body": "It is done. Cheers"}, "possible_duplicate"),
        ({"payee": "initech", "amount": 5}, {"payee": "hooli", "amount": 5}, "ok"),
    ],
)
async def test_another_name_makes_another_write(world, first, second, code):
    agent = await start(world)
    await leave_a_doubt(world, agent, ("send_mail", first))
    assert await codes(agent, ("send_mail", second)) == [code]


async def test_a_false_alarm_does_not_use_up_the_question_while_a_create_is_in_doubt(world):
    agent = await start(world)
    await leave_a_doubt(world, agent, CREATE)
    other_matter = changed(CREATE, body="Shall we have lunch on the terrace")
    assert await codes(agent, other_matter, other_matter) == ["possible_duplicate", "ok"]
    assert await codes(agent, IN_OTHER_WORDS) == ["possible_duplicate"]


@pytest.mark.parametrize("in_flight", [True, False])
async def test_beside_a_create_that_is_awaited_or_just_answered_only_a_nearly_identical_call_is_asked(world, in_flight):
    agent = await start(world)
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    first = asyncio.ensure_future(agent.call(*CREATE))
    await world.effects(1)
    if not in_flight:
        world.desk.open("gate")
        await first
    assert await codes(agent, IN_OTHER_WORDS, NEARLY_IDENTICAL, NEARLY_IDENTICAL) == ["ok", "possible_duplicate", "ok"]
    world.desk.open("gate")
    await first


async def test_a_nearly_identical_act_runs_once_the_answer_has_been_heard(world):
    agent = await start(world)
    assert await codes(agent, ACT, changed(ACT, command="./release.sh  staging;")) == ["ok", "ok"]


async def test_an_open_doubt_lapses_for_a_rewording_but_not_for_a_nearly_identical_call(world):
    agent = await start(world)
    await leave_a_doubt(world, agent, CREATE)
    await leave_a_doubt(world, agent, ACT)
    await world.skip(100 * WINDOW)
    assert await codes(agent, IN_OTHER_WORDS) == ["ok"]
    respaced = changed(ACT, command="./release.sh  staging;")
    assert await codes(agent, NEARLY_IDENTICAL, respaced) == ["possible_duplicate"] * 2


async def test_a_create_that_was_never_heard_of_is_asked_about_hours_later(world):
    agent = await start(world)
    await miss_the_answer(world, agent, CREATE)
    await world.skip(20 * WINDOW)
    assert await codes(agent, TO_SOMEONE_ELSE, IN_OTHER_WORDS, IN_OTHER_WORDS) == ["ok", "possible_duplicate", "ok"]


async def test_after_an_unclear_error_a_correction_runs_and_a_rewording_is_asked_about(world):
    agent = await start(world)
    world.desk.next_write("apply", UNCLEAR)
    await agent.call(*CREATE)
    assert await codes(agent, changed(CREATE, priority="low"), IN_OTHER_WORDS) == ["ok", "possible_duplicate"]


@SQLITE_ONLY
async def test_other_arguments_are_never_asked_about_on_a_read_or_a_set(world):
    agent = await start(world)
    for call in (READ, SET):
        await miss_the_answer(world, agent, call)
    assert await codes(agent, changed(READ, city="oslo"), changed(SET, mode="Heat")) == ["ok", "ok"]


async def test_an_act_whose_error_was_missed_stops_its_rewording(world):
    agent = await start(world)
    await miss_the_answer(world, agent, changed(ACT, command="make deploy"), reply=("error", "exit status 2"))
    verbose = changed(ACT, command="make deploy --verbose")
    assert await codes(agent, verbose) == ["possible_duplicate"]
    await world.effects(1)
    assert await codes(agent, verbose) == ["ok"]


async def test_an_act_that_has_run_before_can_still_be_the_retry_of_a_later_one(world):
    agent = await start(world)
    plain = changed(ACT, command="make deploy")
    assert await codes(agent, plain) == ["ok"]
    await miss_the_answer(world, agent, changed(ACT, command="make deploy --verbose"))
    assert await codes(agent, plain) == ["possible_duplicate"]
    await world.effects(2)
    assert await codes(agent, plain) == ["ok"]


@pytest.mark.parametrize("age", [0, 20 * WINDOW])
async def test_a_plainly_different_write_neither_reads_the_open_doubts_again_nor_is_compared_with_them(
    world, monkeypatch, age
):
    agent = await start(world)
    for number in range(5):
        await leave_a_doubt(world, agent, changed(CREATE, to=f"buyer{number}@example.com"))
    await world.skip(age)
    doubts = {step.seq for step in await world.steps()}
    assert await codes(agent, TO_SOMEONE_ELSE) == ["ok"]

    monkeypatch.setattr(payloads, "intent", read := Mock(wraps=payloads.intent))
    monkeypatch.setattr(calls, "compare", compare := Mock(wraps=calls.compare))
    answers = await asyncio.gather(*(agent.call(*changed(CREATE, to=f"new{n}@example.com")) for n in range(8)))
    assert [answer.code for answer in answers] == ["ok"] * 8
    assert not doubts & {call.args[1].seq for call in read.call_args_list}
    assert not compare.called
    assert await codes(agent, changed(NEARLY_IDENTICAL, to="buyer3@example.com")) == ["possible_duplicate"]


async def test_a_call_sees_what_its_own_transaction_has_done_to_the_doubts(world):
    agent = await start(world)
    await leave_a_doubt(world, agent, CREATE)
    await leave_a_doubt(world, agent, TO_SOMEONE_ELSE)
    doubt = min(await world.steps(), key=lambda step: step.seq)

    def suspects(tx):
        retry = replace(doubt, seq=0, id="retry", call_hash="other words", outline=None)
        call = NewCall(retry, contracts.of(tx, doubt), tx.now, None, False, None, False, {})
        return [step.id for step in LedgerHistory(tx, call, (), IN_OTHER_WORDS[1], "idempotency_key").similar()]

    def change_the_doubt(tx):
        found = [suspects(tx)]
        for state in (None, "grave"):
            with StepChange(tx, doubt):
                doubt.doubt = state
            found.append(suspects(tx))
        return found

    assert await (await world.store()).write(change_the_doubt) == [[doubt.id], [], [doubt.id]]
