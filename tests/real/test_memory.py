import asyncio

import pytest
from real.services import Agent, hurried, node


@pytest.fixture
async def agent(tmp_path):
    server = {"command": node("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(tmp_path / "graph.jsonl")}}
    async with Agent(server, tmp_path, hurried("create_entities")) as made:
        yield made


def entities(*names):
    return [{"name": name, "entityType": "thing", "observations": []} for name in names]


async def names(agent):
    return sorted(entity["name"] for entity in (await agent.call("read_graph")).value["entities"])


async def test_parallel_creates_are_all_stored(agent):
    await asyncio.gather(*[agent.call("create_entities", entities=entities(name)) for name in "abcde"])
    assert await names(agent) == list("abcde")


async def test_an_entity_can_be_made_again_and_a_missing_one_is_no_doubt(agent):
    await agent.call("create_entities", entities=entities("a"))
    await agent.call("delete_entities", entityNames=["a"])
    note = [{"entityName": "a", "contents": ["x"]}]
    assert (await agent.call("add_observations", observations=note)).step["effect"] == "none"
    assert (await agent.call("create_entities", entities=entities("a"))).code == "ok"
    assert (await agent.call("add_observations", observations=note)).code == "ok"


async def test_a_lost_batch_is_not_taken_for_done_because_one_of_its_entities_is_old(agent):
    await agent.call("create_entities", entities=entities("a"))
    assert (await agent.call("create_entities", entities=entities("a", "b"), lose="request")).code == "ok"
    assert await names(agent) == ["a", "b"]


async def test_the_ledger_holds_nothing_of_what_an_entity_held_before(agent, tmp_path):
    old = '{"type": "entity", "name": "a", "entityType": "thing", "observations": ["a-private-note"]}'
    (tmp_path / "graph.jsonl").write_text(old)
    note = [{"entityName": "a", "contents": ["x"]}]
    assert (await agent.call("add_observations", observations=note, lose="reply")).code == "reconciled"
    assert (await agent.call("create_entities", entities=entities("a", "b"), lose="reply")).code == "reconciled"
    await agent.__aexit__()
    assert not any(b"a-private-note" in path.read_bytes() for path in tmp_path.glob("ledger.db*") if path.is_file())
