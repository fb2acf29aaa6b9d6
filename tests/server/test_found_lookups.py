"""Doubts on a server that has no contract, through a real proxy process. Effects are counted at the server."""

import asyncio
import contextlib
import json
import subprocess

import pytest

from onceward.lifecycle import reconciliation
from onceward.policy import lookups
from onceward.policy.discovery import freshness
from onceward.store.tables.steps import same_tool
from support.notebook import Notebook
from support.wire import ONCEWARD, StdioClient, until

NOTE = {"book": "home", "title": "Call the plumber about the boiler"}
EARLIER = {"book": "home", "title": "Buy stamps"}
QUICK = {"reconcile": {"settle": "500ms"}}
DAY = 86400


@pytest.fixture
def notebook(tmp_path):
    made = Notebook(tmp_path)
    made.set_up()
    return made


@contextlib.asynccontextmanager
async def proxy(notebook, add_note=QUICK, *, others=None, server=None, store=None, **settings):
    servers = {"book": {"command": notebook.command[0], "args": notebook.command[1:]} | (server or {})}
    tools = {"add_note": add_note} | (others or {})
    config = notebook.folder / "onceward.yaml"
    config.write_text(json.dumps({"servers": servers, "tools": tools, **settings}))
    async with StdioClient(
        [*ONCEWARD, "serve", "--config", config, "--store", store or notebook.folder / "ledger.db"]
    ) as client:
        yield client


def command(notebook, *words):
    store = ["--store", notebook.folder / "ledger.db"]
    return subprocess.run([*ONCEWARD, *words, *store], check=True, capture_output=True, text=True).stdout


def fill(notebook, count):
    for number in range(count):
        notebook.add({"book": "home", "title": f"Old note {number}"}, age=DAY)


@pytest.mark.parametrize(
    ("form", "paging"), [("json", "cursor"), ("string", "offset"), ("embedded", None), ("prose", "number")]
)
async def test_a_lost_reply_is_found_and_a_lost_request_is_sent_again(notebook, form, paging):
    notebook.set_up(form=form, paging=paging)
    notebook.add(NOTE, age=DAY)
    fill(notebook, 11)
    async with proxy(notebook) as client:
        notebook.fail_next()
        resent = await client.call("add_note", EARLIER)
        notebook.fail_next(lands_after=0)
        found = await client.call("add_note", NOTE)
    assert (found.code, resent.code) == ("reconciled", "ok")
    assert "14" in found["content"][0]["text"]
    assert (notebook.count(NOTE["title"]), notebook.count(EARLIER["title"])) == (2, 1)
    assert not notebook.calls("clear_notes")


async def test_a_late_commit_is_waited_for(notebook):
    fill(notebook, 2)
    async with proxy(notebook, {"reconcile": {"settle": "20s"}}) as client:
        notebook.fail_next(lands_after=0.5)
        assert (await client.call("add_note", NOTE)).code == "reconciled"
    assert len(notebook.calls("add_note")) == 1


async def test_by_default_absence_takes_minutes_and_few_reads(notebook):
    fill(notebook, 2)
    async with proxy(notebook, {}, reply_within="3s") as client:
        notebook.fail_next()
        answer = await client.call("add_note", NOTE)
    assert (answer.code, len(notebook.calls("add_note"))) == ("outcome_unknown", 1)
    assert 1 <= len(notebook.calls("list_notes")) <= 3


async def test_the_object_of_another_step_is_not_taken_for_this_one(notebook):
    async with proxy(notebook) as client:
        await client.call("add_note", NOTE, key="first")
        notebook.fail_next()
        assert (await client.call("add_note", NOTE, key="second")).code == "ok"
    assert notebook.count(NOTE["title"]) == 2


@pytest.mark.parametrize("clock_ahead", [-3600, 3600])
async def test_an_earlier_write_shows_how_wrong_the_servers_clock_is(notebook, clock_ahead):
    notebook.set_up(clock_ahead=clock_ahead)
    async with proxy(notebook) as client:
        await client.call("add_note", EARLIER)
        notebook.fail_next(lands_after=0)
        found = await client.call("add_note", NOTE)
        lookalike = {"book": "home", "title": "Water the plants"}
        notebook.add(lookalike, age=60)
        notebook.fail_next()
        resent = await client.call("add_note", lookalike)
    assert (found.code, resent.code) == ("reconciled", "ok")
    assert (notebook.count(NOTE["title"]), notebook.count(lookalike["title"])) == (1, 2)


@pytest.mark.parametrize("style", [{"dated": False}, {"clock_ahead": -100}, {"clock_ahead": 100}])
async def test_a_match_of_unknown_age_is_shown_and_decides_nothing(notebook, style):
    notebook.set_up(**style)
    fill(notebook, 2)
    async with proxy(notebook) as client:
        notebook.fail_next(lands_after=0)
        answers = [await client.call("add_note", NOTE) for _ in range(2)]
    assert [answer.code for answer in answers] == ["outcome_unknown"] * 2
    assert all('"id": "3"' in answer.text and NOTE["title"] in answer.text for answer in answers)
    assert NOTE["title"] in json.loads(command(notebook, "queue", "--json"))[0]["detail"]
    assert notebook.count(NOTE["title"]) == 1


@pytest.mark.parametrize("style", [{"blind": True}, {"paging": "capped"}])
async def test_a_listing_that_misses_writes_or_is_cut_short_proves_no_absence(notebook, style):
    notebook.set_up(**style)
    async with proxy(notebook) as client:
        await client.call("add_note", EARLIER)
        fill(notebook, 6)
        notebook.fail_next(lands_after=0)
        assert [(await client.call("add_note", NOTE)).code for _ in range(2)] == ["outcome_unknown"] * 2
    assert notebook.count(NOTE["title"]) == 1


async def test_another_page_size_gets_past_a_cached_listing(notebook):
    notebook.set_up(cached=True, paging="size")
    async with proxy(notebook) as client:
        assert [(await client.call("add_note", EARLIER)).code for _ in range(2)] == ["ok", "replayed"]
        notebook.fail_next(lands_after=0)
        assert (await client.call("add_note", NOTE)).code == "reconciled"
    assert notebook.count(NOTE["title"]) == 1


async def in_process(world, notebook, **settings):
    return await world.open(
        servers={"book": {"command": notebook.command[0], "args": notebook.command[1:]}}, **settings
    )


@pytest.mark.parametrize("primed_by", ["the caller", "the first lookup"])
async def test_by_default_a_cached_listing_is_waited_out(world, notebook, monkeypatch, primed_by):
    monkeypatch.setattr(lookups, "FOUND_SETTLE", 0.5)
    notebook.set_up(cached=True)
    fill(notebook, 2)
    agent = await in_process(world, notebook, reply_within="1500ms")
    if primed_by == "the caller":
        await agent.call("list_notes", {"book": "home"})
    notebook.fail_next(lands_after=0 if primed_by == "the caller" else 0.3)
    assert (await agent.call("add_note", NOTE)).code == "outcome_unknown"
    assert notebook.count(NOTE["title"]) == 1


async def test_a_lost_request_is_finished_once_no_cache_can_have_lasted(world, notebook, monkeypatch):
    monkeypatch.setattr(lookups, "FOUND_SETTLE", 0.2)
    monkeypatch.setattr(freshness, "LONGEST_CACHE", 0.5)
    fill(notebook, 2)
    agent = await in_process(world, notebook)
    notebook.fail_next()
    assert (await agent.call("add_note", NOTE)).code == "ok"
    assert notebook.count(NOTE["title"]) == 1


async def test_an_answer_from_before_the_send_proves_no_absence_whatever_settle_says(world, notebook):
    notebook.set_up(cached=True)
    agent = await in_process(world, notebook, tools={"add_note": QUICK}, reply_within="1500ms")
    assert [(await agent.call("add_note", EARLIER)).code for _ in range(2)] == ["ok", "replayed"]
    notebook.fail_next(lands_after=0)
    assert (await agent.call("add_note", NOTE)).code == "outcome_unknown"
    assert notebook.count(NOTE["title"]) == 1


async def test_an_unchanged_listing_proves_absence_once_it_has_been_seen_to_have_no_cache(world, notebook):
    agent = await in_process(world, notebook, tools={"add_note": QUICK})
    for number in range(3):
        notebook.fail_next(lands_after=0)
        assert (await agent.call("add_note", {"book": "home", "title": f"Note {number}"})).code == "reconciled"
    notebook.fail_next()
    assert (await agent.call("add_note", NOTE)).code == "ok"
    assert notebook.count(NOTE["title"]) == 1


async def test_an_undated_object_that_appears_after_a_lookup_has_missed_it_is_new(world, notebook):
    notebook.set_up(dated=False, paging="size")
    fill(notebook, 2)
    agent = await in_process(world, notebook)
    notebook.fail_next(lands_after=0.8)
    assert (await agent.call("add_note", NOTE)).code == "reconciled"
    assert len(notebook.calls("add_note")) == 1


async def test_an_undated_match_is_read_by_itself_for_its_time(world, notebook):
    notebook.set_up(dated=False, detail=True)
    notebook.add(EARLIER, age=DAY)
    agent = await in_process(world, notebook, tools={"add_note": QUICK})
    notebook.fail_next()
    resent = await agent.call("add_note", EARLIER)
    notebook.fail_next(lands_after=0)
    found = await agent.call("add_note", NOTE)
    assert (resent.code, found.code) == ("ok", "reconciled")
    assert (notebook.count(EARLIER["title"]), notebook.count(NOTE["title"])) == (2, 1)


async def test_an_empty_listing_is_proved_by_an_earlier_write_elsewhere(notebook):
    async with proxy(notebook) as client:
        notebook.fail_next()
        unproved = await client.call("add_note", {"book": "car", "title": "Change the oil"})
        await client.call("add_note", {"book": "work", "title": "Book a room"})
        notebook.fail_next()
        proved = await client.call("add_note", NOTE)
    assert (unproved.code, proved.code) == ("outcome_unknown", "ok")
    assert [note["book"] for note in notebook.notes] == ["work", "home"]


async def test_a_repeat_that_comes_after_a_restart_is_sent(notebook):
    fill(notebook, 2)
    async with proxy(notebook, {"reconcile": {"settle": "2s"}}, reply_within=0) as client:
        notebook.fail_next()
        assert (await client.call("add_note", NOTE)).code == "outcome_unknown"
        await client.kill()
    async with proxy(notebook) as client:
        await until(lambda: json.loads(command(notebook, "steps", "--json"))[0]["state"] == "failed")
        assert notebook.count(NOTE["title"]) == 0
        assert (await client.call("add_note", NOTE)).code == "ok"
    assert notebook.count(NOTE["title"]) == 1


@pytest.mark.parametrize("dated", [True, False])
async def test_a_first_send_that_lands_after_the_second_is_reported(notebook, dated):
    notebook.set_up(dated=dated)
    fill(notebook, 2)
    async with proxy(notebook) as client:
        notebook.fail_next()
        assert (await client.call("add_note", NOTE)).code == "ok"
        reads = len(notebook.calls("list_notes"))
        await until(lambda: len(notebook.calls("list_notes")) > reads)
        notebook.add(NOTE)
        queue = await until(lambda: json.loads(command(notebook, "queue", "--json")))
    assert [(step["queue"], step["duplicates"]) for step in queue] == [("duplicate", 1)]


@pytest.mark.parametrize("rule", [{"risk": "high"}, {"recovery": "person"}, {"approval": {"when": "false"}}])
async def test_an_absent_write_waits_where_a_person_decides(notebook, rule):
    fill(notebook, 2)
    async with proxy(notebook, QUICK | rule) as client:
        notebook.fail_next()
        assert [(await client.call("add_note", NOTE)).code for _ in range(2)] == ["outcome_unknown"] * 2
    (step,) = json.loads(command(notebook, "queue", "--json"))
    assert (step["queue"], step["reason"], notebook.count(NOTE["title"])) == ("person", "absent", 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"add_note": {"reconcile": {"lookups": []}}},
        {"others": {"list_notes": {"mode": "deny"}}},
        {"others": {"list_notes": {"approval": "required"}}},
        {"others": {"list_notes": {"roles": ["auditor"]}}},
        {"server": {"deny": ["list_*"]}},
    ],
)
async def test_a_read_that_the_user_has_ruled_out_is_never_called(notebook, settings):
    async with proxy(notebook, **settings) as client:
        notebook.fail_next(lands_after=0)
        assert (await client.call("add_note", NOTE)).code == "outcome_unknown"
    assert not notebook.calls("list_notes")


async def test_an_unclear_error_is_looked_up_once_and_does_not_wait_for_settle(notebook):
    async with proxy(notebook, {}) as client:
        notebook.fail_next(lands_after=0, error="Something odd happened")
        assert (await client.call("add_note", EARLIER)).code == "reconciled"
        notebook.fail_next(error="Something odd happened")
        codes = [(await client.call("add_note", NOTE)).code for _ in range(3)]
    assert codes == ["outcome_unknown", "possible_duplicate", "ok"]
    assert (notebook.count(EARLIER["title"]), notebook.count(NOTE["title"])) == (1, 1)


async def test_reads_are_made_only_for_a_doubt_or_a_replay(notebook):
    async with proxy(notebook) as client:
        await client.call("add_note", NOTE)
        assert not notebook.calls("list_notes")
        assert (await client.call("add_note", NOTE)).code == "replayed"
        notebook.clear()
        assert (await client.call("add_note", NOTE)).code == "possible_duplicate"
    assert len(notebook.calls("list_notes")) == 2


async def test_a_hidden_value_is_not_shown_under_the_name_that_a_listing_gives_it(notebook):
    notebook.set_up(dated=False)
    notebook.add(NOTE | {"pin": "someone-elses-pin"})
    async with proxy(notebook, QUICK | {"redact": ["pin"]}) as client:
        notebook.fail_next(lands_after=0)
        answer = await client.call("add_note", NOTE | {"pin": "our-own-pin"})
    shown = answer.text + command(notebook, "show", answer.step["id"], "--json")
    assert "list_notes found a match" in answer.text
    assert "someone-elses-pin" not in shown and "our-own-pin" not in shown


async def test_doubts_are_settled_both_ways_on_a_shared_ledger(notebook, postgres):
    async with proxy(notebook, store=postgres.ledger()) as client:
        await client.call("add_note", EARLIER)
        notebook.fail_next()
        assert (await client.call("add_note", NOTE)).code == "ok"
        notebook.fail_next(lands_after=0)
        assert (await client.call("add_note", {"book": "home", "title": "Water the plants"})).code == "reconciled"
    assert len(notebook.notes) == 3


async def test_an_identical_step_in_doubt_contests_a_match_however_many_steps_came_since(world, notebook):
    agent = await in_process(world, notebook, reply_within="1500ms")
    notebook.fail_next()
    await agent.other().call("add_note", NOTE)
    for number in range(same_tool.MAX_EARLIER):
        await agent.call("add_note", {"book": f"b{number}", "title": f"Note {number}"})
    notebook.fail_next(lands_after=0)
    answer = await agent.call("add_note", NOTE)
    assert (answer.code, notebook.count(NOTE["title"])) == ("outcome_unknown", 1)
    assert "may be another write's" in answer.text


async def test_pages_in_an_unstable_order_prove_no_absence(world, notebook):
    notebook.set_up(paging="offset")
    notebook.restyle(unstable=True)
    fill(notebook, 7)
    agent = await in_process(world, notebook, tools={"add_note": QUICK}, reply_within="3s")
    notebook.fail_next(lands_after=0)
    assert ((await agent.call("add_note", NOTE)).code, notebook.count(NOTE["title"])) == ("outcome_unknown", 1)


async def test_a_write_that_gives_its_own_time_of_creation_is_not_absent_for_being_old(world, notebook):
    fill(notebook, 2)
    agent = await in_process(world, notebook, tools={"add_note": QUICK}, reply_within="3s")
    notebook.fail_next(lands_after=0)
    answer = await agent.call("add_note", NOTE | {"createdAt": "2020-05-06T07:08:09Z"})
    assert (answer.code, notebook.count(NOTE["title"])) == ("outcome_unknown", 1)
    assert "list_notes found a match" in answer.text


async def test_a_request_id_around_a_cached_listing_does_not_make_it_fresh(world, notebook, monkeypatch):
    monkeypatch.setattr(lookups, "FOUND_SETTLE", 1.5)
    monkeypatch.setattr(reconciliation, "FOUND_PAUSES", (0.1,))
    notebook.set_up(cached=True)
    notebook.restyle(stamped=True)
    fill(notebook, 2)
    agent = await in_process(world, notebook, reply_within="4s")
    await agent.call("list_notes", {"book": "home"})
    notebook.fail_next(lands_after=0)
    assert ((await agent.call("add_note", NOTE)).code, notebook.count(NOTE["title"])) == ("outcome_unknown", 1)


async def test_the_object_of_a_step_that_spelt_the_place_differently_is_not_taken_for_this_one(world, notebook):
    notebook.restyle(any_case=True)
    fill(notebook, 2)
    agent = await in_process(world, notebook, reply_within="3s")
    notebook.fail_next()
    lost = asyncio.create_task(agent.call("add_note", NOTE | {"book": "Home"}))
    await until(lambda: notebook.calls("add_note"))
    assert (await agent.other().call("add_note", NOTE)).code == "ok"
    assert ((await lost).code, notebook.count(NOTE["title"])) == ("outcome_unknown", 1)
