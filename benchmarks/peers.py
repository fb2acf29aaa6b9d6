"""Onceward, with its defaults, beside other proxies and a durable engine, in front of the same server."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from load import IN_FLIGHT, Http, Stdio, free_port, fresh, load, megabytes, onceward, rows, sink, table
from platformdirs import user_cache_path

# One kept connection and plain JSON responses: FastMCP's fastest set-up.
FASTMCP = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main(port, command, *args):
    where = {"transport": "http", "host": "127.0.0.1", "port": int(port), "json_response": True} if int(port) else {}
    async with Client(StdioTransport(command, list(args))) as downstream:
        await create_proxy(downstream).run_async(show_banner=False, log_level="error", **where)

asyncio.run(main(*sys.argv[1:]))
"""
# The step does nothing, and no MCP is involved, so this is the engine's own cost. It prints its best rate.
DBOS = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
from dbos import DBOS

DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{sys.argv[1]}", "log_level": "ERROR"})

@DBOS.step()
def create(title):
    return title

@DBOS.workflow()
def write(title):
    return create(title)

def rate(threads, count=300):
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write, range(count)))
    return count / (time.perf_counter() - began)

DBOS.launch()
print(max(rate(1), rate(1), rate(32)))
DBOS.destroy()
"""
LARGE = {
    "1 MB read ms": ("echo", fresh(1 << 20)),
    "1 MB write ms": ("create", fresh(1 << 20)),
    "1 MB of rows, write ms": ("create", rows(1 << 20)),
}
PEERS = {"stdio": ("fastmcp", "agentraas"), "HTTP": ("fastmcp", "mcp-proxy")}


def installed(package):
    """The scripts of an environment that holds this peer alone."""
    home = user_cache_path("onceward-benchmarks") / package
    if not (home / "done").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", package], check=True)
        (home / "done").touch()
    return home / "bin"


def version(package):
    script = f"import importlib.metadata as it; print(it.version({package!r}))"
    return subprocess.check_output([installed(package) / "python", "-c", script], text=True).strip()


def command(name, folder, port):
    match name:
        case "fastmcp":
            return [installed(name) / "python", "-c", FASTMCP, port or 0, *sink()]
        case "mcp-proxy":
            return [installed(name) / name, "--host=127.0.0.1", f"--port={port}", "--log-level=ERROR", "--", *sink()]
        case "agentraas":
            return [installed(name) / name, "wrap", "--db", f"{folder}/db", "--log", f"{folder}/log", "--", *sink()]
    return onceward(folder, port)


def client_of(name, transport, folder, prefix=()):
    """A client that starts the proxy when it is entered. `prefix` goes before the proxy's command."""
    port = free_port() if transport == "HTTP" else None
    words = [*prefix, *command(name, folder, port)]
    return Http(words, port) if port else Stdio(words)


async def measure(name, transport, seconds):
    with tempfile.TemporaryDirectory() as folder:
        client = client_of(name, transport, folder)
        began = time.perf_counter()
        async with client:
            await client.tools()
            figures = {"start s": time.perf_counter() - began}
            for kind, tool in (("write", "create"), ("read", "echo")):
                figures[f"{kind}s/s"] = (await load([client], tool, IN_FLIGHT, seconds))[0]
                figures[f"{kind} ms"] = (await load([client], tool, 1, seconds / 2))[1]
            figures["MB"] = megabytes(client)
            for name, (tool, arguments) in LARGE.items():
                figures[name] = (await load([client], tool, 1, seconds / 2, arguments))[1]
            return figures


def engine():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "workflow.py")
        script.write_text(DBOS)
        output = subprocess.check_output([installed("dbos") / "python", script, f"{folder}/db"], text=True, cwd=folder)
    return {"writes/s": float(output.split()[-1])}


async def main(rounds, seconds):
    print(", ".join(f"{name} {version(name)}" for name in ("fastmcp", "mcp-proxy", "agentraas", "dbos")))
    proxies = [(name, transport) for transport, names in PEERS.items() for name in ("onceward", *names)]
    table(
        [
            {f"{name}, {how}": await measure(name, how, seconds) for name, how in proxies}
            | {"dbos, in process": engine()}
            for _ in range(rounds)
        ]
    )
