"""A write goes only to the system, and for a server that keeps state only to the process, that it was asked of."""

import os

import pytest

from onceward.lifecycle import resolution
from support.recorder import Recorder
from support.wire import ONCEWARD, StdioClient, until
from support.world import PERSON, A

STAGING = {"DATABASE_URL": "postgres://app:hunter2@staging/app"}
PRODUCTION = {"DATABASE_URL": "postgres://app:hunter2@production/app"}
OLD_TOKEN, NEW_TOKEN = {"API_TOKEN": "old-hunter2"}, {"API_TOKEN": "new-hunter2"}
DELETE = {"sql": "DELETE FROM users"}
CLOSE = {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": "{{ result.id }}"}}

on_both_drivers = pytest.mark.drivers("sqlite", "postgres")


@pytest.fixture
def database(world):
    return Recorder(world.folder, "execute_sql", "create_user")


@pytest.fixture
def browser(world):
    return Recorder(world.folder, "open", "click")


async def wrap(world, server, variables=None, flags=(), **options):
    command = [*ONCEWARD, "wrap", "app", "--store", world.ledger, "--approve", "execute_sql,click", *flags, "--"]
    client = StdioClient([*command, *server.command], env=os.environ | (variables or {}), **options)
    await world.enter(client)
    await client.tools()
    return client


async def leave(client):
    client.process.stdin.close()
    await client.process.wait()


async def approve(world, answer):
    return await world.cli("approve", answer.step["id"], "--yes")


@on_both_drivers
async def test_a_write_approved_for_staging_waits_for_staging_and_says_why(world, database):
    staging = await wrap(world, database, STAGING)
    asked = await staging.call("execute_sql", DELETE)
    await leave(staging)
    production = await wrap(world, database, PRODUCTION)

    printed = await approve(world, asked)
    assert "postgres://staging/app" in printed and "not being sent" in printed and "changed: DATABASE_URL" in printed
    choices = await world.cli("show", asked.step["id"])
    assert "postgres://production/app" in choices and "hunter2" not in printed + choices
    assert "another target" in (await production.call("onceward_status", {"step": asked.step["id"], "wait": 1})).text
    assert (await world.step(asked)).inbox == "person" and database.calls == []

    await wrap(world, database, STAGING | {"SHLVL": "9", "TERM_SESSION_ID": "another", "VSCODE_PID": "4711"})
    await world.step(asked, state="confirmed")
    assert [call["database"] for call in database.calls] == [STAGING["DATABASE_URL"]]


async def test_a_write_does_not_follow_an_edited_settings_file(world, database):
    settings = world.folder / "db.env"
    database.command += ["--env-file", str(settings)]
    settings.write_text("DATABASE=staging")
    staging = await wrap(world, database)
    asked = await staging.call("execute_sql", DELETE)
    await leave(staging)
    settings.write_text("DATABASE=production")
    await wrap(world, database)

    assert f"changed: the file {settings}" in await approve(world, asked)
    assert (await world.step(asked)).inbox == "person" and database.calls == []


async def test_the_form_in_the_client_shows_the_target(world, database):
    client = await wrap(world, database, STAGING, answer=lambda *_: {"action": "cancel"})
    await client.call("execute_sql", DELETE)
    (question,) = client.questions
    assert "DATABASE_URL=postgres://staging/app" in question["params"]["message"]


@on_both_drivers
async def test_an_approval_that_a_new_token_strands_is_reported_and_can_be_moved(world, database):
    before = await wrap(world, database, OLD_TOKEN)
    asked = await before.call("execute_sql", DELETE)
    await before.kill()
    await approve(world, asked)
    await wrap(world, database, NEW_TOKEN)

    step = await world.step(asked, inbox="person")
    assert "changed: API_TOKEN" in step.detail and database.calls == []
    assert "hunter2" not in await world.cli("resolve", step.id, "move", "--yes")
    await world.step(asked, state="confirmed")
    assert [call["token"] for call in database.calls] == [NEW_TOKEN["API_TOKEN"]]


async def test_a_move_is_refused_if_the_offer_has_changed_since_it_was_shown(world, database):
    before = await wrap(world, database, STAGING)
    asked = await before.call("execute_sql", DELETE)
    await leave(before)
    rotated = await wrap(world, database, STAGING | NEW_TOKEN)
    await approve(world, asked)
    shown = await world.step(asked, inbox="person")
    await leave(rotated)
    await wrap(world, database, PRODUCTION)

    async def offer_has_changed():
        return (await world.step(asked)).offered_route not in (None, shown.offered_route)

    await until(offer_has_changed)
    refusal = await (await world.store()).write(resolution.resolve, shown, PERSON, "move")
    assert "has changed" in refusal.reason and database.calls == []


async def test_one_projects_write_is_never_answered_with_anothers_result(world, database):
    staging, production = await wrap(world, database, STAGING), await wrap(world, database, PRODUCTION)
    assert (await staging.call("create_user", {"name": "Ada"})).ok
    assert (await production.call("create_user", {"name": "Ada"})).code == "possible_duplicate"
    made = await production.call("create_user", {"name": "Ada", "idempotency_key": "here too"})
    assert (made.code, made.value["database"]) == ("ok", PRODUCTION["DATABASE_URL"])


@pytest.mark.parametrize("changed", [NEW_TOKEN, OLD_TOKEN | {"UNKNOWN_AND_NEW_EACH_TIME": "2"}])
async def test_another_environment_is_no_way_around_a_doubt(world, database, changed):
    user = {"name": "Ada", "hang": True}
    before = await wrap(world, database, OLD_TOKEN)
    before.spawn(before.call("create_user", user))
    await until(lambda: database.calls)
    await before.kill()
    after = await wrap(world, database, changed)
    for key in ({}, {}, {"idempotency_key": "second"}, {"idempotency_key": "third"}):
        answer = await after.call("create_user", user | key)
        assert not answer.ok and "Do not send it again" in answer.text
    assert len(database.calls) == 1 and (await world.step()).inbox == "person"


async def test_with_a_named_account_a_new_token_changes_nothing(world):
    def servers(token):
        return {"desk": world.desk.config | {"account": "bot", "env": token}}

    before = await world.open(servers=servers(OLD_TOKEN))
    await before.create(A, key="k")
    after = await world.open(servers=servers(NEW_TOKEN))
    assert (await after.create(A, key="k")).code == "replayed"


async def test_an_approval_outlasts_a_new_token_if_wrap_names_the_account(world, database):
    before = await wrap(world, database, OLD_TOKEN, ["--account", "bot"])
    asked = await before.call("execute_sql", DELETE)
    await leave(before)
    await wrap(world, database, NEW_TOKEN | {"TILIX_ID": "another"}, ["--account", "bot"])
    await world.decide(asked)
    await world.step(asked, state="confirmed")
    assert [call["token"] for call in database.calls] == [NEW_TOKEN["API_TOKEN"]]


async def test_a_write_is_undone_under_a_new_token_only_on_a_persons_word(world):
    contract = {"external_id": "result.id", "rollback": CLOSE}
    before = await world.serve(contract, servers={"desk": world.desk.config | {"env": OLD_TOKEN}})
    step_id = (await before.call("create_ticket", A)).step["id"]
    await leave(before)
    await (await world.serve(contract, servers={"desk": world.desk.config | {"env": NEW_TOKEN}})).tools()
    assert f"onceward resolve {step_id} move" in await world.cli("undo", step_id, "--yes", check=False)
    assert len(world.desk.effects) == 1
    await world.cli("resolve", step_id, "move", "--yes")
    await world.cli("undo", step_id, "--yes")
    assert [effect["tool"] for effect in world.desk.effects] == ["create_ticket", "close_ticket"]


@on_both_drivers
@pytest.mark.parametrize("tool", ["click", "execute_sql"], ids=["known to keep state", "not known to"])
async def test_an_approved_write_goes_to_the_window_that_asked(world, tool):
    server = Recorder(world.folder, "open", tool)
    first, second = await wrap(world, server), await wrap(world, server)
    await first.call("open", {"url": "first"})
    await second.call("open", {"url": "second"})
    for n in range(8):
        asked = await first.call(tool, {"n": n})
        await world.decide(asked)
        await world.step(asked, state="confirmed")
        await first.call("onceward_status", {"step": asked.step["id"]})
    assert [call["page"] for call in server.calls if call["tool"] == tool] == ["first"] * 8


async def test_the_same_click_in_another_window_is_not_the_same_write(world, browser):
    first, second = await wrap(world, browser), await wrap(world, browser)
    await second.call("open", {"url": "second"})
    pending = await first.call("click", {"button": "Delete"})
    assert (await second.call("click", {"button": "Delete"})).code == "possible_duplicate"
    own = await second.call("click", {"button": "Delete"})
    assert own.code == "approval_pending" and own.step["id"] != pending.step["id"]


@on_both_drivers
@pytest.mark.parametrize("ended", ["window", "server"])
async def test_once_that_process_has_ended_a_person_is_asked(world, browser, ended):
    client = await wrap(world, browser)
    await client.call("open", {"url": "basket"})
    asked = await client.call("click", {"button": "Delete"})
    if ended == "window":
        await client.kill()
        client = await wrap(world, browser)
    else:
        await client.call("open", {"url": "crash", "exit": True})
    assert (await client.call("open", {"url": "accounts"})).ok
    await world.decide(asked)

    step = await world.step(asked, inbox="person")
    assert "has ended" in step.detail
    await client.call("onceward_status", {"step": step.id, "wait": 1})
    assert "click" not in [call["tool"] for call in browser.calls]
    await world.cli("resolve", step.id, "move", "--yes")
    await world.step(asked, state="confirmed")
    assert [call["page"] for call in browser.calls if call["tool"] == "click"] == ["accounts"]
