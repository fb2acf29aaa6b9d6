"""Reads the contracts and run limits that a ledger holds, whichever release wrote them."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from pydantic import ValidationError

from onceward.common.values import Json, visible
from onceward.policy.config import aliases, stored_form
from onceward.policy.config.resolved import NO_RUN_LIMITS, ResolvedContract, RunLimits
from onceward.policy.config.stored_form import Unreadable
from onceward.policy.step import FOREVER

T = TypeVar("T", ResolvedContract, RunLimits)

# Stands in for a contract that cannot be read, so that its step can still time out, expire or be closed by a person.
# It has no retry, lookup, compensation or webhook. It is written in form 1, which is short and never changes.
_STAND_IN: Json = {
    "contract": {"retry": {"retry_on": []}, "deadline": FOREVER},
    "mode": "write",
    "repeat": "ask",
    "recovery": "person",
    "approval": None,
    "approval_expires": 0,
    "approval_via": ["cli", "console"],
    "realm": "",
    "repeat_window": 600,
    "max_concurrent_retries": 1,
    "limits": None,
    "runs": None,
    "webhooks": {},
}


def read_contract(text: str | None) -> ResolvedContract:
    """Return the contract, or else a stand-in whose `unreadable` says what is wrong. None means that it is missing."""
    try:
        return _read(text, ResolvedContract, _contract_from_form_1)
    except Unreadable as problem:
        stand_in = _contract_from_form_1(_STAND_IN) | {"unreadable": f"its stored contract {problem}"}
        return ResolvedContract.model_validate(stand_in)


@lru_cache(maxsize=64)
def read_run_limits(text: str) -> RunLimits:
    """Return the limits, or else a stand-in with no limits whose `unreadable` says what is wrong."""
    try:
        return _read(text, RunLimits, _run_limits_from_form_1)
    except Unreadable as problem:
        return NO_RUN_LIMITS.model_copy(update={"unreadable": f"the record of its run's limits {problem}"})


def _read(text: str | None, model: type[T], from_form_1: Callable[[Json], Json]) -> T:
    stored = stored_form.parse(text)
    try:
        return model.model_validate(from_form_1(stored) if stored["form"] == 1 else stored)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise Unreadable(f"has no value for `{visible(field, 100)}` that this release understands") from None
    except (TypeError, KeyError, AttributeError):
        # The upgrade from form 1 met a block that is missing or is of the wrong kind.
        raise Unreadable("is damaged") from None


# Form 1 holds only the keys that the user had set. These are the defaults of the release that
# wrote it. They are part of that form, and must not follow later changes to the configuration's defaults.
_CONTRACT_1: Json = {
    "risk": "medium",
    "identity": [],
    "idempotency_key_required": False,
    "validate": True,
    "send_key": None,
    "external_id": None,
    "outcomes": [],
    "resource": None,
    "timeout": 600,
    "deadline": 900,
    "expires": None,
    "on_cancel": "finish",
    "delivery": "direct",
    "retry": {},
    "stop_condition": {},
    "reconcile": {},
    "rollback": {},
    "rate_limit": None,
    "follow_up": None,
    "delegate": None,
    "cost": 0.0,
    "redact": [],
    "roles": [],
}
_RETRY_1: Json = {
    "max_attempts": 3,
    "backoff": "exponential_with_jitter",
    "initial_delay": 0.25,
    "max_delay": 30,
    "retry_on": ["retryable_failure"],
    "never_retry_on": [],
    "cooldown": 30,
}
_STOP_CONDITION_1: Json = {"on_retry_budget_exhausted": "cooldown"}
_SEND_KEY_1: Json = {"argument": None, "append_to": None, "meta": None, "honoured": None}
_RULE_1: Json = {"retry_after": None}
_APPROVAL_1: Json = {"when": None, "role": None, "approvers": 1}
_RECONCILE_1: Json = {"settle": None, "lookups": [], "on_absent": "retry"}
_LOOKUP_1: Json = {
    "arguments": {},
    "id": None,
    "unique": False,
    "before": False,
    "remember": None,
    "expect": None,
    "absent_when": None,
    "inconclusive_when": None,
    "unsure_when": None,
    "next_page": None,
    "max_pages": 20,
}
_ROLLBACK_1: Json = {
    "strategy": "none",
    "tool": None,
    "arguments": {},
    "requires_human_review": False,
    "point_of_no_return": None,
    "window": None,
    "past_when": None,
    "owner": None,
}
_FOLLOW_UP_1: Json = {"arguments": {}}
_DELEGATE_1: Json = {"reason": None, "branches": None}
_RUN_LIMITS_1: Json = {
    "max_calls": None,
    "max_writes": None,
    "max_cost": None,
    "max_duration": None,
    "max_runs": None,
    "max_repeats": None,
    "stop_on": [],
    "fanout": None,
}
_FANOUT_1: Json = {
    "subagent_count": None,
    "max_parallel_branches": None,
    "max_depth": None,
    "token_budget": None,
    "context_handoff_size": None,
    "branch_attempts": 2,
    "branch_timeout": 1800,
}


def _contract_from_form_1(stored: Json) -> Json:
    """Form 1 has the user's settings under `contract`, and beside that the values that were worked out from them."""
    settings = _CONTRACT_1 | stored["contract"]
    reconcile = _RECONCILE_1 | settings["reconcile"]
    runs = stored["runs"]
    rule_defaults = _APPROVAL_1 | {"expires": stored["approval_expires"], "via": stored["approval_via"]}
    # A rule's own `expires` and `via` were already worked into those two values.
    rule = stored["approval"] and {name: stored["approval"].get(name) for name in ("when", "role")}
    upgraded: Json = settings | stored
    return upgraded | {
        "kind": "set" if stored["repeat"] == "run" else "create",
        "kind_is_guess": False,
        "only_adds": False,
        "repeat": None if stored["repeat"] == "replay_if_latest" else stored["repeat"],
        "validate_arguments": settings["validate"],
        "send_key": _filled(settings["send_key"], _SEND_KEY_1),
        "outcomes": [_RULE_1 | rule for rule in settings["outcomes"]],
        "retry": aliases.retry(_RETRY_1 | settings["retry"], _STOP_CONDITION_1 | settings["stop_condition"]),
        "reconcile": reconcile | {"lookups": [_LOOKUP_1 | lookup for lookup in reconcile["lookups"]]},
        "rollback": _ROLLBACK_1 | settings["rollback"] | {"strategy_declared": "strategy" in settings["rollback"]},
        "follow_up": _filled(settings["follow_up"], _FOLLOW_UP_1),
        "delegate": _filled(settings["delegate"], _DELEGATE_1),
        "approval": [] if rule is None else [rule_defaults | rule],
        "limits": aliases.limits(settings["rate_limit"], stored["limits"], settings["risk"]),
        "runs": None if runs is None else _run_limits_from_form_1(runs),
    }


def _run_limits_from_form_1(stored: Json) -> Json:
    return _RUN_LIMITS_1 | stored | {"fanout": _filled(stored.get("fanout"), _FANOUT_1)}


def _filled(block: Json | None, defaults: Json) -> Json | None:
    return None if block is None else defaults | block
