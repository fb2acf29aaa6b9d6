"""Notifications that belong to no request: who has asked for which, in either era."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from onceward.capabilities import eras
from onceward.capabilities.catalog import Catalog
from onceward.capabilities.downstream import Downstream, Peer
from onceward.capabilities.messages import member, notification
from onceward.capabilities.watch import ACKNOWLEDGED
from onceward.policy.replies import Reply
from onceward.policy.values import Json
from onceward.server.exchange import Exchange, Outlet, RpcError
from onceward.server.library import Library
from onceward.server.session import Session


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
    def __init__(self, catalog: Catalog, library: Library, started: asyncio.Event, *, sole: bool) -> None:
        self._library = library
        self._started = started
        self._sole = sole
        self._listeners: dict[Session | Exchange, _Listener] = {}
        self._errands: set[asyncio.Task[Reply]] = set()
        for server in catalog.servers.values():
            server.listeners.append(self._publish)

    def _publish(self, server: Downstream, method: str, params: Json) -> None:
        for owner, listener in self._listeners.items():
            if method in eras.LIST_CHANGES:
                wanted = method in listener.changes and self._started.is_set()
            elif self._sole and isinstance(owner, Session):
                wanted = method != eras.LOG or eras.loud_enough(params, owner.log_level)
            else:
                wanted = method == eras.UPDATED and listener.watches(server, str(params.get("uri")))
            if wanted:
                listener.send(notification(method, params))

    def add(self, session: Session) -> _Listener:
        """In the handshake era every client hears of every list change."""
        return self._listeners.setdefault(session, _Listener(session, session.send, set(eras.LIST_CHANGES)))

    def forget(self, owner: Session | Exchange) -> None:
        if listener := self._listeners.pop(owner, None):
            for uri in list(listener.resources):
                self._drop(listener, uri)

    def _drop(self, listener: _Listener, uri: str) -> None:
        server, tenant = listener.resources.pop(uri, None), listener.session.caller.tenant
        if server and not any(uri in other.resources for other in self._listeners.values()):
            errand = asyncio.create_task(server.request("resources/unsubscribe", {"uri": uri}, tenant=tenant))
            self._errands.add(errand)
            errand.add_done_callback(self._errands.discard)

    async def _watch(self, listener: _Listener, uri: str, exchange: Exchange) -> Json:
        method, params = "resources/subscribe", {"uri": uri}
        listener.resources[uri], result = await self._library.first_holder(uri, method, params, exchange, exchange)
        return result

    async def subscribe(self, exchange: Exchange, peer: Peer) -> Json:
        return await self._watch(self.add(exchange.session), exchange.params["uri"], exchange)

    async def unsubscribe(self, exchange: Exchange, peer: Peer) -> Json:
        self._drop(self.add(exchange.session), exchange.params["uri"])
        return {}

    async def listen(self, exchange: Exchange, peer: Peer) -> Json:
        asked, meta = member(exchange.params, "notifications"), {eras.SUBSCRIPTION: exchange.id}
        changes = {method: name for method, name in eras.LIST_CHANGES.items() if asked.get(name)}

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
