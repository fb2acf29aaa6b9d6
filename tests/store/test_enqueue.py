"""A guarded call in an application's own transaction."""

import asyncio
import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from onceward.store.enqueue import enqueue
from support.wire import StdioClient
from support.world import ONCEWARD, A, B


async def test_a_call_is_made_if_its_transaction_commits_and_once_for_each_key(world, driver):
    await world.open()
    with closing((psycopg if driver == "postgres" else sqlite3).connect(world.ledger)) as connection:
        enqueue(connection, "desk", "create_ticket", B)
        connection.rollback()
        for _ in range(2):
            enqueue(connection, "desk", "create_ticket", A, key="order-7")
            connection.commit()
    await world.step(state="confirmed")
    assert [effect["title"] for effect in await world.effects(1)] == [A["title"]]


def add(world, driver, arguments, server="desk", **options):
    with closing((psycopg if driver == "postgres" else sqlite3).connect(world.ledger)) as connection:
        enqueue(connection, server, "create_ticket", arguments, **options)
        connection.commit()


async def serve_by_variable(world, config):
    """Start a proxy whose namespace is its configuration's path, and return once its server is up."""
    command = [*ONCEWARD, "serve", "--config", config]
    client = await world.enter(StdioClient(command, env={"ONCEWARD_STORE": str(world.ledger)}))
    assert (await client.call("find_tickets", {})).ok
    return client


async def held_up(world):
    return [message["held_up"] for message in json.loads(await world.cli("outbox", "--json"))]


@pytest.mark.drivers("sqlite", "postgres")
async def test_a_call_is_made_where_only_the_variable_names_the_ledger(world, driver):
    await serve_by_variable(world, world.config_file())
    add(world, driver, A)
    await world.step(state="confirmed")
    await world.effects(1)
    assert await held_up(world) == []


async def test_a_call_that_two_projects_could_take_waits_and_names_them(world, driver):
    one, two = world.config_file(), world.config_file()
    for config in (one, two):
        await serve_by_variable(world, config)
    add(world, driver, A)
    add(world, driver, B, namespace=str(two.resolve()))
    await world.step(state="confirmed", namespace=str(two.resolve()))
    (why,) = await held_up(world)
    assert one.name in why and two.name in why
    assert [effect["title"] for effect in await world.effects(1)] == [B["title"]]


async def test_a_call_that_no_proxy_can_take_says_why(world, driver):
    agent = await world.open(namespace="staging")
    add(world, driver, A)
    add(world, driver, A, server="dsk")
    add(world, driver, B, namespace="staging")
    await world.step(state="confirmed")
    assert await held_up(world) == [
        "no running proxy has its server dsk",
        "no proxy has desk in the call's namespace; enqueue it with the one that you mean: staging",
    ]
    assert "staging" not in await world.cli("outbox", "--tenant", "local")
    await agent.close()
    add(world, driver, A, namespace="staging")
    listing = await world.cli("outbox")
    assert "no running proxy has its server desk" in listing and "being tried" not in listing
    await world.effects(1)


@pytest.mark.drivers("postgres")
def test_a_connection_whose_statement_would_never_be_awaited_is_refused(ledger):
    async def add_asynchronously():
        async with await psycopg.AsyncConnection.connect(ledger) as connection:
            enqueue(connection, "desk", "create_ticket", A)

    # psycopg cannot use the event loop that is Windows' default.
    with (
        asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner,
        pytest.raises(TypeError, match="synchronous"),
    ):
        runner.run(add_asynchronously())
