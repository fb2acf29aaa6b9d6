"""Dumps a ledger of the current format with a step in every state: python -m proofs.formats.make, from `tests`.

Run it when a new format is released. Only released formats have a dump, and a dump never changes.
"""

import asyncio
import contextlib
import sqlite3
import tempfile
from pathlib import Path

from onceward.capabilities.target import Target
from onceward.policy.config.root import Config
from onceward.server.proxy import Proxy
from onceward.store.migrate import MIGRATIONS
from support.world import GATEWAY, KEYED, Agent, World

CONTRACT = KEYED | {
    "approval": {"when": "args.title in ['planned', 'approved']"},
    "outcomes": [{"when": "text == '403'", "outcome": "permission_denied"}],
    "external_id": "result.id",
    "rate_limit": {"per_day": 100},
}


def _same_anywhere(server):
    """A step is tied to its server's command line, which holds this machine's paths."""
    server.target = Target("helpdesk", "helpdesk", "helpdesk")
    return server


async def open_agent(world):
    config = Config.model_validate(world.config(CONTRACT))
    proxy = await world.enter(Proxy(config, store=world.ledger, wrap=_same_anywhere))
    await proxy.ready()
    return Agent(proxy, proxy.caller)


async def _fill(world):
    first = await open_agent(world)
    approved = await first.create({"title": "approved"}, key="approved")
    await first.create({"title": "planned"}, key="planned")
    await first.create({"title": "confirmed", "amount": 2**60 + 1, "body": "naïve ✓"}, key="confirmed")
    for title, acts in (("failed", [("error", "403")]), ("needs_reconciliation", ["apply", GATEWAY])):
        world.desk.next_write(*acts)
        await first.create({"title": title}, key=title)
    world.desk.next_write("apply")
    await world.give_up(first.create({"title": "dispatched"}, key="dispatched"), writes=4)
    first.proxy.engine._worker.stop()
    await world.decide(approved)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), f"{folder}/ledger.db")
        try:
            await _fill(world)
            with contextlib.closing(sqlite3.connect(world.ledger)) as connection:
                dump = "".join(f"{statement}\n" for statement in connection.iterdump())
        finally:
            await world.close()
    Path(__file__).with_name(f"{len(MIGRATIONS):04}.sql").write_text(dump, encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(main())
