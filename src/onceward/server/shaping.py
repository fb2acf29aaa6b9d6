"""What we say of ourselves, and how results and errors are put into a client's era."""

from collections.abc import Sequence
from importlib.metadata import version

from mcp_types import URL_ELICITATION_REQUIRED
from mcp_types.methods import CACHEABLE_METHODS

from onceward.capabilities import eras
from onceward.capabilities.downstream import Downstream
from onceward.capabilities.messages import INTERNAL_ERROR, INVALID_PARAMS, member, without
from onceward.policy.values import Json
from onceward.server.exchange import Exchange
from onceward.server.library import RESOURCE_NOT_FOUND

OURSELVES = {"name": "onceward", "version": version("onceward")}
# A server that has not started yet may turn out to have any of these, and a client is told only once.
_ANYTHING: Json = {"prompts": {}, "resources": {"subscribe": True}, "completions": {}, "logging": {}}
_RETIRED_CODES = {RESOURCE_NOT_FOUND: INVALID_PARAMS, URL_ELICITATION_REQUIRED: INTERNAL_ERROR}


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
    extensions: Json = without(capabilities.pop("extensions", {}), eras.TASKS) | ({eras.TASKS: {}} if stateless else {})
    told = {
        server.name: text for server in servers if isinstance(text := server.info.get("instructions"), str) and text
    }
    instructions = "\n\n".join(text if len(servers) == 1 else f"## {name}\n\n{text}" for name, text in told.items())
    return {
        "capabilities": capabilities | ({"extensions": extensions} if extensions else {}),
        **({"instructions": instructions} if instructions else {}),
    }


def result_for(exchange: Exchange, result: Json, servers: Sequence[Downstream]) -> Json:
    if exchange.stateless:
        complete = result.get("resultType", "complete") == "complete"
        cache = {"ttlMs": 0, "cacheScope": "private"} if complete and exchange.method in CACHEABLE_METHODS else {}
        meta = {**member(result, "_meta"), eras.SERVER_INFO: server_info(servers)}
        return {"resultType": "complete", **cache, **result, "_meta": meta}
    # Before 2026 structured output is an object, and a client refuses a whole listing over any other.
    if exchange.method == "tools/call":
        return result if type(result.get("structuredContent", {})) is dict else without(result, "structuredContent")
    if exchange.method == "tools/list":
        return {"tools": [_with_object_output(tool) for tool in result["tools"]]}
    return without(result, "ttlMs", "cacheScope") if exchange.method in CACHEABLE_METHODS else result


def _with_object_output(tool: Json) -> Json:
    return tool if member(tool, "outputSchema").get("type") == "object" else without(tool, "outputSchema")


def error_for(exchange: Exchange, error: Json) -> Json:
    if exchange.stateless and type(error["code"]) is int:
        return {**error, "code": _RETIRED_CODES.get(error["code"], error["code"])}
    return error
