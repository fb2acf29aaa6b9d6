"""Users' hooks, and the Python API."""

import asyncio
import threading

import pytest
from mcp import Client
from mcp.server import MCPServer

import onceward
from onceward import Change, Refuse, RequireApproval
from support.wire import until
from support.world import KEYED, A

RETRIED = {"outcomes": [{"when": "is_error", "outcome": "retryable_failure"}], "retry": {"initial_delay": "10ms"}}


def hook(name, function):
    return type("Hooks", (), {name: staticmethod(function)})()


async def test_changed_arguments_are_what_is_validated_approved_and_sent_but_not_what_identifies_a_call(world):
    counter = iter(range(100))

    def before_tool_call(call):
        return Change(call.arguments | {"amount": 500 + next(counter)})

    agent = await world.open({"approval": {"when": "args.amount > 100"}}, with_hooks=[before_tool_call])
    first, second = await agent.create(), await agent.create()
    assert (first.code, first.step["id"]) == ("approval_pending", second.step["id"])
    await world.decide(first)
    assert (await world.effects(1))[0]["amount"] == 500


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Refuse("not on a Friday"), "denied"),
        (RequireApproval("large"), "approval_pending"),
        (Change({"title": 7}), "invalid_arguments"),
        (Change({"title": object()}), "denied"),
        (False, "denied"),
    ],
)
async def test_before_tool_call_can_hold_a_write_back(world, answer, code):
    agent = await world.open({"validate": True}, with_hooks=[hook("before_tool_call", lambda call: answer)])
    assert (await agent.create()).code == code
    assert world.desk.writes == []


async def test_before_tool_call_sees_reads_too(world):
    def before_tool_call(call):
        return None if call.is_write else Refuse("private") if call.arguments else Change({"title": "mine"})

    agent = await world.open(with_hooks=[before_tool_call])
    assert (await agent.call("find_tickets", {"title": "theirs"})).code == "denied"
    await agent.call("find_tickets")
    assert [read["arguments"] for read in world.desk.reads] == [{"title": "mine"}]


async def test_a_hook_that_now_refuses_does_not_hide_an_earlier_result(world):
    answers = iter([None, Refuse("closed")])
    agent = await world.open(with_hooks=[hook("before_tool_call", lambda call: next(answers))])
    assert [(await agent.create()).code for _ in range(2)] == ["ok", "replayed"]


async def hangs(_):
    await asyncio.Future()


def raises(_):
    raise ValueError("secret-argument")


@pytest.mark.parametrize("name", ["before_tool_call", "before_side_effect_commit"])
@pytest.mark.parametrize("function", [hangs, raises, lambda _: threading.Event().wait(2)])
async def test_a_raising_or_hanging_hook_sends_nothing(world, name, function, caplog):
    agent = await world.open(with_hooks=[hook(name, function)], hook_timeout="100ms")
    answer = await agent.create()
    assert (answer.code, answer.step["effect"]) == ("denied", "none")
    assert name in answer.text
    assert "secret-argument" not in answer.text + caplog.text
    assert world.desk.writes == []


async def test_the_commit_hook_sees_the_frozen_intent_before_each_send_and_cannot_change_it(world):
    seen = []

    async def before_side_effect_commit(write):
        seen.append((write.attempts, dict(write.arguments), len(world.desk.writes)))
        write.arguments["title"] = "tampered"

    agent = await world.open(RETRIED | KEYED, with_hooks=[before_side_effect_commit])
    world.desk.next_write(("error", "busy"))
    sent = A | {"reference": (await agent.create()).step["key"]}
    assert seen == [(0, sent, 0), (1, sent, 1)]
    assert [write["arguments"] for write in world.desk.writes] == [sent, sent]


async def test_on_retry_can_stop_a_retry(world):
    agent = await world.open(RETRIED, with_hooks=[hook("on_retry", lambda write: Refuse(f"after {write.outcome}"))])
    world.desk.next_write(("error", "busy"))
    assert "after retryable_failure" in (await agent.create()).text
    assert len(world.desk.writes) == 1


async def test_hooks_are_told_of_a_pause_a_resumption_and_a_spent_budget(world):
    told = []

    class Audit:
        def on_approval_pause(self, write):
            told.append(("pause", write.arguments))

        async def on_resume(self, write):
            told.append(("resume", write.approver))
            raise ValueError

        def on_budget_exhausted(self, event):
            told.append(("spent", event.reason))

    agent = await world.open({"approval": "required"}, with_hooks=[Audit], limits={"per_hour": 1})
    pending = await agent.create()
    await until(lambda: told)
    await world.decide(pending)
    await world.effects(1)
    await agent.call("open_task", A)
    await until(lambda: len(told) == 3)
    assert told == [("pause", A), ("resume", "pat"), ("spent", "limits.per_hour (1) is spent")]


async def test_a_hook_named_in_the_configuration_runs_in_a_real_proxy_and_may_print(world):
    source = "import onceward\ndef before_tool_call(call):\n    print('hello')\n    return onceward.Refuse('no')\n"
    (world.folder / "policy.py").write_text(source)
    client = await world.serve(hooks=["policy:before_tool_call"])
    assert (await client.call("create_ticket", A)).code == "denied"


@pytest.mark.parametrize("reference", ["no_such_module:hook", "json", "json:dumps"])
async def test_a_hook_that_cannot_be_used_stops_the_start(world, reference):
    with pytest.raises(onceward.InputError, match="hook"):
        await world.open(hooks=[reference])


async def test_an_sdk_server_in_this_process_is_guarded(ledger):
    server, mails = MCPServer("mail"), []

    @server.tool()
    def send(to: str) -> str:
        mails.append(to)
        return "sent"

    config = onceward.Config.model_validate({"tools": {"send": {"identity": "to"}}})
    async with (
        onceward.Proxy(config, store=ledger, servers={"mail": server}) as proxy,
        Client(proxy.connect()) as client,
    ):
        results = [await client.call_tool("send", {"to": "ops"}) for _ in range(2)]
    assert [result.meta["onceward/step"]["code"] for result in results] == ["ok", "replayed"]
    assert mails == ["ops"]


async def test_a_hooks_refusal_with_another_code_is_a_refusal(world):
    def before_tool_call(call):
        return onceward.Refuse("not today", "forbidden")

    agent = await world.open({}, with_hooks=[before_tool_call])
    assert (await agent.create())["isError"]


async def test_a_hook_class_that_cannot_be_built_is_an_input_error(world):
    class Policy:
        def __init__(self, url): ...
        def before_tool_call(self, call): ...

    with pytest.raises(onceward.InputError):
        await world.open({}, with_hooks=[Policy])


async def test_a_changed_argument_meets_the_deny_case(world):
    def before_tool_call(call):
        return onceward.Change(call.arguments | {"customer": call.arguments["customer"].strip().lower()})

    agent = await world.open(
        {"cases": [{"when": "args.customer == 'acme'", "mode": "deny"}]}, with_hooks=[before_tool_call]
    )
    await agent.create(A | {"customer": "ACME"})
    assert world.desk.effects == []
