"""What we rely on from aiohttp: when a request is written, that it is written once, and which connection it takes."""

import asyncio
import contextlib
import socket

import httpx2
import pytest

from onceward.capabilities.transports.http import connector
from onceward.capabilities.transports.http.client import HttpClient
from onceward.capabilities.transports.http.response import Response
from onceward.capabilities.transports.http.sse import EventParser
from onceward.capabilities.transports.interface import WITHHELD
from onceward.policy.replies import NeverSent
from support.sites import Script, listener
from support.wire import LONGEST_WAIT


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    if request.param:
        pytest.importorskip("uvloop")
    return "asyncio", {"use_uvloop": request.param}


@pytest.fixture(autouse=True)
def long_idle_limit(monkeypatch):
    monkeypatch.setattr(connector, "_MAX_IDLE", LONGEST_WAIT)


def client_of(url, **headers):
    return contextlib.aclosing(HttpClient(httpx2.URL(url), headers))


async def fetch(client, method="POST", *, data=b"{}", headers=None, may_send=None):
    """Return `NeverSent`, or else the status, which is 0 if no response came."""
    response = Response()
    unsent = await client.fetch(method, "/", headers or {}, data if method == "POST" else b"", response, may_send)
    return unsent or response.status


def hang_up_on_latest(site):
    """Close the server's end at once, without running the event loop."""
    with site.writers[-1].get_extra_info("socket").dup() as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def bare_listener():
    """A port that accepts connections, whose bytes the test reads without running the event loop."""
    with listener() as port:
        port.settimeout(LONGEST_WAIT)
        yield port, f"http://127.0.0.1:{port.getsockname()[1]}"


async def test_a_request_is_written_after_the_last_check_and_in_the_same_turn_of_the_loop():
    with bare_listener() as (port, url):
        arrived = asyncio.get_running_loop().create_future()

        def read_and_hang_up(connection):
            with connection:
                arrived.set_result(connection.recv(65536))

        def may_send():
            connection, _ = port.accept()
            connection.setblocking(False)
            with pytest.raises(BlockingIOError):
                connection.recv(1)
            # This read blocks the loop, so it gets the request only if that is written in the present turn.
            connection.settimeout(LONGEST_WAIT)
            asyncio.get_running_loop().call_soon(read_and_hang_up, connection)
            return True

        async with client_of(url) as client:
            assert await fetch(client, may_send=may_send) == 0
        assert arrived.result().startswith(b"POST / ") and arrived.result().endswith(b"\r\n\r\n{}")


async def test_not_one_byte_leaves_when_the_last_check_says_no():
    with bare_listener() as (port, url):
        async with client_of(url) as client:
            assert await fetch(client, may_send=lambda: False) == NeverSent(WITHHELD)
        with port.accept()[0] as connection:
            assert await asyncio.to_thread(connection.recv, 1) == b""


async def test_a_large_request_that_is_given_up_is_not_finished_afterwards():
    size = 30 * 2**20
    with bare_listener() as (port, url):
        async with client_of(url) as client:
            request = asyncio.create_task(fetch(client, data=b"x" * size))
            with (await asyncio.to_thread(port.accept))[0] as connection, connection.makefile("rb") as stream:
                await asyncio.to_thread(stream.peek)
                request.cancel()
                await asyncio.wait([request])
                assert len(await asyncio.to_thread(stream.read)) < size


async def test_a_large_request_whose_time_passes_on_the_way_is_never_finished():
    size, in_time = 30 * 2**20, True
    with bare_listener() as (port, url):
        async with client_of(url) as client:
            request = asyncio.create_task(fetch(client, data=b"x" * size, may_send=lambda: in_time))
            with (await asyncio.to_thread(port.accept))[0] as connection, connection.makefile("rb") as stream:
                await asyncio.to_thread(stream.peek)
                in_time = False
                assert len(await asyncio.to_thread(stream.read)) < size
            assert await request == NeverSent(WITHHELD)


async def test_a_large_request_that_is_turned_away_before_its_end_gets_the_servers_reason():
    with bare_listener() as (port, url):
        async with client_of(url) as client:
            request = asyncio.create_task(fetch(client, data=b"x" * 30 * 2**20))
            with (await asyncio.to_thread(port.accept))[0] as connection:
                await asyncio.to_thread(connection.recv, 1)
                connection.sendall(b"HTTP/1.1 413 X\r\ncontent-length: 0\r\n\r\n")
                assert await request == 413


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
async def test_a_request_whose_reused_connection_breaks_is_not_sent_again(method):
    async with Script() as site, client_of(site.url) as client:
        await fetch(client)
        site.first = lambda exchange: not exchange.writer.close()
        assert await fetch(client, method) == 0
        assert len(site.exchanges) == 2 and len(site.writers) == 1


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_not_followed(status):
    async with Script(first=lambda exchange: not exchange.reply(status, location="/other")) as site:
        async with client_of(site.url) as client:
            assert [await fetch(client), await fetch(client, "GET")] == [status, status]
        assert [exchange.target for exchange in site.exchanges] == ["/", "/"]


@pytest.mark.parametrize("method", ["POST", "DELETE"])
async def test_a_connection_that_the_server_closed_is_not_used_even_before_the_loop_has_noticed(method):
    async with Script() as site, client_of(site.url) as client:
        for _ in range(20):
            assert await fetch(client, method) == 202
            hang_up_on_latest(site)
        assert len(site.exchanges) == 20


async def test_a_connection_that_closes_between_leaving_the_pool_and_the_write_is_replaced(monkeypatch):
    async with Script() as site, client_of(site.url) as client:
        await fetch(client)
        connect = connector.Connector.connect

        async def connect_and_lose_it(self, *arguments, **options):
            monkeypatch.setattr(connector.Connector, "connect", connect)
            connection = await connect(self, *arguments, **options)
            hang_up_on_latest(site)
            return connection

        monkeypatch.setattr(connector.Connector, "connect", connect_and_lose_it)
        assert await fetch(client) == 202
        assert len(site.exchanges) == len(site.writers) == 2


async def test_what_a_server_says_on_an_idle_connection_is_not_taken_for_the_next_answer():
    async with Script() as site, client_of(site.url) as client:
        await fetch(client)
        site.exchanges[0].reply(408)
        await asyncio.sleep(0.05)
        assert await fetch(client) == 202


@pytest.mark.parametrize(("idle_limit", "connections"), [(LONGEST_WAIT, 1), (0.001, 2)])
async def test_a_connection_is_reused_but_not_when_the_server_might_be_closing_it(monkeypatch, idle_limit, connections):
    monkeypatch.setattr(connector, "_MAX_IDLE", idle_limit)
    async with Script() as site, client_of(site.url) as client:
        await fetch(client)
        await asyncio.sleep(0.01)
        await fetch(client)
        assert len(site.writers) == connections


@pytest.mark.parametrize("size", [10, 3 * 2**20])
async def test_an_answer_that_comes_just_before_the_connection_breaks_is_kept(size):
    def answer_and_hang_up(exchange):
        exchange.stream(f'data: "{"x" * size}"\n\n', end=False)
        exchange.writer.close()
        return True

    async with Script(first=answer_and_hang_up) as site, client_of(site.url) as client:
        heard = []
        response = Response(EventParser(heard.append))
        await client.fetch("POST", "/", {}, b"{}", response)
        assert [len(text) for text in heard] == [size] and not response.complete


async def test_a_header_that_http_cannot_carry_is_never_sent():
    async with Script() as site, client_of(site.url) as client:
        assert isinstance(await fetch(client, headers={"mcp-session-id": "a\x01"}), NeverSent)
        assert not site.exchanges


async def test_the_servers_cookies_join_the_configured_one_up_to_a_limit():
    async with Script() as site, client_of(site.url, Cookie='mine="a b"') as client:
        site.first = lambda exchange: (
            not exchange.reply(202, set_cookie=f"c{len(site.exchanges)}=1; Secure; Path=/other")
        )
        for _ in range(60):
            await fetch(client)
        assert site.exchanges[-1].headers["cookie"].split("; ") == ['mine="a b"', *(f"c{n}=1" for n in range(1, 51))]


async def test_a_body_that_turns_malformed_ends_the_request_although_the_connection_stays_open():
    async with Script(first=lambda exchange: not exchange.stream("data: 1\n\n", end=False)) as site:
        response = Response(EventParser(lambda message: site.writers[0].write(b"no chunk\r\n")))
        async with client_of(site.url) as client:
            assert await client.fetch("POST", "/", {}, b"{}", response) is None
        assert response.status == 200 and not response.complete
