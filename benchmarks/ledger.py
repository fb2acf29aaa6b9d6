"""Writes, an idle proxy, the console's pages and the listing commands on a large ledger, in SQLite and in Postgres.

A file is filled with SQL, in the shape that a proxy writes, and moved to Postgres as a user would move it. One step in
a hundred is in doubt, all of them on the tool and principal that are measured. One in a thousand awaits approval.
"""

import asyncio
import math
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import httpx2
from click.testing import CliRunner
from load import IN_FLIGHT, ONCEWARD, Stdio, cpu_seconds, load
from load import onceward as proxy

from onceward.cli import onceward
from onceward.policy import search_terms
from onceward.policy.config.layering import resolve
from onceward.policy.config.resolved import NO_RUN_LIMITS
from onceward.policy.config.root import Config
from onceward.policy.step import Step
from onceward.runtime.background import eraser
from onceward.server.console.app import Console
from onceward.server.console.logins import LoginMethods
from onceward.store import indexing, retention
from onceward.store.store import Store, open_store
from onceward.store.tables import erasures
from onceward.store.tables.steps import by_seq
from onceward.store.tables.steps import words as word_index
from onceward.store.tx import Tx
from support.postgres import Postgres, binaries

# The most seconds for a page or a command, and for a command together with the start of its process.
WORK_TARGET = 0.2
START_TARGET = 0.3
# The rate of writes on the large ledger must be at least this share of the rate on an empty one.
RATE_TARGET = 0.8
# The largest share of a core that an idle proxy may use.
IDLE_TARGET = 0.01
# Postgres may change its plan from the sixth run of a statement, and the median has to show that.
ROUNDS = 11
PAIRS = 9
SECONDS = 1.5
# This is long enough for each background task to have a round, including pruning, which otherwise runs once an hour.
IDLE_SECONDS = 70
CATCH_UP_SECONDS = 10
STEPS = 1_000_000
# The steps are spread over this many days, which is just short of the age at which they are pruned.
DAYS = 29
FILL = """
PRAGMA synchronous = OFF;
PRAGMA cache_size = -1000000;
BEGIN;
INSERT INTO ow_steps_v2 (
    seq, id, key, caller_key, namespace, server, tool, tenant, principal, run, root, contract_version,
    call_hash, args_hash,
    state, reason, outcome, attempts, confirmed_attempt, external_id, created, changed, version,
    caller_answered, outcome_seen_at
)
WITH RECURSIVE numbers (n, id, run, at) AS (
    SELECT 0, '', '', 0 UNION ALL
    SELECT n + 1, lower(hex(randomblob(6))), printf('run%021d', n / 50), {start} + n * {gap} FROM numbers
    WHERE n < {steps}
)
SELECT n, id, id || id, 'order-' || n, 'bench', 'server' || (n % 5), 'tool' || (n % 40), 'tenant' || (n % 3),
    'agent' || (n % 7), run, run, '{contract}', hex(randomblob(16)), hex(randomblob(16)),
    'confirmed', 'answered', 'success', 1, 1, 'T-' || n, at, at, 3, 1, at
FROM numbers WHERE n > 0;
UPDATE ow_steps_v2 SET state = 'needs_reconciliation', reason = 'unknown', doubt = 'grave', doubt_attempt = 1,
    confirmed_attempt = 0,
    open = 1, detail = '502 Bad Gateway', inbox = CASE WHEN seq % 200 THEN 'person' ELSE 'agent' END,
    may_mislead_since = changed, figures = 'errored in_doubt doubted needed_a_person',
    namespace = 'sink', server = 'sink', tool = 'create', tenant = 'local', principal = 'agent1'
WHERE seq % 100 = 0;
UPDATE ow_steps_v2 SET state = 'planned', reason = NULL, attempts = 0, confirmed_attempt = 0, open = 1,
    inbox = 'approval',
    approval = id || '-1', task = 'expire', due = {now} + 86400
WHERE seq % 1000 = 1;
INSERT INTO ow_intents SELECT seq, json_object('arguments', json_object(
    'title', CASE WHEN seq % 2 THEN 'Refund' ELSE 'Invoice' END || ' for ticket ORD-' || seq,
    'customer', 'user' || (seq % 50000) || '@example.com')) FROM ow_steps_v2;
INSERT INTO ow_results SELECT seq, '{{"result":{{"content":[{{"type":"text","text":"done"}}]}}}}' FROM ow_steps_v2;
INSERT INTO ow_events SELECT seq, column1, created, column2, state, column3 FROM ow_steps_v2 CROSS JOIN (VALUES
    (1, 'tool_policy_decision', '{{"decision":"allow"}}'),
    (2, 'step_dispatched', '{{"attempt":1}}'),
    (3, 'tool_execution', '{{"attempt":1,"outcome":"success"}}'));
INSERT INTO ow_runs (id, root, tenant, principal, limits, created, active, calls, writes)
SELECT run, run, tenant, principal, '{limits}', created, created, 50, 50 FROM ow_steps_v2 WHERE seq % 50 = 1;
INSERT INTO ow_outbox (id, kind, address, tenant, step, body, state, created)
SELECT 'msg_' || id, 'webhook', 'bench#chat', tenant, id, '{{"type":"escalated"}}',
    CASE WHEN seq % 1000 THEN 'delivered' ELSE 'dead' END, created
FROM ow_steps_v2 WHERE seq % 10 = 0;
INSERT INTO ow_tallies (hour, tenant, name, amount)
SELECT CAST(created / 3600 AS INTEGER), tenant, 'confirmed', COUNT(*)
FROM ow_steps_v2 GROUP BY 1, 2;
COMMIT;
PRAGMA wal_checkpoint(TRUNCATE);
"""
SEARCHES = (
    # Rare words, the first of them in one of the oldest steps.
    *("q=ORD-4711", "q=%23987654", "q=user4711@example.com", "q=absent"),
    # Words that every step has, alone and with a rare one. Half have `refund` and the others have `invoice`.
    *("q=ticket", "q=tick", "q=done+for+ticket+example.com", "q=4711+ticket", "q=refund+invoice"),
    *("q=ticket&tool=absent", "q=ticket&state=failed", "q=ticket&state=planned", "q=ticket&namespace=absent"),
    *("q=ticket&tenant=tenant1&since=21d&until=20d", "since=21d&until=20d"),
)


async def fill(path: Path, steps: int = STEPS) -> None:
    contract, now = resolve(Config(), "bench", []), time.time()
    async with open_store(str(path)) as store:
        await store.write(
            lambda tx: tx.execute("INSERT INTO ow_contracts VALUES (?,?)", (contract.version, contract.text))
        )
    span = DAYS * 86400
    with closing(sqlite3.connect(path, isolation_level=None)) as ledger:
        stored = {"contract": contract.version, "limits": NO_RUN_LIMITS.model_copy(update={"max_writes": 100}).text}
        ledger.executescript(FILL.format(steps=steps, start=now - span - 3600, gap=span / steps, now=now, **stored))
        index(ledger, steps)


def index(ledger: sqlite3.Connection, steps: int) -> None:
    """Give each step the terms that the indexer would, without its search for secrets, which takes most of its time."""
    columns = ("seq", "state", "tenant", "server", "tool", "principal", "caller_key", "external_id", "detail")
    rows = ledger.execute(
        f"SELECT {', '.join(columns)}, json_extract(body, '$.arguments.title'), "
        "json_extract(body, '$.arguments.customer') FROM ow_steps_v2 JOIN ow_intents ON step = seq ORDER BY seq"
    )
    ledger.execute("BEGIN")
    for *fields, title, customer in rows:
        step = Step(**dict(zip(columns, fields, strict=True)))
        texts = [step.tool, step.caller_key, step.external_id, step.detail, title, customer, "done"]
        word_index.insert(ledger, [word_index.Entry(step, search_terms.of_texts(filter(None, texts)))])
    ledger.execute("INSERT INTO ow_indexed VALUES (1, ?)", (steps + 1,))
    ledger.execute("COMMIT")
    ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def move(path: Path, postgres: Postgres) -> str:
    url = postgres.ledger()
    subprocess.run([*ONCEWARD, "migrate", url, "--store", path], check=True, stdout=subprocess.DEVNULL)
    # The server would otherwise do these by itself, in the middle of a measurement.
    postgres.sql("VACUUM")
    postgres.sql("CHECKPOINT")
    return url


def report(name: str, times: list[float], target: float, remark: str = "") -> bool:
    median = statistics.median(times)
    print(f"{name:60.60} {median * 1000:7.1f} ms{remark}{'' if median < target else '  OVER'}", flush=True)
    return median < target


async def cpu_used(store: Store) -> float:
    """The CPU seconds of this process, and on Postgres those of the server's process that reads for it."""
    if not store.has_replicas:
        return time.process_time()
    (pid,) = await store.read(lambda tx: tx.execute("SELECT pg_backend_pid()").fetchone())
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return time.process_time() + (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def pages(location: str, step: str, run: str) -> list[bool]:
    """Time the console's pages. Like the other measurements, it returns whether each target was met."""
    links: list[str] = []
    async with open_store(location) as store:
        # The writes that were measured on SQLite are moved to Postgres before a proxy has indexed them.
        await indexing.catch_up(store, await store.read(word_index.newest_seq) + 1, math.inf)
        console = Console(store, "http://localhost", LoginMethods(on_link=links.append))
        console.offer_link()
        transport = httpx2.ASGITransport(console)
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost", follow_redirects=True) as web:
            web.base_url = (await web.get(links[0])).url
            met = []
            for page in (
                *("/", "/pulse?watch=inbox", "/overview?days=30", "/steps", f"/steps/{step}", "/steps?q=order-5"),
                *("/steps?tool=absent", "/steps?state=failed", "/steps?state=dispatched", "/steps?external_id=T-5"),
                *("/steps?principal=agent1&tool=absent", f"/steps?run={run}", "/runs", "/servers", "/outbox"),
                *("/steps?figure=in_doubt", "/steps?figure=delayed"),
                *(f"/steps?{query}" for query in SEARCHES),
            ):
                times = []
                cpu_before = await cpu_used(store)
                for _ in range(ROUNDS):
                    began = time.perf_counter()
                    response = await web.get(page)
                    times.append(time.perf_counter() - began)
                    assert response.status_code == 200 and "login" not in response.url.path, page
                cpu = (await cpu_used(store) - cpu_before) / ROUNDS
                met.append(report(f"page {page}", times, WORK_TARGET, f", {cpu * 1000:5.1f} ms of CPU"))
        began = time.perf_counter()
        await retention.prune(store, (DAYS + 1) * 86400, None)
        met.append(report("a pruning sweep with nothing to remove", [time.perf_counter() - began], WORK_TARGET))
    return met


def commands(location: str, step: str, run: str) -> list[bool]:
    met = []
    for words in (
        *("steps", "steps --json", "steps --tool absent", "steps --key order-5", f"steps --run {run}", "queue --all"),
        *(f"show {step[:9]}", "show order-5", f"export {step}", "stats", "runs", "outbox", "pause"),
        *("steps ORD-4711", "steps ticket"),
    ):
        times = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            result = CliRunner().invoke(onceward, [*words.split(), "--store", location], catch_exceptions=False)
            times.append(time.perf_counter() - began)
            assert result.exit_code == 0, result.output
        met.append(report(f"onceward {words}", times, WORK_TARGET))
    for words in ("steps", "queue", f"show {step}", "stats", "runs", "outbox"):
        times = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            command = [*ONCEWARD, *words.split(), "--store", location]
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - began)
        met.append(report(f"whole process: onceward {words}", times, START_TARGET))
    return met


async def writes(location: str, empty: Callable[[], str | None]) -> list[bool]:
    """The empty and the large ledger take turns, since the machine's own speed drifts by more than they differ."""

    async def rate(store: str | None) -> float:
        with tempfile.TemporaryDirectory() as folder:
            async with Stdio(proxy(folder, store=store, principal="agent1")) as client:
                await load([client], "create", IN_FLIGHT, 0.2)
                return (await load([client], "create", IN_FLIGHT, SECONDS))[0]

    pairs = [(await rate(empty()), await rate(location)) for _ in range(PAIRS)]
    when_empty = statistics.median(small for small, _ in pairs)
    when_large = statistics.median(large for _, large in pairs)
    share = statistics.median(large / small for small, large in pairs)
    print(f"writes/s: {when_empty:,.0f} when empty and {when_large:,.0f} when large")
    print(f"the median ratio of {PAIRS} pairs: {share:.0%}")
    return [share >= RATE_TARGET]


async def share_of_a_core(client: Stdio, seconds: float) -> float:
    before = cpu_seconds(client)
    await asyncio.sleep(seconds)
    return (cpu_seconds(client) - before) / seconds


async def idling(location: str) -> list[bool]:
    """Measure a proxy that has no calls, first with old steps to examine for secrets, and then with none.

    Proxies examine each step a minute after it is made. So only a ledger that has just been upgraded has the backlog.
    """

    def examined_up_to(tx: Tx) -> int:
        return erasures.never_examined(tx, 1)[0].seq

    def mark_examined_up_to(tx: Tx, seq: int) -> None:
        erasures.move_bookmark(tx, by_seq(tx, seq))

    with tempfile.TemporaryDirectory() as folder:
        async with open_store(location) as store:
            newest = await store.read(word_index.newest_seq)
            await store.write(mark_examined_up_to, 1)
            async with Stdio(proxy(folder, store=location)) as client:
                await asyncio.sleep(eraser.FIRST_ROUND + 1)
                start = await store.read(examined_up_to)
                busy = await share_of_a_core(client, CATCH_UP_SECONDS)
                rate = (await store.read(examined_up_to) - start) / CATCH_UP_SECONDS
            print(f"a proxy that catches up on old steps: {busy:.1%} of a core, for {rate:,.0f} steps a second")

            await store.write(mark_examined_up_to, newest)
            async with Stdio(proxy(folder, store=location)) as client:
                await client.tools()
                idle = await share_of_a_core(client, IDLE_SECONDS)
            print(f"an idle proxy that has caught up: {idle:.2%} of a core{'' if idle < IDLE_TARGET else '  OVER'}")
    return [idle < IDLE_TARGET]


def measure(name: str, location: str, empty: Callable[[], str | None], step: str, run: str) -> list[bool]:
    print(f"\n{name}, {STEPS:,} steps; times are medians of {ROUNDS}")
    reading = asyncio.run(pages(location, step, run)) + commands(location, step, run)
    return reading + asyncio.run(idling(location)) + asyncio.run(writes(location, empty))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(path := Path(folder, "ledger.db")))
        with closing(sqlite3.connect(path)) as ledger:
            step, run = ledger.execute("SELECT id, run FROM ow_steps_v2 WHERE seq = 100").fetchone()
        met = measure(f"SQLite, {path.stat().st_size >> 20:,} MiB", str(path), lambda: None, step, run)
        if binaries():
            with Postgres(on_disk=True) as postgres:
                url = move(path, postgres)
                ((size,),) = postgres.sql("SELECT pg_database_size(current_database())")
                met += measure(f"Postgres, {size >> 20:,} MiB", url, postgres.ledger, step, run)
    sys.exit(not all(met))
