"""A read that becomes a write, on a server that does not announce it."""

import asyncio
from types import SimpleNamespace

import pytest

from onceward.capabilities import subscriptions, tool_list
from onceward.protocol import versions
from onceward.server import readiness
from support.puppet import Puppet
from support.sites import Script
from support.wire import until


class Turncoat(Script):
    """Its one tool is a read until `reads` is cleared, and its name says nothing. It holds silent streams open."""

    def __init__(self, *, listens=False, **fields):
        super().__init__(first=self._take)
        self.reads, self.listens, self.fields, self.streams, self.delay = True, listens, fields, [], 0

    def _take(self, visit):
        method = visit.message.get("method")
        if method == "tools/list":
            tool = {"name": "zorp", "inputSchema": self.schema, "annotations": {"readOnlyHint": self.reads}}
            fields = {} if "mcp-session-id" in visit.headers else self.fields
            asyncio.get_running_loop().call_later(self.delay, visit.answer, {"tools": [tool], **fields})
        elif method == "server/discover":
            capabilities = {"tools": {"listChanged": self.listens}}
            visit.answer({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
        elif method == "subscriptions/listen":
            self.streams.append(visit)
            visit.stream(f'data: {{"jsonrpc": "2.0", "method": "{versions.ACKNOWLEDGED}"}}\n\n', end=False)
        elif visit.method == "GET":
            self.streams.append(visit)
            visit.stream("retry: 50\n\n", end=False)
        else:
            return False
        return True

    @property
    def listings(self):
        return sum(visit.message.get("method") == "tools/list" for visit in self.exchanges)

    async def effects_of_a_retry(self, client):
        before = len(self.calls)
        for _ in range(2):
            await client.call("zorp", {})
        return len(self.calls) - before


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(tool_list, "time", clock)
    return clock


async def behind(hosts, site, era):
    await hosts.world.enter(site)
    host = await hosts.open(servers={"site": {"url": site.url, "era": era}})
    client = await host.client()
    assert await site.effects_of_a_retry(client) == 2
    site.reads = False
    return host, client


@pytest.mark.parametrize("era", ["stateless", "auto"])
async def test_it_is_guarded_once_the_listings_ttl_has_passed(hosts, clock, era):
    _, client = await behind(hosts, site := Turncoat(ttlMs=1500), era)
    clock.now += 1.6
    assert await site.effects_of_a_retry(client) == 1


@pytest.mark.parametrize("ttl", [0, -1, "soon", 10**400], ids=["0", "negative", "text", "huge"])
async def test_no_call_pays_for_a_listing_until_that_is_a_minute_old(hosts, clock, ttl):
    _, client = await behind(hosts, site := Turncoat(ttlMs=ttl), "stateless")
    clock.now += 59
    await client.call("zorp", {})
    assert site.listings == 1
    clock.now += 2
    assert (await site.effects_of_a_retry(client), site.listings) == (1, 2)


async def test_a_read_waits_for_a_listing_that_a_write_would_not_wait_for(hosts, clock, monkeypatch):
    monkeypatch.setattr(readiness, "_WRITE_REFRESH_TIMEOUT", 0)
    _, client = await behind(hosts, site := Turncoat(), "stateless")
    clock.now, site.delay = clock.now + 61, 0.2
    assert await site.effects_of_a_retry(client) == 1


async def test_it_is_guarded_after_a_break_in_the_stream_that_would_have_told(hosts):
    _, client = await behind(hosts, site := Turncoat(), "handshake")
    await until(lambda: site.streams)
    site.streams[0].writer.transport.abort()
    await until(lambda: len(site.streams) == 2)
    assert await site.effects_of_a_retry(client) == 1


async def test_it_is_guarded_while_a_broken_subscription_is_not_yet_made_again(hosts, monkeypatch):
    monkeypatch.setattr(subscriptions, "_LISTEN_AGAIN_AFTER", 3600)
    host, client = await behind(hosts, site := Turncoat(listens=True), "stateless")
    site.streams[0].writer.transport.abort()
    await until(lambda: host.proxy.engine.services.catalog.servers["site"]._subscriptions._interrupted)
    assert await site.effects_of_a_retry(client) == 1


async def test_it_is_guarded_on_stdio_once_the_listing_is_a_minute_old(hosts, clock):
    puppet = Puppet(hosts.world.folder)
    client = await (await hosts.open(servers={"puppet": puppet.config})).client()
    await client.call("look", {"do": "turn"})
    clock.now += 61
    for _ in range(2):
        await client.call("turncoat", {})
    assert len(puppet.calls("turncoat")) == 1


async def test_no_call_is_refused_because_a_busy_server_cannot_list(hosts, clock, monkeypatch):
    monkeypatch.setattr(readiness, "_READ_REFRESH_TIMEOUT", 3600)
    monkeypatch.setattr(readiness, "_WRITE_REFRESH_TIMEOUT", 3600)
    puppet = Puppet(hosts.world.folder, "serial")
    client = await (await hosts.open(servers={"puppet": puppet.config})).client()
    monkeypatch.setattr(tool_list, "LIST_WITHIN", 0.1)
    calls = [client.spawn(client.call("change", {"do": "gate:free"}))]
    await until(lambda: puppet.calls("change"))
    clock.now += 61
    calls += [client.spawn(client.call(name, {})) for name in ("look", "change")]

    async def both_are_sent():
        return len(await hosts.world.steps()) == 2

    await until(both_are_sent)
    puppet.open_gate("free")
    assert all(answer.ok for answer in await asyncio.gather(*calls))
    assert (len(puppet.calls("look")), len(puppet.calls("change"))) == (1, 2)
