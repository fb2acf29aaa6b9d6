"""What can be known about whether a client hears its answers.

A client that gives up on a call should cancel it, but some give up in silence. A slow answer to such a client may
therefore have been lost, although the proxy sent it.
"""

import re
from typing import Literal

Departure = Literal["timeout", "stop"]
"""Why a client cancelled a call: it ran out of time and may retry, or a person pressed Stop."""

# How the official SDKs, and the runtimes under them, word the reason for a cancellation after a timeout.
_TIMEOUT = re.compile(r"tim(?:e[ds]?|ing)[ _-]?(?:out|limit)|deadline|too long", re.IGNORECASE)

# These clients are built on the TypeScript SDK, which cancels a call when it times out, or set no timeout of their own.
_KNOWN_TO_CANCEL = (
    "claude-code",
    "claude-ai",
    "cursor-vscode",
    "gemini-cli",
    "visual studio code",
    "opencode",
    "cline",
)

# The Python SDK's default name. Its 2.x releases cancel, and its 1.x releases do not.
_SHARED_NAME = "mcp"


def departure(reason: object) -> Departure:
    """Read the `reason` of a cancellation."""
    return "timeout" if isinstance(reason, str) and _TIMEOUT.search(reason[:1000]) else "stop"


def unproven_name(client_info: dict[str, object], session: str | None) -> str | None:
    """Return the name under which the ledger notes that this client cancels, or None if that is known already."""
    name = str(client_info.get("name") or _SHARED_NAME)[:100].lower()
    if name.startswith(_KNOWN_TO_CANCEL):
        return None
    if name == _SHARED_NAME:
        # What one such client does says nothing about the next.
        return f"session {session}"
    return f"{name} {str(client_info.get('version'))[:100]}"
