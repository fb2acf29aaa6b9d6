"""A ledger of each format that there has been opens, and each of its steps goes on from where it was."""

import contextlib
import sqlite3
import time
import typing
from pathlib import Path

import pytest

from onceward.policy.states import State
from onceward.store.migrate import MIGRATIONS
from proofs.formats.make import open_agent


@pytest.mark.parametrize("migration", MIGRATIONS, ids=lambda path: path.stem)
async def test_each_step_of_a_stored_ledger_goes_on(world, migration):
    with contextlib.closing(sqlite3.connect(world.ledger)) as connection:
        connection.executescript(Path(__file__).with_name("formats").joinpath(migration.name).read_text("utf-8"))
    # Each step's key is the name of its state.
    old = {step.caller_key: step for step in await world.steps()}
    assert {name: step.state for name, step in old.items()} == {state: state for state in typing.get_args(State)}
    await world.skip(old["dispatched"].created - time.time())
    agent = await open_agent(world)

    replayed = await agent.create({"body": "naïve ✓", "amount": 2**60 + 1, "title": "confirmed"}, key="confirmed")
    assert (replayed.code, replayed.value["amount"]) == ("replayed", 2**60 + 1)
    for title in ("dispatched", "needs_reconciliation"):
        answer = await agent.create({"title": title}, typed="fresh " + title)
        assert (answer.code, answer.step["id"]) == ("outcome_unknown", old[title].id)
    await world.effects(1)
    await world.decide(await agent.create({"title": "planned"}, key="planned"))
    await world.effects(2)
    assert (await agent.create({"title": "failed"}, key="failed")).code == "ok"
    sent = [write["arguments"] for write in world.desk.writes]
    assert sent == [{"title": title, "reference": old[title].key} for title in ("approved", "planned", "failed")]
