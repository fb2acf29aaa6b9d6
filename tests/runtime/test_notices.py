"""Every client shows a notice to its model, and a model that does just what a notice says gets on."""

import json

import pytest
from mcp import Client

from support.kinds import (
    ACT,
    CREATE,
    READ,
    SET,
    SQLITE_ONLY,
    WINDOW,
    changed,
    codes,
    keyed,
    leave_a_doubt,
    miss_the_answer,
    start,
    tool,
)
from support.world import GATEWAY, UNCLEAR

pytestmark = SQLITE_ONLY
IN_OTHER_WORDS = changed(CREATE, body="The parcel is leaving our depot today")


async def heard(world, agent, call):
    await agent.call(*call)


async def heard_long_ago(world, agent, call):
    await agent.call(*call)
    await world.skip(WINDOW + 1)


async def missed_long_ago(world, agent, call):
    await miss_the_answer(world, agent, call)
    await world.skip(WINDOW + 1)


async def missed_and_changed_since(world, agent, call):
    await miss_the_answer(world, agent, call)
    await agent.call(*changed(SET, mode="off"))


async def missed_an_error(world, agent, call):
    await miss_the_answer(world, agent, call, reply=UNCLEAR)


async def heard_an_unclear_error(world, agent, call):
    world.desk.next_write(UNCLEAR)
    await agent.call(*call)


async def its_original_is_in_doubt(world, agent, call):
    await leave_a_doubt(world, agent, CREATE)


async def its_key_is_taken(world, agent, call):
    await miss_the_answer(world, agent, changed(call, to="bo@example.com"))


async def made_on_another_target(world, agent, call):
    elsewhere = await world.open(servers={"desk": world.desk.config | {"env": {"SITE_URL": "b"}}})
    await miss_the_answer(world, elsewhere, call)


def about_to(*acts):
    async def script(world, agent, call):
        world.desk.next_write(*acts)

    return script


UNCHANGED = "send it again unchanged"
NEW_KEY = "send it with a new idempotency_key"
ADVICE = {
    "a create just made": (heard, CREATE, NEW_KEY),
    "a create just made under this key": (heard, keyed(CREATE, "k"), NEW_KEY),
    "an act under the same key": (heard, keyed(ACT, "k"), NEW_KEY),
    "an old key": (heard_long_ago, keyed(CREATE, "k"), NEW_KEY),
    "a missed read": (miss_the_answer, READ, UNCHANGED),
    "a missed set": (miss_the_answer, SET, UNCHANGED),
    "a missed act": (miss_the_answer, ACT, UNCHANGED),
    "a missed create": (miss_the_answer, CREATE, NEW_KEY),
    "a create missed long ago": (missed_long_ago, CREATE, NEW_KEY),
    "an act that may be out of date": (missed_and_changed_since, ACT, UNCHANGED),
    "a create that may be out of date": (missed_and_changed_since, CREATE, NEW_KEY),
    "an act whose error was missed": (missed_an_error, ACT, UNCHANGED),
    "an act in doubt": (leave_a_doubt, ACT, UNCHANGED),
    "an act in doubt under this key": (leave_a_doubt, keyed(ACT, "k"), UNCHANGED),
    "a create after an unclear error": (heard_an_unclear_error, CREATE, UNCHANGED),
    "a rewording": (its_original_is_in_doubt, IN_OTHER_WORDS, UNCHANGED),
    "a key that is taken": (its_key_is_taken, keyed(CREATE, "k"), "give it a new key"),
    "an act on another target": (made_on_another_target, ACT, UNCHANGED),
    "a create on another target": (made_on_another_target, CREATE, NEW_KEY),
    "a read with no answer": (about_to("exit"), READ, "you may call it again"),
    "a set with no answer": (about_to("exit"), SET, UNCHANGED),
    "bad input": (about_to(("error", "Invalid address")), CREATE, "and send it again"),
    "no access": (about_to(("error", "401 Unauthorized")), CREATE, "Send it again once access has been granted"),
    "a rate limit": (about_to(("error", "Too many requests")), CREATE, "Wait a little, and send it again"),
}


@pytest.mark.parametrize("situation", ADVICE)
async def test_a_call_that_is_sent_again_as_its_notice_says_runs_at_once(world, situation):
    prepare, call, advice = ADVICE[situation]
    agent = await start(world)
    await prepare(world, agent, call)
    effects = len(world.desk.effects)
    assert advice in (await agent.call(*call)).text
    assert len(world.desk.effects) == effects
    following = await agent.call(*(keyed(call, "new") if "a new" in advice else call))
    assert (following.code, [following.value]) == ("ok", world.desk.effects[effects:])


@pytest.mark.parametrize(("call", "failure"), [(CREATE, UNCLEAR), (ACT, "exit")])
async def test_a_notice_that_invites_a_repeat_warns_of_the_one_question_on_the_way(world, call, failure):
    agent = await start(world)
    world.desk.next_write(failure)
    assert "send it again. You may be asked to confirm that once." in (await agent.call(*call)).text
    assert UNCHANGED in (await agent.call(*call)).text
    assert await codes(agent, call) == ["ok"]


async def report(agent, answer, finding):
    return await agent.call("onceward_resolve", {"step": answer.step["id"], "finding": finding, "evidence": "I looked"})


@pytest.mark.parametrize(
    ("error", "contracts", "key"),
    [(GATEWAY, {}, None), (UNCLEAR, {}, "program"), (UNCLEAR, {"send_mail": {"identity": ["to"]}}, None)],
)
async def test_where_sending_it_again_would_never_do_the_notice_asks_for_a_report(world, error, contracts, key):
    agent = await start(world, tools=contracts)
    world.desk.next_write(error)
    answer = await agent.call(*CREATE, key=key)
    assert "report it with onceward_resolve" in answer.text
    assert "onceward_resolve" in agent.tools()
    await world.skip(70)
    assert "The same call will now run" in (await report(agent, answer, "not_applied")).text
    assert (await agent.call(*CREATE, key=key)).code == "ok"


async def test_a_replay_under_a_programs_key_does_not_suggest_the_models_key_argument(world):
    agent = await start(world)
    await agent.call(*CREATE, key="k")
    assert "make a new call under a new key" in (await agent.call(*CREATE, key="k")).text
    assert (await agent.call(*CREATE, key="new")).code == "ok"


async def test_a_notice_asks_for_a_check_only_if_the_model_has_a_tool_that_reads(world):
    writes_only = world.desk.config | {"allow": ["send_mail"]}
    agent = await start(world, servers={"desk": writes_only})
    answer = await leave_a_doubt(world, agent, CREATE)
    assert "Check whether" not in answer.text
    assert "ask the user" in answer.text
    assert "Check whether it took effect" in (await (await world.open()).call(*CREATE)).text


@pytest.mark.drivers("sqlite", "postgres")
async def test_after_reporting_a_partial_write_an_agent_sends_what_is_missing_and_a_person_sees_it(world):
    agent = await start(world)
    to_both = changed(CREATE, to=["kim@example.com", "bo@example.com"])
    answer = await leave_a_doubt(world, agent, to_both)
    assert (await report(agent, answer, "partial")).code == "outcome_unknown", "the rest may still be on its way"
    await world.skip(70)
    assert "Send only what is missing" in (await report(agent, answer, "partial")).text
    assert await codes(agent, to_both, changed(CREATE, to=["bo@example.com"])) == ["partial", "ok"]
    step = await world.step(answer)
    assert (step.effect, step.inbox) == ("partial", "person")
    assert (await report(agent, answer, "not_applied")).code == "denied"


async def test_an_act_that_was_reported_as_partial_can_be_run_again(world):
    agent = await start(world)
    answer = await leave_a_doubt(world, agent, ACT)
    await world.skip(70)
    assert (await report(agent, answer, "partial")).ok
    assert await codes(agent, ACT, ACT) == ["possible_duplicate", "ok"]


RECEIPT = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
CLOSED = RECEIPT | {"additionalProperties": False}
OUTPUT_SCHEMAS = {
    "none": None,
    "open": RECEIPT,
    "closed": CLOSED,
    "unevaluated": RECEIPT | {"unevaluatedProperties": False},
    "reference": {"type": "object", "$ref": "#/$defs/receipt", "$defs": {"receipt": CLOSED}},
    "union": {"type": "object", "anyOf": [CLOSED, {"required": ["error"]}]},
    "patterns": {"type": "object", "patternProperties": {".*": {"type": "string", "maxLength": 9}}},
}


@pytest.mark.parametrize("schema", OUTPUT_SCHEMAS)
async def test_the_sdks_client_accepts_a_notice_and_a_persons_finding_in_structured_content(world, schema):
    output = {"outputSchema": OUTPUT_SCHEMAS[schema]} if OUTPUT_SCHEMAS[schema] else {}
    agent = await start(world, tool("send_text", "Send a text message", "to", **output))
    receipt = {"content": [{"type": "text", "text": "sent"}], "structuredContent": {"id": "m1"}}
    async with Client(agent.proxy.connect()) as client:

        async def shown(to):
            """What a client that prefers structured content shows its model."""
            result = await client.call_tool("send_text", {"to": to})
            return json.dumps(result.structured_content or [block.text for block in result.content])

        world.desk.next_write("apply", ("result", receipt))
        assert await shown("101") == '{"id": "m1"}'
        replay = await shown("101")
        assert "m1" in replay and "[onceward] Not run again" in replay

        failure = {"content": [], "structuredContent": {"error": "Gateway Timeout"}, "isError": True}
        world.desk.next_write("apply", ("result", failure))
        doubt = await shown("102")
        assert "Gateway Timeout" in doubt and "[onceward]" in doubt
        await world.resolve(None, "applied", external_id="m2")
        found = await shown("102")
        assert "m2" in found and "[onceward]" in found
    assert len(world.desk.effects) == 2
