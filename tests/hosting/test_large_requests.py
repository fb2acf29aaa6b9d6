"""The bytes of the large requests that one process holds."""

import asyncio
import contextlib
import gc
import json
import tracemalloc
from urllib.parse import urlsplit

import httpx2
import pytest

from onceward.protocol import jsonrpc
from onceward.protocol.jsonrpc import MAX_BYTES
from onceward.server.http import bodies
from support.hosted import WAYS, bearer
from support.wire import TIMED_OUT, RpcError, until
from support.world import A

MIB = 2**20


def large(title):
    return {"title": title, "body": "x" * (MIB * 3 // 4)}


async def post(host, who, content):
    return await host.http.post("/mcp", content=content, headers=bearer(who) | {"Content-Type": "application/json"})


async def has_room(host, who):
    return (await post(host, who, json.dumps(large("no request")))).status_code != 429


async def begin_upload(host, who):
    """Announce the largest message, and return once the proxy asks for it or refuses it."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(host.url).port)
    fields = {"Host": "localhost", "Content-Type": "application/json", "Content-Length": MAX_BYTES}
    lines = [f"{name}: {value}" for name, value in (fields | bearer(who) | {"Expect": "100-continue"}).items()]
    writer.write("\r\n".join(["POST /mcp HTTP/1.1", *lines, "", ""]).encode())
    return int((await reader.readline()).split()[1]), writer


async def test_by_default_a_flood_is_refused_unread_and_keeps_out_no_small_request_and_no_other_tenant(world, hosts):
    host = await hosts.open()
    flood = [await begin_upload(host, "alice") for _ in range(10)]
    try:
        assert [status for status, _ in flood] == [100] * 8 + [429] * 2
        refused = await post(host, "bob", json.dumps(large("a")))
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert "Nothing was run" in refused.json()["error"]["message"]
        assert (await (await host.client("alice")).call("create_ticket", A)).ok
        assert (await (await host.client("mallory")).call("create_ticket", large("b"))).ok
    finally:
        for _, writer in flood:
            writer.close()
    await until(lambda: has_room(host, "alice"))
    assert [effect["title"] for effect in world.desk.effects] == [A["title"], "b"]


@pytest.fixture
async def tight(hosts, monkeypatch):
    monkeypatch.setattr(bodies, "_GUARANTEED_BYTES", MIB)
    return await hosts.open(capacity={"request_mib": 1})


async def test_an_upload_that_goes_silent_gives_its_room_back(hosts, monkeypatch):
    monkeypatch.setattr(bodies, "_STALL_TIMEOUT", 0.2)
    host = await hosts.open(capacity={"request_mib": 1})
    status, writer = await begin_upload(host, "alice")
    try:
        assert status == 100
        await until(lambda: has_room(host, "alice"))
    finally:
        writer.close()


async def test_a_later_request_on_its_connection_does_not_keep_its_room(world, tight):
    agent = await tight.client("alice", "sse")
    world.desk.next_write(("wait", "write"), "apply", "reply")
    world.desk.next_read(("wait", "read"), "apply", "reply")
    writing = asyncio.create_task(agent.call("create_ticket", large("a")))
    await until(lambda: world.desk.writes)
    reading = asyncio.create_task(agent.call("find_tickets", A))
    await until(lambda: world.desk.reads)
    world.desk.open("write")
    await writing
    await until(lambda: has_room(tight, "alice"))
    world.desk.open("read")
    await reading


async def test_a_body_of_no_stated_length_is_counted_as_it_comes(tight):
    async def pieces():
        for _ in range(20):
            yield b" " * (MIB // 10)

    assert (await post(tight, "alice", pieces())).status_code == 429
    await until(lambda: has_room(tight, "alice"))


@pytest.mark.parametrize("way", WAYS)
async def test_a_write_counts_until_it_ends_even_if_its_caller_has_left(world, tight, way):
    agent = await tight.client("alice", way)
    agent.cancellation = TIMED_OUT
    world.desk.next_write(("wait", "gate"), "apply", "reply")
    await world.give_up(agent.call("create_ticket", large("a")))
    with pytest.raises(httpx2.HTTPStatusError, match="429"):
        await (await tight.client("bob")).call("create_ticket", large("b"))
    world.desk.open("gate")
    await until(lambda: has_room(tight, "alice"))
    assert [effect["title"] for effect in world.desk.effects] == ["a"]


@pytest.mark.parametrize("way", WAYS)
async def test_a_read_counts_until_it_is_answered(world, tight, way):
    agent = await tight.client("alice", way)
    world.desk.next_read(("wait", "gate"), "apply", "reply")
    reading = asyncio.create_task(agent.call("find_tickets", large("a")))
    await until(lambda: world.desk.reads)
    assert not await has_room(tight, "alice")
    world.desk.open("gate")
    await reading
    await until(lambda: has_room(tight, "alice"))


@contextlib.contextmanager
def nothing_left_in_memory():
    """Fail if a reference cycle keeps the large messages that the proxy received or parsed inside the block.

    Python schedules its collections by the number of objects and not by their size, so they are off meanwhile.
    """
    gc.disable()
    tracemalloc.start()
    try:
        yield
        sources = [tracemalloc.Filter(True, jsonrpc.__file__), tracemalloc.Filter(True, "*/uvicorn/*")]
        left = tracemalloc.take_snapshot().filter_traces(sources)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert sum(trace.size for trace in left.traces) < 3 * MIB


@pytest.mark.parametrize(
    ("way", "tool"), [("stateless", "find_tickets"), ("stateless", "create_ticket"), ("handshake", "create_ticket")]
)
async def test_a_cancelled_request_is_no_longer_in_memory(world, tight, way, tool):
    agent = await tight.client("alice", way)
    script = world.desk.next_read if tool == "find_tickets" else world.desk.next_write
    with nothing_left_in_memory():
        for count in range(1, 7):
            script(("wait", str(count)), "reply")
            leaving = asyncio.create_task(agent.call(tool, large(str(count)), key=str(count)))
            await until(lambda count=count: len(list(world.desk.folder.glob("taken-*"))) == count)
            leaving.cancel()
            if tool == "create_ticket":
                await world.step(waiters="")
                world.desk.open(str(count))
            await until(lambda: has_room(tight, "alice"))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("tool", ["find_tickets", "create_ticket"])
async def test_a_request_that_failed_is_no_longer_in_memory(world, tight, way, tool):
    agent = await tight.client("alice", way)
    script = world.desk.next_read if tool == "find_tickets" else world.desk.next_write
    with nothing_left_in_memory():
        for count in range(1, 7):
            script(("rpc", -32602, "No such project"))
            with contextlib.suppress(RpcError):
                await agent.call(tool, large(str(count)), key=str(count))
            await until(lambda: has_room(tight, "alice"))
    assert len(world.desk.reads if tool == "find_tickets" else world.desk.writes) == 6


async def test_an_upload_that_was_refused_halfway_is_no_longer_in_memory(tight):
    async def pieces():
        for _ in range(20):
            yield b" " * (MIB // 10)

    with nothing_left_in_memory():
        for _ in range(6):
            assert (await post(tight, "alice", pieces())).status_code == 429
            await until(lambda: has_room(tight, "alice"))
