"""How budgets are configured: rates, concurrency, runs and fanout."""

from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import Field

from onceward.policy.config.types import Count, Duration, Model

Risk = Literal["low", "medium", "high"]
_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


class Limit(NamedTuple):
    name: str
    """As the user wrote it, for refusals."""
    per: str
    """`tenant`, `principal`, `run`, or empty for all callers together."""
    most: int
    period: float | None
    """None for a limit on calls in flight."""
    burst: int | None


class RateLimit(Model):
    per_second: Count | None = None
    per_minute: Count | None = None
    per_hour: Count | None = None
    per_day: Count | None = None
    per_tenant_per_second: Count | None = None
    per_tenant_per_minute: Count | None = None
    per_tenant_per_hour: Count | None = None
    per_tenant_per_day: Count | None = None
    per_principal_per_second: Count | None = None
    per_principal_per_minute: Count | None = None
    per_principal_per_hour: Count | None = None
    per_principal_per_day: Count | None = None
    per_user_per_second: Count | None = None
    per_user_per_minute: Count | None = None
    per_user_per_hour: Count | None = None
    per_user_per_day: Count | None = None
    per_run_per_second: Count | None = None
    per_run_per_minute: Count | None = None
    per_run_per_hour: Count | None = None
    per_run_per_day: Count | None = None
    burst: Count | None = None
    concurrent: Count | None = None
    concurrent_per_tenant: Count | None = None
    concurrent_per_principal: Count | None = None
    concurrent_per_run: Count | None = None

    @cached_property
    def limits(self) -> list[Limit]:
        found = []
        for name in RateLimit.model_fields:
            if name != "burst" and (count := getattr(self, name)):
                words = name.replace("user", "principal").split("_")
                per = next((word for word in words if word in ("tenant", "principal", "run")), "")
                found.append(Limit(name, per, count, _PERIODS.get(words[-1]), self.burst))
        return found


class Limits(RateLimit):
    """Limits on all tools together."""

    risk: dict[Risk, RateLimit] = {}


class Fanout(Model):
    subagent_count: Count | None = None
    max_parallel_branches: Count | None = None
    max_depth: Count | None = None
    token_budget: Count | None = None
    context_handoff_size: Count | None = None
    """Characters of task and context for each branch."""
    branch_attempts: Count = 2
    """How often a branch may be run, for the worst case that the token budget must cover."""
    branch_timeout: Duration = 1800
    """A branch that makes no call for this long is abandoned."""


class RunLimits(Model):
    max_calls: Count | None = None
    max_writes: Count | None = None
    max_cost: float | None = Field(None, ge=0, allow_inf_nan=False)
    max_duration: Duration | None = None
    max_runs: Count | None = None
    """How many one principal may begin in the rolling window."""
    max_repeats: Count | None = None
    """How often the same call may be made in a row."""
    stop_on: list[Literal["unrecoverable_error", "waiting_for_person"]] = []
    fanout: Fanout | None = None

    @property
    def window(self) -> float:
        """The rolling period over which calls that name no run are counted."""
        return self.max_duration or 3600
