"""Routes requests for prompts, resources and completions to the server that has them.

With one server, requests pass straight through. With several, their listings are merged into one. A prompt's name then
gets its server's prefix, as a tool's does. A resource's URI is never changed, because results refer to it.
"""

import asyncio
import logging
from typing import NamedTuple

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.interfaces import Downstream, Peer
from onceward.capabilities.pagination import all_pages
from onceward.common.values import Json
from onceward.policy.replies import Answered, Reply
from onceward.protocol.jsonrpc import INVALID_PARAMS, member
from onceward.server.mcp.errors import RpcError, method_not_found, result_of
from onceward.server.mcp.session import ClientRequest

log = logging.getLogger(__name__)


class Listing(NamedTuple):
    capability: str
    """The capability that a server declares if it has this listing."""
    items_field: str
    """The field of the result that holds the items."""
    id_field: str
    """The field of an item that identifies it."""


_PROMPTS = "prompts/list"
_RESOURCES = "resources/list"
_TEMPLATES = "resources/templates/list"
LISTINGS = {
    _PROMPTS: Listing("prompts", "prompts", "name"),
    _RESOURCES: Listing("resources", "resources", "uri"),
    _TEMPLATES: Listing("resources", "resourceTemplates", "uriTemplate"),
}
RESOURCE_NOT_FOUND = -32002
# After this many seconds a slow server is left out of a merged listing, so that it does not hide the others.
_LIST_TIMEOUT = 4


class ResourceRouter:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._servers = list(catalog.servers.values())
        self._has_several_servers = len(self._servers) > 1
        self._owners: dict[tuple[str, str], dict[str, Downstream]] = {}
        """For each tenant and listing method, which server had each item when it was last listed."""

    async def list_items(self, request: ClientRequest, peer: Peer) -> Json:
        items_field = LISTINGS[request.method].items_field
        if self._has_several_servers:
            return {items_field: await self._merged_listing(request.method, request)}
        server = self._servers[0]
        if not server.info:  # It has not started yet.
            return {items_field: []}
        return result_of(await _send(server, request.method, request.forwarded_params(), peer))

    async def get_prompt(self, request: ClientRequest, peer: Peer) -> Json:
        server, name = await self._find_prompt(request.params["name"], request)
        return result_of(await _send(server, request.method, request.forwarded_params() | {"name": name}, peer))

    async def read(self, request: ClientRequest, peer: Peer) -> Json:
        uri = request.params["uri"]
        _, result = await self.send_to_owner(uri, request.method, request.forwarded_params(), request, peer)
        return result

    async def complete(self, request: ClientRequest, peer: Peer) -> Json:
        params = request.forwarded_params()
        ref = request.params["ref"]
        if ref["type"] != "ref/prompt":
            _, result = await self.send_to_owner(ref["uri"], request.method, params, request, peer)
            return result
        server, name = await self._find_prompt(ref["name"], request)
        if self._has_several_servers and "completions" not in member(server.info, "capabilities"):
            # We declared the capability for another server, so the client is right to ask.
            return {"completion": {"values": []}}
        return result_of(await _send(server, request.method, params | {"ref": {**ref, "name": name}}, peer))

    async def forward_unknown_method(self, request: ClientRequest) -> Json:
        """Pass on an extension's method. Nothing says which server it is for, so this needs there to be only one."""
        if self._has_several_servers:
            raise method_not_found(request.method)
        return result_of(await _send(self._servers[0], request.method, request.forwarded_params(), request))

    async def send_to_owner(
        self, uri: str, method: str, params: Json, request: ClientRequest, peer: Peer
    ) -> tuple[Downstream, Json]:
        """Try each server that may have a resource, and return the first that gives a result, with that result.

        If none does, the first server's error is raised.
        """
        failures: list[Reply] = []
        for server in await self._possible_owners(uri, request):
            reply = await _send(server, method, params, peer)
            if isinstance(reply, Answered) and reply.result is not None:
                return server, reply.result
            failures.append(reply)
        if failures:
            result_of(failures[0])  # This raises, since the reply has no result.
        raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", data={"uri": uri})

    async def _merged_listing(self, method: str, request: ClientRequest) -> list[Json]:
        """List the items of every server, and remember whose each is. If two have the same id, the first wins."""
        listing = LISTINGS[method]
        servers = self._servers_with(listing.capability)
        items_by_server = await asyncio.gather(*[_list_all_pages(server, method, request) for server in servers])
        merged = []
        owners = {}
        for server, items in zip(servers, items_by_server, strict=True):
            prefix = self._catalog.prefix(server.name) if method == _PROMPTS else ""
            for item in items:
                item_id = prefix + item[listing.id_field]
                if item_id not in owners:
                    owners[item_id] = server
                    merged.append({**item, listing.id_field: item_id})
        self._owners[request.caller.tenant, method] = owners
        return merged

    def _servers_with(self, capability: str) -> list[Downstream]:
        working = [server for server in self._servers if not server.problem]
        return [server for server in working if capability in member(server.info, "capabilities")]

    async def _find_prompt(self, name: str, request: ClientRequest) -> tuple[Downstream, str]:
        """Return a prompt's server, and the name that the prompt has there."""
        if not self._has_several_servers:
            return self._servers[0], name
        key = request.caller.tenant, _PROMPTS
        if name not in self._owners.get(key, {}):
            await self._merged_listing(_PROMPTS, request)
        server = self._owners[key].get(name)
        if server is None:
            raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name}")
        return server, name.removeprefix(self._catalog.prefix(server.name))

    async def _possible_owners(self, uri: str, request: ClientRequest) -> list[Downstream]:
        if not self._has_several_servers:
            return self._servers
        tenant = request.caller.tenant
        if owners := self._listed_owners(uri, tenant):
            return owners
        await asyncio.gather(self._merged_listing(_RESOURCES, request), self._merged_listing(_TEMPLATES, request))
        # A tool may link to a resource that is in no listing, so the last resort is to try every server.
        return self._listed_owners(uri, tenant) or self._servers_with("resources")

    def _listed_owners(self, uri: str, tenant: str) -> list[Downstream]:
        """Return the server that listed this URI, or else those with a template that may match it, best first."""
        resources = self._owners.get((tenant, _RESOURCES), {})
        templates = self._owners.get((tenant, _TEMPLATES), {})
        if server := resources.get(uri) or templates.get(uri):
            return [server]
        matching = [template for template in templates if uri.startswith(_fixed_prefix(template))]
        matching.sort(key=lambda template: len(_fixed_prefix(template)), reverse=True)
        servers_by_name = {templates[template].name: templates[template] for template in matching}
        return list(servers_by_name.values())


def _fixed_prefix(template: str) -> str:
    """Return the part of a URI template that comes before its first variable."""
    return template.partition("{")[0]


async def _send(server: Downstream, method: str, params: Json, peer: Peer) -> Reply:
    return await server.request(method, params, tenant=peer.caller.tenant, peer=peer)


async def _list_all_pages(server: Downstream, method: str, request: ClientRequest) -> list[Json]:
    """Return one server's well-formed items, or none if it fails or is too slow."""
    listing = LISTINGS[method]
    # The request may be for another method or carry a cursor, so only its `_meta` is passed on.
    params = {name: value for name, value in request.forwarded_params().items() if name == "_meta"}
    try:
        async with asyncio.timeout(_LIST_TIMEOUT):
            items = await all_pages(lambda page: _send(server, method, params | page, request), listing.items_field)
    except TimeoutError:
        log.warning("%s did not answer %s within %d s and is left out", server.name, method, _LIST_TIMEOUT)
        return []
    if not isinstance(items, list):
        return []
    return [item for item in items if isinstance(item.get(listing.id_field), str)]
