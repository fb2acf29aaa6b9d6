"""Delivers the servers' notifications that belong to no request, such as list changes and resource updates.

In the handshake era the subscriber is a session. In the stateless era it is an open `subscriptions/listen` request.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.interfaces import Downstream, Peer
from onceward.common.values import Json
from onceward.policy.replies import Reply
from onceward.protocol import versions
from onceward.protocol.jsonrpc import member, notification
from onceward.server.mcp.errors import RpcError
from onceward.server.mcp.resources import ResourceRouter
from onceward.server.mcp.session import ClientRequest, SendMessage, Session


@dataclass(slots=True, eq=False)
class _PendingSubscription:
    """A subscription that its server has not confirmed yet, although it may already be sending updates."""

    uri: str
    updates: dict[tuple[str, str], Json] = field(default_factory=dict)
    """The updates that have come meanwhile, by the server's name and the URI."""


@dataclass(slots=True)
class _Subscriber:
    tenant: str
    send: SendMessage
    list_changes: set[str]
    """The methods of the list change notifications that it wants."""
    resources: dict[str, Downstream] = field(default_factory=dict)
    """The URIs that it has subscribed to, and the server of each."""
    pending: list[_PendingSubscription] = field(default_factory=list)

    def needs(self, server: Downstream, uri: str) -> bool:
        """Whether it relies on our subscription to this resource at the server, or is about to."""
        return self.resources.get(uri) is server or any(each.uri == uri for each in self.pending)

    def take_update(self, server: Downstream, params: Json) -> None:
        uri = str(params.get("uri"))
        if self.watches(server, uri):
            self.send(notification(versions.UPDATED, params))
        else:
            for subscription in self.pending:
                subscription.updates[server.name, uri] = params

    def watches(self, server: Downstream, uri: str) -> bool:
        """Whether it has subscribed to this resource, or to one that contains it."""
        if self.resources.get(uri) is server:
            return True
        return any(
            owner is server and uri.startswith(watched.removesuffix("/") + "/")
            for watched, owner in self.resources.items()
        )


class Subscriptions:
    def __init__(
        self,
        catalog: Catalog,
        router_of_tenant: Callable[[str], ResourceRouter],
        proxy_started: asyncio.Event,
        *,
        single_client: bool,
    ) -> None:
        self._catalog = catalog
        self._router_of_tenant = router_of_tenant
        self._proxy_started = proxy_started
        self._single_client = single_client
        self._subscribers: dict[Session | ClientRequest, _Subscriber] = {}
        self._background_requests: set[asyncio.Task[Reply]] = set()
        for server in catalog.routes.values():
            server.listeners.append(self._publish)

    def switch_catalog(self, catalog: Catalog) -> None:
        """Move to the servers of a reloaded configuration, and tell clients that every list may have changed."""
        for server in self._catalog.routes.values():
            server.listeners.remove(self._publish)
        self._catalog = catalog
        for server in catalog.routes.values():
            server.listeners.append(self._publish)
        for subscriber in self._subscribers.values():
            self._resubscribe_on_replaced_servers(subscriber)
            for method in subscriber.list_changes:
                subscriber.send(notification(method, {}))

    def add_session(self, session: Session) -> _Subscriber:
        """Subscribe a session to every list change, as the handshake era expects, unless it is subscribed already."""
        subscriber = _Subscriber(session.caller.tenant, session.send, set(versions.LIST_CHANGES))
        return self._subscribers.setdefault(session, subscriber)

    def remove(self, owner: Session | ClientRequest) -> None:
        if subscriber := self._subscribers.pop(owner, None):
            for uri in list(subscriber.resources):
                self._unwatch(subscriber, uri)

    async def subscribe(self, request: ClientRequest, peer: Peer) -> Json:
        return await self._watch(self.add_session(request.session), request.params["uri"], request)

    async def unsubscribe(self, request: ClientRequest, peer: Peer) -> Json:
        self._unwatch(self.add_session(request.session), request.params["uri"])
        return {}

    async def listen(self, request: ClientRequest, peer: Peer) -> Json:
        """Send the notifications that a `subscriptions/listen` request asks for, until it is cancelled."""
        wanted = member(request.params, "notifications")
        list_changes = {method: flag for method, flag in versions.LIST_CHANGES.items() if wanted.get(flag)}

        def send(message: Json) -> None:
            params = member(message, "params")
            meta = member(params, "_meta") | {versions.SUBSCRIPTION: request.id}
            request.notify(message["method"], {**params, "_meta": meta})

        # The acknowledgement must be the first message, so notifications are discarded until it has been sent.
        subscriber = _Subscriber(request.caller.tenant, lambda _: None, set(list_changes))
        self._subscribers[request] = subscriber
        try:
            for uri in wanted.get("resourceSubscriptions") or []:
                with contextlib.suppress(RpcError):
                    await self._watch(subscriber, uri, request)
            granted: Json = dict.fromkeys(list_changes.values(), True)
            if subscriber.resources:
                granted["resourceSubscriptions"] = list(subscriber.resources)
            send(notification(versions.ACKNOWLEDGED, {"notifications": granted}))
            subscriber.send = send
            return await asyncio.Future()  # Nothing ever completes this.
        finally:
            self.remove(request)

    def close(self) -> None:
        for task in self._background_requests:
            task.cancel()

    def _publish(self, server: Downstream, method: str, params: Json) -> None:
        for owner, subscriber in self._subscribers.items():
            if self._catalog.of(subscriber.tenant).servers.get(server.name) is not server:
                continue  # This connection to the server is another tenant's.
            if method in versions.LIST_CHANGES:
                wanted = method in subscriber.list_changes and self._proxy_started.is_set()
            elif self._single_client and isinstance(owner, Session):
                # With only one client, whatever a server sends must be meant for it.
                wanted = method != versions.LOG or versions.meets_log_level(params, owner.log_level)
            else:
                if method == versions.UPDATED:
                    subscriber.take_update(server, params)
                continue
            if wanted:
                subscriber.send(notification(method, params))

    async def _watch(self, subscriber: _Subscriber, uri: str, request: ClientRequest) -> Json:
        router = self._router_of_tenant(subscriber.tenant)
        pending = _PendingSubscription(uri)
        subscriber.pending.append(pending)
        try:
            server, result = await router.send_to_owner(uri, "resources/subscribe", {"uri": uri}, request, request)
        finally:
            subscriber.pending.remove(pending)
        subscriber.resources[uri] = server
        for (server_name, _), params in pending.updates.items():
            if server_name == server.name:
                subscriber.take_update(server, params)
        return result

    def _unwatch(self, subscriber: _Subscriber, uri: str) -> None:
        """Subscribers share the subscription at the server, so it ends only when the last of them leaves."""
        server = subscriber.resources.pop(uri, None)
        if server and not any(other.needs(server, uri) for other in self._subscribers.values()):
            self._send_in_background(server, "resources/unsubscribe", uri, subscriber.tenant)

    def _resubscribe_on_replaced_servers(self, subscriber: _Subscriber) -> None:
        servers = self._catalog.of(subscriber.tenant).servers
        for uri, old_server in list(subscriber.resources.items()):
            new_server = servers.get(old_server.name)
            if new_server and new_server is not old_server:
                subscriber.resources[uri] = new_server
                self._send_in_background(new_server, "resources/subscribe", uri, subscriber.tenant)

    def _send_in_background(self, server: Downstream, method: str, uri: str, tenant: str) -> None:
        task = asyncio.create_task(server.request(method, {"uri": uri}, tenant=tenant))
        self._background_requests.add(task)
        task.add_done_callback(self._background_requests.discard)
