"""Lookups, settling and resending."""

import asyncio
from dataclasses import replace

import pytest

from support.wire import until
from support.world import BY_KEY, GATEWAY, KEYED, LOOKED_UP, A, B

BY_TITLE = {"tool": "find_tickets", "arguments": {"title": "{{ args.title }}"}, "matches": "result.tickets"}


def plan(*lookups, settle="300ms", **more):
    return {"reconcile": {"settle": settle, "lookups": list(lookups), **more}, "retry": {"initial_delay": "10ms"}}


@pytest.mark.parametrize("script", [("apply",), ("apply", GATEWAY), ("apply", "exit")])
async def test_a_lost_reply_is_found_and_attached_with_its_evidence(world, script):
    agent = await world.open(LOOKED_UP | {"timeout": "500ms"})
    world.desk.next_write(*script)
    answer = await agent.create()
    (effect,) = world.desk.effects
    assert (answer.code, answer.ok, answer.value) == ("reconciled", True, effect)
    step = await world.step()
    assert step.external_id == str(effect["id"])
    evidence = [event for event in await world.events(step) if event["event"] == "verification_result"][-1]
    assert (evidence["query"], evidence["count"], evidence["candidates"]) == ({"reference": step.key}, 1, [effect])
    assert len(world.desk.writes) == 1


async def test_a_late_commit_is_waited_for(world):
    agent = await world.open(KEYED | plan(BY_KEY, settle="1m"))
    world.desk.next_write(GATEWAY, ("wait", "gate"), "apply")
    call = asyncio.ensure_future(agent.create())
    await until(lambda: len(world.desk.reads) >= 2)
    world.desk.open("gate")
    assert (await call).code == "reconciled"
    assert len(world.desk.writes) == 1


async def test_an_absent_write_is_sent_again_as_it_was_and_looked_for_once_more(world):
    agent = await world.open(LOOKED_UP)
    world.desk.next_write(GATEWAY, ("wait", "gate"), "apply")
    world.desk.next_write("apply", ("wait", "reply"), "reply")
    call = asyncio.ensure_future(agent.create())
    await world.effects(1)
    world.desk.open("gate")
    await world.effects(2)
    world.desk.open("reply")
    assert (await call).code == "ok"
    first, second = world.desk.writes
    assert first["arguments"] == second["arguments"]
    await world.step(duplicates=1, inbox="duplicate")


async def test_a_jump_of_the_clock_does_not_shorten_settle(world):
    agent = await world.open(KEYED | plan(BY_KEY, settle="1m"))
    world.desk.next_write(GATEWAY)
    call = asyncio.ensure_future(agent.create())
    await world.step(lookup_count=1, owner=None)
    await world.skip(120)
    await world.step(lookup_count=3, state="needs_reconciliation")
    assert len(world.desk.writes) == 1
    call.cancel()


async def test_with_nobody_waiting_an_absent_write_fails_and_the_next_call_runs(world):
    agent = await world.open(LOOKED_UP, reply_within=0)
    world.desk.next_write(GATEWAY)
    assert (await agent.create()).code == "outcome_unknown"
    await world.step(state="failed", reason="absent")
    assert len(world.desk.writes) == 1
    assert (await agent.create()).code == "ok"


@pytest.mark.parametrize("contract", [LOOKED_UP | {"risk": "high"}, KEYED | plan(BY_KEY, on_absent="ask")])
async def test_a_risky_absent_write_is_resent_only_on_a_recovery_approval(world, contract):
    agent = await world.open(contract | {"approval": "required"})
    world.desk.next_write(GATEWAY)
    pending = await agent.create()
    await world.decide(pending)
    step = await world.step(reason="absent", inbox="person")
    assert (await agent.create()).code == "outcome_unknown"
    request = next(event for event in await world.events(step) if event["event"] == "recovery_approval_requested")
    assert request["original_approval_id"] == step.approval
    assert request["recovery_options"] == ["attach", "retry", "stop", "follow_up"]
    assert len(world.desk.writes) == 1
    await world.resolve(pending, "retry")
    await world.effects(1)


@pytest.mark.parametrize(
    ("contract", "why"),
    [
        (KEYED | plan(BY_KEY, settle=None), "no settle is declared"),
        (plan(BY_KEY), "the key was never sent"),
        (KEYED | plan(BY_KEY | {"inconclusive_when": "true"}), "the contract says so"),
        (KEYED | plan(BY_KEY | {"matches": "result.typo"}), "the expression fails"),
        (KEYED | plan(BY_KEY | {"matches": "result"}), "it gives no list"),
        (KEYED | plan(BY_KEY | {"tool": "open_task"}), "the tool writes"),
        (KEYED | plan(BY_KEY | {"tool": "missing"}), "there is no such tool"),
        (KEYED | plan(BY_KEY, BY_TITLE | {"matches": "result.typo"}), "another lookup fails"),
    ],
)
async def test_not_found_proves_nothing_when(world, contract, why):
    agent = await world.open(contract)
    world.desk.next_write(GATEWAY)
    call = asyncio.ensure_future(agent.create())
    await world.step(lookup_count=2, owner=None)
    await world.skip(3600)
    await world.step(task=None, inbox="person")
    assert (await call).code == "outcome_unknown", why
    assert len(world.desk.writes) == 1


async def test_a_failed_lookup_is_made_again(world):
    agent = await world.open(LOOKED_UP)
    world.desk.next_read(("error", "503"))
    world.desk.next_write("apply", GATEWAY)
    assert (await agent.create()).code == "reconciled"


async def test_several_matches_go_to_a_person_as_a_duplicate(world):
    agent = await world.open(LOOKED_UP)
    world.desk.next_write("apply", "apply", GATEWAY)
    answer = await agent.create()
    assert answer.code == "outcome_unknown"
    await world.step(state="needs_reconciliation", reason="several", duplicates=1, inbox="duplicate")
    step = await world.resolve(answer, "applied", external_id="7")
    assert (step.state, step.external_id, step.inbox) == ("confirmed", "7", None)


@pytest.mark.parametrize(("lookup", "code"), [({}, "outcome_unknown"), ({"unique": True}, "reconciled")])
async def test_a_match_without_our_key_may_be_older_unless_any_will_do(world, lookup, code):
    agent = await world.open(plan(BY_TITLE | lookup))
    world.desk.next_write("apply", GATEWAY)
    assert (await agent.create()).code == code


@pytest.mark.parametrize(("script", "code"), [(("apply", GATEWAY), "reconciled"), ((GATEWAY,), "ok")])
async def test_a_reading_before_the_send_tells_our_match_from_an_older_one(world, script, code):
    agent = await world.open(plan(BY_TITLE | {"before": True}))
    await agent.create(key="older")
    world.desk.next_write(*script)
    answer = await agent.create(key="newer")
    assert (answer.code, answer.value) == (code, (await world.effects(2))[1])


async def test_an_object_that_another_conversation_made_meanwhile_confirms_nothing(world):
    agent = await world.open(plan(BY_TITLE | {"before": True}), reply_within="1s")
    one, other = (replace(agent, caller=replace(agent.caller, conversation=name)) for name in "ab")
    world.desk.next_write(("wait", "other is done"), GATEWAY)
    lost = asyncio.ensure_future(one.create())
    await until(lambda: world.desk.writes)
    made = await other.create()
    world.desk.open("other is done")
    answer = await lost
    assert answer.code == "outcome_unknown" and "found a match" in answer.text
    assert str(made.value["id"]) not in answer.text


@pytest.mark.parametrize(
    ("paging", "code"),
    [({"next_page": 'result.has_more ? {"page": page + 1} : {}'}, "reconciled"), ({}, "outcome_unknown")],
)
async def test_a_listing_is_paged_and_one_cut_short_proves_no_absence(world, paging, code):
    listing = {
        "tool": "find_tickets",
        "arguments": {"page": 1},
        "matches": "result.tickets.filter(t, t.reference == key)",
    }
    agent = await world.open(KEYED | plan(listing | paging), reply_within="1500ms")
    for n in range(5):
        await agent.create(B, key=f"k{n}")
    world.desk.next_write("apply", GATEWAY)
    assert (await agent.create()).code == code
    assert len(world.desk.effects) == 6


async def test_finding_fewer_objects_than_a_write_makes_is_partial(world):
    agent = await world.open(KEYED | plan(BY_KEY | {"expect": "3"}))
    world.desk.next_write("apply", "apply", GATEWAY)
    assert (await agent.create()).code == "partial"


async def test_where_the_key_is_honoured_resending_is_the_reconciliation(world):
    honoured = {"send_key": {"meta": "example.com/key", "honoured": "1h"}, "retry": {"initial_delay": "10ms"}}
    agent = await world.open(honoured)
    world.desk.next_write(GATEWAY)
    answer = await agent.create()
    assert answer.code == "ok"
    assert [write["_meta"]["example.com/key"] for write in world.desk.writes] == [answer.step["key"]] * 2


async def test_a_resend_is_not_made_once_the_key_is_no_longer_honoured(world):
    slow = {"retry": {"initial_delay": "5m", "max_delay": "5m"}, "deadline": "1d"}
    agent = await world.open({"send_key": {"argument": "reference", "honoured": "1h"}} | slow)
    world.desk.next_write(GATEWAY)
    assert (await agent.create()).step["effect"] == "unknown"
    assert (await world.step()).inbox == "recovering"
    await world.skip(3600)
    await world.step(state="needs_reconciliation", inbox="person")
    assert len(world.desk.writes) == 1


async def test_a_key_is_appended_to_text_and_a_filled_argument_is_hidden_and_refused(world):
    agent = await world.open({"send_key": {"append_to": "body"}}, tools={"close_ticket": KEYED})
    answer = await agent.create(A | {"body": "Smoke"})
    assert world.desk.effects[0]["body"] == f"Smoke\n\nOnceward-Key: {answer.step['key']}"
    assert "reference" not in agent.tools()["close_ticket"]["inputSchema"]["properties"]
    assert (await agent.call("close_ticket", {"id": 1, "reference": "mine"})).code == "invalid_arguments"


async def test_a_mended_lookup_applies_to_an_old_step(world):
    old = await world.open(KEYED | plan(BY_KEY | {"matches": "result.typo"}), reply_within=0)
    world.desk.next_write("apply", GATEWAY)
    await old.create()
    await old.close()
    await world.open(LOOKED_UP)
    await world.step(state="confirmed", reason="reconciled")


async def test_a_new_contracts_lookup_is_not_used_on_a_step_whose_key_went_elsewhere(world):
    by_body = BY_TITLE | {"matches": "result.tickets.filter(t, t.body.contains(key))"}
    old = await world.open({"send_key": {"append_to": "body"}} | plan(by_body, settle="1m"), reply_within=0)
    world.desk.next_write(GATEWAY, ("wait", "gate"), "apply")
    await old.create()
    await old.close()
    world.desk.append("effects", world.desk.writes[0]["arguments"] | {"id": 1})
    assert (await (await world.open(LOOKED_UP)).create()).code == "reconciled"
    assert len(world.desk.writes) == 1
