"""The headers with which a stateless request repeats parts of its body, so that gateways need not read it."""

from collections.abc import Callable

from mcp.shared import inbound

from onceward.common.values import Json
from onceward.protocol import versions
from onceward.protocol.jsonrpc import member


class Routing:
    def __init__(self, input_schema: Callable[[str], Json | None]) -> None:
        self._input_schema = input_schema
        self._maps: dict[str, tuple[Json, dict[tuple[str, ...], str]]] = {}

    def headers(self, method: str, params: Json) -> dict[str, str]:
        """Raises `UnicodeEncodeError` for a lone surrogate in a value that must be repeated."""
        headers = {
            inbound.MCP_PROTOCOL_VERSION_HEADER: versions.STATELESS_VERSION,
            inbound.MCP_METHOD_HEADER: inbound.encode_header_value(method),
        }
        if type(name := params.get(inbound.NAME_BEARING_METHODS.get(method, ""))) is str:
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call" and (repeated := self._repeated(name)):
                headers |= inbound.mcp_param_headers(repeated, member(params, "arguments"))
        return headers

    def _repeated(self, tool: str) -> dict[tuple[str, ...], str]:
        if (schema := self._input_schema(tool)) is None:
            return {}
        if tool not in self._maps or self._maps[tool][0] is not schema:
            # An invalid annotation could name any header, or several.
            valid = inbound.find_invalid_x_mcp_header(schema) is None
            self._maps[tool] = schema, inbound.x_mcp_header_map(schema) if valid else {}
        return self._maps[tool][1]
