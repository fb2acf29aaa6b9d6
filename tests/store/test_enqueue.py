"""A guarded call in an application's own transaction."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from onceward.store.enqueue import enqueue
from support.world import A, B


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


@pytest.mark.drivers("postgres")
async def test_a_connection_whose_statement_would_never_be_awaited_is_refused(ledger):
    async with await psycopg.AsyncConnection.connect(ledger) as connection:
        with pytest.raises(TypeError, match="synchronous"):
            enqueue(connection, "desk", "create_ticket", A)
