"""The time that a client gave each server, which none may lose behind the proxy."""

import re
from collections.abc import Sequence

from onceward.common.values import Json
from onceward.onboarding.client_files import Client
from onceward.policy.config.contracts import Contract

# The timeouts on a call, with their units in a second.
_ON_CALLS = {"timeout": 1000, "tool_timeout_sec": 1}
# Seconds. A longer one means "never", and a contract could not hold it.
_LONGEST = 365 * 86400


def _given(entry: Json, key: str) -> float:
    value = entry.get(key)
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value):
        value = int(value)
    return value if isinstance(value, int | float) and value is not True and 0 < value < 2**63 else 0


def for_client(client: Client, entries: Sequence[Json]) -> Json:
    """One entry now stands for all, so it takes the longest of each, unless that is some server's default."""
    longest = {key: max(_given(it, key) or usual for it in entries) for key, usual in client.timeouts.items()}
    return {key: value for key, value in longest.items() if any(_given(it, key) == value for it in entries)}


def for_contract(client: Client, entry: Json) -> float | None:
    """Seconds, if a write would otherwise be in doubt before its client had given up."""
    seconds = max((_given(entry, key) / _ON_CALLS[key] for key in client.timeouts if key in _ON_CALLS), default=0)
    return min(seconds, _LONGEST) if seconds > Contract().timeout else None
