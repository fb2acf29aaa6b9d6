"""The names that tell MCP's two eras apart: the handshake (up to 2025-11-25) and stateless requests (2026-07-28)."""

from onceward.common.values import Json
from onceward.protocol.jsonrpc import member

HANDSHAKE_VERSION = "2025-11-25"
STATELESS_VERSION = "2026-07-28"
GREETINGS = ("initialize", "server/discover")
"""The first request to a server, in each era."""

# The keys that the stateless era puts in `_meta`.
VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

TASKS = "io.modelcontextprotocol/tasks"
"""The name of the tasks extension."""

LOG = "notifications/message"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
"""From the least severe to the most."""
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
"""The first message on a `subscriptions/listen` stream."""
UPDATED = "notifications/resources/updated"
LIST_CHANGES = {
    f"notifications/{kind}/list_changed": f"{kind}ListChanged" for kind in ("tools", "prompts", "resources")
}
"""Each notification, and the field of a `subscriptions/listen` filter that asks for it."""


def is_stateless_request(params: Json) -> bool:
    """Whether a request was made in the stateless era."""
    return VERSION in member(params, "_meta")


def meets_log_level(log: Json, level: object) -> bool:
    """Whether a client that asked for `level` should get this log message. One that named no level gets none."""
    if level not in LOG_LEVELS:
        return False
    less_severe = LOG_LEVELS[: LOG_LEVELS.index(level)]
    return log.get("level") not in less_severe
