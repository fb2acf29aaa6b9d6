"""Our subscriptions to one server's changes, which are made again after each restart.

In the handshake era, each resource is subscribed to with a request. In the stateless era, one long-lived
`subscriptions/listen` request names everything that we want to hear of.
"""

import asyncio
from collections.abc import Callable

from onceward.capabilities.connection import Connection
from onceward.common.values import Json
from onceward.common.waits import happens
from onceward.policy.replies import Answered, Reply
from onceward.protocol import versions
from onceward.protocol.jsonrpc import METHOD_NOT_FOUND, member

SUBSCRIPTION_METHODS = ("resources/subscribe", "resources/unsubscribe")
# Seconds to wait for a server to acknowledge `subscriptions/listen`, after which we go on without that.
_ACKNOWLEDGE_WITHIN = 2
# Seconds between the end of one `subscriptions/listen` and the next.
_LISTEN_AGAIN_AFTER = 1


class ServerSubscriptions:
    def __init__(self, on_interrupted: Callable[[], None]) -> None:
        self._on_interrupted = on_interrupted
        self._resource_uris: set[str] = set()
        self._listening: asyncio.Task[None] | None = None
        self._acknowledged = asyncio.Event()
        self._interrupted = False
        """True from the end of a stream until the server acknowledges the next."""

    def acknowledge(self) -> bool:
        """Note the server's acknowledgement. Return whether notifications may have been missed before it."""
        self._acknowledged.set()
        was_interrupted = self._interrupted
        self._interrupted = False
        return was_interrupted

    async def restore(self, connection: Connection, capabilities: Json) -> None:
        """Make all the subscriptions on a new connection."""
        if not connection.stateless:
            requests = [connection.request("resources/subscribe", {"uri": uri}) for uri in self._resource_uris]
            await asyncio.gather(*requests)
            return
        announces_changes = any(member(capabilities, kind).get("listChanged") for kind in capabilities)
        if self._resource_uris or announces_changes:
            await self._restart_listening(connection)

    async def change(self, connection: Connection, method: str, params: Json) -> Reply:
        """Carry out one of `SUBSCRIPTION_METHODS`, in either era."""
        reply = Answered({}) if connection.stateless else await connection.request(method, params)
        if method == "resources/unsubscribe":
            self._resource_uris.discard(params["uri"])
        elif isinstance(reply, Answered) and reply.error is None:
            self._resource_uris.add(params["uri"])
        if connection.stateless:
            await self._restart_listening(connection)
        return reply

    async def _restart_listening(self, connection: Connection) -> None:
        """A stream's filter cannot change. The new stream opens before the old one closes, so nothing is missed."""
        earlier = self._listening
        self._listening = asyncio.create_task(self._keep_listening(connection))
        self._acknowledged.clear()
        try:
            await happens(self._acknowledged, _ACKNOWLEDGE_WITHIN)
        finally:
            if earlier:
                earlier.cancel()

    async def _keep_listening(self, connection: Connection) -> None:
        wanted: Json = dict.fromkeys(versions.LIST_CHANGES.values(), True)
        if self._resource_uris:
            wanted["resourceSubscriptions"] = sorted(self._resource_uris)
        while not connection.ended.done():
            reply = await connection.request("subscriptions/listen", {"notifications": wanted})
            self._acknowledged.set()  # The stream has ended, so nobody should go on waiting for it to open.
            if not self._interrupted:
                self._on_interrupted()
            self._interrupted = True
            if isinstance(reply, Answered) and reply.error and reply.error.get("code") == METHOD_NOT_FOUND:
                return
            await asyncio.sleep(_LISTEN_AGAIN_AFTER)

    def stop(self) -> None:
        self._interrupted = False
        if self._listening:
            self._listening.cancel()
