"""Database work through a server that has no preset, one tool for every statement, and errors sent as successes."""

import contextlib
import sqlite3

import pytest
from real.services import python
from real.wrapped import Wrapped

PARTS = "CREATE TABLE parts (name TEXT NOT NULL UNIQUE, stock INTEGER CHECK (stock >= 0))"
ORDERS = "CREATE TABLE orders (part TEXT NOT NULL, state TEXT)"


@pytest.fixture
async def database(tmp_path):
    async with Wrapped(tmp_path, "env", f"DB_URL=sqlite:///{tmp_path}/shop.db", python("mcp-alchemy")) as client:
        yield client


def rows(folder, query):
    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as connection:
        return connection.execute(query).fetchall()


async def test_every_statement_of_a_stocktaking_runs_and_shows_the_present_rows(database, tmp_path):
    async def sql(query, **params):
        return await database.run("execute_query", query=query, params=params)

    for _ in range(2):
        await sql("DROP TABLE IF EXISTS parts")
        assert "parts" not in await database.run("all_table_names")
        assert "no such table" in await sql("SELECT * FROM parts")
        await sql(PARTS)
        assert "parts" in await database.run("all_table_names")
    for count, name in enumerate(("nut", "bolt", "washer"), start=1):
        await sql("INSERT INTO parts VALUES (:name, 3)", name=name)
        assert f"parts: {count}" in await sql("SELECT count(*) AS parts FROM parts")

    take_one = "UPDATE parts SET stock = stock - 1 WHERE name = 'nut'"
    for left in (2, 1, 0):
        await sql(take_one)
        assert f"stock: {left}" in await sql("SELECT stock FROM parts WHERE name = 'nut'")
    for _ in range(2):
        assert "CHECK constraint failed" in await sql(take_one)
    for stock in (5, 9, 5):
        await sql("UPDATE parts SET stock = :stock WHERE name = 'nut'", stock=stock)
    for _ in range(2):
        await sql("INSERT OR IGNORE INTO parts VALUES ('rivet', 1)")
        await sql("DELETE FROM parts WHERE name = 'rivet'")
    assert rows(tmp_path, "SELECT * FROM parts") == [("nut", 5), ("bolt", 3), ("washer", 3)]
    assert database.queue() == []


async def test_a_failed_insert_is_no_doubt_and_runs_once_it_or_its_cause_is_corrected(database, tmp_path):
    async def effect(query, **params):
        return (await database.call("execute_query", {"query": query, "params": params})).step["effect"]

    order = "INSERT INTO orders VALUES ('nut', 'paid')"
    assert await effect(order) == "none"
    await database.run("execute_query", query=ORDERS)
    await database.run("execute_query", query=order)

    mistakes = [
        "INSERT INTO orders (item, state) VALUES ('bolt', 'sent')",
        "INSERT INTO orders VALUES ('bolt')",
        "INSERT INTO orders (state) VALUES ('created')",
        "INSERT INTO orders VALUES ('bolt' 'timed out')",
        "INSERT INTO orders VALUES (bolt, 'sent')",
        "INSERT INTO orders VALUES (:part, 'sent')",
    ]
    assert {query: await effect(query) for query in mistakes} == dict.fromkeys(mistakes, "none")
    await database.run("execute_query", query="INSERT INTO orders (part, state) VALUES ('bolt', 'sent')")
    assert rows(tmp_path, "SELECT * FROM orders") == [("nut", "paid"), ("bolt", "sent")]
    assert database.queue() == []


async def test_a_repeated_insert_adds_one_row_until_it_has_a_new_key(database, tmp_path):
    await database.run("execute_query", query=ORDERS)
    order = {"query": "INSERT INTO orders VALUES ('nut', 'paid')"}
    assert [(await database.call("execute_query", order)).code for _ in range(2)] == ["ok", "replayed"]
    assert len(rows(tmp_path, "SELECT * FROM orders")) == 1
    await database.run("execute_query", **order, idempotency_key="second-order")
    assert len(rows(tmp_path, "SELECT * FROM orders")) == 2
