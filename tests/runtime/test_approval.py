"""A person decides, once, about exactly what will be sent."""

import asyncio

import pytest

from onceward.lifecycle import waiters
from onceward.policy.callers import Operator
from onceward.policy.config.layering import layers_for, resolve, with_flags
from onceward.policy.config.root import Config
from onceward.policy.refusals import Refusal
from support.wire import RpcError, StdioClient, until
from support.world import KEYED, YES, A, B

REQUIRED = {"approval": "required"}
NO = {"action": "accept", "content": {"approve": False}}
DAY = 86400


@pytest.mark.parametrize("stateless", [False, True])
async def test_only_a_plain_yes_approves_in_a_real_client(world, stateless):
    replies = [
        ({"action": "accept", "content": {}}, "approval_pending"),
        ({"action": "accept", "content": {"approve": "true"}}, "approval_pending"),
        ({"action": "accept", "content": {"approve": 1}}, "approval_pending"),
        ({"action": "cancel"}, "approval_pending"),
        ({"action": "decline"}, "denied"),
        (NO, "denied"),
        (YES, "ok"),
    ]
    script = iter(replies)
    client = await world.serve(REQUIRED, answer=lambda *_: next(script)[0], stateless=stateless)
    arguments = {"title": "Pay\u202e\x1b[2J " + "x" * 5000 + "end"}
    answers = [await client.call("create_ticket", arguments) for _ in replies]
    assert [answer.code for answer in answers] == [code for _, code in replies]
    assert len({answer.step["id"] for answer in answers}) == 1
    form = client.questions[-1]["params"]
    assert "Pay\\u202e\\u001b[2J " + "x" * 5000 + "end" in form["message"]
    assert "It cannot be undone" in form["message"]
    assert form["requestedSchema"]["required"] == ["approve"]
    assert [write["arguments"] for write in world.desk.writes] == [arguments]


async def test_a_condition_that_fails_requires_approval(world):
    agent = await world.open({"approval": {"when": 'args.amount > 100 || args.title.contains("refund")'}})
    cases = [
        ({"title": "a", "amount": 5}, "ok"),
        ({"title": "b", "amount": 500}, "approval_pending"),
        ({"title": "c"}, "approval_pending"),
        ({"title": "d", "amount": 2**70}, "approval_pending"),
        ({"title": "\0refund", "amount": 5}, "approval_pending"),
        ({"title": 7, "amount": 500}, "invalid_arguments"),
    ]
    assert [(await agent.create(arguments)).code for arguments, _ in cases] == [code for _, code in cases]


async def test_a_risk_class_or_a_named_read_can_require_approval(world):
    tools = {"open_task": {"risk": "high", "approval": "none"}, "find_tickets": REQUIRED}
    agent = await world.open({"risk": "high"}, approval={"risk": {"high": "required"}}, tools=tools)
    assert (await agent.create()).code == (await agent.call("find_tickets")).code == "approval_pending"
    assert (await agent.call("open_task", A)).code == "ok"


async def test_a_notice_says_where_to_look_lists_the_others_and_never_how_to_approve(world):
    agent = await world.open(REQUIRED, console_url="http://127.0.0.1:1/console/")
    first, second = await agent.create(A), await agent.create(B)
    assert f"http://127.0.0.1:1/console/steps/{second.step['id']}" in second.text
    assert first.step["id"] in second.text
    assert "onceward approve" not in second.text
    assert (await agent.call("onceward_resolve", {"step": first.step["id"], "finding": "withdrawn"})).ok
    assert isinstance(await world.decide(first), Refusal)
    report = {"step": second.step["id"], "finding": "applied", "evidence": "trust me"}
    assert not (await agent.call("onceward_resolve", report)).ok


async def test_an_approval_survives_a_kill_and_a_day_and_the_agent_collects_the_result(world):
    client = await world.serve(REQUIRED)
    pending = await client.call("create_ticket", A)
    await client.kill()
    await world.skip(DAY + 60)
    await world.cli("approve", pending.step["id"], "--yes")
    assert world.desk.writes == []
    client = await world.serve(REQUIRED)
    (effect,) = await world.effects(1)
    assert (await client.call("create_ticket", A)).value == effect
    assert (await client.call("onceward_status", {"step": pending.step["id"]})).value == effect
    assert (await client.call("create_ticket", B)).code == "approval_pending"


async def test_calling_an_idempotent_tool_again_collects_its_approved_result_once(world):
    client = await world.serve(tools={"set_status": REQUIRED})
    pending, joined = [await client.call("set_status", {"status": "open"}) for _ in range(2)]
    assert pending.step["id"] == joined.step["id"]
    await world.decide(pending)
    await world.step(state="confirmed")
    codes = [(await client.call("set_status", {"status": "open"})).code for _ in range(2)]
    assert codes == ["replayed", "approval_pending"]
    assert len(world.desk.effects) == 1


async def test_approve_racing_deny_has_one_winner(world):
    agent = await world.open(REQUIRED)
    step = (await agent.create()).step["id"]
    racing = [world.cli(verb, step, "--yes") for verb in ("approve", "deny")]
    approved, denied = [isinstance(it, str) for it in await asyncio.gather(*racing, return_exceptions=True)]
    assert approved != denied
    await world.step(state="confirmed" if approved else "failed")
    assert len(world.desk.effects) == approved


async def test_a_denial_answers_the_same_call_for_the_window(world):
    agent = await world.open(REQUIRED)
    await world.decide(await agent.create(), approve=False)
    for again in (await agent.create(), await agent.create(typed="fresh"), await agent.create(key="fresh")):
        assert (again.code, again.step["effect"]) == ("denied", "none")
    await world.skip(601)
    assert (await agent.create()).code == "approval_pending"


async def test_an_approval_expires_whether_or_not_it_was_given(world):
    agent = await world.open({"approval": {"expires": "1h"}})
    ignored, given = await agent.create(A), await agent.create(B)
    await agent.close()
    await world.decide(given)
    await world.skip(3601)
    assert isinstance(await world.decide(ignored), Refusal)
    await world.open({"approval": {"expires": "1h"}})
    await world.step(given, state="failed", reason="expired")
    assert world.desk.writes == []


async def test_an_approval_covers_retries_and_is_not_inherited(world):
    rules = [{"when": 'text == "busy"', "outcome": "retryable_failure"}]
    contract = REQUIRED | {"outcomes": rules, "retry": {"initial_delay": "10ms"}}
    agent = await world.open(contract, answer=lambda _: YES)
    world.desk.next_write(("error", "busy"))
    world.desk.next_write(("rpc", -32601, "Method not found"))
    assert (await agent.create()).step["attempts"] == 2
    assert len(agent.questions) == 1
    assert (await agent.create()).code == "ok"
    assert len(agent.questions) == 2


async def test_new_arguments_for_the_same_identity_void_the_approval(world):
    agent = await world.open(REQUIRED | {"identity": "customer"})
    first = await agent.create({"title": "x", "customer": "acme", "amount": 5})
    second = await agent.create({"title": "x", "customer": "acme", "amount": 5000})
    assert isinstance(await world.decide(first), Refusal)
    assert ((await world.step(first)).reason, second.code) == ("replaced", "approval_pending")


async def test_a_callers_timeout_leaves_the_step_waiting(world):
    agent = await world.open(REQUIRED, answer=lambda _: asyncio.Future())
    call = asyncio.ensure_future(agent.create())
    await until(lambda: agent.questions)
    call.cancel()
    await world.step(state="planned", waiters="")
    await world.decide(None)
    await world.effects(1)


async def test_an_approval_from_outside_ends_the_wait_for_a_form(world):
    agent = await world.open(REQUIRED, answer=lambda _: asyncio.Future())
    call = asyncio.ensure_future(agent.create())
    await until(lambda: agent.questions)
    await world.decide(None)
    assert (await call).code == "ok"


async def test_a_replayed_or_altered_request_state_approves_nothing(world):
    client = await world.serve(REQUIRED, answer=lambda *_: YES, stateless=True)

    async def call(arguments, state=None, answer=YES):
        more = {"requestState": state, "inputResponses": {"approval": answer}} if state else {}
        return await client.request("tools/call", {"name": "create_ticket", "arguments": arguments, **more})

    state, other = (await call(A))["requestState"], (await call(B))["requestState"]
    for arguments, forged in ((A, state[:-1] + "_"), (A, other), (A | {"amount": 9}, state)):
        with pytest.raises(RpcError, match="requestState"):
            await call(arguments, forged)
    assert (await call(A, state, NO))["isError"]
    assert (await call(A, state))["_meta"]["onceward/step"]["code"] == "approval_pending"
    assert world.desk.writes == []
    first, resent = await call(B, other), await call(B, other)
    assert first["content"][0] == resent["content"][0]
    assert len(world.desk.writes) == 1


async def test_a_request_state_is_bound_to_its_principal_and_outlives_its_process(world):
    agent = await world.open(REQUIRED, answer=lambda _: YES, stateless=True)
    resumed = {"requestState": (await agent.create())["requestState"], "inputResponses": {"approval": YES}}
    with pytest.raises(RpcError):
        await agent.other().create(**resumed)
    await agent.close()
    assert (await (await world.open(REQUIRED, stateless=True)).create(**resumed)).code == "ok"


async def test_a_request_state_finds_no_more_room_to_wait_than_any_other_call(world, monkeypatch):
    monkeypatch.setattr(waiters, "MAX_WAITERS", 1)
    agent = await world.open(REQUIRED, answer=lambda _: YES, stateless=True)
    resumed = {"requestState": (await agent.create())["requestState"], "inputResponses": {"approval": YES}}
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    first = asyncio.create_task(agent.create(**resumed))
    await until(lambda: world.desk.writes)
    assert (await asyncio.wait_for(agent.create(**resumed), 20)).code == "in_progress"
    world.desk.open("gate")
    assert (await first).code == "ok"
    assert len(world.desk.writes) == 1


async def test_a_role_keeps_the_decision_from_the_requester_and_from_other_tenants(world):
    agent = await world.open({"approval": {"role": "oncall"}}, answer=lambda _: YES)
    pending = await agent.create()
    assert agent.questions == []
    oncall = frozenset({"oncall"})
    for who in (("agent", "local", oncall), ("sam", "local", frozenset()), ("sam", "globex", oncall)):
        assert isinstance(await world.decide(pending, operator=Operator(who[0], "console", *who[1:])), Refusal)
    assert (await world.decide(pending, operator=Operator("sam", "console", "local", oncall))).approver == "sam"


async def test_via_can_leave_the_command_line_out(world):
    agent = await world.open({"approval": {"via": ["console"]}}, answer=lambda _: YES)
    pending = await agent.create()
    assert "console" in await world.cli("approve", pending.step["id"], "--yes", check=False)
    assert agent.questions == world.desk.writes == []


@pytest.mark.parametrize(
    ("upgraded", "ending"),
    [
        (REQUIRED | {"timeout": "1m"}, {"state": "confirmed"}),
        (REQUIRED | KEYED, {"state": "failed", "reason": "replaced"}),
        ({"mode": "deny"}, {"state": "failed", "reason": "replaced"}),
        ({"approval": {"role": "cfo"}}, {"state": "planned", "role": "cfo", "approver": None}),
    ],
)
async def test_a_step_approved_under_an_older_contract_is_sent_only_if_that_is_still_right(world, upgraded, ending):
    old = await world.open(REQUIRED)
    pending = await old.create()
    await old.close()
    await world.decide(pending)
    await world.open(upgraded)
    await world.step(**ending)
    assert [write["arguments"] for write in world.desk.writes] == [A] * (ending["state"] == "confirmed")


async def test_an_approved_a_b_a_leaves_a(world):
    agent = await world.open(tools={"set_status": {"approval": "required"}})
    for status in "ABA":
        answer = await agent.call("set_status", {"status": status})
        if answer.code == "approval_pending":
            await world.decide(answer)
            await world.step(answer, state="confirmed")
        await world.skip(86400)
    assert world.desk.effects[-1]["status"] == "A"


async def test_a_cancelled_status_poll_leaves_an_approved_write_running(world):
    agent = await world.open({"approval": "required", "on_cancel": "forward"})
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    pending = await agent.create()
    await world.decide(pending)
    await until(lambda: world.desk.writes)
    poll = asyncio.ensure_future(agent.call("onceward_status", {"step": pending.step["id"], "wait": 60}))
    await asyncio.sleep(0.5)
    poll.cancel()
    await world.step(waiters="")
    await asyncio.sleep(0.5)
    assert ((await world.step()).state, world.desk.cancelled) == ("dispatched", [])


@pytest.mark.parametrize(
    "config",
    [
        {"tools": {"refund": {"approval": {"role": "finance", "via": "console"}}}},
        {"tools": {"refund": {"risk": "high"}}, "approval": {"risk": {"high": {"role": "finance", "via": "console"}}}},
    ],
)
def test_the_approve_flag_never_weakens_a_rule(config):
    config = with_flags(Config.model_validate(config), approve=["refund"])
    contract = resolve(config, "", layers_for(config, "shop", "refund"))
    assert (contract.approval[0].role, contract.approval_via) == ("finance", ["console"])


async def test_a_tightened_via_covers_pending_steps(world):
    old = await world.open({"approval": "required"})
    await old.create()
    await old.close()
    agent = await world.open({"approval": {"via": "console"}}, answer=lambda params: YES)
    await agent.create()
    assert world.desk.effects == []


@pytest.mark.parametrize("stateless", [False, True])
async def test_a_client_that_may_not_decide_is_given_a_link_that_approves_nothing(world, stateless):
    command = world.command({"approval": {"role": "oncall"}}, console_url="http://127.0.0.1:1/console")
    modes = {"elicitation": {"form": {}, "url": {}}}
    client = await world.enter(StdioClient(command, answer=lambda *_: YES, capabilities=modes, stateless=stateless))
    pending = await client.call("create_ticket", A)
    (asked,) = [question["params"] for question in client.questions]
    assert (asked["mode"], asked["url"]) == ("url", f"http://127.0.0.1:1/console/steps/{pending.step['id']}")
    assert (pending.code, world.desk.writes) == ("approval_pending", [])
