"""What we have asked a server to tell us of, asked again after each restart and in the terms of its era."""

import asyncio
from collections.abc import Callable

from onceward.capabilities import eras
from onceward.capabilities.connection import Connection
from onceward.capabilities.messages import METHOD_NOT_FOUND, member
from onceward.capabilities.waits import happens
from onceward.policy.replies import Answered, Reply
from onceward.policy.values import Json

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
SUBSCRIBING = ("resources/subscribe", "resources/unsubscribe")
_ACKNOWLEDGE_WITHIN = 2
_LISTEN_AGAIN_AFTER = 1


class Watch:
    def __init__(self, on_break: Callable[[], None]) -> None:
        self._on_break = on_break
        self._uris: set[str] = set()
        self._listening: asyncio.Task[None] | None = None
        self._acknowledged = asyncio.Event()
        self._broken = False

    def acknowledge(self) -> bool:
        """Return whether the stream follows one that broke, so that announcements may have been missed."""
        self._acknowledged.set()
        missed, self._broken = self._broken, False
        return missed

    async def resume(self, connection: Connection, capabilities: Json) -> None:
        if not connection.stateless:
            await asyncio.gather(*[connection.request("resources/subscribe", {"uri": uri}) for uri in self._uris])
        elif self._uris or any(member(capabilities, kind).get("listChanged") for kind in capabilities):
            await self._listen(connection)

    async def change(self, connection: Connection, method: str, params: Json) -> Reply:
        """Carry out one of `SUBSCRIBING`."""
        reply = Answered({}) if connection.stateless else await connection.request(method, params)
        if method == "resources/unsubscribe":
            self._uris.discard(params["uri"])
        elif isinstance(reply, Answered) and reply.error is None:
            self._uris.add(params["uri"])
        if connection.stateless:
            await self._listen(connection)
        return reply

    async def _listen(self, connection: Connection) -> None:
        """A filter cannot change, so the new stream opens before the old one closes."""
        earlier, self._listening = self._listening, asyncio.create_task(self._keep_listening(connection))
        self._acknowledged.clear()
        try:
            await happens(self._acknowledged, _ACKNOWLEDGE_WITHIN)
        finally:
            if earlier:
                earlier.cancel()

    async def _keep_listening(self, connection: Connection) -> None:
        wanted: Json = dict.fromkeys(eras.LIST_CHANGES.values(), True)
        if self._uris:
            wanted["resourceSubscriptions"] = sorted(self._uris)
        while not connection.over.done():
            reply = await connection.request("subscriptions/listen", {"notifications": wanted})
            self._acknowledged.set()
            if not self._broken:
                self._on_break()
            self._broken = True
            if isinstance(reply, Answered) and (reply.error or {}).get("code") == METHOD_NOT_FOUND:
                return
            await asyncio.sleep(_LISTEN_AGAIN_AFTER)

    def stop(self) -> None:
        self._broken = False
        if self._listening:
            self._listening.cancel()
