"""Where a write's time goes: the server, the proxy's CPU and the syncs. Also what `wrap` adds to a slow start.

A row's time is the median latency of a lone write, or else the time that passes for each of the writes in flight.
"""

import tempfile
import time

from load import IN_FLIGHT, ONCEWARD, Stdio, cpu_seconds, fresh, load, sink, table
from peers import client_of
from syncs import slowing_library

# The calls in flight, and the bytes of the arguments.
WORKLOADS = {f"{IN_FLIGHT} in flight": (IN_FLIGHT, 0), "alone": (1, 0), "1 MB alone": (1, 1 << 20)}
PROXIES = [(name, "stdio") for name in ("onceward", "fastmcp")] + [
    (name, "HTTP") for name in ("onceward", "fastmcp", "mcp-proxy")
]


async def milliseconds(client, workload, seconds):
    """Return one write's time, its CPU time on the main thread, and its CPU time on all the other threads."""
    in_flight, size = WORKLOADS[workload]
    await load([client], "create", in_flight, 0.2, fresh(size))
    main_before, all_before = cpu_seconds(client, main_thread=True), cpu_seconds(client)
    began = time.perf_counter()
    rate, latency = await load([client], "create", in_flight, seconds, fresh(size))
    writes = rate * (time.perf_counter() - began)
    main = cpu_seconds(client, main_thread=True) - main_before
    others = cpu_seconds(client) - all_before - main
    return latency if in_flight == 1 else 1000 / rate, 1000 * main / writes, 1000 * others / writes


async def through_proxy(name, transport, workload, seconds, prefix=()):
    with tempfile.TemporaryDirectory() as folder:
        async with client_of(name, transport, folder, prefix) as client:
            return await milliseconds(client, workload, seconds)


async def breakdown(workload, library, seconds):
    async with Stdio(sink()) as client:
        rows = {f"{workload}: no proxy": {"ms": (await milliseconds(client, workload, seconds))[0]}}
    for name, transport in PROXIES:
        wall, main, others = await through_proxy(name, transport, workload, seconds)
        row = {"ms": wall, "CPU ms, event loop": main, "CPU ms, other threads": others}
        if name == "onceward":
            skipping = ["env", f"LD_PRELOAD={library}", "SKIP_SYNCS=1"]
            row["ms with syncs skipped"] = (await through_proxy(name, transport, workload, seconds, skipping))[0]
        rows[f"{workload}: {name}, {transport}"] = row
    return rows


async def slow_starts():
    """Time the first listing of a server that needs a second to start, as those run through npx or uvx do."""
    server = ["sh", "-c", 'sleep 1; exec "$@"', "sh", *sink()]
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        wrap = [*ONCEWARD, "wrap", "sink", "--store", f"{folder}/ledger.db", "--"]
        for name, command in {"no proxy": server, "onceward wrap": [*wrap, *server]}.items():
            began = time.perf_counter()
            async with Stdio(command) as client:
                await client.tools()
                rows[name] = {"start s": time.perf_counter() - began}
    return rows


async def main(rounds, seconds):
    with slowing_library() as library:
        for workload in WORKLOADS:
            table([await breakdown(workload, library, seconds) for _ in range(rounds)])
    table([await slow_starts() for _ in range(rounds)])
