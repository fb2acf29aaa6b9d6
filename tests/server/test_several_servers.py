"""Several servers behind one endpoint."""

import json

import pytest

from support.puppet import Puppet
from support.wire import RpcError, StdioClient, until


async def read(client, uri):
    return json.loads((await client.request("resources/read", {"uri": uri}))["contents"][0]["text"])["server"]


async def test_each_name_and_uri_leads_to_its_own_server(tmp_path, serve):
    red, blue = Puppet(tmp_path, name="red"), Puppet(tmp_path, "stateless", name="blue")
    servers = {"red": red.config | {"deny": "change"}, "blue": blue.config | {"prefix": "b_", "allow": ["l*"]}}
    async with StdioClient(serve(servers=servers)) as client:
        assert "Use red gently." in client.server["instructions"]
        assert "Use blue gently." in client.server["instructions"]
        assert {name for name in await client.tools() if "onceward" not in name} == {
            *("red_look", "red_turncoat", "red_rows", "b_look")
        }
        assert (await client.call("b_look")).value["server"] == "blue"
        assert (await client.call("red_change")).text == "Unknown tool: red_change"
        assert red.calls("change") == []

        told = (await client.request("prompts/get", {"name": "b_three"}))["x-told"]
        assert (told["server"], told["name"]) == ("blue", "three")
        assert len((await client.request("prompts/list"))["prompts"]) == 6
        asked = {"ref": {"type": "ref/prompt", "name": "red_one"}, "argument": {"name": "do", "value": ""}}
        assert (await client.request("completion/complete", asked))["completion"]["values"] == ["red", "one"]

        assert [await read(client, uri) for uri in ("blue://c", "blue://do/env", "red://a")] == ["blue", "blue", "red"]
        assert [each["params"]["uri"] for each in red.received("resources/read")] == ["red://a"]
        assert await read(client, "unlisted-blue://z") == "blue"
        assert len((await client.request("resources/list"))["resources"]) == 6


async def test_a_hung_or_broken_server_hides_no_other_and_joins_when_it_comes_up(tmp_path, serve):
    fine, slow = Puppet(tmp_path, name="fine"), Puppet(tmp_path, "late", name="slow")
    servers = {"slow": slow.config, "missing": {"command": "no-such-command"}, "fine": fine.config}
    async with StdioClient(serve(servers=servers)) as client:
        assert {"fine_look", "slow_look"} & (await client.tools()).keys() == {"fine_look"}
        assert len((await client.request("prompts/list"))["prompts"]) == 3
        assert "the command `no-such-command` was not found" in client.program.log
        slow.open_gate("slow-may-start")
        await until(lambda: client.heard("tools/list_changed") and client.heard("prompts/list_changed"))
        assert (await client.call("slow_look")).value["server"] == "slow"


async def test_subscriptions_and_the_log_level_outlive_a_servers_restart(tmp_path, wrap):
    puppet = Puppet(tmp_path)
    async with StdioClient(wrap(puppet)) as client:
        await client.request("resources/subscribe", {"uri": "puppet://a"})
        await client.request("logging/setLevel", {"level": "error"})
        with pytest.raises(RpcError, match="exited with status 3"):
            await client.request("resources/read", {"uri": "puppet://do/exit"})
        await client.call("look")
    assert len(puppet.received("resources/subscribe")) == len(puppet.received("logging/setLevel")) == 2
