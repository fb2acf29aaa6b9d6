"""Writes whose commits are slow: a lone one on SQLite, and replicas side by side on Postgres. It needs `cc`.

Postgres is slowed in two ways. It makes one sync at a time, so on a slow disk a commit that arrives during a sync waits
for two. Waits for a distant standby overlap freely.
"""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from load import IN_FLIGHT, Http, Stdio, free_port, load, onceward, table
from standby import distant_standby

from support.postgres import Postgres, binaries

SQLITE_DELAYS_MS = (0, 5, 20)
POSTGRES_DELAY_MS = 2


@contextlib.contextmanager
def slowing_library():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # Postgres may run as another user.
        library = f"{folder}/slow_sync.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("slow_sync.c")], check=True)
        yield library


async def on_sqlite(library, delay, seconds):
    with tempfile.TemporaryDirectory() as folder:
        async with Stdio(["env", f"LD_PRELOAD={library}", f"SLOW_SYNC_MS={delay}", *onceward(folder)]) as client:
            _, alone = await load([client], "create", 1, seconds)
            rate, _ = await load([client], "create", IN_FLIGHT, seconds)
    return {"write ms": alone, "writes/s": rate}


async def on_replicas(url, count, seconds):
    """Each replica serves a tenant of its own, under a rate limit that all of them share."""
    limits = {"create": {"rate_limit": {"per_minute": 10**9}}}
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        clients = []
        for number in range(count):
            port = free_port()
            command = onceward(folder, port, store=url, tenant=f"tenant{number}", tools=limits)
            clients.append(await stack.enter_async_context(Http(command, port)))
        await load(clients, "create", 1, 0.2)
        return {
            f"writes/s, {each} in flight at each": (await load(clients, "create", each, seconds))[0] for each in (1, 32)
        }


async def compare_replicas(postgres, slowed_by, rounds, seconds):
    names = {f"One replica, {slowed_by}": 1, f"Four replicas, {slowed_by}": 4}
    results = []
    for _ in range(rounds):
        results.append({name: await on_replicas(postgres.ledger(), count, seconds) for name, count in names.items()})
    table(results)


async def main(rounds, seconds):
    with slowing_library() as library:
        results = []
        for _ in range(rounds):
            results.append({f"{ms} ms a sync": await on_sqlite(library, ms, seconds) for ms in SQLITE_DELAYS_MS})
        table(results)
        if not binaries():
            return
        with Postgres(on_disk=True) as postgres:
            postgres.crash()
            with mock.patch.dict(os.environ, LD_PRELOAD=library, SLOW_SYNC_MS=str(POSTGRES_DELAY_MS)):
                postgres.start()
            await compare_replicas(postgres, "slow disk", rounds, seconds)
        with Postgres(on_disk=True) as postgres, distant_standby(postgres, POSTGRES_DELAY_MS / 1000):
            await compare_replicas(postgres, "distant standby", rounds, seconds)
