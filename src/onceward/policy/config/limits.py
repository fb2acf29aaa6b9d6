"""How budgets are configured: rates, concurrency, costs, runs and fanout."""

from typing import Self

from pydantic import model_validator

from onceward.policy.config.resolved import Risk, RunStopCause
from onceward.policy.config.types import Amount, CallExpression, Count, CountOrZero, Duration, Model


class RateLimit(Model):
    """Limits on the calls in any period, and on those in flight. A `user` is the end user, or else the principal."""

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
    """The most calls that may be made at once. The rest of each rate's allowance comes evenly over its period."""
    concurrent: Count | None = None
    concurrent_per_tenant: Count | None = None
    concurrent_per_principal: Count | None = None
    concurrent_per_user: Count | None = None
    concurrent_per_run: Count | None = None


class Limits(RateLimit):
    """Limits on all tools together."""

    risk: dict[Risk, RateLimit] = {}
    """Further limits on all the tools of one risk class."""


class CostLimit(Model):
    """Limits on the sum of a tool's `cost` in any period. A `user` is the end user, or else the principal."""

    per_second: Amount | None = None
    per_minute: Amount | None = None
    per_hour: Amount | None = None
    per_day: Amount | None = None
    per_tenant_per_second: Amount | None = None
    per_tenant_per_minute: Amount | None = None
    per_tenant_per_hour: Amount | None = None
    per_tenant_per_day: Amount | None = None
    per_principal_per_second: Amount | None = None
    per_principal_per_minute: Amount | None = None
    per_principal_per_hour: Amount | None = None
    per_principal_per_day: Amount | None = None
    per_user_per_second: Amount | None = None
    per_user_per_minute: Amount | None = None
    per_user_per_hour: Amount | None = None
    per_user_per_day: Amount | None = None
    per_run_per_second: Amount | None = None
    per_run_per_minute: Amount | None = None
    per_run_per_hour: Amount | None = None
    per_run_per_day: Amount | None = None
    burst: Amount | None = None
    """The most that may be spent at once. The rest of each allowance comes evenly over its period."""
    by: CallExpression | None = None
    """Each value of this expression, such as `args.customer`, has sums of its own."""

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Self:
        if not self.model_dump(exclude={"burst", "by"}, exclude_none=True):
            raise ValueError("give at least one limit, such as `per_day`")
        return self


class Fanout(Model):
    """Limits on the branches that a run starts for its subagents."""

    subagent_count: Count | None = None
    """The most branches in the whole run."""
    max_parallel_branches: Count | None = None
    max_depth: Count | None = None
    token_budget: Count | None = None
    context_handoff_size: Count | None = None
    """The most characters of task and context for each branch."""
    branch_attempts: Count = 2
    """How often a branch may be run, for the worst case that the token budget must cover."""
    branch_timeout: Duration = 1800
    """A branch that makes no call for this long is abandoned."""


class RunLimits(Model):
    """Limits on the whole of one task of an agent's."""

    max_calls: Count | None = None
    max_writes: Count | None = None
    max_cost: Amount | None = None
    max_duration: Duration | None = None
    max_runs: CountOrZero | None = None
    """How many runs one caller may begin within `max_duration`, or within an hour if that is not set."""
    max_repeats: Count | None = None
    """How often the same call may be made in a row."""
    stop_on: list[RunStopCause] = []
    fanout: Fanout | None = None

    @model_validator(mode="after")
    def _fanout_can_begin(self) -> Self:
        if self.fanout and self.max_runs == 0:
            raise ValueError("with `fanout` every write must name a run, so `max_runs` cannot be 0")
        return self
