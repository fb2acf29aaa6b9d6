"""The SDK's own client and server, on either side of a proxy."""

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.server import MCPServer
from mcp.types import ElicitResult

import onceward
from onceward.server.proxy import Proxy
from support.puppet import Puppet

MODES = ["legacy", "auto"]


@pytest.mark.parametrize("mode", MODES)
async def test_an_sdk_server_in_this_process_is_guarded_for_an_sdk_client_in_this_process(tmp_path, mode):
    desk, tickets = MCPServer("desk"), []

    @desk.tool()
    def create_ticket(title: str) -> int:
        tickets.append(title)
        return len(tickets)

    async with (
        Proxy(servers={"desk": desk}, store=tmp_path / "ledger.db") as proxy,
        Client(proxy.connect(), mode=mode) as client,
    ):
        assert "create_ticket" in [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool("create_ticket", {"title": "x", "idempotency_key": "k"}) for _ in range(2)]
    assert [result.structured_content for result in results] == [
        {"result": 1},
        {"result": 1, "onceward": results[1].content[-1].text},
    ]
    assert tickets == ["x"]


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_the_sdk_client_drives_a_write_that_asks_for_input_on_stdio(tmp_path, wrap, mode, version):
    async def accept(context, params):
        return ElicitResult(action="accept", content={"word": "yes"})

    puppet = Puppet(tmp_path)
    command, *args = map(str, wrap(puppet))
    transport = stdio_client(StdioServerParameters(command=command, args=args))
    async with Client(transport, mode=mode, elicitation_callback=accept) as client:
        assert client.protocol_version == version
        results = [await client.call_tool("change", {"do": "elicit"}) for _ in range(2)]
    assert [result.meta["onceward/step"]["code"] for result in results] == ["ok", "replayed"]
    assert '"word": "yes"' in results[0].content[0].text
    assert len(puppet.calls("change")) == 1


async def test_a_configuration_is_loaded_from_a_path_or_its_name(world):
    path = world.config_file(store="ledger.db")
    assert onceward.load_config(str(path)) == onceward.load_config(path)
    assert onceward.load_config(str(path)).store == str(world.folder / "ledger.db")
