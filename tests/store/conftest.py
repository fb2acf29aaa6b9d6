import sys

import pytest

from onceward.store.store import open_store
from support.wire import Program

ENLIST = """
import asyncio, sys
from onceward.store.store import open_store
async def main():
    async with open_store(sys.argv[1]) as store:
        await store.enlist()
        print(store.process, flush=True)
        await asyncio.to_thread(sys.stdin.read)
asyncio.run(main())
"""


@pytest.fixture
async def store(world):
    """An open ledger with a table of its own, `notes`, whose one row is a counter."""
    opened = await world.store()
    await opened.write(lambda tx: tx.execute("CREATE TABLE notes (name TEXT PRIMARY KEY, amount BIGINT)").rowcount)
    await opened.write(lambda tx: tx.execute("INSERT INTO notes VALUES ('count', 0)").rowcount)
    return opened


@pytest.fixture
async def other(world, store):
    """The same ledger, as another process has it."""
    return await world.enter(open_store(world.ledger))


@pytest.fixture
def enlisted(world):
    """Start a process that enlists and waits. Gives its `Program` and its name in the ledger."""

    async def start(location=None):
        program = await world.enter(Program([sys.executable, "-c", ENLIST, location or world.ledger]))
        return program, (await program.process.stdout.readline()).decode().strip()

    return start
