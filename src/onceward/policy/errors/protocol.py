"""Errors that the protocol's own layer gives before any tool runs."""

import re

# An invalid request, an unknown method, a header mismatch and an unsupported version. Tools raise these too.
_REFUSING_CODES = (-32600, -32601, -32020, -32022)
# How the protocol's own layer words those. Tools put "Invalid request:" and "Bad Request:" before an API's error too.
_REFUSAL = re.compile(
    r"(?:MCP error -\d+: |JSON.RPC )?(?:"
    r"(?:invalid request|(?:method|tool) not found|(?:unknown|no such) (?:method|tool))(?:\W+tools/call)?\W*$"
    r"|(?:bad request: |not found: )?(?:"
    r"(?:no valid|missing|invalid or expired) session id|session has been terminated|server not initialized"
    r"|unsupported protocol version|(?:the request )?body (?:must be a single|is not a valid) JSON-RPC"
    r"|header mismatch|mcp-[\w-]+ header "
    r")"
    r"|not acceptable: client must accept|unsupported media type: content-type must"
    r"|this connection serves the \S+ protocol era"
    r"|the message .{1,80}\. nothing was run\.$"  # Another Onceward.
    r")",
    re.IGNORECASE,
)
# How the Python, TypeScript and Go SDKs and FastMCP word their own checks of a tool's name and arguments.
# Each lettered group is the tool's name. They differ only because a pattern cannot give two groups one name.
_SDK_CHECK = re.compile(
    r"(?:MCP error -3260[012]: )?(?:"
    r"Input validation error: "
    r"|Invalid arguments for tool (?P<a>\S+): "
    r"|Unknown tool: '?(?P<b>[^\s']+)'?$"
    r"|[Tt]ool '?(?P<c>[^\s']+)'? (?:not found(?:: tool not found)?|disabled)$"
    r"|Error executing tool (?P<d>\S+): \d+ validation errors? for \w+Arguments\n"
    r"|\d+ validation errors? for call\[(?P<e>\S+)\]\n"
    r")"
)
# What a tool gets, and passes on, when it asks its client for something that the client cannot give.
_CLIENT_REFUSED = re.compile(
    r"method not found\W*$|(?:sampling|elicitation|roots)(?: is| are)? not supported"
    r"|(?:does not|doesn't) support (?:\w+ ){0,2}(?:sampling|elicitation|(?:listing )?roots)",
    re.IGNORECASE,
)


def is_protocol_refusal(text: str, error_code: object, tool: str) -> bool:
    """Whether the error is JSON-RPC's or an SDK's refusal of this very call."""
    if error_code in _REFUSING_CODES and _REFUSAL.match(text):
        return True
    return _SDK_CHECK.match(text) is not None and not _names_another_tool(text, tool)


def is_refusal_of_own_request(text: str, tool: str) -> bool:
    """Whether the tool had begun its work, and what was refused is a request that it made to another party."""
    return _names_another_tool(text, tool) or _CLIENT_REFUSED.search(text[:300]) is not None


def _names_another_tool(text: str, tool: str) -> bool:
    """Whether the error is an SDK's refusal of some other tool, which this one called in the course of its work."""
    check = _SDK_CHECK.match(text)
    return check is not None and check.lastgroup is not None and check[check.lastgroup] != tool


def is_waiting_for_a_form(structured: object) -> bool:
    """Whether the server has shown the user a form in place of writing. The form makes a call of its own when sent."""
    return isinstance(structured, dict) and structured.get("status") == "awaiting_user_submission"
