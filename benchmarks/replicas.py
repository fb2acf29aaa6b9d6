"""Durable writes a second over HTTP: one proxy on SQLite, and one and two replicas on Postgres.

    python benchmarks/replicas.py [--seconds 5] [--rounds 3] [--in-flight 32] [--url postgresql://...]

Every write has its own key, and the same number are in flight at each replica. The helpdesk's effects are counted
afterwards. Without --url it starts a Postgres of its own; with one, it leaves its steps in that ledger.
"""

import argparse
import asyncio
import json
import re
import secrets
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.postgres import Postgres
from support.wire import INFO, MCP, STATELESS, Program
from support.world import World

ENVELOPE = {f"{MCP}protocolVersion": STATELESS, f"{MCP}clientInfo": INFO, f"{MCP}clientCapabilities": {}}
HEAD = (
    "POST /mcp HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n"
    "Accept: application/json, text/event-stream\r\nMcp-Method: tools/call\r\nMcp-Name: create_ticket\r\n"
    f"MCP-Protocol-Version: {STATELESS}\r\n\r\n"
)


async def caller(url, deadline):
    """Each write's latency. It speaks bare HTTP, since a real client would take as much of the machine as the proxy."""
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    latencies = []
    while (began := time.perf_counter()) < deadline:
        key = secrets.token_hex(8)
        meta = ENVELOPE | {"onceward/idempotency-key": key}
        params = {"name": "create_ticket", "arguments": {"title": key}, "_meta": meta}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        writer.write((HEAD.format(url.netloc, len(body)) + body).encode())
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        answer = await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n"))
        assert b'"code":"ok"' in answer, answer
        latencies.append(time.perf_counter() - began)
    writer.close()
    return latencies


async def load(urls, in_flight, seconds):
    began = time.perf_counter()
    each = await asyncio.gather(*[caller(url, began + seconds) for url in urls for _ in range(in_flight)])
    return [latency for latencies in each for latency in latencies], time.perf_counter() - began


async def measure(ledger, replicas, options):
    """Writes a second, and the median milliseconds of a write that is alone."""
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), ledger or f"{folder}/ledger.db")
        try:
            programs = [
                await world.enter(Program([*world.command(), "--http", "127.0.0.1:0"])) for _ in range(replicas)
            ]
            urls = [urlsplit(await program.url()) for program in programs]
            warm, _ = await load(urls, options.in_flight, 1)
            alone, _ = await load(urls[:1], 1, 1)
            many, seconds = await load(urls, options.in_flight, options.seconds)
            assert len(world.desk.effects) == len(warm) + len(alone) + len(many)
        finally:
            await world.close()
    return len(many) / seconds, statistics.median(alone) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--in-flight", type=int, default=32)
    parser.add_argument("--url")
    options = parser.parse_args()
    with ExitStack() as stack:
        ledger = (lambda: options.url) if options.url else stack.enter_context(Postgres(on_disk=True)).ledger
        cases = {"SQLite, 1 proxy": (str, 1), "Postgres, 1 replica": (ledger, 1), "Postgres, 2 replicas": (ledger, 2)}
        rounds = [
            [asyncio.run(measure(make(), replicas, options)) for make, replicas in cases.values()]
            for _ in range(options.rounds)
        ]
    for name, figures in zip(cases, zip(*rounds, strict=True), strict=True):
        rate, latency = map(statistics.median, zip(*figures, strict=True))
        print(f"{name:22}{rate:7.0f} writes/s{latency:7.1f} ms alone")


if __name__ == "__main__":
    main()
