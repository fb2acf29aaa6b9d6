"""A stateless client in front of a server that asks by sending requests."""

import pytest

from support.puppet import Puppet
from support.wire import RpcError, StdioClient, until

YES = {"action": "accept", "content": {"word": "yes"}}
ROOTS = {"roots": [{"uri": "file:///work"}]}
ASKING = {"name": "look", "arguments": {"do": "elicit"}}


def answers(puppet):
    return [message.get("result") for message in puppet.received() if "method" not in message]


async def test_a_suspended_request_resumes_once_and_only_as_itself(tmp_path, wrap):
    puppet = Puppet(tmp_path)
    async with StdioClient(wrap(puppet), stateless=True, capabilities={"elicitation": {}}) as client:
        paused = await client.request("tools/call", ASKING)
        again = await client.request("tools/call", {**ASKING, "requestState": paused["requestState"]})
        assert again["inputRequests"] == paused["inputRequests"]
        resume = {"requestState": again["requestState"], "inputResponses": dict.fromkeys(again["inputRequests"], YES)}
        for wrong in ({"arguments": {}}, {"requestState": paused["requestState"]}):
            with pytest.raises(RpcError, match="requestState"):
                await client.request("tools/call", ASKING | resume | wrong)
        assert (await client.request("tools/call", ASKING | resume))["resultType"] == "complete"
        with pytest.raises(RpcError, match="requestState"):
            await client.request("tools/call", ASKING | resume)

        assert "does not support sampling" in (await client.call("look", {"do": "sample"})).text
    assert answers(puppet) == [YES, None]
    assert len(puppet.calls("look")) == 2


@pytest.mark.parametrize("stateless", [False, True])
async def test_a_server_that_wants_roots_as_it_starts_gets_them_before_the_first_call(tmp_path, wrap, stateless):
    puppet = Puppet(tmp_path, "rooted")
    options = {"stateless": stateless, "capabilities": {"roots": {"listChanged": True}}, "answer": lambda *_: ROOTS}
    async with StdioClient(wrap(puppet), **options) as client:
        await client.tools()
        if stateless:
            await client.call("look")
            assert puppet.received()[-2]["result"] == ROOTS
        else:
            await client.notify("notifications/roots/list_changed")
            await until(lambda: answers(puppet) == [ROOTS, ROOTS])


async def test_a_question_is_not_lost_with_a_parallel_write_that_ends_first(tmp_path, wrap):
    puppet = Puppet(tmp_path)
    async with StdioClient(wrap(puppet), stateless=True, answer=lambda *_: YES) as client:
        reading = client.spawn(client.call("look", {"do": "gate:ask elicit"}))
        await until(lambda: puppet.calls("look"))
        writing = client.spawn(client.request("tools/call", {"name": "change", "arguments": {"do": "gate:end"}}))
        await until(lambda: puppet.calls("change"))
        puppet.open_gate("ask")
        assert (await writing)["resultType"] == "input_required"
        puppet.open_gate("end")
        assert (await reading).value["elicit"]["result"] == YES
