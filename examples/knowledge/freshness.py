"""A hook: what is learned from stale sources is not remembered until a person has looked."""

import os
import time
from pathlib import Path

from onceward import RequireApproval, ToolCall

MAX_AGE_IN_HOURS = 24
# Whatever refreshes the index touches this file. If it is missing the hook raises, and nothing is sent.
SYNCED = Path(os.environ.get("DATA", "."), "synced")


def before_tool_call(call: ToolCall) -> RequireApproval | None:
    if call.tool != "remember":
        return None
    hours = (time.time() - SYNCED.stat().st_mtime) / 3600
    return RequireApproval(f"the sources were last synced {hours:.0f} h ago") if hours > MAX_AGE_IN_HOURS else None
