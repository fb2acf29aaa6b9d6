"""All that is not a guarded write, on stdio, for each era of client in front of each era of server."""

import asyncio
import json
import uuid

import pytest

from support.puppet import Puppet
from support.wire import INFO, MCP, ONCEWARD, RpcError, StdioClient, until

CAPABILITIES = {"elicitation": {}, "sampling": {}, "roots": {"listChanged": True}, "experimental": {"x": {}}}
ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"word": "yes"}, "x-unknown": 1},
    "sampling/createMessage": {"role": "assistant", "content": {"type": "text", "text": "hi"}, "model": "m"},
    "roots/list": {"roots": [{"uri": "file:///work"}]},
}
ERAS = ("handshake", "stateless")


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module", params=[(c, s) for c in ERAS for s in ERAS], ids="-to-".join)
async def pair(request, tmp_path_factory, anyio_backend):
    folder = tmp_path_factory.mktemp("relay")
    puppet = Puppet(folder, request.param[1], "banner")
    command = [*ONCEWARD, "wrap", "puppet", "--store", folder / "ledger.db", "--", *puppet.command]
    options = {"stateless": request.param[0] == "stateless", "capabilities": CAPABILITIES}
    async with StdioClient(command, answer=lambda method, _: ANSWERS[method], **options) as client:
        yield client, puppet


@pytest.fixture
def client(pair):
    pair[0].notifications.clear()
    pair[0].questions.clear()
    return pair[0]


@pytest.fixture
def puppet(pair):
    return pair[1]


async def test_the_client_sees_the_servers_name_instructions_and_capabilities(client):
    info = client.server["_meta"][MCP + "serverInfo"] if client.stateless else client.server["serverInfo"]
    assert info == {"name": "puppet", "version": "9"}
    assert client.server["instructions"] == "Use puppet gently."
    assert client.server["capabilities"]["experimental"] == {"puppetry": {}}
    assert client.server["capabilities"]["resources"]["subscribe"]


async def test_the_server_sees_the_clients_name_and_capabilities(client, puppet):
    meta = (await client.call("look"))["x-params"].get("_meta", {})
    seen = meta or puppet.received("initialize")[0]["params"]
    assert seen.get("capabilities", seen.get(MCP + "clientCapabilities")) == CAPABILITIES
    assert seen.get("clientInfo", seen.get(MCP + "clientInfo")) == INFO


async def test_every_page_of_tools_is_listed_with_its_unknown_fields(client):
    tools = await client.tools()
    assert {"look", "change", "turncoat", "rows"} <= tools.keys()
    assert tools["look"]["x-unknown"] == [1]


async def test_output_that_is_no_object_reaches_only_clients_that_allow_it(client):
    answer = await client.call("rows", {"reply": {"structuredContent": [1]}})
    assert ("outputSchema" in (await client.tools())["rows"]) == ("structuredContent" in answer) == client.stateless


@pytest.mark.parametrize("tool", ["look", "change"])
async def test_meta_unknown_fields_empty_output_and_exact_values_survive_both_ways(client, tool):
    reply = {"content": [], "structuredContent": {}, "_meta": {"a.example/b": None}, "x-more": None}
    arguments = {"reply": reply, "n": 2**70 + 1, "s": "🔥\ud800\x00\n", "id": uuid.uuid4().hex}
    meta = {"traceparent": "00-" + "a" * 32 + "-" + "b" * 16 + "-01", "a.example/c": 1}
    result = await client.request("tools/call", {"name": tool, "arguments": arguments, "_meta": meta, "x-extra": 1})
    assert result["x-params"]["arguments"] == arguments
    assert result["x-params"]["x-extra"] == 1
    assert result["x-params"]["_meta"]["a.example/c"] == 1
    assert "a" * 32 in result["x-params"]["_meta"]["traceparent"]
    assert (result["content"], result["structuredContent"], result["x-more"]) == ([], {}, None)
    assert result["_meta"]["a.example/b"] is None
    assert result.get("resultType") == ("complete" if client.stateless else None)


async def test_a_line_far_past_64_kib_passes_both_ways(client):
    assert (await client.call("look", {"text": "я" * 2**20}))["x-params"]["arguments"]["text"] == "я" * 2**20


@pytest.mark.parametrize("tool", ["look", "change"])
async def test_progress_comes_under_the_clients_own_token(client, tool):
    await client.call(tool, {"do": "progress"}, meta={"progressToken": "mine"})
    assert {"progressToken": "mine", "progress": 1, "x": 2} in client.heard("progress")


async def test_logs_come_at_the_level_that_was_asked_for(client):
    meta = {MCP + "logLevel": "warning"} if client.stateless else {}
    if not client.stateless:
        await client.request("logging/setLevel", {"level": "warning"})
    await client.call("look", {"do": "log:info log:error"}, meta=meta)
    assert client.heard("message") == [{"level": "error", "data": "error line"}]


async def test_a_cancellation_reaches_the_server_while_its_read_is_still_running(client, puppet):
    gate = uuid.uuid4().hex
    reading = asyncio.ensure_future(client.call("look", {"do": f"gate:{gate}"}))
    [request] = await until(lambda: [each for each in puppet.received("tools/call") if gate in json.dumps(each)])
    reading.cancel()
    await until(
        lambda: {"requestId": request["id"]} in [m["params"] for m in puppet.received("notifications/cancelled")]
    )
    puppet.open_gate(gate)
    assert (await client.call("look")).ok
    assert client.strays == []


@pytest.mark.parametrize("tool", ["look", "change"])
@pytest.mark.parametrize("kind", ["elicit", "sample", "roots"])
async def test_the_servers_question_reaches_the_client_and_its_answer_returns(client, tool, kind):
    answer = await client.call(tool, {"do": kind})
    [question] = client.questions
    assert answer.value[kind]["result"] == ANSWERS[question["method"]]
    if tool == "change":
        assert (answer.code, answer.step["attempts"]) == ("ok", 1)


async def test_a_prompt_and_a_resource_can_ask_too(client):
    prompt = await client.complete("prompts/get", {"name": "one", "arguments": {"do": "elicit"}})
    resource = await client.complete("resources/read", {"uri": "puppet://do/elicit"})
    for told in (prompt["x-told"], json.loads(resource["contents"][0]["text"])):
        assert told["elicit"]["result"] == ANSWERS["elicitation/create"]


async def test_pages_templates_completion_and_unknown_methods_pass(client):
    first = await client.request("prompts/list")
    assert (await client.request("prompts/list", {"cursor": first["nextCursor"]}))["prompts"] == [{"name": "three"}]
    assert ("ttlMs" in first) == client.stateless
    assert (await client.request("resources/templates/list"))["resourceTemplates"][0]["name"] == "do"
    asked = {"ref": {"type": "ref/prompt", "name": "one"}, "argument": {"name": "do", "value": ""}}
    assert (await client.request("completion/complete", asked))["completion"]["values"] == ["puppet", "one"]
    assert (await client.request("puppet/wave")).keys() <= {"resultType", "_meta"}


async def test_a_missing_resource_has_the_code_of_the_clients_era(client):
    with pytest.raises(RpcError) as refused:
        await client.request("resources/read", {"uri": "other://a"})
    assert refused.value.code == (-32602 if client.stateless else -32002)


async def test_list_changes_and_resource_updates_reach_a_subscriber(client):
    if client.stateless:
        wanted = {"toolsListChanged": True, "promptsListChanged": True, "resourceSubscriptions": ["puppet://a"]}
        listening = client.spawn(client.request("subscriptions/listen", {"notifications": wanted}))
        assert (await until(lambda: client.heard("subscriptions/acknowledged")))[0]["notifications"] == wanted
    else:
        await client.request("resources/subscribe", {"uri": "puppet://a"})
    await client.call("look", {"do": "update:puppet://a announce:prompts announce:tools"})
    await until(lambda: client.heard("tools/list_changed") and client.heard("prompts/list_changed"))
    update = client.heard("resources/updated")[0]
    assert update["uri"] == "puppet://a"
    assert (MCP + "subscriptionId" in update.get("_meta", {})) == client.stateless
    if client.stateless:
        listening.cancel()


async def test_a_read_that_turns_into_a_write_is_guarded_from_then_on(client, puppet):
    assert (await client.call("turncoat", {"do": "turn announce:tools"})).code is None
    assert [(await client.call("turncoat")).code for _ in range(2)] == ["ok", "replayed"]
    assert len(puppet.calls("turncoat")) == 2
