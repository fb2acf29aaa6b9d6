"""One server's tool listing, kept as current as the server allows.

What we have asked a server to tell us of, asked again after each restart and in the terms of its era.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from onceward.capabilities.connection import Connection
from onceward.capabilities.handshake import list_tools
from onceward.capabilities.transports.interface import TransportError
from onceward.common.values import Json
from onceward.common.waits import happens
from onceward.policy.replies import Answered, Reply
from onceward.protocol import versions
from onceward.protocol.jsonrpc import METHOD_NOT_FOUND, member

log = logging.getLogger(__name__)

# All in seconds.
LIST_WITHIN = 60
_FRESH_FOR = 2
_OLD_AFTER = 60
_RETRY_AFTER = 2
# Some servers announce a change whenever they are listed.
_MAX_IDLE_ROUNDS = 3


class Listing:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.tools: list[Json] = []
        self.current = asyncio.Event()
        """Clear from the server's announcement of a change until the new listing is in."""
        self.done = asyncio.Event()
        """Set when the listing that `request` asked for is over."""
        self.done.set()
        self.good_for: float = _OLD_AFTER
        """Seconds for which a call may rely on it."""
        self._on_change = on_change
        self._schemas: dict[str, Json] = {}
        self._wanted = asyncio.Event()
        self._announced = False
        self._read_at = 0.0

    def input_schema(self, tool: str) -> Json | None:
        return self._schemas.get(tool)

    def announce(self) -> None:
        self._announced = True
        self.current.clear()
        self._wanted.set()

    def expire(self) -> None:
        """An announcement may have been missed."""
        self._read_at = -math.inf

    def request(self, patience: float, good_for: float | None) -> bool:
        """Have it read again, unless that was done lately. Return whether there is a reading to wait for."""
        if (age := time.monotonic() - self._read_at) < (_FRESH_FOR if good_for is None else good_for):
            return age < patience and not self.done.is_set()
        self._read_at = time.monotonic()
        self.done.clear()
        self._wanted.set()
        return True

    async def read(self, connection: Connection, *, declared: bool) -> None:
        """A server that has not `declared` tools may have them all the same, or may refuse to list them."""
        announced, before = self._announced, self.tools
        for _ in range(_MAX_IDLE_ROUNDS):
            self._wanted.clear()
            self._announced = False
            try:
                async with asyncio.timeout(LIST_WITHIN if declared else _RETRY_AFTER):
                    tools, ttl = await list_tools(connection)
                self.good_for = min(ttl, 1000 * _OLD_AFTER) / 1000
            except (TransportError, TimeoutError) as error:
                if declared or connection.over.done():
                    raise TransportError(str(error) or f"did not list its tools within {LIST_WITHIN} s") from None
                tools = self.tools
            self.tools, self._read_at = tools, time.monotonic()
            self._schemas = {tool["name"]: member(tool, "inputSchema") for tool in tools}
            if not self._announced:
                break
        if announced or self.tools != before:
            self._on_change()
        self._wanted.clear()
        self._announced = False
        self.current.set()

    async def follow(self, connection: Connection, *, declared: bool) -> None:
        """Read it whenever that is wanted, until the connection is over."""
        connection.over.add_done_callback(lambda _: self._wanted.set())
        while not connection.over.done() and await self._wanted.wait() and not connection.over.done():
            try:
                await self.read(connection, declared=declared)
            except TransportError as error:
                # A restart would cost the writes in flight, so the last listing stands unless it is known to be stale.
                if not connection.over.done() and not self.current.is_set():
                    log.warning("%s %s", connection.name, error)
                    await asyncio.wait([connection.over], timeout=_RETRY_AFTER)
                    self.announce()
            self.done.set()
        self.done.set()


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
        wanted: Json = dict.fromkeys(versions.LIST_CHANGES.values(), True)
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
