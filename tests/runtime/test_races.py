"""Faults that the simulation found."""

import asyncio
import time

import pytest

from onceward.store.tx import StoreError
from support.kinds import ACT, CREATE, codes, keyed, leave_a_doubt, start, waiting_callers
from support.wire import until
from support.world import GATEWAY, REWORDED, A, B

HONOURED = {"send_key": {"argument": "reference", "honoured": "1h"}}


@pytest.mark.drivers("sqlite")
@pytest.mark.parametrize("stateless", [False, True])
async def test_a_reworded_retry_that_comes_with_the_cancellation_is_stopped(world, stateless):
    client = await world.serve(stateless=stateless)
    world.desk.next_write("apply")
    first = asyncio.ensure_future(client.call("create_ticket", A))
    await world.effects(1)
    lines, pipe = [], client.process.stdin
    pipe.write, write = lines.append, pipe.write
    first.cancel()
    retry = asyncio.ensure_future(client.call("create_ticket", REWORDED))
    await until(lambda: len(lines) == 2)
    write(b"".join(lines))
    assert (await retry).code == "possible_duplicate"
    assert len(world.desk.effects) == 1


@pytest.mark.parametrize("contract", [{"approval": "required"}, HONOURED, {"delivery": "queued"}])
async def test_a_commit_that_seems_to_fail_is_no_refusal_if_its_write_can_still_be_sent(world, contract, monkeypatch):
    agent = await world.open(contract)
    commit = agent.proxy.store._commit

    async def unacknowledged(functions, durable):
        tx, results = await commit(functions, durable)
        if any(event.name == "tool_policy_decision" for event in tx.events):
            raise StoreError("the connection was lost")
        return tx, results

    monkeypatch.setattr(agent.proxy.store, "_commit", unacknowledged)
    answer = await agent.create()
    assert (answer.code, answer.step.get("effect")) == ("unavailable", None)
    assert "may be accepted and sent later" in answer.text


async def test_a_late_error_is_noted_on_a_step_that_was_undone_meanwhile(world):
    rollback = {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": 1}}
    agent = await world.open({"timeout": 0.2, "rollback": rollback})
    world.desk.next_write("apply", ("wait", "gate"), GATEWAY)
    answer = await agent.create()
    await world.resolve(answer, "applied")
    assert (await agent.call("onceward_undo", {"step": answer.step["id"]})).code == "ok"
    undone = await world.step(answer, reason="undone")
    world.desk.open("gate")
    assert (await world.step(answer, version=undone.version + 1)).reason == "undone"


@pytest.mark.parametrize("ran_since", [True, False])
async def test_an_acts_doubt_that_a_person_dismissed_holds_it_back_unless_it_has_run_since(world, ran_since):
    agent = await start(world)
    doubt = await leave_a_doubt(world, agent, ACT)
    if ran_since:
        assert await codes(agent, ACT, ACT) == ["outcome_unknown", "ok"]
    await world.resolve(doubt, "stop")
    assert await codes(agent, ACT) == ["ok" if ran_since else "outcome_unknown"]


async def test_a_retry_under_the_key_of_a_running_deliberate_repeat_shares_its_send(world):
    agent = await start(world)
    assert await codes(agent, CREATE, CREATE) == ["ok", "replayed"]
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    first = asyncio.ensure_future(agent.call(*keyed(CREATE, "again")))
    await world.effects(2)
    retry = asyncio.ensure_future(agent.call(*keyed(CREATE, "again")))
    await waiting_callers(world, 2)
    world.desk.open("gate")
    assert [(await call).code for call in (first, retry)] == ["ok", "replayed"]
    assert len(world.desk.effects) == 2


async def test_a_step_that_no_caller_made_is_not_left_open(world):
    agent = await world.open({"follow_up": {"tool": "open_task", "arguments": {"title": "look"}}})
    world.desk.next_write(("error", "no"))
    await world.resolve(await agent.create(), "follow-up")
    step = await world.step(tool="open_task", state="confirmed")
    assert (step.open, step.may_mislead_since) == (0, None)


async def test_a_worker_can_take_a_step_that_it_has_just_woken(world):
    """The first write times out, which frees the slot for the second in the same transaction."""
    agent = await world.open({"delivery": "queued", "rate_limit": {"concurrent": 1}}, reply_within=0)
    world.desk.next_write("apply")
    first = asyncio.ensure_future(agent.create(A, key="a"))
    await world.effects(1)
    first.cancel()
    await world.step(state="dispatched", waiters="")
    second = await agent.create(B, key="b")
    await until(lambda: _is_in_line(world, second))

    def both_are_due(tx):
        tx.execute("UPDATE ow_steps_v2 SET due = seq, version = version + 1")

    await (await world.store()).write(both_are_due)
    await world.step(second, state="confirmed")


@pytest.mark.parametrize(("contract", "rest"), [({}, 1800), ({"expires": "1h"}, 60)])
async def test_a_step_that_is_not_first_in_line_rests_ever_longer_unless_it_can_expire(world, contract, rest):
    agent = await world.open(contract | {"delivery": "queued", "rate_limit": {"per_day": 1}}, reply_within=0)
    *_, last = [await agent.create({"title": title}) for title in "abc"]
    await until(lambda: _is_in_line(world, last))
    await world.skip(1800)

    async def rested():
        step = await world.step(last)
        return not step.owner and max(step.due - time.time(), 0)

    assert await until(rested) == pytest.approx(rest, rel=0.3)
    assert len(world.desk.writes) == 1


async def _long_in_line(world, agent):
    """Two steps that wait for one limit, of which the second will not be tried for half an hour."""
    _, first, last = [await agent.create({"title": title}, key=title) for title in "abc"]
    await until(lambda: _is_in_line(world, last))
    await world.skip(1800)

    async def resting():
        step = await world.step(last)
        return not step.owner and step.due > time.time() + 1000

    await until(resting)
    return first, last


async def test_a_caller_is_not_sent_away_for_the_rest_of_a_step_that_may_be_woken_at_any_time(world):
    agent = await world.open({"delivery": "queued", "rate_limit": {"per_day": 1}}, reply_within=0)
    await _long_in_line(world, agent)
    first, last = [await agent.create({"title": title}, key=title) for title in "bc"]
    assert first.step["retry_after"] > 80_000
    assert last.step["retry_after"] == 60


async def test_a_whole_line_is_stranded_with_its_first_step(world):
    agent = await world.open({"delivery": "queued", "rate_limit": {"per_day": 1}}, reply_within=0)
    first, last = await _long_in_line(world, agent)
    await agent.close()

    def overdue(tx):
        tx.execute("UPDATE ow_steps_v2 SET due = ? WHERE id = ?", (tx.now - 301, first.step["id"]))

    await (await world.store()).write(overdue)
    queue = await world.cli("queue")
    assert first.step["id"] in queue and last.step["id"] in queue

    await world.open({"delivery": "queued"})
    assert sorted(effect["title"] for effect in await world.effects(3)) == ["a", "b", "c"]


async def _is_in_line(world, answer):
    step = await world.step(answer)
    return step.waiting_for_limit and not step.owner
