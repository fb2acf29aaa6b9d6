"""Each row of the table that says which calls are the same call."""

import asyncio

import pytest

from support.wire import until
from support.world import GATEWAY, REWORDED, A, B

WINDOW = 600


async def test_nine_identical_calls_at_once_write_once_and_all_get_the_result(world):
    agent = await world.open()
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    calls = asyncio.gather(*[agent.create() for _ in range(9)])
    await until(lambda: world.desk.writes)
    world.desk.open("gate")
    answers = await calls
    (effect,) = world.desk.effects
    assert sorted(answer.code for answer in answers) == ["ok"] + ["replayed"] * 8
    assert all(answer.value == effect for answer in answers)


async def test_a_first_result_is_untouched_and_a_replay_says_that_nothing_ran(world):
    agent = await world.open()
    first, second = await agent.create(), await agent.create()
    assert len(first["content"]) == 1
    assert first.step == second.step | {"code": "ok"}
    assert (first.step["state"], first.step["effect"], first.step["attempts"]) == ("confirmed", "applied", 1)
    assert second["content"][0] == first["content"][0]
    assert second["content"][1]["text"].startswith("[onceward] Not run again")
    assert len(world.desk.effects) == 1


@pytest.mark.parametrize(("kind", "age"), [("key", 20 * 86400), ("typed", WINDOW - 100)])
async def test_a_known_key_replays_equal_json_and_a_programs_refuses_other_arguments(world, kind, age):
    agent = await world.open()
    first = await agent.create({"title": "x", "amount": 1}, **{kind: "k"})
    await agent.create(B)
    await world.skip(age)
    again = await agent.create({"amount": 1.0, "title": "x"}, **{kind: "k"})
    assert (again.code, again.value) == ("replayed", first.value)
    other = await agent.create({"title": "x", "amount": 2}, **{kind: "k"})
    assert (other.code, len(world.desk.effects)) == (("key_conflict", 2) if kind == "key" else ("ok", 3))


async def test_large_integers_and_odd_text_stay_exact(world):
    agent = await world.open()
    sent = [{"title": "é\0\ud800", "amount": amount} for amount in (2**53, 2**53 + 1, 2**70 + 1)]
    for arguments in sent:
        assert (await agent.create(arguments, typed=str(arguments["amount"]))).code == "ok"
    assert [write["arguments"] for write in world.desk.writes] == sent
    assert (await agent.create(sent[1], typed=str(2**53 + 1))).value == world.desk.effects[1]


async def test_another_principal_learns_nothing_from_a_programs_key_and_has_its_own_typed_keys(world):
    agent = await world.open({"identity": ["customer"]})
    first = await agent.create(A | {"customer": "acme"}, key="k", typed="t")
    other = agent.other()
    for answer in (await other.create(A, key="k"), await other.create(B | {"customer": "acme"})):
        assert answer.step == {"code": "key_conflict"}
        assert first.step["id"] not in answer.text
        assert A["title"] not in answer.text
    assert (await other.create(A, typed="t")).code == "ok"
    assert (await other.call("onceward_status", {"step": first.step["id"]})).code == "invalid_arguments"
    assert (await agent.other(tenant="globex").create(A | {"customer": "acme"}, key="k")).code == "ok"


async def test_identity_fields_name_a_write_whatever_its_key(world):
    agent = await world.open({"identity": ["customer"]})
    acme = A | {"customer": "acme"}
    await agent.create(acme, key="1")
    assert (await agent.create(acme, key="2")).code == "replayed"
    assert (await agent.create(B | {"customer": "acme"}, key="3")).code == "key_conflict"
    assert (await agent.create(B, key="3")).code == "ok", "a refused call bound its key"
    assert (await agent.create(A, key="4")).code == "ok", "calls with no identity shared one"
    assert len(world.desk.effects) == 3


async def test_a_programs_distinct_keys_are_distinct_writes(world):
    agent = await world.open()
    answers = await asyncio.gather(*[agent.create(key=f"k{n}") for n in range(3)])
    assert len({answer.step["key"] for answer in answers}) == len(world.desk.effects) == 3


async def test_an_idempotent_tool_runs_each_time_unless_it_needs_a_key(world):
    agent = await world.open({"idempotent": True, "idempotency_key_required": True})
    for status in ("open", "closed", "open", "open"):
        assert (await agent.call("set_status", {"status": status})).code == "ok"
    assert (await agent.create()).code == "key_required"
    assert [(await agent.create(typed=key)).code for key in "aab"] == ["ok", "replayed", "ok"]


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


async def test_a_result_that_its_caller_never_saw_is_replayed_under_a_fresh_key(world):
    agent = await world.open()
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    await world.give_up(agent.create(typed="first"))
    world.desk.open("gate")
    await world.step(state="confirmed")
    await agent.create(B, key="unrelated")
    assert (await agent.create(typed="second")).code == "replayed"
    assert (await agent.create(typed="second")).code == "replayed", "the key did not become its name"
    assert len(world.desk.effects) == 2


async def test_an_unseen_result_past_the_window_asks(world):
    agent = await world.open()
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    await world.give_up(agent.create())
    world.desk.open("gate")
    await world.step(state="confirmed")
    await world.skip(10 * WINDOW)
    asked = await agent.create()
    assert asked.code == "possible_duplicate"
    assert str(world.desk.effects[0]["id"]) in asked.text
    assert (await agent.create(typed="again")).code == "ok"


async def test_a_deliberate_repeat_takes_one_notice_and_then_each_new_key_runs(world):
    agent = await world.open()
    codes = [(await agent.create(typed=key)).code for key in "abbcdde"]
    assert codes == ["ok", "replayed", "replayed", "ok", "ok", "replayed", "ok"]
    assert len(world.desk.effects) == 4


async def test_a_keyless_repeat_asks_once_a_later_write_may_have_changed_its_result_and_runs_after_the_window(world):
    agent = await world.open()
    await agent.create(A)
    await agent.create(B)
    assert (await agent.create(A)).code == "replayed"
    await agent.call("close_ticket", {"id": 1})
    assert (await agent.create(A)).code == "possible_duplicate"
    await world.skip(WINDOW + 1)
    assert (await agent.create(A)).code == "ok"


@pytest.mark.parametrize(
    ("contract", "code"),
    [
        ({}, "ok"),
        ({"*": {"timeout": "1m"}}, "ok"),
        ({"run_tests": {}}, "ok"),
        ({"*": {"repeat": "replay"}}, "replayed"),
        ({"run_tests": {"repeat": "ask"}}, "possible_duplicate"),
        ({"run_tests": {"repeat": "run"}}, "ok"),
        ({"run_tests": {"mode": "read"}}, None),
    ],
)
async def test_a_tool_that_may_be_a_poll_gets_no_stale_success_unless_its_contract_says_so(world, contract, code):
    agent = await world.open(tools=contract)
    await agent.call("run_tests")
    assert (await agent.call("run_tests")).code == code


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


async def test_a_failed_steps_successor_inherits_its_key_and_a_deliberate_repeat_does_not(world):
    agent = await world.open({"send_key": {"argument": "reference"}})
    world.desk.next_write(("rpc", -32601, "Method not found"))
    failed, successor = await agent.create(typed="k"), await agent.create(typed="k")
    assert (failed.code, successor.code) == ("failed", "ok")
    await agent.create()
    await agent.create(typed="again")
    first, second, third = [write["arguments"]["reference"] for write in world.desk.writes]
    assert first == second == successor.step["key"] != third


@pytest.mark.parametrize("moved", [{"target_env": ["SITE"], "env": {"SITE": "b"}}, {"env": {"JIRA_URL": "b"}}])
async def test_a_match_on_another_target_asks_and_is_never_replayed(world, moved):
    await (await world.open()).create(key="k")
    elsewhere = world.desk.config | moved
    agent = await world.open(servers={"desk": elsewhere})
    for answer in (await agent.create(key="k"), await agent.create()):
        assert answer.code == "possible_duplicate"
        assert "another target" in answer.text
    assert (await agent.create(typed="new")).code == "ok"


async def test_namespaces_share_no_steps(world):
    for namespace in ("one", "two"):
        assert (await (await world.open(namespace=namespace)).create(key="k")).code == "ok"


@pytest.mark.parametrize("key", ["k" * 256, "line\nbreak", ["k"], True])
async def test_a_key_that_is_not_a_short_line_of_text_is_refused(world, key):
    agent = await world.open()
    assert (await agent.create(typed=key)).code == (await agent.create(key=key)).code == "invalid_arguments"
    assert world.desk.writes == []


async def test_a_tool_with_its_own_key_argument_gets_the_first_typed_key_or_the_steps(world):
    agent = await world.open()
    await agent.call("charge", {"amount": 1, "idempotency_key": "mine"})
    answer = await agent.call("charge", {"amount": 2})
    assert [effect["idempotency_key"] for effect in world.desk.effects] == ["mine", answer.step["key"]]


async def test_a_notice_that_a_timed_out_client_never_read_licenses_no_repeat(world):
    """The client drops two requests without cancelling them, as a 5 s timeout does."""
    client = await world.serve()
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    dropped = [asyncio.ensure_future(client.call("create_ticket", A | {"idempotency_key": "k1"}))]
    await until(lambda: world.desk.writes)
    dropped.append(asyncio.ensure_future(client.call("create_ticket", A | {"idempotency_key": "k2"})))

    async def joined():
        return len((await world.step()).waiters.split()) == 2

    await until(joined)
    world.desk.open("gate")
    await asyncio.gather(*dropped)  # The model sees neither.
    await client.call("create_ticket", A | {"idempotency_key": "k3"})
    assert len(world.desk.effects) == 1


async def test_parallel_reworded_retries_are_each_asked(world):
    client = await world.serve()
    for _ in range(3):
        world.desk.next_write("apply", GATEWAY)

    async def creates(*titles):
        return await asyncio.gather(*(client.call("create_ticket", {"title": it}) for it in titles))

    assert [it.code for it in await creates("toner", "lift", "badge")] == ["outcome_unknown"] * 3
    assert [it.code for it in await creates("Toner!", "Lift!", "Badge!")] == ["possible_duplicate"] * 3
    assert [it.code for it in await creates("Toner!", "other")] == ["ok", "ok"]


async def test_keys_begin_alike_for_a_while_and_are_random_after_that(world):
    services = (await world.open()).proxy.engine.services
    keys = [services.step_key() for _ in range(10_000)]
    assert {len(key) for key in keys} == {24}
    assert 10 < len({key[:2] for key in keys}) <= 20
    assert len({key[2:12] for key in keys}) == len({key[12:] for key in keys}) == len(keys)
