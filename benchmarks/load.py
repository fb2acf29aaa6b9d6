"""Clients and load for the benchmarks. The HTTP ones are bare, since a real one would cost more than the proxy."""

import asyncio
import contextlib
import json
import os
import re
import secrets
import socket
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.wire import ONCEWARD, STATELESS, Client, Program, StdioClient, until

IN_FLIGHT = 32
QUIET = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}


def sink(tools=3, *more):
    return [sys.executable, "-S", str(Path(__file__).with_name("sink.py")), str(tools), *map(str, more)]


def server(command):
    return {"command": command[0], "args": command[1:]}


def onceward(folder, port=None, *, store=None, **config):
    path = Path(folder, f"{secrets.token_hex(4)}.yaml")
    path.write_text(json.dumps({"servers": {"sink": server(sink())}} | config))
    http = ["--http", f"127.0.0.1:{port}"] if port else []
    return [*ONCEWARD, "serve", "--config", path, "--store", store or Path(folder, "ledger.db"), *http]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def listening(port):
    async def connect():
        with contextlib.suppress(OSError):
            return await asyncio.open_connection("127.0.0.1", port, limit=2**28)

    return await until(connect)


class Silently(Program):
    log = ""


class Stdio(StdioClient):
    def __init__(self, command, **options):
        super().__init__(command, **options)
        self.program = Silently(command, env=QUIET)


class Http(Client):
    """Streamable HTTP, with one kept connection for each call in flight."""

    path = "/mcp"

    def __init__(self, command, port, *, headers=None, **options):
        super().__init__(**options)
        self.program, self.port, self._idle = Silently(command, env=QUIET), port, []
        self._headers = {"Host": f"127.0.0.1:{port}", "Accept": "application/json, text/event-stream"} | (headers or {})

    async def connect(self):
        self.process = (await self.program.__aenter__()).process
        self._idle.append(await listening(self.port))

    async def close(self):
        for _, writer in self._idle:
            writer.close()
        await super().close()
        await self.program.__aexit__()

    async def _begin(self, verb, path, headers, body=b""):
        while self._idle and self._idle[-1][0].at_eof():
            self._idle.pop()[1].close()
        reader, writer = self._idle.pop() if self._idle else await listening(self.port)
        fields = "".join(f"{name}: {value}\r\n" for name, value in (self._headers | headers).items())
        writer.write(f"{verb} {path} HTTP/1.1\r\n{fields}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        return reader, writer, (await reader.readuntil(b"\r\n\r\n")).decode()

    async def send(self, message):
        headers = {"Content-Type": "application/json", "MCP-Protocol-Version": self.version}
        if self.stateless:
            headers |= {"MCP-Protocol-Version": STATELESS, "Mcp-Method": message["method"]}
            headers |= {"Mcp-Name": name} if (name := message["params"].get("name")) else {}
        reader, writer, head = await self._begin("POST", self.path, headers, json.dumps(message).encode())
        if session := re.search(r"(?i)mcp-session-id: (\S+)", head):
            self._headers["Mcp-Session-Id"] = session[1]
        if length := re.search(r"(?i)content-length: (\d+)", head):
            body = await reader.readexactly(int(length[1]))
        else:
            body = b"".join([chunk async for chunk in chunks(reader)])
        self._idle.append((reader, writer))
        for each in data(body) if "event-stream" in head else [body] * body.startswith(b"{"):
            self._take(json.loads(each))


class Sse(Http):
    async def connect(self):
        await super().connect()
        reader, self._stream, _ = await self._begin("GET", "/sse", {})
        stream = chunks(reader)
        self.path = data(await anext(stream))[0].decode()

        async def read():
            async for chunk in stream:
                for each in data(chunk):
                    self._take(json.loads(each))

        self.spawn(read())


async def chunks(reader):
    while size := int(await reader.readline(), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    await reader.readline()


def data(events):
    return [line[5:].strip() for line in events.splitlines() if line.startswith(b"data:") and line[5:].strip()]


def fresh(size=0, **more):
    """Arguments that no call has had."""
    padding = secrets.token_hex(size // 2)
    return lambda: {"title": secrets.token_hex(8) + padding, **{name: make() for name, make in more.items()}}


def rows(size):
    """The same, with the bulk in many small values."""
    table = [{"id": n, "name": f"row {n}", "price": n / 8, "tags": ["a", "b"]} for n in range(size // 70)]
    return fresh(rows=lambda: table)


def prose(size):
    """The same, with the bulk in text that is not ASCII and needs escapes."""
    text = 'Grüße, "мир" 世界\n' * (size // 25)
    return fresh(reference=lambda: text)


async def load(clients, tool, in_flight, seconds, arguments=None, *, code=None, **options):
    """Return calls a second and the median milliseconds, after checking that each write arrived exactly once."""
    arguments, latencies = arguments or fresh(), []

    async def writes():
        counts = [
            (await client.call(tool.replace("create", "count"), fresh()(), **options)).value for client in clients
        ]
        return sum(counts)

    async def caller(client):
        while (start := time.perf_counter()) < began + seconds:
            answer = await client.call(tool, arguments(), **options)
            assert answer.ok and answer.code in (None, code or "ok"), answer.text[-300:]
            latencies.append(time.perf_counter() - start)

    before = await writes() if tool.endswith("create") else None
    began = time.perf_counter()
    await asyncio.gather(*[caller(client) for client in clients for _ in range(in_flight)])
    rate = len(latencies) / (time.perf_counter() - began)
    assert before is None or await writes() - before == (0 if code else len(latencies))
    return rate, statistics.median(latencies) * 1000


def megabytes(client):
    """The most that the proxy has had resident. Linux only."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{client.process.pid}/status").read_text())[1]) * 1024 / 1e6


def cpu_seconds(client, *, main_thread=False):
    tasks = Path(f"/proc/{client.process.pid}/task").glob(str(client.process.pid) if main_thread else "*")
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def table(rounds):
    """Print the medians of rounds of `{row: {column: figure}}` as Markdown, and return them."""
    medians = {
        row: {column: statistics.median(each[row][column] for each in rounds) for column in figures}
        for row, figures in rounds[0].items()
    }
    columns = list({column: None for figures in medians.values() for column in figures})
    print(f"\n| | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for row, figures in medians.items():
        cells = [
            f"{it:,.{0 if it >= 100 else 2}f}" if (it := figures.get(name)) is not None else "" for name in columns
        ]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)
    return medians
