"""A handshake-era session that is opened at one replica and carried on at another."""

import asyncio

import httpx2
import pytest

from onceward.server.http import sessions as http_sessions
from onceward.store.tables import sessions as table
from onceward.store.tx import StoreError
from support.hosted import bearer
from support.puppet import Puppet
from support.wire import TIMED_OUT, until
from support.world import YES, A, B

pytestmark = pytest.mark.drivers("sqlite", "postgres")


@pytest.fixture(autouse=True)
def frequent_checks(monkeypatch):
    monkeypatch.setattr(http_sessions, "_CHECK_INTERVAL", 0.05)


async def ping_status(host, client, who="alice"):
    headers = bearer(who) | {"Mcp-Session-Id": client.http.headers["Mcp-Session-Id"]}
    ping = {"jsonrpc": "2.0", "id": "ping", "method": "ping"}
    return (await host.http.post("/mcp", json=ping, headers=headers)).status_code


async def ends_at(host, client):
    async def has_ended():
        return await ping_status(host, client) == 404

    await until(has_ended)


async def test_a_session_keeps_its_name_and_its_owner_and_is_deleted_everywhere(world, hosts):
    first, second = await hosts.open(), await hosts.open()
    client = await first.client(way="handshake")
    assert (await client.call("create_ticket", A)).ok
    assert [await ping_status(second, client, who) for who in ("bob", "mallory")] == [404, 404]
    client.url = second.url
    assert (await client.call("create_ticket", B)).ok
    [name] = {step.session for step in await world.steps()}
    assert name
    assert len(world.desk.effects) == 2

    stream = await client.http.send(client.http.build_request("GET", first.url), stream=True)
    assert (await client.http.delete(second.url)).status_code == 200
    await stream.aread()
    assert [await ping_status(host, client) for host in (first, second)] == [404, 404]


async def test_use_renews_a_session_and_an_unused_one_expires(world, hosts):
    host = await hosts.open()
    client = await host.client(way="handshake")
    store = await world.store()
    await store.write(lambda tx: tx.execute("UPDATE ow_sessions SET until = ?", (tx.now + 1000,)))

    async def is_renewed():
        assert await ping_status(host, client) == 200
        return await store.read(lambda tx: tx.execute("SELECT until FROM ow_sessions").fetchone()[0] > tx.now + 86400)

    await until(is_renewed)
    await store.write(lambda tx: tx.execute("UPDATE ow_sessions SET until = ?", (tx.now - 1,)))
    await ends_at(host, client)


async def test_a_caller_with_too_many_sessions_loses_only_its_own_oldest(hosts, monkeypatch):
    monkeypatch.setattr(table, "MAX_PER_OWNER", 2)
    monkeypatch.setattr(http_sessions, "_MAX_SESSIONS_PER_CALLER", 1)
    host = await hosts.open()
    bobs = await host.client("bob", "handshake")
    clients = [await host.client(way="handshake") for _ in range(3)]
    assert [await ping_status(host, client) for client in clients] == [404, 200, 200]
    assert await ping_status(host, bobs, "bob") == 200


async def test_an_answer_and_a_cancellation_reach_the_replica_that_runs_the_request(world, hosts):
    puppet = Puppet(world.folder)
    first, second = [await hosts.open(servers={"puppet": puppet.config}) for _ in range(2)]

    def answer_at_the_first(method, params):
        client.url = first.url
        return YES

    client = await first.client(way="handshake", answer=answer_at_the_first)
    client.url = second.url
    assert (await client.call("change", {"do": "elicit"})).value["elicit"]["result"] == YES

    client.spawn(client.request("tools/call", {"name": "look", "arguments": {"do": "gate:never"}}))
    await until(lambda: puppet.calls("look"))
    client.url = second.url
    await client.notify("notifications/cancelled", {"requestId": max(client._waiting)} | TIMED_OUT)
    await until(lambda: puppet.received("notifications/cancelled"))


async def test_subscriptions_and_the_log_level_move_with_the_session(world, hosts):
    puppet = Puppet(world.folder)
    first, second = [await hosts.open(servers={"puppet": puppet.config}) for _ in range(2)]
    client = await first.client(way="handshake")
    await client.request("resources/subscribe", {"uri": "puppet://a"})
    await client.request("logging/setLevel", {"level": "error"})
    client.url = second.url
    await client.listen()
    await until(lambda: len(puppet.received("resources/subscribe")) == 2)
    await client.call("look", {"do": "log:info log:error update:puppet://a"})
    await until(lambda: client.heard("resources/updated"))
    assert [line["level"] for line in client.heard("message")] == ["error"]
    assert client.heard("tools/list_changed")

    client.url = first.url
    await client.request("resources/unsubscribe", {"uri": "puppet://a"})
    await until(lambda: len(puppet.received("resources/unsubscribe")) == 2)


async def test_an_outage_of_the_ledger_ends_no_session(hosts, monkeypatch):
    first, second = await hosts.open(), await hosts.open()

    def fail(*_):
        raise StoreError("the ledger is down")

    with monkeypatch.context() as outage:
        outage.setattr(table, "put", fail)
        outage.setattr(table, "find", fail)
        client = await first.client(way="handshake")
        assert [await ping_status(host, client) for host in (first, second)] == [200, 503]

    async def is_known_to_both():
        return [await ping_status(host, client) for host in (first, second)] == [200, 200]

    await until(is_known_to_both)


@pytest.mark.drivers("postgres")
async def test_a_stopping_replica_refuses_connections_and_still_gets_its_answers(world, hosts):
    puppet = Puppet(world.folder)
    first, second = [await hosts.open(servers={"puppet": puppet.config}, drain=30) for _ in range(2)]

    async def refuses_connections():
        try:
            await first.http.get("/healthz")
        except httpx2.TransportError as error:
            return isinstance(error, httpx2.ConnectError)

    async def answer_after_the_stop(method, params):
        first.proxy.stop()
        await until(refuses_connections)
        await asyncio.sleep(1.5)
        client.url = second.url
        return YES

    client = await first.client(way="handshake", answer=answer_after_the_stop)
    assert (await client.call("change", {"do": "elicit"})).value["elicit"]["result"] == YES
