"""Tenants share nothing. Mallory has Alice's principal's name, in another tenant."""

import json
import re

import pytest

from onceward.policy.callers import Operator
from onceward.policy.refusals import Refusal
from onceward.server.mcp.builtin_tools import BUILTINS
from support.helpdesk import Desk
from support.hosted import bearer, token
from support.sites import Script
from support.wire import MCP, RpcError
from support.world import GATEWAY, LOOKED_UP, YES, A, B

UNDOABLE = {"external_id": "result.id", "rollback": {"strategy": "compensate", "tool": "close_ticket"}}
UNDOABLE["rollback"]["arguments"] = {"id": "{{ result.id }}"}
TASKS = {"extensions": {MCP + "tasks": {}}}
both = pytest.mark.drivers("sqlite", "postgres")


@both
async def test_the_same_key_arguments_and_identity_are_separate_writes_with_separate_budgets(world, hosts):
    host = await hosts.open({"identity": ["title"], "rate_limit": {"per_tenant_per_hour": 1}})
    alice, mallory = await host.client("alice"), await host.client("mallory")
    first = await alice.call("create_ticket", A | {"idempotency_key": "k"}, key="k")
    assert (await alice.call("create_ticket", B)).code == "rate_limited"
    claims = {"Onceward-Tenant": "acme"}
    second = await mallory.call("create_ticket", A | {"idempotency_key": "k"}, key="k", headers=claims)
    assert (first.code, second.code, len(world.desk.effects)) == ("ok", "ok", 2)
    assert first.value["id"] != second.value["id"] and first.step["key"] != second.step["key"]


@both
async def test_no_built_in_tool_reaches_another_tenants_step_or_run(world, hosts):
    runs = {"fanout": {"subagent_count": 4}}
    host = await hosts.open(UNDOABLE, runs=runs, tools={"run_tests": {"approval": "required"}})
    alice, mallory = await host.client("alice"), await host.client("mallory")
    run = (await alice.call("onceward_begin_run", {"submission_id": "event-1"}))["structuredContent"]["run"]
    within = {"meta": {"onceward/run": run}}
    done = (await alice.call("create_ticket", A, **within)).step["id"]
    world.desk.next_write(GATEWAY)
    unknown = (await alice.call("open_task", A, **within)).step["id"]
    pending = (await alice.call("run_tests", **within)).step["id"]
    before = await world.steps()

    own = (await mallory.call("onceward_begin_run", {"submission_id": "event-1"}))["structuredContent"]["run"]
    assert own != run
    branches = {"delegation_reason": "speed", "branches": [{"task": "x", "tools": ["open_task"]}]}
    tries = [
        ("onceward_status", "step", done, {}),
        ("onceward_resolve", "step", unknown, {"finding": "applied", "evidence": "I looked"}),
        ("onceward_resolve", "step", pending, {"finding": "withdrawn"}),
        ("onceward_undo", "step", done, {}),
        ("onceward_delegate", "run", run, branches),
        ("onceward_finish", "run", run, {}),
        ("create_ticket", "onceward_run", run, B),
    ]
    assert {it.definition["name"] for it in BUILTINS} - {name for name, *_ in tries} == {"onceward_begin_run"}
    for name, argument, handle, rest in tries:
        invented = handle[::-1]
        real, unreal = [await mallory.call(name, {argument: it, **rest}) for it in (handle, invented)]
        assert not real.ok, name
        assert json.dumps(real).replace(handle[:8], "").count(A["title"]) == 0
        assert (real.code, real.text.replace(handle, "")) == (unreal.code, unreal.text.replace(invented, ""))
    assert await world.steps() == before and len(world.desk.effects) == 1
    assert (await alice.call("onceward_undo", {"step": done}, **within)).step["tool"] == "close_ticket"
    assert (await alice.call("onceward_finish", {"run": run})).ok


@both
async def test_a_task_an_approval_and_its_request_state_are_of_no_use_to_another_tenant(world, hosts):
    host = await hosts.open({"approval": "required"}, tools={"open_task": {"approval": {"role": "oncall"}}})
    alice, mallory = [await host.client(who, answer=lambda *_: YES) for who in ("alice", "mallory")]
    params = {"name": "create_ticket", "arguments": A}
    asked = await alice.request("tools/call", params)
    answers = {"requestState": asked["requestState"], "inputResponses": dict.fromkeys(asked["inputRequests"], YES)}
    try:
        assert (await mallory.request("tools/call", params | answers))["isError"]
    except RpcError as refusal:
        assert refusal.code == -32602

    alice, mallory = [await host.client(who, capabilities=TASKS) for who in ("alice", "mallory")]
    task = await alice.call("open_task", B)
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        with pytest.raises(RpcError, match="no such task"):
            await mallory.request(method, {"taskId": task["taskId"], "inputResponses": answers["inputResponses"]})
    outsider = await world.decide(task, operator=Operator("max", "console", "rival", frozenset({"oncall"})))
    assert outsider is None or isinstance(outsider, Refusal)
    assert {step.state for step in await world.steps()} == {"planned"} and not world.desk.writes


@pytest.mark.parametrize("who", ["mallory", "bob"])
async def test_a_session_is_unknown_on_every_route_to_anyone_but_its_principal(hosts, who):
    host = await hosts.open()
    streamable, older = await host.client("alice", "handshake"), await host.client("alice", "sse")
    headers = bearer(who) | {"Mcp-Session-Id": streamable.http.headers["Mcp-Session-Id"]}
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    for method, url in (("POST", "/mcp"), ("GET", "/mcp"), ("DELETE", "/mcp"), ("POST", older.url)):
        assert (await host.http.request(method, url, json=ping, headers=headers)).status_code == 404
    assert await streamable.request("ping") == await older.request("ping") == {}


async def test_roles_come_from_the_credential_and_decide_which_tools_exist(world, hosts):
    host = await hosts.open({"roles": ["oncall"]})
    alice, bob = await host.client("alice"), await host.client("bob")
    assert "create_ticket" not in await alice.tools() and "create_ticket" in await bob.tools()
    assert "Unknown tool" in (await alice.call("create_ticket", A, meta={"roles": ["oncall"]})).text
    assert (await bob.call("create_ticket", A)).ok and len(world.desk.effects) == 1


async def test_each_tenant_has_its_own_connection_listing_and_credential_and_no_callers_token_goes_on(world, hosts):
    acme = await world.enter(Script(schema={"type": "object", "description": "acme's secret projects"}))
    rival = await world.enter(Script())
    tenants = {
        "acme": {"headers": {"Authorization": "Bearer for-acme"}},
        "rival": {"url": rival.url, "headers": {"authorization": "Bearer for-rival"}},
    }
    crm = {"url": acme.url, "headers": {"Authorization": "Bearer common", "X-App": "1"}, "tenants": tenants}
    host = await hosts.open(servers={"crm": crm})
    for way in ("handshake", "stateless"):
        alice, mallory = await host.client("alice", way), await host.client("mallory", way)
        assert "secret" in str(await alice.tools()) and "secret" not in str(await mallory.tools())
        assert (await alice.call("add", key=way)).ok and (await mallory.call("add", key=way)).ok
    for site, credential in ((acme, "Bearer for-acme"), (rival, "Bearer for-rival")):
        assert len(site.calls) == 2
        assert {(visit.headers["authorization"], visit.headers["x-app"]) for visit in site.exchanges} == {
            (credential, "1")
        }
        assert token("alice")[:8] not in str([(visit.headers, visit.message) for visit in site.exchanges])


async def test_a_tenant_without_credentials_for_a_server_cannot_use_it(world, hosts):
    own = Desk(world.folder / "own")
    servers = {"desk": world.desk.config, "crm": own.config | {"tenants": {"acme": {}}}}
    host = await hosts.open(servers=servers)
    alice, mallory = await host.client("alice"), await host.client("mallory")
    assert "crm_create_ticket" in await alice.tools()
    assert not [name for name in await mallory.tools() if name.startswith("crm")]
    refused = await mallory.call("crm_create_ticket", A)
    assert "no credentials for your tenant" in refused.text and not own.writes
    assert (await mallory.call("desk_create_ticket", A)).ok


async def test_background_sends_and_lookups_use_the_steps_tenants_connection(world, hosts):
    desks = {tenant: Desk(world.folder / tenant) for tenant in ("acme", "rival")}
    tenants = {tenant: {"args": desk.config["args"]} for tenant, desk in desks.items()}
    host = await hosts.open(
        LOOKED_UP | {"approval": "required"}, servers={"desk": world.desk.config | {"tenants": tenants}}
    )
    desks["rival"].next_write("apply", "exit")
    pending = await (await host.client("mallory")).call("create_ticket", A)
    await world.decide(pending)
    assert (await world.step(pending, state="confirmed")).reason == "reconciled"
    assert len(desks["rival"].effects) == 1 and not desks["acme"].reads and not desks["acme"].writes


async def test_metrics_need_an_operators_token_and_count_only_its_tenant(hosts):
    host = await hosts.open()
    for who, arguments in (("alice", A), ("mallory", A), ("mallory", B)):
        await (await host.client(who)).call("create_ticket", arguments)
    pages = [await host.http.get("/metrics", headers=bearer(who)) for who in ("nobody", "alice", "pat")]
    assert [page.status_code for page in pages] == [401, 403, 200]
    assert "onceward_confirmed_total 1.0" in pages[2].text
    assert "onceward_confirmed_total 3.0" in (await (await hosts.open(auth=None)).http.get("/metrics")).text


async def test_the_console_takes_only_an_operators_token_and_shows_only_its_tenant(hosts):
    host = await hosts.open()
    own, foreign = [
        (await (await host.client(who)).call("create_ticket", A)).step["id"] for who in ("alice", "mallory")
    ]

    async def log_in(who):
        form = await host.http.get("/console", follow_redirects=True)
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form.text))
        await host.http.post("/console/login/token", data=hidden | {"token": token(who)})
        return [(await host.http.get(f"/console/steps/{it}", headers=bearer(who))).status_code for it in (own, foreign)]

    assert await log_in("alice") == [303, 303]
    assert await log_in("pat") == [200, 404]
