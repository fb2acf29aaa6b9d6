import contextlib
import sqlite3

from real.services import Agent, hurried, python


async def test_errors_that_the_server_calls_results_are_failures_and_a_repeated_insert_is_replayed(tmp_path):
    server = {"command": python("mcp-server-sqlite"), "args": ["--db-path", str(tmp_path / "data.db")]}
    async with Agent(server, tmp_path, hurried("create_table")) as agent:
        insert = "INSERT INTO notes VALUES (1)"
        assert (await agent.call("write_query", query=insert)).step["effect"] == "none"
        assert (await agent.call("create_table", query='CREATE TABLE "Notes" (id)', lose="reply")).code == "reconciled"
        assert (await agent.call("create_table", query="create table more (id)", lose="request")).code == "ok"
        assert [(await agent.call("write_query", query=insert)).code for _ in range(2)] == ["ok", "replayed"]
        assert (await agent.call("write_query", query="REPLACE INTO notes VALUES (2)")).step["effect"] == "none"
        assert (await agent.call("read_query", query="SELECT * FROM notes")).step == {}
    with contextlib.closing(sqlite3.connect(tmp_path / "data.db")) as database:
        assert database.execute("SELECT * FROM notes").fetchall() == [(1,)]


async def test_a_change_that_is_dropped_is_no_success_and_one_that_half_lands_is_no_failure(tmp_path):
    server = {"command": python("mcp-server-sqlite"), "args": ["--db-path", str(tmp_path / "data.db")]}
    expected = {
        "-- A note.\nINSERT INTO notes VALUES (1)": "unknown",
        "REPLACE INTO notes VALUES (2) RETURNING id": "none",
        "WITH new(id) AS (VALUES (3), (3)) INSERT OR FAIL INTO notes SELECT id FROM new": "unknown",
        "WITH new(id) AS (VALUES (4)) INSERT INTO nowhere SELECT id FROM new": "none",
    }
    async with Agent(server, tmp_path) as agent:
        await agent.call("create_table", query="CREATE TABLE notes (id UNIQUE)")
        assert {it: (await agent.call("write_query", query=it)).step["effect"] for it in expected} == expected
    with contextlib.closing(sqlite3.connect(tmp_path / "data.db")) as database:
        assert database.execute("SELECT * FROM notes").fetchall() == [(3,)]
