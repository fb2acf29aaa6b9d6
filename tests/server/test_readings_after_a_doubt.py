"""Readings before the sends that follow a doubt, on a server whose listing has no times."""

import asyncio

import pytest

from onceward.policy.discovery import freshness
from onceward.policy.discovery.search import Search
from onceward.runtime import undated_tools
from support.notebook import Notebook
from support.wire import until

NOTE = {"book": "home", "title": "Call the plumber about the boiler"}
EARLIER = {"book": "home", "title": "Buy stamps"}
QUICK = {"reconcile": {"settle": "500ms"}}


@pytest.fixture
def notebook(tmp_path):
    made = Notebook(tmp_path)
    made.set_up(dated=False, paging="size")
    return made


async def start(world, notebook, **settings):
    server = {"command": notebook.command[0], "args": notebook.command[1:]}
    return await world.open(servers={"book": server}, **{"tools": {"add_note": QUICK}} | settings)


async def after_a_doubt(world, notebook, **settings):
    agent = await start(world, notebook, **settings)
    notebook.fail_next(lands_after=0)
    return agent, (await agent.call("add_note", EARLIER)).code


async def reads_for_writes(agent, notebook, count):
    """Make ordinary writes, each to a book of its own, and count the readings of those books."""
    for number in range(count):
        assert (await agent.call("add_note", {"book": f"b{number}", "title": f"Note {number}"})).code == "ok"
    return sum(call["book"] != "home" for call in notebook.calls("list_notes"))


async def test_the_first_doubt_stays_and_the_next_is_confirmed(world, notebook):
    agent, first = await after_a_doubt(world, notebook)
    notebook.add(NOTE)
    notebook.fail_next(lands_after=0)
    second = await agent.call("add_note", NOTE)
    assert (first, second.code, (await world.step(second)).external_id) == ("outcome_unknown", "reconciled", "3")
    assert notebook.count(NOTE["title"]) == 2


async def test_an_identical_object_from_before_does_not_hide_a_lost_request(world, notebook):
    agent, _ = await after_a_doubt(world, notebook)
    notebook.add(NOTE)
    notebook.fail_next()
    assert (await agent.call("add_note", NOTE)).code == "ok"
    assert notebook.count(NOTE["title"]) == 2


async def test_writes_cause_no_reading_without_a_doubt(world, notebook):
    assert await reads_for_writes(await start(world, notebook), notebook, 3) == 0


async def test_a_doubt_on_a_listing_with_times_causes_no_reading(world, notebook):
    notebook.set_up()
    agent, code = await after_a_doubt(world, notebook)
    assert (code, await reads_for_writes(agent, notebook, 3)) == ("reconciled", 0)


@pytest.mark.parametrize(("bound", "value", "reads"), [("MAX_SENDS", 2, 2), ("SECONDS", 0, 0)])
async def test_the_readings_end(world, notebook, monkeypatch, bound, value, reads):
    monkeypatch.setattr(undated_tools, bound, value)
    agent, _ = await after_a_doubt(world, notebook)
    assert await reads_for_writes(agent, notebook, 4) == reads


@pytest.mark.parametrize("how", ["error", "silence"])
async def test_a_reading_that_fails_does_not_stop_its_write_and_is_the_last(world, notebook, how):
    agent, _ = await after_a_doubt(world, notebook)
    notebook.break_listing(how)
    assert await reads_for_writes(agent, notebook, 3) == 1
    assert len(notebook.notes) == 4


async def test_no_reading_takes_a_share_of_a_limit(world, notebook):
    agent, _ = await after_a_doubt(world, notebook, limits={"per_hour": 100})
    assert await reads_for_writes(agent, notebook, 2) == 0


@pytest.mark.parametrize("others", [1, 30])
async def test_of_identical_writes_sent_together_the_lost_one_is_not_confirmed(world, notebook, others):
    agent, _ = await after_a_doubt(world, notebook)
    notebook.fail_next()
    callers = [agent.other(f"caller-{number}") for number in range(others + 1)]
    answers = await asyncio.gather(*(caller.call("add_note", NOTE) for caller in callers))
    assert others <= sum(answer.ok for answer in answers) == notebook.count(NOTE["title"])


@pytest.mark.parametrize("lands_after", [0, None])
async def test_a_listing_that_may_be_cached_decides_nothing(world, notebook, lands_after):
    notebook.set_up(dated=False, cached=True)
    agent, _ = await after_a_doubt(world, notebook, reply_within="1500ms")
    notebook.fail_next(lands_after=lands_after)
    assert (await agent.call("add_note", NOTE | {"book": "work"})).code == "outcome_unknown"
    assert len(notebook.calls("add_note")) == 2


async def test_no_reading_fills_a_cache_from_which_a_caller_would_miss_its_write(world, notebook):
    notebook.set_up(dated=False, cached=True)
    agent, _ = await after_a_doubt(world, notebook)
    await agent.call("add_note", NOTE | {"book": "work"})
    assert NOTE["title"] in (await agent.call("list_notes", {"book": "work"})).text


async def test_a_write_that_a_cache_has_hidden_is_confirmed_when_that_runs_out(world, notebook, monkeypatch):
    monkeypatch.setattr(freshness, "LONGEST_CACHE", 5)
    notebook.set_up(cached=True)
    agent = await start(world, notebook, reply_within="1500ms")
    # The replay's lookup fills the cache, which then lacks the latest confirmed write.
    assert [(await agent.call("add_note", EARLIER)).code for _ in range(2)] == ["ok", "replayed"]
    await agent.call("add_note", EARLIER | {"title": "Water the plants"})
    notebook.fail_next(lands_after=0)
    answer = await agent.call("add_note", NOTE)
    notebook.set_up()

    async def is_confirmed():
        return (await world.step(answer)).state == "confirmed"

    await until(is_confirmed)
    assert (answer.code, notebook.count(NOTE["title"])) == ("outcome_unknown", 1)


async def test_a_renamed_object_with_no_id_is_not_taken_for_a_lost_write(world, notebook, monkeypatch):
    notebook.restyle(no_ids=True)
    notebook.add(NOTE | {"title": "Water the plants"})
    agent, _ = await after_a_doubt(world, notebook, reply_within="3s")
    add_page = Search.add_page

    def rename_after_the_reading(*arguments):
        notebook.rename("Water the plants", NOTE["title"])
        return add_page(*arguments)

    monkeypatch.setattr(Search, "add_page", rename_after_the_reading)
    notebook.fail_next()
    assert (await agent.call("add_note", NOTE)).code == "outcome_unknown"


async def test_writes_that_are_sent_together_wait_behind_one_reading_at_most(world, notebook):
    agent, _ = await after_a_doubt(world, notebook)
    notebook.break_listing("silence")
    reads = len(notebook.calls("list_notes"))
    answers = await asyncio.gather(*(agent.call("add_note", {"book": f"b{n}", "title": f"Note {n}"}) for n in range(8)))
    assert all(answer.ok for answer in answers)
    assert len(notebook.calls("list_notes")) == reads + 1


async def test_one_tenants_doubt_causes_no_reading_for_another(world, notebook):
    agent, _ = await after_a_doubt(world, notebook)
    assert await reads_for_writes(agent.other(tenant="acme"), notebook, 2) == 0


async def test_a_write_that_waits_for_approval_has_its_reading_when_it_is_sent(world, notebook):
    tools = {"add_note": QUICK | {"approval": {"when": "args.title.startsWith('Call')"}}}
    agent, _ = await after_a_doubt(world, notebook, tools=tools, reply_within="1500ms")
    waiting = await agent.call("add_note", NOTE)
    notebook.add(NOTE)
    notebook.fail_next()
    await world.decide(waiting)
    await world.step(waiting, reason="absent")
    assert notebook.count(NOTE["title"]) == 1


async def test_a_queued_write_is_confirmed_by_its_reading(world, notebook):
    agent, _ = await after_a_doubt(world, notebook, tools={"add_note": QUICK | {"delivery": "queued"}})
    await world.step(escalated=1)
    notebook.fail_next(lands_after=0)
    await world.step(await agent.call("add_note", NOTE), state="confirmed", external_id="2")
    assert notebook.count(NOTE["title"]) == 1


async def test_a_write_is_made_once_if_its_process_is_killed_during_the_reading(world, notebook):
    settings = {"servers": {"book": {"command": notebook.command[0], "args": notebook.command[1:]}}}
    client = await world.serve(**settings)
    notebook.fail_next(lands_after=0)
    await client.call("add_note", EARLIER)
    notebook.break_listing("silence")
    reads = len(notebook.calls("list_notes"))
    call = asyncio.ensure_future(client.call("add_note", NOTE))
    await until(lambda: len(notebook.calls("list_notes")) > reads)
    await client.kill()
    call.cancel()
    notebook.break_listing(None)
    answer = await (await world.serve(**settings)).call("add_note", NOTE)
    assert (answer.ok, notebook.count(NOTE["title"])) == (True, 1)


async def test_the_identical_write_of_another_process_is_not_taken_for_a_lost_one(world, notebook):
    agent, _ = await after_a_doubt(world, notebook, tools={"add_note": {"reconcile": {"settle": "2s"}}})
    elsewhere = (await start(world, notebook)).other()
    notebook.fail_next()
    lost = asyncio.ensure_future(agent.call("add_note", NOTE))
    await until(lambda: len(notebook.calls("add_note")) == 2 and not (notebook.folder / "fault.json").exists())
    assert (await elsewhere.call("add_note", NOTE)).code == "ok"
    assert ((await lost).code, notebook.count(NOTE["title"])) == ("ok", 2)
