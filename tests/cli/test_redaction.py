"""A `redact` field's value stays hidden in whatever is made from it."""

import json

import pytest

from onceward.lifecycle import compensation as undoing
from onceward.policy.redaction import Redactor
from support.world import BY_KEY, GATEWAY, KEYED, PERSON, A

SECRET = "4111-secret-1111"


async def test_it_shows_in_no_id_key_resource_or_compensation(world):
    undo = {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": "{{ args.customer }}"}}
    contract = {"redact": ["customer"], "resource": "args.customer", "external_id": "args.customer", "rollback": undo}
    agent = await world.open(contract, tools={"close_ticket": {"validate": False}})
    await agent.create(A | {"customer": SECRET}, key=f"bill-{SECRET}")
    step = await world.step(external_id=SECRET)
    await (await world.store()).write(undoing.request, step.id, PERSON)
    compensation = await world.step(undoes=step.id)
    for words in (("steps", "--json"), ("show", f"bill-{SECRET}"), ("show", compensation.id), ("export",)):
        text = await world.cli(*words)
        assert "[redacted]" in text and SECRET not in text, words


async def assert_hidden(world, secret, step):
    for words in (("steps", "--json"), ("show", step.id), ("export",)):
        text = await world.cli(*words)
        assert "[redacted]" in text and secret not in text, words


@pytest.mark.parametrize("external_id", ["result.token", "result.link"])
async def test_one_that_only_the_result_has_shows_in_no_id_or_compensation(world, external_id):
    undo = {"strategy": "compensate", "tool": "close_ticket", "arguments": {"id": "{{ external_id }}"}}
    contract = {"redact": ["token"], "external_id": external_id, "rollback": undo}
    agent = await world.open(contract, tools={"close_ticket": {"validate": False}})
    world.desk.next_write("apply", ("text", json.dumps({"token": SECRET, "link": f"/reset/{SECRET}"})))
    step = await world.step(await agent.create())
    await (await world.store()).write(undoing.request, step.id, PERSON)
    assert SECRET in (await world.effects(2))[1]["closes"]
    await assert_hidden(world, SECRET, step)


async def test_an_id_stays_hidden_once_a_later_reply_has_replaced_the_one_that_gave_it(world):
    partial = {"when": "!is_error", "outcome": "partial_side_effect"}
    agent = await world.open({"redact": ["token"], "external_id": "result.token", "outcomes": [partial]})
    world.desk.next_write("apply", ("text", json.dumps({"token": SECRET})))
    world.desk.next_write(GATEWAY)
    await world.resolve(await agent.create(), "retry")
    await assert_hidden(world, SECRET, await world.step(outcome="side_effect_unknown"))


@pytest.mark.parametrize("lookup", [BY_KEY, BY_KEY | {"arguments": {"title": "{{ args.title }}"}}], ids=["sure", "not"])
async def test_one_that_only_a_lookup_finds_shows_in_no_id_or_evidence(world, lookup):
    agent = await world.open(KEYED | {"redact": ["id"], "reconcile": {"lookups": [lookup]}})
    world.desk.next_write("apply", GATEWAY)
    step = await world.step(await agent.create())
    await assert_hidden(world, str(world.desk.effects[0]["id"]), step)


@pytest.mark.parametrize(
    ("value", "quoting", "shown"),
    [
        ("a long and private text", "refused: a long and pri…", "refused: [redacted]…"),
        ("two\n  lines", "refused: two lines", "refused: [redacted]"),
        (41111111, {"number": 41111111, "count": 1}, {"number": "[redacted]", "count": 1}),
        ("ada@example.com", {"ada@example.com": "bounced"}, {"[redacted]": "bounced"}),
        ("a long text", "a long wait…", "a long wait…"),
    ],
)
def test_it_is_hidden_when_cut_short_on_one_line_as_a_number_or_as_a_name(value, quoting, shown):
    assert Redactor(["field"], {"field": value})(quoting) == shown
