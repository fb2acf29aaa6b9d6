"""With no configuration, secrets are hidden wherever they could be read, and erased when no step needs them."""

import asyncio
import gc
import json
import subprocess
import sys
from pathlib import Path

import pytest

from onceward.lifecycle import attempts, compensation, erasure
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.replies import Answered
from onceward.policy.rewording import Arguments
from onceward.runtime.background import eraser
from onceward.store import redaction
from onceward.store.tables import contracts, payloads
from proofs.formats.released import Release
from support.wire import StdioClient, until
from support.world import GATEWAY, NO_LOOKUP, PERSON, A, B

pytestmark = pytest.mark.drivers("sqlite", "postgres")

PASSWORD = "made-up-horse-7"
TOKEN = "ghp_" + "MadeUp0123456789"
CALL = A | {"password": PASSWORD}
HOUR = 3600
TABLES = ["steps_v2", "intents", "results", "readings", "events", "questions", "task_results", "outbox", "runs"]
LAX = {"validate": False}
CLOSE = {"close_ticket": LAX}


async def in_ledger(world):
    """Return all that the tables hold, and on SQLite every byte of the files too."""
    store = await world.store()
    rows = await store.read(lambda tx: [tx.execute(f"SELECT * FROM ow_{name}").fetchall() for name in TABLES])
    if str(world.ledger).startswith("postgres"):
        return str(rows)
    # Another process reads the files, because closing one here would release this process's locks on it.
    files = [path for path in (Path(world.ledger), Path(f"{world.ledger}-wal")) if path.exists()]
    script = "import fileinput, sys; sys.stdout.buffer.writelines(fileinput.input(mode='rb'))"
    cat = [sys.executable, "-S", "-c", script]
    return str(rows) + subprocess.run([*cat, *files], capture_output=True, check=True).stdout.decode("latin1")


async def an_hour_later(world):
    await world.skip(HOUR)
    await world.cli("prune")


async def assert_hidden(world, step_id):
    for words in (("steps", "--json"), ("queue", "--json"), ("show", step_id), ("export",), ("export", step_id)):
        text = await world.cli(*words)
        assert PASSWORD not in text and TOKEN not in text, words


def undo_with(template, **more):
    return LAX | {"rollback": {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": template}, **more}}


async def test_no_command_shows_them_though_an_error_and_a_key_quote_them(world):
    client = await world.serve(LAX)
    world.desk.next_write(("error", f"502 Bad Gateway for {PASSWORD} and {TOKEN}"))
    answer = await client.call("create_ticket", CALL | {"idempotency_key": f"signup-{PASSWORD}"})
    assert world.desk.writes[0]["arguments"]["password"] == PASSWORD
    await assert_hidden(world, answer.step["id"])


async def test_an_approver_sees_them_and_they_are_sent_however_long_that_takes(world):
    client = await world.serve(LAX | {"approval": "required"})
    step_id = (await client.call("create_ticket", CALL)).step["id"]
    await an_hour_later(world)
    await assert_hidden(world, step_id)
    assert PASSWORD in await world.cli("approve", step_id, "--yes")
    await world.effects(1)
    assert world.desk.writes[0]["arguments"] == CALL

    await world.step(state="confirmed")
    await client.call("onceward_status", {"step": step_id})
    await an_hour_later(world)
    assert PASSWORD not in await in_ledger(world)


async def test_the_hash_with_which_one_could_be_guessed_is_not_shown(world):
    agent = await world.open(LAX | {"approval": "required"})
    with_secret, without = await agent.create(CALL), await agent.create({"title": "VPN is down"})
    await world.decide(with_secret)
    step = await world.step(with_secret, state="confirmed")
    assert step.args_hash not in await world.cli("export", step.id)
    await agent.call("onceward_status", {"step": step.id})
    await an_hour_later(world)
    trail = await world.cli("export")
    assert step.args_hash not in trail and (await world.step(without)).args_hash in trail


async def test_a_running_proxy_erases_them_after_the_repeat_window(world):
    client = await world.serve(LAX)
    world.desk.next_write("apply", ("text", json.dumps({"id": 1, "note": f"{PASSWORD} {TOKEN}"})))
    step_id = (await client.call("create_ticket", CALL)).step["id"]
    await world.skip(120)
    await world.cli("prune")
    replay = await client.call("create_ticket", CALL)
    assert PASSWORD in replay.text and TOKEN in replay.text
    before = json.loads(await world.cli("show", step_id, "--json"))

    await world.skip(HOUR)
    await world.serve(LAX)

    async def erased():
        held = await in_ledger(world)
        return PASSWORD not in held and TOKEN not in held

    await until(erased)
    after = json.loads(await world.cli("show", step_id, "--json"))
    assert (after["intent"], after["result"]) == (before["intent"], before["result"])
    status = await client.call("onceward_status", {"step": step_id})
    assert "took effect" in status.text and "[redacted]" not in json.dumps(status)
    await world.effects(1)


async def test_no_page_of_the_ledger_keeps_one_of_many(world):
    agent = await world.open(LAX | {"outcomes": [{"when": "is_error", "outcome": "validation_failure"}]})
    for number in range(150):
        if number % 3:
            world.desk.next_write(("error", f"400 invalid: {PASSWORD}{number}"))
        else:
            world.desk.next_write("apply", ("text", "done"))
        body = "x" * (number**3 % 9000)
        await agent.create({"title": str(number), "body": body, "password": f"{PASSWORD}{number}"}, key=str(number))
    await an_hour_later(world)
    assert (await in_ledger(world)).count(PASSWORD) == 0


async def test_a_key_still_replays_a_result_that_has_no_secret(world):
    agent = await world.open(LAX)
    world.desk.next_write("apply", ("text", "ticket 1"))
    await agent.create(CALL, key="signup")
    await an_hour_later(world)
    assert PASSWORD not in await in_ledger(world)
    assert "ticket 1" in (await agent.create(CALL, key="signup")).text
    assert (await agent.create(CALL | {"password": "another-one-8"}, key="signup")).step["code"] == "key_conflict"
    await world.effects(1)


@pytest.mark.parametrize("how", ["by its key", "as its caller never got it"])
async def test_a_secret_result_is_kept_while_it_may_be_asked_for(world, how):
    agent = await world.open({} if how == "by its key" else {"approval": "required"})
    world.desk.next_write("apply", ("text", TOKEN))
    first = await agent.create(key="mint" if how == "by its key" else None)
    if how != "by its key":
        await world.decide(first)
    await world.step(state="confirmed")
    await an_hour_later(world)
    assert TOKEN in (await agent.call("onceward_status", {"step": first.step["id"]})).text
    await an_hour_later(world)
    assert (TOKEN in await in_ledger(world)) == (how == "by its key")


async def test_a_doubt_keeps_them_for_a_person_to_send_again(world):
    agent = await world.open(LAX | {"recovery": "person"})
    world.desk.next_write(GATEWAY)
    doubt = await agent.create(CALL)
    await an_hour_later(world)
    await world.resolve(doubt, "retry")
    await world.effects(1)
    assert world.desk.writes[-1]["arguments"] == CALL


async def test_an_undo_that_needs_one_gets_it_and_then_both_steps_lose_it(world):
    agent = await world.open(undo_with("{{ args.password }}"), tools=CLOSE)
    step = await world.step(await agent.create(CALL))
    await an_hour_later(world)
    await world.cli("undo", step.id, "--yes")
    assert (await world.effects(2))[1]["closes"] == PASSWORD
    for _ in range(2):
        await an_hour_later(world)
        await assert_hidden(world, step.id)
    assert PASSWORD not in await in_ledger(world)


async def test_they_go_when_the_time_for_an_undo_has_passed(world):
    agent = await world.open(undo_with("{{ args.password }}", window="90m"), tools=CLOSE)
    await agent.create(CALL)
    for kept in (True, False):
        await an_hour_later(world)
        assert (PASSWORD in await in_ledger(world)) == kept


async def test_after_erasure_an_undo_runs_unless_it_would_send_the_mask(world):
    agent = await world.open(undo_with("{{ result.id }}"), tools=CLOSE)
    world.desk.next_write("apply", ("text", json.dumps({"id": 1, "token": TOKEN})))
    step = await world.step(await agent.create(CALL))
    await an_hour_later(world)
    assert TOKEN not in await in_ledger(world)
    store = await world.store()
    stored = (await store.read(contracts.of, step)).rollback
    for template in ("{{ args.password }}", "{{ size(args['password']) }}", "{{ result }}", "see {{ text }}"):
        rule = stored.model_copy(update={"arguments": {"id": template}})
        assert "erased" in (await store.write(compensation.request, step.id, PERSON, rule)).reason
    await world.cli("undo", step.id, "--yes")
    assert (await world.effects(2))[1]["closes"] == 1


async def test_a_step_that_a_late_reply_reopens_is_never_sent_with_the_mask(world):
    agent = await world.open(LAX | {"recovery": "person"})
    world.desk.next_write(GATEWAY)
    doubt = await agent.create(CALL)
    await world.resolve(doubt, "not-applied")
    await an_hour_later(world)
    late = AttemptOutcome("side_effect_unknown", "502", grave=True)
    await (await world.store()).write(attempts.record, await world.step(), late, Answered({"isError": True}), 0)
    assert "erased" in (await world.resolve(doubt, "retry")).reason
    assert len(world.desk.writes) == 1


async def test_a_step_that_changes_while_it_is_examined_is_left_for_later(world):
    agent = await world.open(LAX)
    world.desk.next_write("apply", ("text", "done"))
    await agent.create(CALL, key="signup")
    await world.skip(HOUR)
    store = await world.store()
    batch = await store.read(erasure.examine)
    await agent.create(CALL, key="signup")
    assert await store.write(erasure.carry_out, batch) == 0
    await world.skip(HOUR)
    assert await eraser.erase(store) == 1


async def test_a_batch_that_runs_out_of_time_leaves_its_other_steps_for_the_next(world, monkeypatch):
    monkeypatch.setattr(erasure, "BATCH_SECONDS", 0)
    agent = await world.open(LAX)
    for number in range(3):
        world.desk.next_write("apply", ("text", "done"))
        await agent.create(CALL | {"order_id": number})
    await world.skip(HOUR)
    store = await world.store()
    assert len((await store.read(erasure.examine)).findings) == 1
    assert await eraser.erase(store) == 3


async def test_a_long_backlog_is_erased_with_fewer_pauses_for_each_step(world, monkeypatch):
    monkeypatch.setattr(erasure, "BATCH_SECONDS", 60)
    agent = await world.open(LAX)
    await asyncio.gather(*[agent.create(A | {"order_id": number}) for number in range(500)])
    await agent.create(CALL)
    await agent.close()
    await world.skip(HOUR)
    sizes, carry_out = [], erasure.carry_out
    monkeypatch.setattr(erasure, "carry_out", lambda tx, it: sizes.append(len(it.findings)) or carry_out(tx, it))
    assert await eraser.erase(await world.store()) == 1
    assert sizes[0] == erasure.BATCH and max(sizes) > 2 * erasure.BATCH


async def test_the_arguments_that_were_kept_for_comparing_calls_leave_memory_too(world):
    password = "made-up-mule-9"

    def is_remembered():
        gc.collect()
        kept = [it for it in gc.get_objects() if type(it) is Arguments]
        return any(password in field.values for arguments in kept for field in arguments.fields.values())

    agent = await world.open(LAX | NO_LOOKUP)
    world.desk.next_write(GATEWAY)
    doubt = await agent.create(A | {"password": password})
    await agent.create(B)
    assert is_remembered()
    await world.resolve(doubt, "not-applied")
    await world.skip(HOUR)
    assert await eraser.erase(await world.store()) == 1
    assert not is_remembered()


async def test_a_notice_quotes_an_earlier_call_and_its_answer_without_them(world):
    client = await world.serve(LAX)
    world.desk.next_write("apply", ("text", f"made with {PASSWORD}, use {TOKEN}"))
    agent = await world.open(LAX)
    await agent.create(CALL | {"idempotency_key": "signup"})
    stopped = await client.call("create_ticket", CALL | {"body": "now", "idempotency_key": "signup"})
    assert '"password": "[redacted]"' in stopped.text and "made with [redacted], use [redacted]" in stopped.text
    await world.effects(1)


async def test_a_notice_quotes_an_earlier_error_without_them(world):
    agent = await world.open(LAX | NO_LOOKUP | {"recovery": "person"})
    world.desk.next_write(("error", f"502 Bad Gateway for {PASSWORD}"))
    await agent.create(CALL)
    repeat = await agent.create(CALL)
    assert "502 Bad Gateway for [redacted]" in repeat.text and PASSWORD not in json.dumps(repeat)


async def test_an_erased_value_does_not_make_a_lookup_miss_the_write(world):
    lookup = {"tool": "find_tickets", "arguments": {"title": "{{ args.title }}"}, "matches": "result.tickets"}
    contract = {"redact": "title", "reconcile": {"settle": "1s", "lookups": [lookup]}}
    agent = await world.open(contract, runs={"max_writes": 10})
    run = (await agent.call("onceward_begin_run", {"submission_id": "mail-1"}))["structuredContent"]["run"]
    world.desk.next_write("apply", ("text", "ticket 1"))
    await agent.create({"title": PASSWORD}, run=run)
    await an_hour_later(world)
    assert PASSWORD not in await in_ledger(world)
    assert "ticket 1" in (await agent.create({"title": PASSWORD}, run=run)).text
    await world.effects(1)


async def test_a_ledger_of_the_first_release_gets_the_same(world):
    release = Release(world.folder / "release")
    async with StdioClient(world.command(LAX), env=release.env) as old:
        step_id = (await old.call("create_ticket", A | {"body": f"DB_PASSWORD={PASSWORD}"})).step["id"]
        await release.enqueue(world, TOKEN)
        await world.effects(2)
    assert PASSWORD in await release.cli(world, "show", step_id)

    await assert_hidden(world, step_id)
    await an_hour_later(world)
    held = await in_ledger(world)
    assert PASSWORD not in held and TOKEN not in held


def test_a_log_line_and_its_traceback_hide_them():
    program = f"""
import logging, sys
from onceward.cli import logs
logs.log_to_stderr(as_json=sys.argv[1] == "json")
logging.error("cannot reach %s", "https://app:{PASSWORD}@db.test", exc_info=ValueError("{TOKEN}"))
"""
    for form in ("text", "json"):
        log = subprocess.run([sys.executable, "-c", program, form], capture_output=True, text=True, check=True).stderr
        assert "https://app:[redacted]@db.test" in log and "ValueError: [redacted]" in log


async def test_an_erased_value_does_not_make_a_rewording_look_like_another_write(world):
    agent = await world.open(LAX | {"redact": "customer"})
    call = {"customer": "ada@example.test", "title": "The printer on the second floor is on fire"}
    await agent.create(call, typed="printer")
    await an_hour_later(world)
    assert call["customer"] not in await in_ledger(world)
    reworded = await agent.create(call | {"title": call["title"] + "!"}, typed="printer")
    assert reworded.code == "key_conflict"
    await world.effects(1)


@pytest.mark.parametrize("padding", ["", "x" * 10_000])
async def test_a_reply_that_is_replaced_within_a_transaction_has_its_own_secrets_hidden(world, padding):
    agent = await world.open()
    await agent.create({"title": f"Printer {padding}"})
    step = await world.step()

    def quotations(tx):
        seen = []
        for secret in ("first-hunter2", "later-hunter2"):
            body = json.dumps({"password": secret, "more": padding})
            payloads.save_reply(tx, step, Answered({"content": [{"type": "text", "text": body}]}))
            seen += [redaction.redactor(tx, step)("first-hunter2 later-hunter2") for _ in range(2)]
        return seen

    seen = await agent.proxy.engine.services.store.write(quotations)
    assert seen == ["[redacted] later-hunter2"] * 2 + ["first-hunter2 [redacted]"] * 2
