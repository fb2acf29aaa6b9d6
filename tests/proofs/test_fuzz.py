"""Damaged input for each of our parsers. A parser may refuse it with the error that it declares, and nothing else.

FUZZ_ROUNDS=100 pytest tests/proofs/test_fuzz.py     # a hundred times as long
"""

import asyncio
import contextlib
import json
import os
import re
from pathlib import Path
from random import Random

import httpx2
import pytest

from onceward.capabilities import presets
from onceward.capabilities.transports.http import statuses
from onceward.capabilities.transports.http.client import HttpClient
from onceward.capabilities.transports.http.response import Response
from onceward.capabilities.transports.http.sse import EventParser
from onceward.common.values import InputError, dump
from onceward.onboarding import client_files, convert
from onceward.policy import expressions, lookups, outcomes
from onceward.policy.config import layering, stored, yaml_loader
from onceward.policy.config.root import Config
from onceward.policy.intent import Intent
from onceward.policy.replies import Answered
from onceward.protocol import jsonrpc
from onceward.store.postgres.connection import Address
from support.sites import Script
from support.wire import RpcError
from support.world import LOOKED_UP

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
DOCS = Path(__file__).parents[2] / "docs"
SPLINTERS = [
    *(bytes([byte]) for byte in b"{}[]()\"'\\:,-?*&!|>#%@ \t\r\n\0\xff"),
    *b"{{ }} ${ ${X:- <<: &a *a !!set !!int !!binary .nan .inf 1e999 -0 0x null \\ud800 \\u0000 \xef\xbb\xbf".split(),
    b"9" * 5000,
]
ODD = [None, True, 0, -1, 1.5, 1e308, 10**400, "", " ", "\0", "\ud800", "x" * 300, "{{", [], {}, [[]], [None], {"": {}}]


def damaged(samples, count):
    """Pieces of the samples' bytes are cut, doubled or replaced."""
    random = Random(0)
    for _ in range(count * ROUNDS):
        data = bytearray(random.choice(samples))
        for _ in range(random.randint(1, 3)):
            start = random.randrange(len(data) + 1)
            piece = slice(start, start + random.choice([0, 1, 1, 4, 30]))
            data[piece] = random.choice([b"", data[piece] * 2, *random.sample(SPLINTERS, 3)])
        yield bytes(data)


def misshapen(samples, count):
    """One or two of a sample's values are taken out, or swapped for others of any type."""
    random = Random(0)

    def changed(value):
        if not (isinstance(value, dict | list) and value) or random.random() < 0.12:
            return random.choice(ODD)
        value, place = value.copy(), random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[place] = changed(value[place])
        if random.random() < 0.08:
            del value[place]
        return value

    for _ in range(count * ROUNDS):
        value = changed(random.choice(samples))
        yield changed(value) if random.random() < 0.3 else value


@contextlib.contextmanager
def refusing(given, *errors):
    try:
        yield
    except errors as error:
        assert str(error)
    except Exception as error:
        error.add_note(f"given {given!a:.3000}")
        raise


def configurations():
    texts = [
        text
        for page in sorted(DOCS.rglob("*.md"))
        for text in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text(encoding="utf-8"))
    ]
    assert len(texts) > 10
    return texts


def load(text):
    """What loads must also make terms that the ledger can keep and read back."""
    with refusing(text, InputError):
        config = yaml_loader.parse(text, Config, "onceward.yaml", {})
        for entry in config.tools.items():
            text = layering.resolve(config, "", [layering.Layer(*entry)]).text
            assert not stored.read_contract(text).unreadable
        return config


def test_damaged_configuration_loads_or_is_refused():
    loaded = [load(text) for text in damaged([text.encode() for text in configurations()], 400)]
    assert any(loaded) and not all(loaded)


def test_configuration_with_values_of_the_wrong_kind_loads_or_is_refused():
    whole = [it.model_dump(mode="json", by_alias=True, exclude_unset=True) for it in map(load, configurations()) if it]
    loaded = [load(json.dumps(value)) for value in misshapen(whole, 400)]
    assert any(loaded) and not all(loaded)


def test_a_damaged_client_file_is_read_or_refused(tmp_path):
    command = {"command": "uvx", "args": ["desk", "--token=${input:t}"], "env": {"A": "${env:B}"}, "cwd": "."}
    servers = {"desk": command, "crm": {"type": "http", "url": "https://crm.example/mcp", "headers": {"A": "b"}}}
    files = [{"mcpServers": servers}, {"servers": servers, "inputs": [{"id": "t", "password": True}]}]
    toml = b'[mcp_servers.desk]\ncommand = "uvx"\nargs = ["desk"]\nenv = { A = "b" }\n'
    for name, texts in (
        ("mcp.json", damaged([json.dumps(file).encode() for file in files], 200)),
        ("mcp.json", (json.dumps(value).encode() for value in misshapen(files, 400))),
        ("config.toml", damaged([toml], 200)),
    ):
        for text in texts:
            (tmp_path / name).write_bytes(text)
            with refusing(text, InputError):
                convert.convert(client_files.read(tmp_path / name), [])


def test_a_damaged_expression_gives_json_or_is_refused():
    sources = [
        b"args.a > 1 && args.s.startsWith('x') ? args.l[0] : args.?b.orValue(null)",
        rb'args.l.filter(x, x > 1).map(x, {"id": x, "s": findAll(args.s, r"(\w)(y)")})',
        b"cel.bind(v, json('[1]'), replaceEach(squash(args.s), [['x', digest(args.s)]]).split(args.s) + v)",
        b"{{ args.s }}-{{ args.l.exists(x, args.s.contains(string(x))) }}",
    ]
    scope = {"args": {"a": 2, "s": "xy\0", "l": [1, 2]}}
    for data in damaged(sources, 1000):
        source = data.decode(errors="replace")
        with refusing(source, expressions.ExpressionError):
            json.dumps(expressions.render(source, scope))
            json.dumps(expressions.evaluate(expressions.check(source, frozenset(scope)), scope))


def test_a_damaged_message_is_read_the_same_in_pieces_and_can_be_passed_on():
    samples = [
        b'{"jsonrpc":"2.0","id":"a\\u00e9","method":"tools/call","params":{"name":"x","arguments":{"a":[1.5,null]}}}',
        b'{"result":{"content":[{"type":"text","text":"x"}],"isError":true},"jsonrpc":"2.0","id":12}',
    ]
    for index, data in enumerate(damaged(samples, 3000)):
        with refusing(data):
            whole, collector = jsonrpc.parse(data, strict=True), jsonrpc.Collector(strict=True)
            collector.add(data[: index % 90])
            collector.add(data[index % 90 :])
            assert collector.finish() == whole
            assert isinstance(whole, jsonrpc.Unreadable) or json.loads(dump(whole)) == whole
            jsonrpc.parse(data)


async def test_a_damaged_http_response_ends_and_proves_no_more_than_its_status():
    event = b'id: 1\r\nretry: 5\nevent: message\ndata: {"jsonrpc":"2.0",\ndata: "id":1,"result":{}}\n\n'
    samples = [
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
        % (len(event), event),
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + event,
        b'HTTP/1.1 429 No\r\nRetry-After: Wed, 21 Oct 2099 07:28:00 GMT\r\nContent-Length: 12\r\n\r\n{"error":{}}',
        b'HTTP/1.1 502 No\r\nRetry-After: 1.5\r\nSet-Cookie: a=b\r\n\r\n{"error":{"code":1,"message":"x"}}',
    ]
    async with Script() as site, contextlib.aclosing(HttpClient(httpx2.URL(site.url), {})) as client:
        for data in damaged(samples, 1000):
            site.first = lambda sent, data=data: (sent.writer.write(data), sent.writer.close())
            site.exchanges.clear()
            with refusing(data):
                response = Response(EventParser(lambda message: None))
                unsent = await client.fetch("POST", "/", {}, b"{}", response)
                assert (unsent, len(site.exchanges)) == (None, 1)
                outcome = statuses.classify(response, response.body.finish(), 1, "tools/call")
                assert isinstance(outcome, statuses.Silent) or response.status // 100 == 4


def test_a_damaged_store_url_is_refused_without_its_password():
    for data in damaged([b"postgresql://user:sesame@db.example:5432/ledger?sslmode=require"], 1000):
        data = b"postgresql://" + data[13:]
        if data.count(b"sesame") == 1 and b"@" in data.partition(b":sesame")[2]:
            with refusing(data, InputError):
                assert "sesame" not in Address(data.decode(errors="surrogateescape")).name


def test_a_reply_of_any_shape_gets_a_verdict_from_every_presets_rules_and_lookups():
    written = [it for name in presets.KNOWN.values() for it in presets.load(name).tools.values()]
    contracts = [layering.resolve(Config(), "", [layering.Layer("tool", it)]) for it in written]
    row = {"id": 1, "number": 2, "title": "t", "body": "k", "name": "n"}
    result = {"content": [{"type": "text", "text": "429"}], "structuredContent": {"result": [row], "issues": [row]}}
    samples = [{"result": result}, {"result": result | {"isError": True}}, {"error": {"code": -32601, "message": "x"}}]
    call, random = {"args": row, "key": "k", "tenant": "t", "principal": "p"}, Random(0)
    for body in misshapen(samples, 2000):
        if not (isinstance(body, dict) and body and all(type(part) is dict for part in body.values())) or "" in body:
            continue
        reply, contract = Answered(**body), random.choice(contracts)
        with refusing(body, expressions.ExpressionError):
            for lookup in contract.reconcile.lookups:
                lookups.add_page(reading := lookups.Reading(lookup.tool), lookup, reply, call, 1, None)
                lookups.judge(lookup, reading, call, Intent(arguments=row), None)
        with refusing(body):
            assert outcomes.classify(reply, contract, outcomes.Sent("tool", call)).detail != "\0"


@pytest.mark.drivers("sqlite", "postgres")
@pytest.mark.parametrize("stateless", [False, True])
async def test_a_request_of_any_shape_is_answered_and_breaks_nothing(world, stateless):
    contract = LOOKED_UP | {
        "identity": ["title"],
        "resource": "args.customer",
        "cost": "args.amount",
        "validate": False,
    }
    client = await world.serve(contract, stateless=stateless, runs={"fanout": {"max_depth": 2}})
    run = (await client.call("onceward_begin_run")).value["run"]
    meta = {"onceward/idempotency-key": "k", "onceward/run": run, "progressToken": 1, "traceparent": "00-0-0-0"}
    branch = {"task": "t", "context": "c", "tools": ["a*"], "resources": ["r"], "token_budget": 1}
    calls = {
        "create_ticket": {"title": "t", "customer": "c", "amount": 1, "idempotency_key": "k"},
        "onceward_status": {"step": "s", "wait": 0},
        "onceward_resolve": {"step": "s", "finding": "applied", "evidence": "e"},
        "onceward_undo": {"step": "s"},
        "onceward_begin_run": {"submission_id": "s", "agent_instance_id": "a"},
        "onceward_delegate": {"run": run, "delegation_reason": "r", "branches": [branch], "merge_tokens": 1},
        "onceward_finish": {"run": "r", "tokens_used": 1, "result": "r"},
    }
    samples = [{"name": name, "arguments": arguments} for name, arguments in calls.items()]
    samples += [samples[0] | {"_meta": meta}, samples[0] | {"arguments": {"title": "u", "onceward_run": run}}] * 2
    samples += [samples[0] | {"requestState": "s", "inputResponses": {"approval": {"action": "accept"}}}]

    async def send(params):
        if isinstance(params, dict) and isinstance(params.get("_meta", {}), dict):
            try:
                await client.request("tools/call", params)
            except RpcError as error:
                assert error.code != jsonrpc.INTERNAL_ERROR, ascii(params)

    for params in misshapen(samples, 300):
        await asyncio.wait_for(send(params), 60)
    assert "Traceback" not in client.program.log
    assert world.desk.effects


def test_a_configuration_takes_an_escaped_emoji_and_refuses_half_of_one():
    assert "🔥" in load(json.dumps({"tools": {"🔥": {}}})).tools
    assert load(r'tools: {a: {resource: "\ud800"}}') is None
