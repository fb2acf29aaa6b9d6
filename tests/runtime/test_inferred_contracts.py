"""How a tool's inferred kind goes together with what the user's configuration says."""

import pytest

from support.kinds import ACT, CREATE, READ, SET, SQLITE_ONLY, changed, codes, leave_a_doubt, start, tool
from support.world import GATEWAY

pytestmark = SQLITE_ONLY


@pytest.mark.parametrize(
    ("contract", "expected"),
    [
        ({"approval": "required"}, ["approval_pending"]),
        ({"idempotency_key_required": True}, ["key_required"]),
        ({"rate_limit": {"per_hour": 1}}, ["ok", "rate_limited"]),
        ({"cases": [{"when": "true", "mode": "deny"}]}, ["denied"]),
    ],
)
@pytest.mark.parametrize("pattern", ["*", "get_weather"])
async def test_a_guess_lifts_no_rule_of_the_users(world, pattern, contract, expected):
    agent = await start(world, tools={pattern: contract})
    assert await codes(agent, *[READ] * len(expected)) == expected
    assert len(world.desk.writes) == expected.count("ok")


async def test_one_line_overrides_the_kind_either_way(world):
    agent = await start(world, tools={"send_mail": {"kind": "act"}, "run_command": {"kind": "create"}})
    assert await codes(agent, CREATE, CREATE, ACT, ACT) == ["ok", "ok", "ok", "replayed"]


@pytest.mark.parametrize(
    "contract",
    [
        {"risk": "high"},
        {"recovery": "person"},
        {"identity": ["mode"]},
        {"rollback": {"strategy": "manual_only"}},
        {"rollback": {"reconcile_on_unknown": True}},
    ],
)
async def test_a_contract_that_names_a_tool_and_guards_against_duplicates_makes_it_a_create(world, contract):
    agent = await start(world, tools={"update_thermostat": contract})
    world.desk.next_write("apply", GATEWAY)
    assert await codes(agent, SET, SET, SET) == ["outcome_unknown"] * 3


async def test_under_a_glob_that_leaves_doubts_to_a_person_a_guessed_set_does_not_run_past_one(world):
    agent = await start(world, tools={"*": {"recovery": "person"}})
    assert await codes(agent, SET, SET) == ["ok", "ok"]
    await leave_a_doubt(world, agent, SET)
    assert await codes(agent, SET, SET) == ["outcome_unknown"] * 2
    assert (await world.step()).inbox == "person"


@pytest.mark.parametrize("hint", ["readOnlyHint", "idempotentHint"])
async def test_a_tool_that_plainly_creates_is_guarded_whatever_its_hint(world, hint):
    agent = await start(world, tool("create_invoice", "Create an invoice", "to", annotations={hint: True}))
    assert await codes(agent, *[("create_invoice", {"to": "acme"})] * 2) == ["ok", "replayed"]


async def test_a_tool_that_cannot_be_judged_is_a_create(world):
    agent = await start(world, tool("zorp", ""))
    assert await codes(agent, ("zorp", {}), ("zorp", {})) == ["ok", "replayed"]


@pytest.mark.parametrize(
    ("contracts", "code"),
    [
        ({}, "ok"),
        ({"*": {"timeout": "1m"}}, "ok"),
        ({"*": {"approval": "required"}}, "invalid_arguments"),
        ({"send_mail": {}}, "invalid_arguments"),
        ({"send_mail": {"validate": False}}, "ok"),
    ],
)
async def test_arguments_are_checked_only_if_the_tool_is_named_or_a_person_must_approve(world, contracts, code):
    agent = await start(world, tools=contracts)
    assert await codes(agent, changed(CREATE, priority=1)) == [code]


@pytest.mark.parametrize(("own", "top", "code"), [("30s", "0s", "ok"), ("0s", "30s", "in_progress")])
async def test_a_contracts_reply_within_replaces_the_top_level_one(world, own, top, code):
    retried = {"outcomes": [{"when": "is_error", "outcome": "retryable_failure"}], "retry": {"initial_delay": "1s"}}
    agent = await start(world, tools={"send_mail": retried | {"reply_within": own}}, reply_within=top)
    world.desk.next_write(("error", "busy"))
    assert await codes(agent, CREATE) == [code]
