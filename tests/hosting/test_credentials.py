"""Tokens from the configuration, from the ledger and from an issuer of JWTs."""

import asyncio
import base64
import json
import time
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from starlette.responses import JSONResponse

from onceward.common.values import InputError
from onceward.policy.callers import Operator
from onceward.policy.config import yaml_loader
from onceward.policy.config.root import Config
from onceward.server.auth import jwt_verifier
from support import sites
from support.hosted import auth, bearer, token
from support.wire import until
from support.world import A

AUDIENCE = "https://tools.example/mcp"
KEYS = {"old": rsa.generate_private_key(65537, 2048), "new": ec.generate_private_key(ec.SECP256R1())}
ALGORITHMS = {"old": "RS256", "new": "ES256"}


class Issuer:
    def __init__(self):
        self.published, self.fetches, self.down = ["old"], 0, False

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        body = {"issuer": self.url, "jwks_uri": f"{self.url}/keys", "authorization_endpoint": f"{self.url}/login"}
        if scope["path"] == "/keys":
            self.fetches += 1
            body = {"keys": [self._public(name) for name in self.published]}
        await JSONResponse(body, 500 if self.down else 200)(scope, receive, send)

    def _public(self, name):
        return jwt.get_algorithm_by_name(ALGORITHMS[name]).to_jwk(KEYS[name].public_key(), as_dict=True) | {"kid": name}

    def claims(self, **changes):
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "jo", "exp": time.time() + 600, "org": "acme"}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def sign(self, key="old", kid=None, **changes):
        return jwt.encode(self.claims(**changes), KEYS[key], ALGORITHMS[key], {"kid": kid or key})

    def auth(self, **more):
        claims = {"tenant_claim": "org", "roles_claim": "access.roles"}
        return {"jwt": {"issuer": self.url, "audience": AUDIENCE, **claims, **more}}


@pytest.fixture
async def issuer(world):
    made = Issuer()
    made.url = await world.enter(sites.hosted(made))
    return made


async def test_every_mcp_route_needs_a_token_and_the_probes_need_none(hosts):
    host = await hosts.open()
    for method, path in [*[(it, "/mcp") for it in ("POST", "GET", "DELETE")], ("GET", "/sse"), ("POST", "/messages")]:
        for headers in ({}, bearer("wrong"), {"Authorization": f"Basic {token('alice')}"}, {b"Authorization": b"\xff"}):
            refused = await host.http.request(method, f"{path}?access_token={token('alice')}", headers=headers)
            assert refused.status_code == 401
            assert "resource_metadata=" in refused.headers["www-authenticate"]
    assert [(await host.http.get(path)).text for path in ("/healthz", "/readyz")] == ["ok\n", "ok\n"]


async def test_an_agents_token_does_not_open_the_console_and_an_operators_calls_no_tool(hosts, issuer):
    host = await hosts.open(auth=auth(**issuer.auth(console_audience="console")))
    login = host.proxy.credentials.operator
    assert await login(token("pat")) == Operator("pat", "console", "acme", frozenset())
    assert (await login(issuer.sign(aud="console"))).name == "jo"
    for agents in (token("bob"), issuer.sign(), issuer.sign(aud=["console", AUDIENCE]), ""):
        assert await login(agents) is None
    for claims in ({"azp": "agent"}, {"client_id": "agent"}, {"exp": float("inf")}):
        assert await login(issuer.sign(aud="console", **claims)) is None
    assert await login(issuer.sign(aud="console", azp="console"))
    assert [(await host.knock(it)).status_code for it in ("pat", issuer.sign(aud="console"))] == [403, 403]


async def test_a_foreign_origin_is_refused_even_with_a_token(hosts):
    host = await hosts.open(auth=auth(url=AUDIENCE))
    for origin, status in (("https://tools.example", 200), ("https://evil.example", 403), ("null", 403)):
        assert (await host.knock("alice", Origin=origin, Host="evil.example")).status_code == status


@pytest.mark.drivers("sqlite", "postgres")
async def test_a_created_token_works_is_kept_only_as_a_hash_and_is_cut_off_when_revoked(world, hosts):
    host = await hosts.open({"roles": ["oncall"]}, auth={})
    secret = (await world.cli("token", "create", "--tenant", "acme", "--principal", "kim", "--role", "oncall")).strip()
    agent = await host.client(secret, "sse")
    assert (await world.step(await agent.call("create_ticket", A))).principal == "kim"
    rows = await (await world.store()).read(lambda tx: tx.execute("SELECT * FROM ow_tokens").fetchall())
    listing = await world.cli("token", "list", "--json")
    assert secret[4:] not in str(rows) + listing

    world.desk.next_write("apply")
    waiting = asyncio.create_task(agent.call("open_task", A))
    await world.effects(2)
    await world.cli("token", "revoke", json.loads(listing)[0]["id"])
    with pytest.raises(ConnectionError):
        await waiting
    assert (await host.knock(secret)).status_code == 401
    assert "revoked" in await world.cli("token", "list")
    assert "no token has that id" in await world.cli("token", "revoke", "nothing", check=False)


async def test_the_first_token_creates_the_ledger_and_an_expired_one_is_refused(world, hosts):
    made = await world.cli("token", "create", "--tenant", "t", "--principal", "p", "--expires", "1ms", "--json")
    assert Path(world.ledger).exists()
    assert (await (await hosts.open(auth={})).knock(json.loads(made)["token"])).status_code == 401


async def test_a_jwt_gives_tenant_principal_and_roles_and_the_metadata_names_its_issuer(world, hosts, issuer):
    host = await hosts.open({"roles": ["oncall"]}, auth=issuer.auth(scopes=["tools"]))
    agent = await host.client(issuer.sign(org=42, access={"roles": ["oncall"]}, scope="tools email"))
    step = await world.step(await agent.call("create_ticket", A))
    assert (step.tenant, step.principal) == ("42", "jo")

    challenge = (await host.knock(issuer.sign())).headers["www-authenticate"]
    assert 'resource_metadata="https://tools.example/.well-known/oauth-protected-resource/mcp"' in challenge
    assert 'scope="tools"' in challenge and "lacks one of the scopes" in challenge
    about = (await host.http.get("/.well-known/oauth-protected-resource/mcp")).json()
    assert (about["resource"], about["authorization_servers"]) == (AUDIENCE, [issuer.url])


async def test_a_scope_counts_in_entras_short_form_and_a_missing_one_is_forbidden(hosts, issuer):
    scope = "api://1111-2222/mcp.use"
    host = await hosts.open(auth=issuer.auth(scopes=[scope]))
    for claims in ({"scp": "other mcp.use"}, {"scp": [scope]}, {"scope": scope}):
        assert (await host.knock(issuer.sign(**claims))).status_code == 200
    for claims in ({}, {"scp": "mcp.read"}, {"scp": "api://another/mcp.use"}, {"scope": "mcp.use"}):
        refused = await host.knock(issuer.sign(**claims))
        challenge = refused.headers["www-authenticate"]
        assert refused.status_code == 403
        assert 'error="insufficient_scope"' in challenge and f'scope="{scope}"' in challenge
    assert (await host.http.get("/.well-known/oauth-protected-resource/mcp")).json()["scopes_supported"] == [scope]


@pytest.mark.parametrize(
    ("settings", "asked"),
    [({}, "openid profile email"), ({"console_scopes": ["groups", "openid"]}, "openid groups")],
)
async def test_a_console_login_asks_for_the_configured_scopes(hosts, issuer, settings, asked):
    host = await hosts.open(auth=issuer.auth(console_audience="console", **settings))
    leaving = await host.http.get("/console/login/provider")
    assert leaving.next_request.url.params["scope"] == asked


async def test_a_jwt_that_is_wrong_in_any_way_is_refused_with_the_reason(hosts, issuer):
    host = await hosts.open(auth=issuer.auth())
    head, _, signature = issuer.sign().split(".")
    stranger = rsa.generate_private_key(65537, 2048)
    nested = base64.urlsafe_b64encode(b"[" * 9000).decode()
    for bad, reason in {
        issuer.sign(exp=time.time() - 60): "expired",
        issuer.sign(exp=None): "exp",
        issuer.sign(nbf=time.time() + 600): "not yet valid",
        issuer.sign(aud="https://other.example"): "another audience",
        issuer.sign(aud=None): "aud",
        issuer.sign(iss="https://other.example"): "another issuer",
        issuer.sign(org=None): "claim org",
        issuer.sign(org=["acme", "rival"]): "claim org",
        issuer.sign(org="a\0b"): "claim org",
        issuer.sign(sub=""): "claim sub",
        issuer.sign("new", kid="old"): "no key",
        jwt.encode(issuer.claims(), stranger, "RS256", {"kid": "old"}): "no key",
        f"{head}.{issuer.sign(org='rival').split('.')[1]}.{signature}": "no key",
        jwt.encode(issuer.claims(), None, "none"): "algorithm",
        jwt.encode(issuer.claims(), "s" * 32, "HS256", {"kid": "old"}): "algorithm",
        f"{nested}.e30.AA": "not known",
    }.items():
        refused = await host.knock(bad)
        assert refused.status_code == 401 and reason in refused.json()["error"]["message"], reason
    assert (await host.knock(issuer.sign())).status_code == 200
    assert issuer.fetches <= 2


async def test_keys_rotate_without_a_restart_and_outlast_an_outage_of_the_issuer(hosts, issuer, monkeypatch):
    monkeypatch.setattr(jwt_verifier, "_MIN_FETCH_INTERVAL", 0)
    host = await hosts.open(auth=issuer.auth())

    async def status(key):
        return (await host.knock(issuer.sign(key))).status_code

    issuer.down = True
    assert await status("old") == 503
    issuer.down = False
    assert (await status("old"), await status("new")) == (200, 401)
    issuer.published = ["new", "old"]
    assert await status("new") == 200
    monkeypatch.setattr(jwt_verifier, "_REFRESH_AFTER", 0)
    issuer.down = True
    assert (await status("old"), await status("old")) == (200, 200)
    issuer.published, issuer.down = ["new"], False

    async def withdrawn():
        return await status("old") == 401

    await until(withdrawn)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("auth: {tokens: [{token: short, tenant: a, principal: b}]}", "16 or more"),
        ("auth: {tokens: [&t {token: abcdefghabcdefgh, tenant: a, principal: b}, *t]}", "same token"),
        ("auth: {tokens: [{token: abcdefghabcdefgh, tenant: a, principal: b, operator: true, metrics: true}]}", "both"),
        ("auth: {jwt: {issuer: 'http://id.example', audience: a}}", "https://"),
        ("auth: {jwt: {issuer: 'https://id.example', audience: a, algorithms: HS256}}", "RS256"),
        ("auth: {jwt: {issuer: 'https://id.example', audience: a, console_audience: a}}", "must differ"),
        ("auth: {jwt: {issuer: 'https://id.example', audience: 'https://to[ls.example/mcp'}}", "http:// or https://"),
        ("servers: {a: {url: 'ftp://x'}}", "http:// or https://"),
        ('servers: {a: {url: "http://x", headers: {A: "b\\nC: d"}}}', "line break"),
        ("servers: {a: {url: 'http://x', headers: {Content-Length: 1}}}", "sets the header"),
        ("servers: {a: {url: 'http://x', oauth: {client_id: me}}}", "needs `issuer`"),
        ("servers: {a: {command: x, tenants: {acme: {headers: {A: b}}}}}", "for the tenant acme"),
    ],
)
def test_unsafe_settings_are_refused_with_their_line(text, problem):
    with pytest.raises(InputError, match=r"^f:1: ") as refusal:
        yaml_loader.parse(text, Config, "f", {})
    assert problem in str(refusal.value)


def test_an_auth_section_with_everything_commented_out_still_needs_a_token():
    assert yaml_loader.parse("auth:\n  # tokens: []\n", Config, "f", {}).auth is not None
