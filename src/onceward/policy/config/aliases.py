"""Turns settings that have several spellings into the one form that a resolved contract has.

This happens after a tool's layers are combined, because a layer overrides only the keys that it spells out. A glob's
`never_retry_on` must still hold when the tool's own entry sets `retry_on`, for example.

The functions take plain JSON, since contracts that were stored in form 1 use the same spellings.
"""

from onceward.common.values import Json

_SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_WHO = ("tenant", "principal", "user", "run")


def retry(settings: Json, stop_condition: Json) -> Json:
    """Combine `retry_on` with `never_retry_on`, and `cooldown` with `stop_condition`."""
    allowed, forbidden = set(settings["retry_on"]), set(settings["never_retry_on"])
    # A rate limit is one kind of retryable failure, so either name allows it and either name forbids it.
    names_of_rate_limit = {"retryable_failure", "rate_limited_retry_after"}
    waits_for_person = stop_condition["on_retry_budget_exhausted"] == "escalate_with_trace"
    return settings | {
        "after_failure": "retryable_failure" in allowed - forbidden,
        "after_rate_limit": bool(allowed & names_of_rate_limit) and not forbidden & names_of_rate_limit,
        "cooldown": None if waits_for_person else settings["cooldown"],
    }


def limits(own: Json | None, shared: Json | None, risk: str) -> dict[str, list[Json]]:
    """List a tool's limits by block, from its own `rate_limit` and from the `limits` on all tools."""
    for_risk = shared.get("risk", {}).get(risk) if shared else None
    blocks = {"rate_limit": own, "limits": shared, f"limits.risk.{risk}": for_risk}
    found = {name: _limits_in(block) for name, block in blocks.items() if block}
    return {name: listed for name, listed in found.items() if listed}


def cost_limits(blocks: list[Json]) -> list[Json]:
    """List the limits in all the blocks of a `cost_limit`."""
    return [limit | {"by": block["by"]} for block in blocks for limit in _limits_in(block)]


def _limits_in(block: Json) -> list[Json]:
    """Read keys such as `per_user_per_hour`."""
    found = []
    for key, most in block.items():
        if most is None or not key.startswith(("per_", "concurrent")):
            continue
        words = key.split("_")
        per = next((word for word in words if word in _WHO), "")
        period = _SECONDS_IN.get(words[-1])
        found.append({"name": key, "per": per, "most": most, "period": period, "burst": block.get("burst")})
    return found
