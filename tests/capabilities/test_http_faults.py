"""The HTTP transport against servers that misbehave to order. What matters is how often each was sent the write."""

import asyncio
import datetime
import json

import pytest

from onceward.capabilities.transports.http import connector
from onceward.policy.replies import Answered, NeverSent, Rejected, Silent
from support.sites import DONE, Script, call, reached
from support.wire import WINDOWS, until
from support.world import A

eras = pytest.mark.parametrize("era", ["handshake", "stateless"])


def error(code, message, request_id=None):
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def cut_short(exchange):
    exchange.head(content_type="application/json", content_length=1000)
    exchange.writer.write(json.dumps(exchange.response(DONE)).encode()[:30])
    exchange.writer.close()


FAULTS = {
    "hangs up": (lambda exchange: exchange.writer.close(), Silent),
    "resets": (lambda exchange: exchange.writer.transport.abort(), Silent),
    "cuts the body short": (cut_short, Silent),
    "is not HTTP": (lambda exchange: exchange.writer.write(b"SSH-2.0\r\n\r\n"), Silent),
    "never ends its headers": (
        lambda exchange: exchange.writer.write(b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 200_000),
        Silent,
    ),
    "sends an endless header": (
        lambda exchange: exchange.writer.write(b"HTTP/1.1 200 OK\r\na: " + b"b" * 2**18),
        Silent,
    ),
    "ends the stream early": (lambda exchange: exchange.stream(": hello\n\n"), Silent),
    "sends a page": (lambda exchange: exchange.reply(200, b"<html>"), Silent),
    "only accepts": (lambda exchange: exchange.reply(202), Silent),
    "redirects": (lambda exchange: exchange.reply(307, location="/other"), Silent),
    "502": (lambda exchange: exchange.reply(502, b"Bad Gateway"), Silent),
    "503 with a code that would mean not run": (lambda exchange: exchange.reply(503, error(-32600, "no")), Silent),
    "401": (lambda exchange: exchange.reply(401, www_authenticate="Bearer"), Rejected),
    "403": (lambda exchange: exchange.reply(403), Rejected),
    "413": (lambda exchange: exchange.reply(413), Rejected),
    "header mismatch": (
        lambda exchange: exchange.reply(400, error(-32020, "mismatch", exchange.message["id"])),
        Answered,
    ),
    "unknown method": (
        lambda exchange: exchange.reply(404, error(-32601, "no such method", exchange.message["id"])),
        Answered,
    ),
}


@eras
async def test_whatever_a_server_does_with_a_write_it_is_sent_once_and_never_called_unsent(era):
    async with Script() as site, reached(site.url, era=era) as server:
        for count, (name, (site.on_call, expected)) in enumerate(FAULTS.items(), 1):
            reply = await call(server)
            assert (type(reply), len(site.calls)) == (expected, count), name
            assert expected is not Answered or reply.is_error
        site.on_call = lambda exchange: (exchange.head(100), exchange.answer(DONE))
        assert (await call(server)).text == "done"


@pytest.mark.parametrize(
    ("response", "effect"),
    [
        ((400, error(-32600, "Bad Request: Missing session ID")), "none"),
        ((406, error(-32600, "Not Acceptable: Client must accept application/json")), "none"),
        ((404, error(-32601, "Method not found")), "none"),
        # The Python SDK gives this status to the code whoever raised it.
        ((404, error(-32601, "Failed to attach the file")), "unknown"),
        # With no JSON-RPC error, the status comes from the web server or a gateway, and not from the tool.
        ((400,), "none"),
        ((413,), "none"),
        ((499,), "unknown"),
    ],
)
async def test_a_4xx_shows_that_a_write_did_not_run_only_if_it_refuses_the_request_itself(world, response, effect):
    site = await world.enter(Script(on_call=lambda exchange: exchange.reply(*response)))
    agent = await world.open(servers={"site": {"url": site.url, "era": "stateless"}})
    assert [(await agent.call("add")).step["effect"] for _ in range(2)] == [effect] * 2
    assert len(site.calls) == (2 if effect == "none" else 1)


async def test_a_bare_status_counts_even_where_a_contracts_rules_judge_the_tools_errors(world):
    site = await world.enter(Script())
    rules = [{"when": "is_error", "outcome": "side_effect_unknown"}]
    agent = await world.open(servers={"site": {"url": site.url}}, tools={"add": {"outcomes": rules}})
    for status, outcome in ((400, "validation_failure"), (402, "permission_denied"), (408, "side_effect_unknown")):
        site.on_call = lambda exchange, status=status: exchange.reply(status)
        answer = await agent.call("add", {"n": status}, key=str(status))
        assert answer.step["outcome"] == outcome and str(status) in answer.text


async def test_a_refusal_keeps_its_status_and_retry_after_in_either_form():
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    async with Script() as site, reached(site.url) as server:
        for given, expected in (("7", 7), (f"{soon:%a, %d %b %Y %H:%M:%S} GMT", 3600), ("soon", None), ("-1", None)):
            site.on_call = lambda exchange, given=given: exchange.reply(429, retry_after=given)
            reply = await call(server)
            assert (reply.status, reply.retry_after) == (429, expected and pytest.approx(expected, rel=0.05))


async def test_the_last_check_comes_after_connecting_and_a_cancelled_wait_sends_nothing(monkeypatch):
    async with Script() as site, reached(site.url, era="handshake") as server:
        connect, stalled, go, in_time = connector.Connector.connect, [], asyncio.Event(), [True]

        async def slowly(self, *arguments, **options):
            stalled.append(self)
            await go.wait()
            return await connect(self, *arguments, **options)

        await until(lambda: any(exchange.method == "GET" for exchange in site.exchanges))
        monkeypatch.setattr(connector.Connector, "connect", slowly)
        late, left = [asyncio.create_task(call(server, may_send=check)) for check in (lambda: in_time[0], None)]
        await until(lambda: len(stalled) == 2)
        left.cancel()
        in_time[0] = False
        go.set()
        assert isinstance(await late, NeverSent)
        assert (await call(server)).text == "done"
        assert len(site.calls) == 1 and "cancelled" not in str([exchange.message for exchange in site.exchanges])


@eras
async def test_a_server_that_cannot_be_reached_was_never_sent_anything_and_counts_as_down(era):
    site = await Script().__aenter__()
    async with reached(site.url + "?key=secret", era=era) as server:
        await site.__aexit__()
        await asyncio.sleep(0)
        reply = await call(server)
        assert isinstance(reply, NeverSent) and "refused" in reply.reason and "secret" not in reply.reason
        await until(lambda: server.problem)


@pytest.mark.parametrize("refusal", [(404,), (400, error(-32000, "Bad Request: No valid session ID provided"))])
async def test_every_write_that_meets_an_expired_session_runs_once_in_the_next(world, refusal):
    site = await world.enter(Script())
    agent = await world.open(servers={"site": {"url": site.url, "era": "handshake"}})
    site.first = lambda exchange: exchange.headers.get("mcp-session-id") == "1" and not exchange.reply(*refusal)
    answers = await asyncio.gather(*[agent.call("add", {"n": n}, key=str(n)) for n in range(20)])
    assert {answer.code for answer in answers} == {"ok"}
    assert sorted(exchange.message["params"]["arguments"]["n"] for exchange in site.calls) == list(range(20))


async def test_a_broken_stream_is_resumed_and_a_session_that_ends_meanwhile_leaves_a_doubt():
    def rest(exchange):
        if exchange.headers.get("last-event-id") == "a":
            exchange.stream(f"id: b\ndata: {json.dumps(site.calls[0].response(DONE))}\n\n")
        else:
            exchange.reply(404)

    async with Script(on_get=rest) as site, reached(site.url, era="handshake") as server:
        site.on_call = lambda exchange: (
            exchange.stream("id: a\nretry: 1\ndata:\n\nid: half\ndata: {", end=False),
            exchange.writer.close(),
        )
        assert (await call(server)).text == "done"
        site.on_call = lambda exchange: exchange.stream("id: c\nretry: 1\ndata:\n\n")
        assert isinstance(await call(server), Silent)
        assert len(site.calls) == 2


async def test_the_servers_own_stream_is_opened_again_and_the_session_is_ended_on_leaving():
    note = {"jsonrpc": "2.0", "method": "notifications/prompts/list_changed"}
    async with Script(
        on_get=lambda exchange: exchange.stream(f"id: 5\nretry: 1\ndata: {json.dumps(note)}\n\n")
    ) as site:
        async with reached(site.url, era="handshake") as server:
            heard = []
            server.listeners.append(lambda _, method, params: heard.append(method))
            await until(lambda: heard.count(note["method"]) >= 2)
        assert [exchange.headers.get("last-event-id") for exchange in site.exchanges if exchange.method == "GET"][
            :2
        ] == [None, "5"]
        assert ("DELETE", "1") in [
            (exchange.method, exchange.headers.get("mcp-session-id")) for exchange in site.exchanges
        ]


async def test_stateless_headers_repeat_what_is_sent_and_text_stays_text():
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    site = Script(schema=schema, on_call=lambda exchange: exchange.answer(DONE, set_cookie="lb=7; Path=/"))
    async with (
        site,
        reached(site.url.replace("//", "//me:p%40ss@"), era="stateless", headers={"X-Key": "k\n"}) as server,
    ):
        await call(server, region="eu")
        await call(server, region="eu\r\nInjected: 1")
        assert isinstance(await call(server, region="\ud800"), NeverSent)
    first, second = (exchange.headers for exchange in site.calls)
    assert (first["mcp-method"], first["mcp-name"], first["mcp-param-region"]) == ("tools/call", "add", "eu")
    assert (first["x-key"], first["authorization"], second["cookie"]) == ("k", "Basic bWU6cEBzcw==", "lb=7")
    assert second["mcp-param-region"].startswith("=?base64?") and "injected" not in second


@pytest.mark.parametrize("way", ["redirect", "endpoint"])
async def test_credentials_do_not_follow_a_server_to_another_origin(way):
    async with Script() as site, Script() as other:
        if way == "redirect":
            site.first = lambda exchange: not exchange.reply(307, location=other.url)
        else:
            site.first = lambda exchange: exchange.method == "POST" and not exchange.reply(405)
            site.on_get = lambda exchange: exchange.stream(f"event: endpoint\ndata: {other.url}\n\n", end=False)
        async with reached(site.url, up=False, headers={"X-Key": "k"}) as server:
            await until(lambda: server.failure)
        assert not other.exchanges


async def test_a_thousand_calls_are_in_flight_at_once_and_each_gets_its_own_answer():
    if not WINDOWS:
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    async with Script(on_call=lambda exchange: None) as site, reached(site.url) as server:
        replies = asyncio.gather(*[call(server, n=n) for n in range(1000)])
        await until(lambda: len(site.calls) == 1000)
        for exchange in site.calls:
            exchange.answer(exchange.message["params"]["arguments"])
        assert [reply.result["n"] for reply in await replies] == list(range(1000))


async def test_a_429_is_retried_after_its_wait_and_a_502_is_not(world):
    site = await world.enter(Script())
    agent = await world.open(servers={"site": {"url": site.url}})
    site.on_call = lambda exchange: (
        exchange.reply(429, retry_after=0.1) if len(site.calls) == 1 else exchange.reply(502)
    )
    answer = await agent.call("add", A)
    assert (answer.code, (await agent.call("add", A)).code, len(site.calls)) == ("outcome_unknown",) * 2 + (2,)
