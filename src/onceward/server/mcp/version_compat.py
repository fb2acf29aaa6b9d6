"""Puts results, errors and the proxy's description of itself into the form that a client's protocol version allows.

A result may come from a server of another version, or from the ledger, where it was stored for another client.
"""

import importlib.metadata
from collections.abc import Sequence

from mcp_types import URL_ELICITATION_REQUIRED
from mcp_types.methods import CACHEABLE_METHODS

from onceward.capabilities.interfaces import Downstream
from onceward.common.values import Json, encode
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, member, without
from onceward.runtime import answers
from onceward.server.mcp.resources import RESOURCE_NOT_FOUND
from onceward.server.mcp.session import ClientRequest

_PROXY_INFO = {"name": "onceward", "version": importlib.metadata.version("onceward")}
# Beside tools, these are the capabilities that the proxy can route among several servers.
_ROUTABLE_CAPABILITIES: Json = {"prompts": {}, "resources": {"subscribe": True}, "completions": {}, "logging": {}}
# The error codes that the stateless era forbids, and the code that replaces each.
_RETIRED_CODES = {RESOURCE_NOT_FOUND: INVALID_PARAMS, URL_ELICITATION_REQUIRED: INTERNAL_ERROR}
# The version that introduced each type of content. An older client rejects a whole result that has such a block.
_CONTENT_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_ALL_CONTENT_SINCE = max(_CONTENT_SINCE.values())


def server_info(servers: Sequence[Downstream]) -> Json:
    """Return the name and version that clients see. In front of a single server, they are that server's."""
    info = member(servers[0].info, "serverInfo") if len(servers) == 1 else {}
    return {"version": "", **info} if "name" in info else _PROXY_INFO


def description(servers: Sequence[Downstream], *, stateless: bool) -> Json:
    """Return the capabilities and instructions for the result of `initialize` or `server/discover`."""
    result: Json = {"capabilities": _merged_capabilities(servers, stateless=stateless)}
    if instructions := _merged_instructions(servers):
        result["instructions"] = instructions
    return result


def _merged_capabilities(servers: Sequence[Downstream], *, stateless: bool) -> Json:
    capabilities: Json = {"tools": {}}
    for server in servers:
        # A client is told only once, so a server that has not started yet is assumed to offer everything.
        offered = without(member(server.info, "capabilities"), "tasks") if server.info else _ROUTABLE_CAPABILITIES
        for kind in offered:
            if len(servers) == 1 or kind in _ROUTABLE_CAPABILITIES:
                already_enabled = {name: value for name, value in capabilities.get(kind, {}).items() if value}
                capabilities[kind] = member(offered, kind) | already_enabled
    # Any server may have different lists after a restart, even if it never announces changes itself.
    for kind in capabilities.keys() & {"tools", "prompts", "resources"}:
        capabilities[kind]["listChanged"] = True
    # The tasks that clients see are the proxy's own, and it offers them in the stateless era only.
    extensions = without(capabilities.pop("extensions", {}), versions.TASKS)
    if stateless:
        extensions = extensions | {versions.TASKS: {}}
    if extensions:
        capabilities["extensions"] = extensions
    return capabilities


def _merged_instructions(servers: Sequence[Downstream]) -> str:
    sections = []
    for server in servers:
        instructions = server.info.get("instructions")
        if isinstance(instructions, str) and instructions:
            sections.append(instructions if len(servers) == 1 else f"## {server.name}\n\n{instructions}")
    return "\n\n".join(sections)


def result_for(request: ClientRequest, result: Json, servers: Sequence[Downstream]) -> Json:
    if request.method == "tools/list":
        result = {"tools": [_tool_for(tool, stateless=request.stateless) for tool in result["tools"]]}
    if request.stateless:
        return _stateless_result(request, result, servers)
    version = request.session.version or versions.HANDSHAKE_VERSION
    if request.method == "tools/call":
        return _handshake_tool_result(result, version)
    if request.method == "prompts/get" and type(result.get("messages")) is list:
        return result | {"messages": [_prompt_message_for(message, version) for message in result["messages"]]}
    if request.method in CACHEABLE_METHODS:
        return without(result, "ttlMs", "cacheScope")
    return result


def error_for(request: ClientRequest, error: Json) -> Json:
    if request.stateless and type(error["code"]) is int:
        return {**error, "code": _RETIRED_CODES.get(error["code"], error["code"])}
    return error


def _stateless_result(request: ClientRequest, result: Json, servers: Sequence[Downstream]) -> Json:
    """Add the fields that the stateless era requires."""
    if request.method in CACHEABLE_METHODS and result.get("resultType", "complete") == "complete":
        result = {"ttlMs": 0, "cacheScope": "private", **result}
        if request.headers and "authorization" in request.headers:
            # A server may call a result public, but each tenant can have its own server under the same name.
            result["cacheScope"] = "private"
    meta = {**member(result, "_meta"), versions.SERVER_INFO: server_info(servers)}
    return {"resultType": "complete", **result, "_meta": meta}


def _handshake_tool_result(result: Json, version: str) -> Json:
    output = result.get("structuredContent", {})
    if type(output) is not dict:
        # In this era structured output must be an object. Any other value becomes text, if there is no other content.
        as_text = [] if output is None else [answers.text(encode(output))]
        result = without(result, "structuredContent") | {"content": result.get("content") or as_text}
    if version < _ALL_CONTENT_SINCE and type(result.get("content")) is list:
        return result | {"content": [_content_for(block, version) for block in result["content"]]}
    return result


def _prompt_message_for(message: object, version: str) -> object:
    if not isinstance(message, dict):
        return message
    return message | {"content": _content_for(message.get("content"), version)}


def _content_for(block: object, version: str) -> object:
    """Replace a content block with text if its type is newer than the client's version."""
    if not isinstance(block, dict) or _CONTENT_SINCE.get(str(block.get("type")), "") <= version:
        return block
    if block["type"] == "audio":
        return answers.notice(f"Audio is left out here, since MCP {version} cannot carry it.")
    return answers.text(encode(block))


def _tool_for(tool: Json, *, stateless: bool) -> Json:
    """Fit a tool's schemas to the era. One schema that does not fit makes a client reject the whole tool list."""
    tool = tool | {"inputSchema": {"type": "object", **tool["inputSchema"]}}
    if stateless:
        return tool
    if member(tool, "outputSchema").get("type") != "object":
        tool = without(tool, "outputSchema")
    schemas = {name: _expand_boolean_properties(tool[name]) for name in ("inputSchema", "outputSchema") if name in tool}
    return tool | schemas


def _expand_boolean_properties(schema: Json) -> Json:
    """JSON Schema lets `true` and `false` stand for a property's schema, but the handshake era needs an object."""
    properties = member(schema, "properties")
    expanded: Json = {}
    for name, subschema in properties.items():
        if type(subschema) is bool:
            expanded[name] = {} if subschema else {"not": {}}
    return schema | {"properties": properties | expanded} if expanded else schema
