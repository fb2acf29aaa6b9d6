"""Carrying a client's timeouts over, so that no server gets less time behind the proxy than it had before."""

import re
from collections.abc import Sequence

from onceward.common.values import Json
from onceward.onboarding.client_files import Client
from onceward.policy.config.contracts import Contract

# The clients' settings that limit a tool call, each with the number of its units in one second.
_UNITS_PER_SECOND = {"timeout": 1000, "tool_timeout_sec": 1}
# A timeout of more than a year is a way to say "never", and may be too large for a contract.
_MAX_SECONDS = 365 * 86400


def for_client(client: Client, entries: Sequence[Json]) -> Json:
    """Return the timeouts for the proxy's entry in the client's file, which replaces all of `entries`.

    Each is the longest that any of the servers had. If that is just the client's default, it is left out.
    """
    timeouts = {}
    for key, default in client.timeouts.items():
        configured = [_configured(entry, key) for entry in entries]
        longest = max(value or default for value in configured)
        if longest in configured:
            timeouts[key] = longest
    return timeouts


def for_contract(client: Client, entry: Json) -> float | None:
    """Return the `timeout` in seconds for a server's contracts, or None if our default is long enough.

    With a shorter timeout than the client's, a slow write that used to succeed would end up in doubt.
    """
    call_timeouts = [key for key in client.timeouts if key in _UNITS_PER_SECOND]
    seconds = max((_configured(entry, key) / _UNITS_PER_SECOND[key] for key in call_timeouts), default=0)
    if seconds <= Contract().timeout:
        return None
    return min(seconds, _MAX_SECONDS)


def _configured(entry: Json, key: str) -> float:
    """Return the timeout that an entry sets, in the client's units, or 0 if it sets no usable one."""
    value = entry.get(key)
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return 0
    return value if 0 < value < 2**63 else 0
