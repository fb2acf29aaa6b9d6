"""Whether a client heard its answer: slow answers, cancellations after a timeout, and Stop."""

import asyncio
import contextlib
import json

import pytest

from onceward.runtime import waiters
from onceward.runtime.write import wait
from onceward.server.http import streams
from support.kinds import ACT, CREATE, READ, SET, TOOLS, changed, codes, keyed, waiting_callers
from support.wire import TIMED_OUT, HttpClient, SseClient, until


@contextlib.asynccontextmanager
async def listening(world):
    """A proxy in this process, on HTTP."""
    world.desk.offer(*TOOLS)
    proxy = (await world.open()).proxy
    urls = asyncio.Queue()
    serving = asyncio.create_task(proxy.serve_http("127.0.0.1", 0, urls.put_nowait))
    yield await urls.get()
    proxy.stop()
    await serving


@pytest.fixture
async def url(world):
    async with listening(world) as url:
        yield url


@pytest.fixture
def slowly(monkeypatch):
    """Make a call whose answer counts as slow, however soon it comes."""

    async def call(client, name, arguments):
        with monkeypatch.context() as patch:
            patch.setattr(waiters, "SLOW_ANSWER", 0)
            return await client.call(name, arguments)

    return call


async def cancel(world, client, call, cancellation):
    """Cancel a call that has taken effect and has not been answered. Its reply comes when `gate` is opened."""
    effects = len(world.desk.effects)
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    client.cancellation = cancellation
    task = client.spawn(client.call(*call))
    await world.effects(effects + 1)
    # The notification goes first, since cancelling the task also closes its HTTP response.
    await client.notify("notifications/cancelled", {"requestId": max(client._waiting)} | cancellation)
    await world.step(waiters="")
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (READ, ["ok"]),
        (SET, ["possible_duplicate", "ok"]),
        (ACT, ["possible_duplicate", "ok"]),
        (CREATE, ["replayed", "replayed"]),
    ],
    ids=["read", "set", "act", "create"],
)
async def test_a_slow_answer_may_have_been_missed_which_costs_a_question_and_no_stale_success(
    world, url, slowly, call, expected
):
    async with HttpClient(url) as client:
        await slowly(client, *call)
        assert await codes(client, *[call] * len(expected)) == expected
    assert len(world.desk.effects) == 1 + expected.count("ok")


async def test_a_create_that_has_been_awaited_for_long_is_not_doubled_by_a_rewording(world, url, monkeypatch):
    monkeypatch.setattr(wait, "SLOW_ANSWER", 0)
    async with HttpClient(url) as client:
        world.desk.next_write("apply", ("wait", "gate"), "reply")
        first = client.spawn(client.call(*CREATE))
        await world.step(answer_may_be_lost=1)
        reworded = changed(CREATE, body="The parcel is leaving our depot today")
        assert await codes(client, reworded) == ["possible_duplicate"]
        world.desk.open("gate")
        assert (await first).code == "ok"
    assert len(world.desk.effects) == 1


async def test_a_slow_create_is_not_doubled_by_a_rewording_or_by_slow_retries_under_new_keys(world, url, slowly):
    async with HttpClient(url) as client:
        answers = [await slowly(client, *keyed(CREATE, key)) for key in "abc"]
        assert [answer.code for answer in answers] == ["ok", "replayed", "replayed"]
        reworded = changed(CREATE, body="The parcel is leaving our depot today")
        assert await codes(client, reworded) == ["possible_duplicate"]
    assert len(world.desk.effects) == 1


async def test_a_slow_error_on_an_act_passes_through_all_the_same(world, url, slowly):
    async with HttpClient(url) as client:
        world.desk.next_write(("error", "2 tests failed"))
        await slowly(client, *ACT)
        assert await codes(client, ACT) == ["ok"]


@pytest.mark.parametrize(
    "options", [{"stateless": True}, {"info": {"name": "claude-code", "version": "2"}}], ids=["protocol", "name"]
)
async def test_a_client_that_is_known_to_cancel_has_heard_a_slow_answer(url, slowly, options):
    async with HttpClient(url, **options) as client:
        assert [(await slowly(client, *ACT)).code for _ in range(2)] == ["ok", "ok"]


@pytest.mark.drivers("sqlite", "postgres")
@pytest.mark.parametrize(("name", "in_a_later_session"), [("homemade", "ok"), ("mcp", "possible_duplicate")])
async def test_the_ledger_learns_that_a_client_cancels_unless_many_clients_share_its_name(
    world, url, slowly, name, in_a_later_session
):
    info = {"name": name, "version": "1"}
    async with HttpClient(url, info=info) as client:
        await cancel(world, client, SET, TIMED_OUT)
        assert [(await slowly(client, *ACT)).code for _ in range(2)] == ["ok", "ok"]
    async with HttpClient(url, info=info) as client:
        assert [(await slowly(client, *ACT)).code for _ in range(2)] == ["ok", in_a_later_session]


async def test_it_learns_that_from_a_read_too_but_not_from_stop(world, url, slowly):
    async with SseClient(url) as client:
        await cancel(world, client, SET, {"reason": "The user pressed Stop"})
        assert [(await slowly(client, *ACT)).code for _ in range(2)] == ["ok", "possible_duplicate"]

        client.cancellation = TIMED_OUT
        world.desk.next_read(("wait", "never"))
        read = client.spawn(client.call("find_tickets"))
        await until(lambda: world.desk.reads)
        read.cancel()
        await until(lambda: len(world.desk.cancelled) == 2)
        assert [(await slowly(client, *ACT)).code for _ in range(2)] == ["ok", "ok"]


@pytest.fixture(params=["stdio", "stateless stdio", "http", "sse"])
async def client(request, world):
    if "stdio" in request.param:
        world.desk.offer(*TOOLS)
        yield await world.serve(stateless="stateless" in request.param)
        return
    async with listening(world) as url, (SseClient if request.param == "sse" else HttpClient)(url) as connected:
        yield connected


async def test_after_a_timeout_the_write_finishes_and_the_retry_collects_its_result(world, client):
    await cancel(world, client, ACT, TIMED_OUT)
    world.desk.open("gate")
    retry = await client.call(*ACT)
    assert (retry.code, [retry.value]) == ("replayed", world.desk.effects)
    assert world.desk.cancelled == []


@pytest.mark.parametrize("cancellation", [{}, {"reason": "AbortError: This operation was aborted"}], ids=str)
async def test_stop_reaches_the_server_and_leaves_a_doubt(world, client, cancellation):
    await cancel(world, client, CREATE, cancellation)
    await until(lambda: world.desk.cancelled)
    await world.step(state="needs_reconciliation")
    assert await codes(client, CREATE) == ["outcome_unknown"]
    assert len(world.desk.writes) == 1


async def test_closing_the_response_gives_no_reason_so_the_write_finishes(world, url):
    async with HttpClient(url, stateless=True) as client:
        world.desk.next_write("apply", ("wait", "gate"), "reply")
        await world.give_up(client.call(*ACT))
        world.desk.open("gate")
        assert await codes(client, ACT) == ["replayed"]
    assert world.desk.cancelled == []


async def test_stop_spares_a_write_that_another_call_is_waiting_for(world, url):
    async with SseClient(url) as client:
        world.desk.next_write("apply", ("wait", "gate"), "reply")
        stopped = client.spawn(client.call(*CREATE))
        await world.effects(1)
        waiting = client.spawn(client.call(*CREATE))
        await waiting_callers(world, 2)
        stopped.cancel()
        await waiting_callers(world, 1)
        world.desk.open("gate")
        assert (await waiting).code == "replayed"
    assert world.desk.cancelled == []


async def test_on_cancel_finish_lets_a_stopped_write_finish(world):
    world.desk.offer(*TOOLS)
    client = await world.serve(tools={"send_mail": {"on_cancel": "finish"}})
    await cancel(world, client, CREATE, {})
    world.desk.open("gate")
    await world.step(state="confirmed")
    assert world.desk.cancelled == []


@pytest.mark.parametrize("size", [10, 150_000, 1_000_000])
async def test_a_caller_who_hangs_up_has_not_heard_its_answer_however_large_its_request(world, url, size, monkeypatch):
    # A ping would find the connection closed, but most answers come before the first one.
    monkeypatch.setattr(streams, "_PING_INTERVAL_SECONDS", 3600)
    name, arguments = changed(ACT, padding="x" * size)
    params = {"name": name, "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": "lost", "method": "tools/call", "params": params}).encode()
    world.desk.next_write("apply", ("wait", "gate"), "reply")
    async with HttpClient(url) as client:
        # The body comes once the proxy is waiting for it, as the end of any large body does.
        request = client.http.build_request("POST", url, content=body, headers={"Expect": "100-continue"})
        head = [f"POST {request.url.path} HTTP/1.1", *map(": ".join, request.headers.items()), "", ""]
        reader, writer = await asyncio.open_connection(request.url.host, request.url.port)
        writer.write("\r\n".join(head).encode())
        await reader.readuntil(b"100 Continue\r\n\r\n")
        writer.write(body)
        await world.effects(1)
        writer.close()
        await world.step(waiters="")
        world.desk.open("gate")
        await world.step(state="confirmed")
        assert await codes(client, (name, arguments)) == ["replayed"]
    assert len(world.desk.effects) == 1
