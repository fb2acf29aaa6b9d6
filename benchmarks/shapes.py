"""Onceward alone, through each interface and on work of many shapes. The first row is what the others vary."""

import asyncio
import contextlib
import secrets
import tempfile
import time

from load import (
    IN_FLIGHT,
    Http,
    Silently,
    Sse,
    Stdio,
    free_port,
    fresh,
    listening,
    load,
    megabytes,
    onceward,
    prose,
    rows,
    server,
    sink,
    table,
)

from support.postgres import Postgres, binaries

MANY = 10**9
LIMITS = {
    "tools": {"create": {"rate_limit": {"per_tenant_per_minute": MANY}}},
    "limits": {"per_principal_per_minute": MANY, "risk": {"medium": {"per_tenant_per_hour": MANY}}},
}
CONTRACT = {
    "identity": ["customer", "title"],
    "send_key": {"argument": "reference"},
    "external_id": "result.title",
    "resource": "args.customer",
    "cost": "double(args.amount) / 100.0",
    "approval": {"when": "args.amount > 100.0"},
    "outcomes": [
        {"when": 'is_error && text.startsWith("429")', "outcome": "retryable_failure"},
        {"when": 'is_error && text.startsWith("403")', "outcome": "permission_denied"},
    ],
    "rate_limit": {"per_tenant_per_minute": MANY},
}
FULL = LIMITS | {"tools": {"create": CONTRACT}, "runs": {"max_writes": MANY, "max_cost": MANY}}


def order(size=0):
    return fresh(size, customer=lambda: secrets.token_hex(4), amount=lambda: 9.5)


class Bench:
    def __init__(self, stack, seconds):
        self.enter, self.seconds = stack.enter_async_context, seconds
        self.folder = stack.enter_context(tempfile.TemporaryDirectory())

    async def stdio(self, stateless=False, **config):
        return await self.enter(Stdio(onceward(self.folder, **config), stateless=stateless))

    async def http(self, kind=Http, stateless=False, **config):
        port = free_port()
        return await self.enter(kind(onceward(self.folder, port, **config), port, stateless=stateless))

    async def calls(self, *clients, arguments=None, in_flight=IN_FLIGHT, prefix="", reads=True, **options):
        figures = {}
        for kind, tool in (("write", "create"), ("read", "echo"))[: 1 + reads]:
            await load(clients, prefix + tool, 1, 0.1, arguments, **options)
            many = await load(clients, prefix + tool, in_flight, self.seconds, arguments, **options)
            alone = await load(clients[:1], prefix + tool, 1, self.seconds / 2, arguments, **options)
            figures |= {f"{kind}s/s": many[0], f"{kind} ms": alone[1]}
        return figures | {"MB": megabytes(clients[0])}

    async def behind_http(self):
        port = free_port()
        await self.enter(Silently(sink(3, port)))
        (await listening(port))[1].close()
        return await self.calls(await self.stdio(servers={"sink": {"url": f"http://127.0.0.1:{port}/mcp"}}))

    async def traced(self):
        """The collector is the sink in another process, which accepts whatever is posted to it."""
        port = free_port()
        await self.enter(Silently(sink(3, port)))
        (await listening(port))[1].close()
        command = ["env", f"OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{port}", *onceward(self.folder)]
        return await self.calls(await self.enter(Stdio(command)))

    async def replays(self):
        client, same = await self.stdio(), {"title": "again"}
        await client.call("create", same, key="k")
        return await self.calls(client, arguments=lambda: same, reads=False, code="replayed", key="k")

    async def among_reads(self):
        client = await self.stdio()
        writes, reads = await asyncio.gather(
            load([client], "create", 4, self.seconds), load([client], "echo", 16, self.seconds)
        )
        return {"writes/s": writes[0], "write ms": writes[1], "reads/s": reads[0], "read ms": reads[1]}

    async def in_a_run(self):
        client = await self.stdio(**FULL)
        run = (await client.call("onceward_begin_run")).value["run"]
        return await self.calls(client, arguments=order(), meta={"onceward/run": run})

    async def many_tools(self):
        began = time.perf_counter()
        client = await self.stdio(servers={f"s{n}": server(sink(50)) for n in range(20)})
        assert len(await client.tools()) > 1000
        return {"start s": time.perf_counter() - began} | await self.calls(client, prefix="s7_")


def cases(postgres):
    async def plain(bench, opening, count=1, **options):
        return await bench.calls(*[await opening(bench) for _ in range(count)], **options)

    def shape(opening=Bench.stdio, **options):
        return lambda bench: plain(bench, opening, **options)

    def replicas(count):
        url = postgres.ledger()
        return shape(lambda bench: bench.http(stateless=True, store=url), count=count, reads=False)

    found = {
        "stdio": shape(),
        "stdio, stateless era": shape(lambda bench: bench.stdio(stateless=True)),
        "HTTP": shape(Bench.http),
        "HTTP, stateless era": shape(lambda bench: bench.http(stateless=True)),
        "HTTP+SSE": shape(lambda bench: bench.http(Sse)),
        "server on HTTP": Bench.behind_http,
        "with OpenTelemetry": Bench.traced,
        "a key with each write": shape(arguments=fresh(idempotency_key=lambda: secrets.token_hex(8)), reads=False),
        "replays": Bench.replays,
        "4 writes and 16 reads in flight": Bench.among_reads,
        "queued delivery": shape(lambda bench: bench.stdio(tools={"create": {"delivery": "queued"}}), reads=False),
        "one `resource` for all": shape(
            lambda bench: bench.stdio(tools={"create": {"resource": "tenant"}}), reads=False
        ),
        "three rate limits": shape(lambda bench: bench.stdio(**LIMITS)),
        "full contract": shape(lambda bench: bench.stdio(**FULL), arguments=order()),
        "full contract, in a run": Bench.in_a_run,
        "1 KB each way": shape(arguments=fresh(1 << 10)),
        "100 KB each way": shape(arguments=fresh(100 << 10), in_flight=8),
        "1 MB each way": shape(arguments=fresh(1 << 20), in_flight=4),
        "1 MB each way, full contract": shape(lambda bench: bench.stdio(**FULL), arguments=order(1 << 20), in_flight=4),
        "1 MB each way, HTTP": shape(Bench.http, arguments=fresh(1 << 20), in_flight=4),
        "1 MB of prose each way": shape(arguments=prose(1 << 20), in_flight=4),
        "1 MB of rows each way": shape(arguments=rows(1 << 20), in_flight=4),
        "10 MB each way": shape(arguments=fresh(10 << 20), in_flight=1),
        "20 servers, 1,000 tools": Bench.many_tools,
        "1,000 in flight": shape(in_flight=1000),
        "four processes, one file": shape(count=4, reads=False),
    }
    return found | ({"Postgres, one replica": replicas(1), "Postgres, two replicas": replicas(2)} if postgres else {})


async def main(rounds, seconds, only):
    with contextlib.ExitStack() as shared:
        postgres = shared.enter_context(Postgres(on_disk=True)) if binaries() else None
        results = []
        for _ in range(rounds):
            results.append({})
            for name, case in cases(postgres).items():
                if only and not any(word in name for word in only):
                    continue
                async with contextlib.AsyncExitStack() as stack:
                    results[-1][name] = await case(Bench(stack, seconds))
        table(results)
