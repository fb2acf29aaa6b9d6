"""How long a ledger of format 1 with a million steps takes to upgrade, in SQLite and in Postgres.

Two commands open the ledger together, so that one upgrades it and the other waits. Their progress is shown.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from unittest import mock

from onceward.store import migrate
from onceward.store.store import open_store
from support.postgres import Postgres, binaries

STEPS = 1_000_000
# One step in a hundred waits for a person, so that the partial indexes are not empty.
FILL = f"""
INSERT INTO ow_steps (
    id, key, caller_key, namespace, server, tool, tenant, principal, contract, twin, args_hash,
    state, reason, outcome, attempts, landed, external_id, created, changed, version, told, seen_at, queue, alert
)
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {STEPS})
SELECT 'step-' || n, 'key-of-24-letters-' || n, 'order-' || n, 'bench', 'server', 'create', 'local', 'agent', 'none',
    'a-call-hash-of-32-letters-' || n, 'arguments-of-32-letters-' || n,
    'confirmed', 'answered', 'success', 1, 1, 'T-' || n, n + 0.5, n + 0.5, 3, 1, n + 0.5,
    CASE WHEN n % 100 = 0 THEN 'person' END, CASE WHEN n % 100 = 0 THEN n END
FROM numbers
"""


async def fill(location: str) -> None:
    with mock.patch.object(migrate, "MIGRATIONS", migrate.MIGRATIONS[:1]):
        async with open_store(location) as store:
            await store.write(lambda tx: tx.execute(FILL))


def measure(name: str, location: str) -> None:
    command = [sys.executable, "-m", "onceward", "pause", "--store", location]
    began = time.perf_counter()
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    print(f"{name}: {STEPS:,} steps upgraded in {time.perf_counter() - began:.1f} s", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(f"{folder}/ledger.db"))
        measure("SQLite", f"{folder}/ledger.db")
    if binaries():
        with Postgres(on_disk=True) as postgres:
            # A long lease gives the statement that fills the ledger enough time.
            url = postgres.ledger(lease=600)
            asyncio.run(fill(url))
            measure("Postgres", url)
