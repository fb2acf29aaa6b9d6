"""A client that stops reading, while its server goes on sending."""

import asyncio
import json
import sys
from urllib.parse import urlsplit

import pytest

from onceward.server import backlog
from support.wire import HANDSHAKE, HttpClient, Program, StdioClient, until

MIB = 2**20
# Each call sends `logs` progress notifications and a result, all of `size` characters, and then marks a file.
SERVER = """
import json, sys
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
tools = [
    {"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "create_thing", "inputSchema": {"type": "object"}},
]
for message in map(json.loads, sys.stdin):
    if message.get("method") == "tools/call":
        arguments = message["params"]["arguments"]
        text = "x" * arguments["size"]
        token = message["params"].get("_meta", {}).get("progressToken")
        for number in range(arguments.get("logs", 0)):
            send(method="notifications/progress", params={"progressToken": token, "progress": number, "message": text})
        send(id=message["id"], result={"content": [{"type": "text", "text": text}]})
        with open(sys.argv[1], "a") as marks:
            marks.write(".")
    elif message.get("method") == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "talker", "version": "1"}}
        send(id=message["id"], result={"protocolVersion": "2025-11-25", **about})
    elif message.get("method") == "tools/list":
        send(id=message["id"], result={"tools": tools})
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
"""
# The real limit would make these tests slow.
WITH_A_LOWER_LIMIT = f"from onceward.server import backlog; backlog.MAX_BYTES = {16 * MIB}; import onceward.__main__"


@pytest.fixture
def marks(tmp_path):
    (tmp_path / "marks").touch()
    return tmp_path / "marks"


@pytest.fixture
def command(serve, marks):
    talker = {"command": sys.executable, "args": ["-S", "-c", SERVER, str(marks)]}
    return [sys.executable, "-c", WITH_A_LOWER_LIMIT, *serve(servers={"talker": talker})[3:]]


async def test_on_stdio_progress_is_left_out_and_the_answer_arrives_whole(command, marks):
    async with StdioClient(command) as client:
        output = client.process._transport.get_pipe_transport(1)
        output.pause_reading()
        call = client.spawn(client.call("look", {"logs": 200, "size": 100_000}, meta={"progressToken": 1}))
        await until(marks.read_text)
        output.resume_reading()
        assert (await call).text == "x" * 100_000
        assert 0 < len(client.heard("progress")) * 100_000 < backlog.MAX_FOR_PROGRESS + 2 * MIB


async def test_on_stdio_answers_past_the_limit_are_replaced_and_a_write_keeps_its_outcome(command, marks):
    async with StdioClient(command) as client:
        output = client.process._transport.get_pipe_transport(1)
        output.pause_reading()
        reads = asyncio.gather(*[client.call("look", {"size": MIB}) for _ in range(30)], return_exceptions=True)
        await until(lambda: len(marks.read_text()) == 30)
        write = client.spawn(client.call("create_thing", {"size": MIB}))
        await until(lambda: len(marks.read_text()) == 31)
        # Once a later write has been sent, the proxy has dealt with the reply to the earlier one.
        later = client.spawn(client.call("create_thing", {"size": 1}, key="later"))
        await until(lambda: len(marks.read_text()) == 32)
        output.resume_reading()

        dropped = [answer for answer in await reads if isinstance(answer, Exception)]
        assert 12 <= len(dropped) <= 14 and all("left too many others unread" in it.message for it in dropped)
        answer = await write
        assert (answer.ok, answer.step["effect"]) == (True, "applied") and "onceward_status" in answer.text
        assert (await later).text == "x"
        assert "x" * MIB in (await client.call("onceward_status", {"step": answer.step["id"]})).text


async def post_without_reading(client, number, arguments):
    params = {"name": "look", "arguments": arguments, "_meta": {"progressToken": number}}
    body = json.dumps({"jsonrpc": "2.0", "id": f"frozen-{number}", "method": "tools/call", "params": params})
    address = urlsplit(client.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = [
        "POST /mcp HTTP/1.0",
        f"Host: {address.netloc}",
        "Content-Type: application/json",
        "Accept: application/json, text/event-stream",
        f"MCP-Protocol-Version: {HANDSHAKE}",
        f"Mcp-Session-Id: {client.http.headers['Mcp-Session-Id']}",
        f"Content-Length: {len(body)}",
    ]
    writer.write("\r\n".join([*head, "", body]).encode())
    return reader, writer


async def test_on_http_progress_is_left_out_and_the_answer_arrives_whole(command, marks):
    async with Program([*command, "--http", "127.0.0.1:0"]) as proxy, HttpClient(await proxy.url()) as client:
        reader, writer = await post_without_reading(client, 1, {"logs": 400, "size": 100_000})
        await until(marks.read_text)
        assert (await client.call("look", {"size": MIB})).text == "x" * MIB
        received = dechunked(await reader.read())
        writer.close()
    *progress, answer = [json.loads(line[6:]) for line in received.splitlines() if line.startswith(b"data: {")]
    # The system's socket buffers hold a few megabytes too.
    assert 0 < len(progress) < 160
    assert answer["result"]["content"][0]["text"] == "x" * 100_000


def dechunked(response):
    head, _, rest = response.partition(b"\r\n\r\n")
    assert b"chunked" in head
    pieces, position = [], 0
    while size := int(rest[position : (end := rest.index(b"\r\n", position))], 16):
        pieces.append(rest[end + 2 : end + 2 + size])
        position = end + 4 + size
    return b"".join(pieces)


async def test_on_http_a_caller_s_unread_answers_are_limited_until_its_connections_end(command, marks):
    async with Program([*command, "--http", "127.0.0.1:0"]) as proxy, HttpClient(await proxy.url()) as client:

        async def is_answered():
            [answer] = await asyncio.gather(client.call("look", {"size": 10_000}), return_exceptions=True)
            return not isinstance(answer, Exception)

        # What has been read no longer counts.
        for _ in range(20):
            assert (await client.call("look", {"logs": 1, "size": 900_000}, meta={"progressToken": 0})).ok
        frozen = [await post_without_reading(client, number, {"size": 12 * MIB}) for number in (1, 2)]
        await until(lambda: len(marks.read_text()) == 22)
        assert not await is_answered()
        assert (await client.call("look", {"size": 1})).text == "x"
        for _, writer in frozen:
            writer.transport.abort()
        await until(is_answered)
