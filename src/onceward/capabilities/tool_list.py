"""One server's list of tools, kept as current as the server allows."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from onceward.capabilities.connection import Connection
from onceward.capabilities.handshake import describe_failure
from onceward.capabilities.pagination import all_pages
from onceward.capabilities.transports.interface import TransportError
from onceward.common.values import Json
from onceward.policy.replies import Answered, Reply
from onceward.protocol.jsonrpc import member

log = logging.getLogger(__name__)

LIST_WITHIN = 60
"""Seconds that a server gets to list its tools."""
# Seconds for a server that has not declared that it has tools, and so may never answer.
_LIST_UNDECLARED_WITHIN = 2
# Seconds for which a list is so fresh that a client's `tools/list` does not have it read again.
_FRESH_FOR = 2
# Seconds for which a tool call may rely on a list, unless the server gives a shorter time.
_OLD_AFTER = 60
# Seconds before a list that is known to have changed is read again after a failure.
_RETRY_AFTER = 2
# Some servers announce a change whenever they are listed, so reading again must stop somewhere.
_MAX_READS_IN_A_ROW = 3


class ToolList:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.tools: list[Json] = []
        self.current = asyncio.Event()
        """Cleared when the server goes down or announces a change, and set when the new list has been read."""
        self.refreshed = asyncio.Event()
        """Cleared by `request_refresh`, and set when that reading has ended, whether or not it succeeded."""
        self.refreshed.set()
        self.max_age: float = _OLD_AFTER
        """Seconds for which a tool call may rely on this list."""
        self._on_change = on_change
        self._input_schemas: dict[str, Json] = {}
        self._read_wanted = asyncio.Event()
        self._change_announced = False
        self._read_at = 0.0
        """When the list was last read, or when a refresh was last asked for."""

    def input_schema(self, tool: str) -> Json | None:
        return self._input_schemas.get(tool)

    def mark_changed(self) -> None:
        """The server has announced a change, so calls must wait for the new list."""
        self._change_announced = True
        self.current.clear()
        self._read_wanted.set()

    def expire(self) -> None:
        """Make the list count as too old, because an announcement may have been missed."""
        self._read_at = -math.inf

    def request_refresh(self, timeout: float, max_age: float | None) -> bool:
        """Have the list read again if it is older than `max_age`. Return whether to wait for `refreshed`.

        A refresh that is under way is worth waiting for, unless it has already taken longer than `timeout`.
        """
        if max_age is None:
            max_age = _FRESH_FOR
        age = time.monotonic() - self._read_at
        if age < max_age:
            return age < timeout and not self.refreshed.is_set()
        self._read_at = time.monotonic()
        self.refreshed.clear()
        self._read_wanted.set()
        return True

    async def read(self, connection: Connection, *, declared: bool) -> None:
        """Read the list now, and again if a change is announced meanwhile.

        `declared` says whether the server declared that it has tools. One that did not may have some all the same, so
        it is asked, but its failure to answer is no error.
        """
        was_announced = self._change_announced
        earlier_tools = self.tools
        for _ in range(_MAX_READS_IN_A_ROW):
            self._read_wanted.clear()
            self._change_announced = False
            await self._read_once(connection, declared=declared)
            if not self._change_announced:
                break
        if was_announced or self.tools != earlier_tools:
            self._on_change()
        self._read_wanted.clear()
        self._change_announced = False
        self.current.set()

    async def _read_once(self, connection: Connection, *, declared: bool) -> None:
        try:
            async with asyncio.timeout(LIST_WITHIN if declared else _LIST_UNDECLARED_WITHIN):
                self.tools, ttl_ms = await _list_tools(connection)
            self.max_age = min(ttl_ms, 1000 * _OLD_AFTER) / 1000
        except (TransportError, TimeoutError) as error:
            if declared or connection.ended.done():
                raise TransportError(str(error) or f"did not list its tools within {LIST_WITHIN} s") from None
        self._read_at = time.monotonic()
        self._input_schemas = {tool["name"]: member(tool, "inputSchema") for tool in self.tools}

    async def keep_current(self, connection: Connection, *, declared: bool) -> None:
        """Read the list whenever that is wanted, until the connection has ended."""
        connection.ended.add_done_callback(lambda _: self._read_wanted.set())
        while not connection.ended.done():
            await self._read_wanted.wait()
            if connection.ended.done():
                break
            try:
                await self.read(connection, declared=declared)
            except TransportError as error:
                # Restarting the server would put the writes in flight in doubt. So the last list stays in use, or, if
                # it is known to have changed, we try again.
                if not connection.ended.done() and not self.current.is_set():
                    log.warning("%s %s", connection.name, error)
                    await asyncio.wait([connection.ended], timeout=_RETRY_AFTER)
                    self.mark_changed()
            self.refreshed.set()
        self.refreshed.set()


async def _list_tools(connection: Connection) -> tuple[list[Json], float]:
    """Return the tools, and the milliseconds for which the server says that the list stays valid."""
    shortest_ttl = math.inf

    async def request_page(params: Json) -> Reply:
        nonlocal shortest_ttl
        reply = await connection.request("tools/list", params)
        ttl = reply.result.get("ttlMs") if isinstance(reply, Answered) and reply.result else None
        # The SDKs send 0 unless told otherwise. To honour that would put a listing before every call.
        if isinstance(ttl, int | float) and ttl > 0:
            shortest_ttl = min(shortest_ttl, ttl)
        return reply

    tools = await all_pages(request_page, "tools")
    if not isinstance(tools, list):
        raise TransportError(describe_failure(connection, tools, "to list its tools"))
    by_name = {tool["name"]: tool for tool in tools if isinstance(tool.get("name"), str)}
    return list(by_name.values()), shortest_ttl
