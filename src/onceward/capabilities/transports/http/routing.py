"""The headers in which a stateless request repeats parts of its body, so that a gateway can route it unread."""

from collections.abc import Callable

from mcp.shared import inbound

from onceward.common.values import Json
from onceward.protocol import versions
from onceward.protocol.jsonrpc import member

HeaderNames = dict[tuple[str, ...], str]
"""The name of a header, by the path to the argument that it repeats."""


class RoutingHeaders:
    def __init__(self, input_schema: Callable[[str], Json | None]) -> None:
        self._input_schema = input_schema
        self._cache: dict[str, tuple[Json, HeaderNames]] = {}
        """For each tool, the schema that was last read and the headers that it asks for."""

    def for_request(self, method: str, params: Json) -> dict[str, str]:
        """Raises `UnicodeEncodeError` for a lone surrogate in a value that must be repeated."""
        headers = {
            inbound.MCP_PROTOCOL_VERSION_HEADER: versions.STATELESS_VERSION,
            inbound.MCP_METHOD_HEADER: inbound.encode_header_value(method),
        }
        # This is the name of the tool or prompt, or the URI of the resource, if the method has one.
        name = params.get(inbound.NAME_BEARING_METHODS.get(method, ""))
        if type(name) is not str:
            return headers
        headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        if method == "tools/call" and (header_names := self._argument_headers(name)):
            headers |= inbound.mcp_param_headers(header_names, member(params, "arguments"))
        return headers

    def _argument_headers(self, tool: str) -> HeaderNames:
        """The arguments that a tool's schema marks with `x-mcp-header`."""
        schema = self._input_schema(tool)
        if schema is None:
            return {}
        cached_schema, header_names = self._cache.get(tool, (None, {}))
        if cached_schema is not schema:
            # An invalid annotation could name any header, or several, so then all of them are ignored.
            is_valid = inbound.find_invalid_x_mcp_header(schema) is None
            header_names = inbound.x_mcp_header_map(schema) if is_valid else {}
            self._cache[tool] = (schema, header_names)
        return header_names
