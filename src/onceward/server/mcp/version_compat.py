"""What we say of ourselves, and how results and errors are put into a client's era."""

from collections.abc import Sequence
from importlib.metadata import version

from mcp_types import URL_ELICITATION_REQUIRED
from mcp_types.methods import CACHEABLE_METHODS

from onceward.capabilities.interfaces import Downstream
from onceward.common.values import Json, encode
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, member, without
from onceward.runtime.answers import notice, text
from onceward.server.mcp.request import ClientRequest
from onceward.server.mcp.resources import RESOURCE_NOT_FOUND

OURSELVES = {"name": "onceward", "version": version("onceward")}
# A server that has not started yet may turn out to have any of these, and a client is told only once.
_ANYTHING: Json = {"prompts": {}, "resources": {"subscribe": True}, "completions": {}, "logging": {}}
_RETIRED_CODES = {RESOURCE_NOT_FOUND: INVALID_PARAMS, URL_ELICITATION_REQUIRED: INTERNAL_ERROR}

# The version that brought each kind of content. An older client refuses a whole result over one that it does not know.
_CONTENT_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


def server_info(servers: Sequence[Downstream]) -> Json:
    """In front of one server, we go by its name."""
    info = member(servers[0].info, "serverInfo") if len(servers) == 1 else {}
    return {"version": "", **info} if "name" in info else OURSELVES


def description(servers: Sequence[Downstream], *, stateless: bool) -> Json:
    """The capabilities and instructions for `initialize` and `server/discover`."""
    capabilities: Json = {"tools": {}}
    for server in servers:
        offered = without(member(server.info, "capabilities"), "tasks") if server.info else _ANYTHING
        for kind in offered if len(servers) == 1 else offered.keys() & _ANYTHING.keys():
            details = member(offered, kind)
            capabilities[kind] = details | {name: on for name, on in capabilities.get(kind, {}).items() if on}
    for kind in capabilities.keys() & {"tools", "prompts", "resources"}:
        capabilities[kind]["listChanged"] = True  # Any server may come back different from a restart.
    extensions: Json = without(capabilities.pop("extensions", {}), versions.TASKS) | (
        {versions.TASKS: {}} if stateless else {}
    )
    told = {each.name: words for each in servers if isinstance(words := each.info.get("instructions"), str) and words}
    instructions = "\n\n".join(words if len(servers) == 1 else f"## {name}\n\n{words}" for name, words in told.items())
    return {
        "capabilities": capabilities | ({"extensions": extensions} if extensions else {}),
        **({"instructions": instructions} if instructions else {}),
    }


def result_for(exchange: ClientRequest, result: Json, servers: Sequence[Downstream]) -> Json:
    method, revision = exchange.method, exchange.session.version or versions.HANDSHAKE_VERSION
    if method == "tools/list":
        result = {"tools": [_tool(tool, stateless=exchange.stateless) for tool in result["tools"]]}
    if exchange.stateless:
        if method in CACHEABLE_METHODS and result.get("resultType", "complete") == "complete":
            result = {"ttlMs": 0, "cacheScope": "private", **result}
            if exchange.headers and "authorization" in exchange.headers:
                # What is public among one server's users is not among our tenants, who may each have their own.
                result["cacheScope"] = "private"
        meta = {**member(result, "_meta"), versions.SERVER_INFO: server_info(servers)}
        return {"resultType": "complete", **result, "_meta": meta}
    if method == "tools/call":
        # Before 2026 structured output is an object.
        if type(output := result.get("structuredContent", {})) is not dict:
            in_words = [] if output is None else [text(encode(output))]
            result = without(result, "structuredContent") | {"content": result.get("content") or in_words}
        if revision < max(_CONTENT_SINCE.values()) and type(result.get("content")) is list:
            return result | {"content": [_content(block, revision) for block in result["content"]]}
    elif method == "prompts/get" and type(result.get("messages")) is list:
        return result | {"messages": [_message(message, revision) for message in result["messages"]]}
    return without(result, "ttlMs", "cacheScope") if method in CACHEABLE_METHODS else result


def _message(message: object, revision: str) -> object:
    return message | {"content": _content(message.get("content"), revision)} if isinstance(message, dict) else message


def _content(block: object, revision: str) -> object:
    if not isinstance(block, dict) or _CONTENT_SINCE.get(str(block.get("type")), "") <= revision:
        return block
    if block["type"] == "audio":
        return notice(f"Audio is left out here, since MCP {revision} cannot carry it.")
    return text(encode(block))


def _tool(tool: Json, *, stateless: bool) -> Json:
    """A client refuses a whole listing, every server's tools included, over one schema that its era does not allow."""
    tool = tool | {"inputSchema": {"type": "object", **tool["inputSchema"]}}
    if stateless:
        return tool
    if member(tool, "outputSchema").get("type") != "object":
        tool = without(tool, "outputSchema")
    return tool | {name: _without_booleans(tool[name]) for name in ("inputSchema", "outputSchema") if name in tool}


def _without_booleans(schema: Json) -> Json:
    properties = member(schema, "properties")
    spelled: Json = {name: {} if each else {"not": {}} for name, each in properties.items() if type(each) is bool}
    return schema | {"properties": properties | spelled} if spelled else schema


def error_for(exchange: ClientRequest, error: Json) -> Json:
    if exchange.stateless and type(error["code"]) is int:
        return {**error, "code": _RETIRED_CODES.get(error["code"], error["code"])}
    return error
