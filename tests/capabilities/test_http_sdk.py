"""The HTTP transport against the SDK's own servers."""

import asyncio
from types import SimpleNamespace

import pytest

from onceward.policy.callers import Caller
from onceward.policy.replies import NeverSent
from support.sites import call, hosted, listener, reached, sdk_server
from support.wire import LONGEST_WAIT, until

KINDS = {
    "handshake": (lambda server: server.streamable_http_app(), "/mcp", "handshake"),
    "json": (lambda server: server.streamable_http_app(json_response=True), "/mcp", "handshake"),
    "no sessions": (lambda server: server.streamable_http_app(stateless_http=True), "/mcp", "handshake"),
    "stateless": (lambda server: server.streamable_http_app(), "/mcp", "stateless"),
    "sse": (lambda server: server.sse_app(), "/sse", "auto"),
    "redirected": (lambda server: server.streamable_http_app(), "/mcp/", "auto"),
}


@pytest.mark.parametrize("kind", KINDS)
async def test_calls_side_by_side_each_take_effect_once_and_large_results_pass(kind):
    (app, path, era), effects = KINDS[kind], []
    async with hosted(app(sdk_server(effects))) as origin, reached(origin + path, era=era) as server:
        texts = [f"nöte {number}" for number in range(32)]
        replies = await asyncio.gather(*[call(server, text=text) for text in texts])
        assert [reply.text for reply in replies] == texts
        assert sorted(effects) == sorted(texts)
        assert len((await call(server, text="", size=3 << 20)).text) == 3 << 20


@pytest.mark.parametrize("kind", ["handshake", "stateless", "sse"])
async def test_progress_arrives_and_a_cancellation_reaches_the_tool(kind):
    (app, path, era), effects, told = KINDS[kind], [], []
    peer = SimpleNamespace(
        caller=Caller("acme", "alice"),
        capabilities={},
        stateless=False,
        wants_progress=True,
        notify=lambda method, params: told.append(params),
    )
    async with hosted(app(sdk_server(effects))) as origin, reached(origin + path, era=era) as server:
        running = asyncio.create_task(call(server, "slow", peer=peer))
        await until(lambda: told)
        running.cancel()
        await until(lambda: effects == ["cancelled"])
        assert told[0]["progress"] == 1
        assert (await call(server, text="next")).text == "next"


async def test_a_restarted_server_gets_a_new_session_and_no_write_twice():
    effects, first = [], listener()
    port = first.getsockname()[1]
    async with reached(f"http://127.0.0.1:{port}/mcp", up=False, era="handshake") as server:
        async with hosted(sdk_server(effects).streamable_http_app(), first):
            assert await server.ready(LONGEST_WAIT)
        assert isinstance(await call(server, text="down"), NeverSent)
        async with hosted(sdk_server(effects).streamable_http_app(), listener(port)):
            async with asyncio.timeout(LONGEST_WAIT):
                while isinstance(reply := await call(server, text="back"), NeverSent):
                    await asyncio.sleep(0.05)
            assert (reply.text, effects) == ("back", ["back"])
