"""Notifications that belong to no request: who has asked for which, in either era."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.interfaces import Downstream, Peer
from onceward.capabilities.tool_list import ACKNOWLEDGED
from onceward.common.values import Json
from onceward.policy.replies import Reply
from onceward.protocol import versions
from onceward.protocol.jsonrpc import member, notification
from onceward.server.mcp.request import ClientRequest, Outlet, RpcError
from onceward.server.mcp.resources import ResourceRouter
from onceward.server.mcp.session import Session


@dataclass(slots=True)
class _Listener:
    session: Session
    send: Outlet
    changes: set[str]
    resources: dict[str, Downstream] = field(default_factory=dict)

    def watches(self, server: Downstream, uri: str) -> bool:
        """An update may name something inside what was subscribed to."""
        return self.resources.get(uri) is server or any(
            holder is server and uri.startswith(watched.removesuffix("/") + "/")
            for watched, holder in self.resources.items()
        )


class Subscriptions:
    def __init__(
        self, catalog: Catalog, library: Callable[[str], ResourceRouter], started: asyncio.Event, *, sole: bool
    ) -> None:
        """`library` gives each tenant's."""
        self._catalog = catalog
        self._library = library
        self._started = started
        self._sole = sole
        self._listeners: dict[Session | ClientRequest, _Listener] = {}
        self._errands: set[asyncio.Task[Reply]] = set()
        for server in catalog.routes.values():
            server.listeners.append(self._publish)

    def use(self, catalog: Catalog) -> None:
        """After a reload. A server that was replaced is asked for what its predecessor was."""
        for server in self._catalog.routes.values():
            server.listeners.remove(self._publish)
        self._catalog = catalog
        for server in catalog.routes.values():
            server.listeners.append(self._publish)
        for listener in self._listeners.values():
            tenant = listener.session.caller.tenant
            for uri, earlier in list(listener.resources.items()):
                if (successor := catalog.of(tenant).servers.get(earlier.name)) and successor is not earlier:
                    listener.resources[uri] = successor
                    self._errand(successor, "resources/subscribe", uri, tenant)
            for method in listener.changes:
                listener.send(notification(method, {}))

    def _publish(self, server: Downstream, method: str, params: Json) -> None:
        for owner, listener in self._listeners.items():
            if self._catalog.of(listener.session.caller.tenant).servers.get(server.name) is not server:
                continue
            if method in versions.LIST_CHANGES:
                wanted = method in listener.changes and self._started.is_set()
            elif self._sole and isinstance(owner, Session):
                wanted = method != versions.LOG or versions.loud_enough(params, owner.log_level)
            else:
                wanted = method == versions.UPDATED and listener.watches(server, str(params.get("uri")))
            if wanted:
                listener.send(notification(method, params))

    def add(self, session: Session) -> _Listener:
        """In the handshake era every client hears of every list change."""
        return self._listeners.setdefault(session, _Listener(session, session.send, set(versions.LIST_CHANGES)))

    def forget(self, owner: Session | ClientRequest) -> None:
        if listener := self._listeners.pop(owner, None):
            for uri in list(listener.resources):
                self._drop(listener, uri)

    def _drop(self, listener: _Listener, uri: str) -> None:
        server, tenant = listener.resources.pop(uri, None), listener.session.caller.tenant
        if server and not any(other.resources.get(uri) is server for other in self._listeners.values()):
            self._errand(server, "resources/unsubscribe", uri, tenant)

    def _errand(self, server: Downstream, method: str, uri: str, tenant: str) -> None:
        self._errands.add(errand := asyncio.create_task(server.request(method, {"uri": uri}, tenant=tenant)))
        errand.add_done_callback(self._errands.discard)

    async def _watch(self, listener: _Listener, uri: str, exchange: ClientRequest) -> Json:
        method, params, library = "resources/subscribe", {"uri": uri}, self._library(exchange.caller.tenant)
        listener.resources[uri], result = await library.first_holder(uri, method, params, exchange, exchange)
        return result

    async def subscribe(self, exchange: ClientRequest, peer: Peer) -> Json:
        return await self._watch(self.add(exchange.session), exchange.params["uri"], exchange)

    async def unsubscribe(self, exchange: ClientRequest, peer: Peer) -> Json:
        self._drop(self.add(exchange.session), exchange.params["uri"])
        return {}

    async def listen(self, exchange: ClientRequest, peer: Peer) -> Json:
        asked, meta = member(exchange.params, "notifications"), {versions.SUBSCRIPTION: exchange.id}
        changes = {method: name for method, name in versions.LIST_CHANGES.items() if asked.get(name)}

        def send(message: Json) -> None:
            params = member(message, "params")
            exchange.notify(message["method"], {**params, "_meta": member(params, "_meta") | meta})

        # Nothing may come before the acknowledgement.
        listener = self._listeners[exchange] = _Listener(exchange.session, lambda _: None, set(changes))
        try:
            for uri in asked.get("resourceSubscriptions") or []:
                with contextlib.suppress(RpcError):
                    await self._watch(listener, uri, exchange)
            granted: Json = dict.fromkeys(changes.values(), True)
            if listener.resources:
                granted["resourceSubscriptions"] = list(listener.resources)
            send(notification(ACKNOWLEDGED, {"notifications": granted}))
            listener.send = send
            return await asyncio.Future()
        finally:
            self.forget(exchange)

    def close(self) -> None:
        for errand in self._errands:
            errand.cancel()
