"""Prompts, resources and completion: which server has each, and the listings of several as one."""

import asyncio
import logging

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.handshake import all_pages
from onceward.capabilities.interfaces import Downstream, Peer
from onceward.common.values import Json
from onceward.policy.replies import Answered, Reply
from onceward.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, member, without
from onceward.server.mcp.request import ClientRequest, RpcError, result_of

log = logging.getLogger(__name__)

LISTINGS = {
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
}
"""Each method, the field that holds its items and the field that names one."""
RESOURCE_NOT_FOUND = -32002
# Seconds that one of several servers may hold up a listing.
_LIST_WITHIN = 4


class ResourceRouter:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._servers = list(catalog.servers.values())
        self._owners: dict[tuple[str, str], dict[str, Downstream]] = {}
        """By tenant and listing, the server of each name as last listed."""

    async def listing(self, exchange: ClientRequest, peer: Peer) -> Json:
        field = LISTINGS[exchange.method][0]
        if len(self._servers) > 1:
            return {field: await self._gather(exchange.method, exchange)}
        if not self._servers[0].info:
            return {field: []}
        return result_of(await self._request(self._servers[0], exchange.method, exchange.onward(), peer))

    async def _gather(self, method: str, exchange: ClientRequest) -> list[Json]:
        field, key = LISTINGS[method]
        servers = self._offering(method.partition("/")[0])
        params = without(exchange.onward(), *exchange.params.keys() - {"_meta"})

        async def list_one(server: Downstream) -> list[Json]:
            try:
                async with asyncio.timeout(_LIST_WITHIN):
                    found = await all_pages(lambda page: self._request(server, method, params | page, exchange), field)
            except TimeoutError:
                log.warning("%s did not answer %s within %d s and is left out", server.name, method, _LIST_WITHIN)
                return []
            return [item for item in found if isinstance(item.get(key), str)] if isinstance(found, list) else []

        items, owners = [], {}
        for server, listed in zip(servers, await asyncio.gather(*map(list_one, servers)), strict=True):
            prefix = self.catalog.prefix(server.name) if key == "name" else ""
            for item in listed:
                if (name := prefix + item[key]) not in owners:
                    owners[name] = server
                    items.append({**item, key: name})
        self._owners[exchange.caller.tenant, method] = owners
        return items

    def _offering(self, kind: str) -> list[Downstream]:
        return [each for each in self._servers if kind in member(each.info, "capabilities") and not each.problem]

    async def _request(self, server: Downstream, method: str, params: Json, peer: Peer) -> Reply:
        return await server.request(method, params, tenant=peer.caller.tenant, peer=peer)

    async def _prompt(self, name: str, exchange: ClientRequest) -> tuple[Downstream, str]:
        server: Downstream | None = self._servers[0]
        if len(self._servers) > 1:
            if name not in self._owners.get((exchange.caller.tenant, "prompts/list"), {}):
                await self._gather("prompts/list", exchange)
            server = self._owners[exchange.caller.tenant, "prompts/list"].get(name)
        if server is None:
            raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name}")
        return server, name.removeprefix(self.catalog.prefix(server.name)) if len(self._servers) > 1 else name

    async def holders(self, uri: str, exchange: ClientRequest) -> list[Downstream]:
        """The servers to try for a resource. URIs are not renamed, since results and other resources cite them."""
        if len(self._servers) == 1:
            return self._servers
        if not (known := self._listed(uri, exchange.caller.tenant)):
            await asyncio.gather(*[self._gather(method, exchange) for method in LISTINGS if method != "prompts/list"])
            known = self._listed(uri, exchange.caller.tenant)
        # A tool may link to a resource that no listing has.
        return known or self._offering("resources")

    def _listed(self, uri: str, tenant: str) -> list[Downstream]:
        templates = self._owners.get((tenant, "resources/templates/list"), {})
        if server := self._owners.get((tenant, "resources/list"), {}).get(uri) or templates.get(uri):
            return [server]
        stems = [(template.partition("{")[0], server) for template, server in templates.items()]
        stems.sort(key=lambda stem: -len(stem[0]))
        return list({server.name: server for stem, server in stems if uri.startswith(stem)}.values())

    async def first_holder(
        self, uri: str, method: str, params: Json, exchange: ClientRequest, peer: Peer
    ) -> tuple[Downstream, Json]:
        """Make a request about a resource, and return the first result and who gave it."""
        replies: list[Reply] = []
        for server in await self.holders(uri, exchange):
            replies.append(reply := await self._request(server, method, params, peer))
            if isinstance(reply, Answered) and reply.result is not None:
                return server, reply.result
        if replies:
            result_of(replies[0])
        raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", data={"uri": uri})

    async def get_prompt(self, exchange: ClientRequest, peer: Peer) -> Json:
        server, name = await self._prompt(exchange.params["name"], exchange)
        return result_of(await self._request(server, exchange.method, exchange.onward() | {"name": name}, peer))

    async def read(self, exchange: ClientRequest, peer: Peer) -> Json:
        return (await self.first_holder(exchange.params["uri"], exchange.method, exchange.onward(), exchange, peer))[1]

    async def complete(self, exchange: ClientRequest, peer: Peer) -> Json:
        params, ref = exchange.onward(), exchange.params["ref"]
        if ref["type"] != "ref/prompt":
            return (await self.first_holder(ref["uri"], exchange.method, params, exchange, peer))[1]
        server, name = await self._prompt(ref["name"], exchange)
        if len(self._servers) > 1 and "completions" not in member(server.info, "capabilities"):
            return {"completion": {"values": []}}
        return result_of(await self._request(server, exchange.method, params | {"ref": {**ref, "name": name}}, peer))

    async def other(self, exchange: ClientRequest, peer: Peer) -> Json:
        """An extension's method, which names no server and so can go only to a single one."""
        if len(self._servers) > 1:
            raise RpcError(METHOD_NOT_FOUND, "Method not found", data=exchange.method)
        return result_of(await self._request(self._servers[0], exchange.method, exchange.onward(), peer))
