"""Serving over HTTP, in both eras and on the older HTTP+SSE transport."""

import asyncio
import contextlib
import json
import subprocess

import pytest

from onceward.policy.callers import Caller
from onceward.policy.config.root import Config
from onceward.server.http.access import HttpAuth
from onceward.server.proxy import Proxy
from support.puppet import Puppet
from support.wire import Answer, HttpClient, Program, RpcError, SseClient, StdioClient, events, until

YES = {"action": "accept", "content": {"word": "yes"}}
KINDS = {"handshake": (HttpClient, False), "stateless": (HttpClient, True), "sse": (SseClient, False)}


@pytest.fixture
def puppet(tmp_path):
    return Puppet(tmp_path)


@pytest.fixture
async def url(tmp_path, puppet, monkeypatch):
    """A proxy on HTTP whose callers say who they are in a header."""

    async def begin_request(self, request, task):
        return Caller("acme", request.headers.get("who", "alice"))

    monkeypatch.setattr(HttpAuth, "begin_request", begin_request)
    async with Proxy(Config(servers={"puppet": puppet.config}), store=tmp_path / "ledger.db") as proxy:
        listening = asyncio.Queue()
        serving = asyncio.create_task(proxy.serve_http("127.0.0.1", 0, listening.put_nowait))
        yield await listening.get()
        proxy.stop()
        await serving


@pytest.fixture(params=KINDS)
def connect(request, url):
    kind, stateless = KINDS[request.param]
    return lambda **options: kind(url, stateless=stateless, **options)


def call(request_id, name, do):
    params = {"name": name, "arguments": {"do": do}, "_meta": {"progressToken": "p"}}
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params})


async def test_writes_are_guarded_and_questions_and_progress_come_through(connect, puppet):
    async with connect(answer=lambda *_: YES) as client:
        arguments = {"do": "progress elicit", "n": 2**70 + 1, "s": "\ud800"}
        first = await client.call("change", arguments, meta={"progressToken": 7})
        assert first.value["elicit"]["result"] == YES
        assert first["x-params"]["arguments"] == arguments
        assert client.heard("progress")[0]["progressToken"] == 7
        assert (await client.call("change", arguments)).code == "replayed"
        assert (await client.call("look", {"do": "elicit"})).value["elicit"]["result"] == YES
    assert len(puppet.calls("change")) == 1


async def test_the_idempotency_key_header_is_a_programs_key(connect, puppet):
    async with connect(headers={"Authorization": "Bearer hunter2"}) as client:
        codes = [(await client.call("change", headers={"Idempotency-Key": key})).code for key in ("a", "b", '"a"')]
        assert codes == ["ok", "ok", "replayed"]
        assert (await client.call("change", key="b")).code == "replayed"
        with pytest.raises(RpcError, match="differ"):
            await client.call("change", key="c", headers={"Idempotency-Key": "d"})
    assert len(puppet.calls("change")) == 2
    assert "hunter2" not in puppet.record.read_text(encoding="utf-8")


async def test_a_caller_who_hangs_up_on_a_write_is_known_not_to_have_its_answer(connect, puppet):
    async with connect() as client:
        client.notify = None  # It vanishes without a word.
        client.spawn(client.call("change", {"do": "gate:go"}))
        await until(lambda: puppet.calls("change"))
    async with connect() as client:
        assert (await client.call("change", {"do": "gate:go", "reworded": True})).code == "possible_duplicate"
        puppet.open_gate("go")
        assert (await client.call("change", {"do": "gate:go"})).ok
    assert len(puppet.calls("change")) == 1


async def test_closing_the_response_cancels_a_stateless_read(url, puppet):
    async with HttpClient(url, stateless=True) as client:
        client.notify = None
        client.spawn(client.call("look", {"do": "gate:never"}))
        await until(lambda: puppet.calls("look"))
    await until(lambda: puppet.received("notifications/cancelled"))


async def test_a_handshake_client_resumes_a_read_whose_stream_broke(url, puppet):
    async with HttpClient(url) as client:
        async with client.http.stream("POST", url, content=call("r", "look", "progress gate:go")) as response:
            priming = await anext(events(response))
        puppet.open_gate("go")
        async with client.http.stream("GET", url, headers={"Last-Event-ID": priming["id"]}) as response:
            progress, reply = [json.loads(event["data"]) async for event in events(response)]
    assert (progress["method"], reply["id"]) == ("notifications/progress", "r")
    assert "result" in reply
    assert puppet.received("notifications/cancelled") == []


async def test_one_principal_cannot_use_anothers_session_or_suspended_request(url):
    asking = {"name": "look", "arguments": {"do": "elicit"}}
    async with HttpClient(url) as alice:
        assert (await alice.http.post(url, content=call(1, "look", ""), headers={"Who": "bob"})).status_code == 404
        assert (await alice.http.delete(url)).status_code == 200
        assert (await alice.http.post(url, content=call(1, "look", ""))).status_code == 404
    async with HttpClient(url, stateless=True, capabilities={"elicitation": {}}) as alice:
        paused = await alice.request("tools/call", asking)
        resume = {"requestState": paused["requestState"], "inputResponses": dict.fromkeys(paused["inputRequests"], YES)}
        with pytest.raises(RpcError, match="requestState"):
            await alice.request("tools/call", asking | resume, headers={"Who": "bob"})
        assert (await alice.request("tools/call", asking | resume))["resultType"] == "complete"


async def test_logs_and_updates_reach_only_those_they_are_for(url, puppet):
    async with contextlib.AsyncExitStack() as stack:
        alice, bob, carol = [await stack.enter_async_context(HttpClient(url, headers={"Who": who})) for who in "abc"]
        for client in (alice, bob, carol):
            await client.listen()
        for client in (alice, bob):
            await client.request("resources/subscribe", {"uri": "puppet://a"})
        await bob.request("resources/unsubscribe", {"uri": "puppet://a"})
        await bob.call("look", {"do": "log:error update:puppet://a announce:prompts"})
        await until(lambda: all(client.heard("prompts/list_changed") for client in (alice, bob, carol)))
        assert [len(client.heard("resources/updated")) for client in (alice, bob, carol)] == [1, 0, 0]
        assert alice.heard("message") == carol.heard("message") == []
        assert puppet.received("resources/unsubscribe") == []
        await alice.http.delete(url)
        await until(lambda: puppet.received("resources/unsubscribe"))


async def test_an_update_that_comes_while_its_subscription_is_being_made_is_delivered(url):
    async with HttpClient(url, headers={"Who": "alice"}) as alice:
        await alice.listen()
        await alice.request("resources/subscribe", {"uri": "puppet://busy"})
        await alice.call("look", {"do": "announce:prompts"})
        await until(lambda: alice.heard("prompts/list_changed"))
        assert alice.heard("resources/updated") == [{"uri": "puppet://busy"}]


async def test_the_last_subscriber_to_leave_does_not_end_a_subscription_that_is_being_made(url, puppet):
    resource = {"uri": "puppet://do/gate:open"}
    async with HttpClient(url, headers={"Who": "alice"}) as alice, HttpClient(url, headers={"Who": "bob"}) as bob:
        puppet.open_gate("open")
        await alice.request("resources/subscribe", resource)
        (puppet.record.parent / "open").unlink()
        subscribing = asyncio.create_task(bob.request("resources/subscribe", resource))
        await until(lambda: len(puppet.received("resources/subscribe")) == 2)
        await alice.request("resources/unsubscribe", resource)
        puppet.open_gate("open")
        await subscribing
        await bob.call("look")
        assert puppet.received("resources/unsubscribe") == []


async def test_foreign_origins_and_hosts_and_bad_bodies_are_refused(url, puppet):
    write = call(1, "change", "")
    cases = [
        (write, {"Origin": "http://evil.example"}, 403),
        (write, {"Origin": "http://localhost.evil.example"}, 403),
        (write, {"Host": "evil.example"}, 421),
        (write, {"Content-Type": "text/plain"}, 415),
        (write, {"Mcp-Session-Id": ""}, 400),
        (write, {"MCP-Protocol-Version": "2026-07-28"}, 400),
        (write[:-1], {}, 400),
        (write + " " * 2**25, {}, 413),
    ]
    async with HttpClient(url) as client:
        for body, headers, status in cases:
            assert (await client.http.post(url, content=body, headers=headers)).status_code == status
        assert (await client.http.get(url.replace("/mcp", "/sse"), headers=cases[0][1])).status_code == 403
        assert (await client.call("look", headers={"Origin": "http://localhost:6274"})).ok
    assert puppet.calls("change") == []


@pytest.mark.windows_lacks("SIGTERM")
async def test_on_sigterm_a_write_in_flight_is_still_answered(serve, puppet):
    async with Program(serve("--http", "127.0.0.1:0", servers={"puppet": puppet.config})) as proxy:
        url = await proxy.url()
        async with HttpClient(url) as client:
            await client.listen()
            writing = client.spawn(client.call("change", {"do": "gate:go"}))
            await until(lambda: puppet.calls("change"))

            address = url.split("/")[2]
            second = subprocess.run(serve("--http", address, servers={"puppet": puppet.config}), capture_output=True)
            assert second.stderr.decode().startswith(f"onceward: cannot listen on {address}: Address already in use")

            proxy.process.terminate()
            await asyncio.sleep(0.2)
            puppet.open_gate("go")
            assert (await writing).code == "ok"
            assert await proxy.process.wait() == 0
        serving, console = proxy.log.splitlines()
        assert serving == f"onceward: serving MCP at {url}" and "/login?code=" in console


def test_an_address_beyond_loopback_is_refused(serve, puppet):
    done = subprocess.run(serve("--http", "0.0.0.0:0", servers={"puppet": puppet.config}), capture_output=True)
    assert done.returncode == 1
    assert b"not a loopback address" in done.stderr


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18"])
async def test_a_batch_is_taken_only_in_the_revision_that_has_batches(url, wrap, puppet, transport, version):
    write = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "change", "arguments": {}}}
    batch = [write | {"id": "a"}, {"jsonrpc": "2.0", "method": "notifications/initialized"}, write | {"id": "b"}]
    kind, place = {"stdio": (StdioClient, wrap(puppet)), "http": (HttpClient, url), "sse": (SseClient, url)}[transport]
    async with kind(place, version=version) as client:
        if transport == "stdio":
            await client.send(batch)
        elif (response := await client.http.post(client.url, json=batch)).status_code == 400:
            client.strays.append(response.json())
        elif response.status_code == 200:
            client.strays += [json.loads(event["data"]) async for event in events(response)]
        await until(lambda: len(client.strays) == (2 if version == "2025-03-26" else 1))
    if version == "2025-03-26":
        codes = {each["id"]: Answer(each["result"]).code for each in client.strays}
        assert (codes, len(puppet.calls("change"))) == ({"a": "ok", "b": "replayed"}, 1)
    else:
        assert ("batches" in client.strays[0]["error"]["message"], puppet.calls("change")) == (True, [])
