"""The first words with a server, which settle the era, and its tool listing."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.connection import Connection
from onceward.capabilities.transports.interface import TransportError
from onceward.common.values import Json, visible
from onceward.policy.replies import Answered, Reply
from onceward.protocol import versions as eras
from onceward.protocol.jsonrpc import member

# Seconds before a server that ignores the first greeting also gets the other. A slow one still answers them in order.
_PATIENCE = 2
_MAX_PAGES = 10_000


class WrongEra(TransportError):
    """The server answered, and turned down every greeting."""


async def greet(connection: Connection, audience: ClientProfile, order: tuple[bool, ...]) -> Json:
    """Try the eras in `order`, True for stateless, and return what the server says of itself."""
    untried, replies = list(order), []
    greetings: dict[asyncio.Task[Reply], bool] = {}
    try:
        while untried or greetings:
            if untried:
                stateless = untried.pop(0)
                greetings[asyncio.create_task(_greeting(connection, audience, stateless))] = stateless
            # Only `server/discover` is ever ignored, and a server that is merely slow must not be sent one.
            patience = _PATIENCE if untried and stateless else None
            done, _ = await asyncio.wait(greetings, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for greeting in [greeting for greeting in greetings if greeting in done]:
                connection.stateless = greetings.pop(greeting)
                replies.append(reply := greeting.result())
                if (info := _accepted(reply, connection.stateless)) is not None:
                    if not connection.stateless:
                        connection.notify("notifications/initialized", {})
                    return info
    finally:
        for greeting in greetings:
            greeting.cancel()
    kind = WrongEra if all(isinstance(reply, Answered) for reply in replies) else TransportError
    raise kind(connection.over.result() if connection.over.done() else _problem(connection, replies[0], "to start"))


async def _greeting(connection: Connection, audience: ClientProfile, stateless: bool) -> Reply:
    connection.stateless = stateless
    if stateless:
        return await connection.request("server/discover", {})
    version = min(audience.version, eras.HANDSHAKE_VERSION)
    params = {"protocolVersion": version, "capabilities": audience.capabilities, "clientInfo": audience.info}
    return await connection.request("initialize", params)


def _accepted(reply: Reply, stateless: bool) -> Json | None:
    if not isinstance(reply, Answered) or (result := reply.result) is None:
        return None
    if not stateless:
        return result if "protocolVersion" in result else None
    versions = result.get("supportedVersions")
    if not isinstance(versions, list) or eras.STATELESS_VERSION not in versions:
        return None
    return {"serverInfo": member(member(result, "_meta"), eras.SERVER_INFO), **result}


def _problem(connection: Connection, reply: Reply, what: str) -> str:
    if isinstance(reply, Answered):
        return f"refused {what}: {visible(reply.text, 200) or 'its answer is not MCP'}"
    return reply.reason.removeprefix(f"{connection.name} ")


async def all_pages(request: Callable[[Json], Awaitable[Reply]], field: str) -> list[Json] | Reply:
    """Every item of a listing, or the reply that cut it short."""
    items: list[Json] = []
    cursors: set[str] = set()
    params: Json = {}
    while len(cursors) < _MAX_PAGES:
        reply = await request(params)
        if not isinstance(reply, Answered) or not reply.result or not isinstance(reply.result.get(field), list):
            return reply
        items += [item for item in reply.result[field] if isinstance(item, dict)]
        cursor = reply.result.get("nextCursor")
        if not cursor or not isinstance(cursor, str) or cursor in cursors:
            break
        cursors.add(cursor)
        params = {"cursor": cursor}
    return items


async def list_tools(connection: Connection) -> tuple[list[Json], float]:
    """The tools, and for how many milliseconds the server says that they hold."""
    ttls = [math.inf]

    async def page(params: Json) -> Reply:
        reply = await connection.request("tools/list", params)
        ttl = (reply.result or {}).get("ttlMs") if isinstance(reply, Answered) else None
        # SDKs send 0 unless told otherwise. To honour that would put a listing before every call.
        if isinstance(ttl, int | float) and ttl > 0:
            ttls.append(ttl)
        return reply

    tools = await all_pages(page, "tools")
    if not isinstance(tools, list):
        raise TransportError(_problem(connection, tools, "to list its tools"))
    return list({tool["name"]: tool for tool in tools if isinstance(tool.get("name"), str)}.values()), min(ttls)
