"""What hooks see and what they may answer."""

from dataclasses import dataclass
from typing import Any, Literal

from onceward.policy.callers import Caller


@dataclass(frozen=True, slots=True)
class Refuse:
    """Do not send. The model reads the reason."""

    reason: str
    code: Literal["denied", "invalid_arguments", "key_required"] = "denied"


@dataclass(frozen=True, slots=True)
class Change:
    """Send these arguments instead."""

    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class RequireApproval:
    """Have a person approve the write. The approver reads the reason."""

    reason: str
    role: str | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that has just arrived, for `before_tool_call`."""

    server: str
    tool: str
    arguments: dict[str, Any]
    caller: Caller
    is_write: bool
    risk: str
    caller_key: str | None = None
    run: str | None = None


@dataclass(frozen=True, slots=True)
class Write:
    """A write that is in the ledger, for the hooks that run at its approval and before each send."""

    step: str
    server: str
    tool: str
    arguments: dict[str, Any]
    """A copy of exactly what is sent."""
    tenant: str
    principal: str
    risk: str
    key: str
    """The key that the proxy made for it, which is the same in every attempt."""
    caller_key: str | None
    """The idempotency key that its caller gave, if any."""
    run: str | None
    attempts: int
    """How many attempts have been made so far."""
    outcome: str | None
    """The outcome class of the last attempt, such as `retryable_failure`."""
    approver: str | None
    end_user: str | None = None
    conversation: str | None = None


@dataclass(frozen=True, slots=True)
class BudgetExhausted:
    """A rate limit, a run's budget or a step's retries ran out, for `on_budget_exhausted`."""

    server: str
    tool: str
    tenant: str
    principal: str
    reason: str
    run: str | None = None
    step: str | None = None


@dataclass(frozen=True, slots=True)
class Span:
    """A span about to be exported, for `on_trace_export`, which may return another to export in its place."""

    name: str
    attributes: dict[str, str | int | float | bool]
