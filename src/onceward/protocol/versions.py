"""The names that tell MCP's two eras apart: the handshake (up to 2025-11-25) and stateless requests (2026-07-28)."""

from onceward.common.values import Json
from onceward.protocol.jsonrpc import member

HANDSHAKE_VERSION = "2025-11-25"
STATELESS_VERSION = "2026-07-28"
GREETINGS = ("initialize", "server/discover")

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
TASKS = "io.modelcontextprotocol/tasks"

LOG = "notifications/message"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
UPDATED = "notifications/resources/updated"
LIST_CHANGES = {
    f"notifications/{kind}/list_changed": f"{kind}ListChanged" for kind in ("tools", "prompts", "resources")
}
"""Each notification, and the field of a `subscriptions/listen` filter that asks for it."""


def enveloped(params: Json) -> bool:
    """Whether a request was made in the stateless era."""
    return VERSION in member(params, "_meta")


def loud_enough(log: Json, level: object) -> bool:
    """Whether a log message is for a client that asked for `level`, or for none."""
    return level in LOG_LEVELS and log.get("level") not in LOG_LEVELS[: LOG_LEVELS.index(level)]
