"""Proxies on HTTP with `auth`, in this process, and clients that hold their tokens."""

import asyncio
import contextlib
from dataclasses import dataclass

import httpx2

from onceward.policy.config.root import Config
from onceward.server.proxy import Proxy
from support.wire import HttpClient, SseClient

PEOPLE = {
    "alice": {"tenant": "acme", "principal": "alice"},
    "bob": {"tenant": "acme", "principal": "bob", "roles": ["oncall"]},
    # The same principal's name in another tenant, so that only the tenant tells them apart.
    "mallory": {"tenant": "rival", "principal": "alice", "roles": ["oncall"]},
    "pat": {"tenant": "acme", "principal": "pat", "operator": True},
}
WAYS = ("handshake", "stateless", "sse")


def token(who):
    return f"token-of-{who}-0123456789"


def bearer(who):
    return {"Authorization": f"Bearer {token(who) if who in PEOPLE else who}"}


def auth(*names, **more):
    return {"tokens": [{"token": token(name), **PEOPLE[name]} for name in names or PEOPLE], **more}


def client(url, who="alice", way="stateless", **options):
    kind = SseClient if way == "sse" else HttpClient
    return kind(url, headers=bearer(who), stateless=way == "stateless", **options)


@dataclass
class Host:
    world: object
    proxy: Proxy
    url: str
    http: httpx2.AsyncClient

    async def client(self, who="alice", way="stateless", **options):
        return await self.world.enter(client(self.url, who, way, **options))

    async def knock(self, who, **headers):
        """The response to an `initialize` with somebody's token, or with any text as one."""
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "x", "version": "1"}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
        return await self.http.post("/mcp", json=message, headers=(bearer(who) if who else {}) | headers)


class Hosts:
    def __init__(self, world):
        self.world = world

    def config(self, contract=None, **top):
        return Config.model_validate(self.world.config(contract, **{"auth": auth(), **top}))

    async def open(self, contract=None, **top):
        return await self.world.enter(self._serving(self.config(contract, **top)))

    @contextlib.asynccontextmanager
    async def _serving(self, config):
        async with Proxy(config, store=self.world.ledger) as proxy:
            listening = asyncio.get_running_loop().create_future()
            serving = asyncio.create_task(proxy.serve_http("127.0.0.1", 0, listening.set_result))
            try:
                url = await listening
                await proxy.ready()
                async with httpx2.AsyncClient(base_url=url.removesuffix("/mcp"), trust_env=False, timeout=60) as http:
                    yield Host(self.world, proxy, url, http)
            finally:
                proxy.stop()
                await serving
