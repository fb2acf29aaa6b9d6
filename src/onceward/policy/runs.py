"""Runs and their budgets.

A run is one job of an agent. It can delegate parts of that job to branches, which are runs too, so runs form a tree.
"""

import json
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Struct
from pydantic import Field

from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import Fanout, RunLimits
from onceward.policy.config.types import Count, Model, Names
from onceward.policy.rate_window import exact_sum

StopReason = Literal[
    "finished", "budget", "unrecoverable_error", "waiting_for_person", "looping", "operator", "abandoned"
]
# A cost such as two thirds has been rounded, and a sum that passes its limit only by that still fits.
_ROUNDING = 1e-9


class Run(Struct):
    """A run or a branch, as one row of `ow_runs`. What it has spent includes what the branches below it have."""

    id: str
    """The handle that callers name it by, which is unguessable."""
    root: str
    """The id of the run at the top of its tree, which may be its own."""
    realm: str
    """The namespace of the configuration that it began under. Its handle is valid only there."""
    tenant: str
    principal: str
    limits: str
    """The `RunLimits` that it began under, as JSON."""
    created: float
    active: float
    """When it was last used."""
    version: int = 0
    """Grows with each change. Callers see it as `durable_state_version`."""
    parent: str | None = None
    depth: int = 0
    end_user: str | None = None
    conversation: str | None = None
    """The conversation in which it was begun. Only a root has this and `end_user`."""

    submission_id: str | None = None
    """The caller's own name for the job. Beginning a run with the same name again returns this run."""
    deliveries: int = 1
    """How many times it has been begun."""
    # These three are the caller's own, and are only given back to it.
    agent_instance_id: str | None = None
    scheduled_wakeup_id: str | None = None
    resumable_stream_id: str | None = None

    stopped: StopReason | None = None
    detail: str | None = None
    """Why it stopped, in words."""
    result: str | None = None
    """What its caller reported when finishing it, as JSON."""
    calls: int = 0
    writes: int = 0
    cost: float = 0.0
    subagents: int = 0
    """How many branches have been launched below it."""
    token_budget: int | None = None
    tokens_reserved: int = 0
    """The part of its token budget that is set aside for branches that are still running."""
    tokens_used: int = 0

    step: str | None = None
    """The `mode: delegate` step that launched this branch."""
    task: str | None = None
    delegation_reason: str | None = None
    stop_condition: str | None = None
    tools: str | None = None
    """The tools that a branch said it would use, as a JSON list. A root run has None, and may use any."""
    resources: str | None = None
    """The resources that a branch said it would write, as a JSON list."""

    @property
    def caller(self) -> Caller:
        """Who began it, if it is a root."""
        return Caller(self.tenant, self.principal, end_user=self.end_user, conversation=self.conversation)

    def summary(self) -> Json:
        """What its caller is told."""
        return {
            "run": self.id,
            "accepted_at": self.created,
            "durable_state_version": self.version,
            "result": json.loads(self.result or "null"),
            "principal": self.principal,
            "submission_id": self.submission_id,
            "agent_instance_id": self.agent_instance_id,
            "scheduled_wakeup_id": self.scheduled_wakeup_id,
            "resumable_stream_id": self.resumable_stream_id,
            "stopped": self.stopped,
            "detail": self.detail,
            "calls": self.calls,
            "writes": self.writes,
            "cost": self.cost,
            "subagents": self.subagents,
            "token_budget": self.token_budget,
            "tokens_used": self.tokens_used,
        }


class Branch(Model):
    """A branch as a caller asks for it."""

    task: Annotated[str, Field(min_length=1)]
    context: str = ""
    tools: Names = []
    resources: Names = []
    token_budget: Count | None = None


class Delegation(Model):
    """A caller's request to launch some branches together."""

    delegation_reason: str = ""
    branches: Annotated[list[Branch], Field(min_length=1, max_length=1000)]
    merge_tokens: Annotated[int, Field(ge=0)] = 0
    stop_condition: str | None = None


def overspent(run: Run, limits: RunLimits, calls: int, writes: int, cost: float) -> str | None:
    """Name the limit that the run would break by spending this much more, if there is one."""
    for name, limit, spent, wanted in (
        ("max_calls", limits.max_calls, run.calls, calls),
        ("max_writes", limits.max_writes, run.writes, writes),
        ("max_cost", limits.max_cost, run.cost, cost),
    ):
        if limit is not None and wanted and exact_sum(spent, wanted) > limit + _ROUNDING:
            return f"runs.{name} ({limit:.15g}) is spent"
    return None


def covers(declared: str, resource: str) -> bool:
    """Whether a resource is one that a branch declared. A declaration that ends in `*` is a prefix."""
    return resource.startswith(declared[:-1]) if declared.endswith("*") else declared == resource


def reserved(branch: Branch, fanout: Fanout) -> int:
    """The tokens to set aside for a branch, which is enough for every attempt that it is allowed."""
    return (branch.token_budget or 0) * fanout.branch_attempts


def over_budget(wanted: Delegation, fanout: Fanout, parent: Run, root: Run, running: int) -> str | None:
    """Name the fanout limit that a delegation would break, if any. `running` counts the tree's running branches."""
    count = len(wanted.branches)
    largest_handoff = max(len(branch.task) + len(branch.context) for branch in wanted.branches)
    for name, limit, needed in (
        ("subagent_count", fanout.subagent_count, root.subagents + count),
        ("max_parallel_branches", fanout.max_parallel_branches, running + count),
        ("max_depth", fanout.max_depth, parent.depth + 1),
        ("context_handoff_size", fanout.context_handoff_size, largest_handoff),
    ):
        if limit is not None and needed > limit:
            return f"fanout.{name} is {limit}, and this delegation needs {needed}"
    if parent.token_budget is not None:
        worst_case = sum(reserved(branch, fanout) for branch in wanted.branches) + wanted.merge_tokens
        remaining = parent.token_budget - parent.tokens_reserved - parent.tokens_used
        if worst_case > remaining:
            return (
                f"fanout.token_budget has {max(remaining, 0)} left, and the worst case needs {worst_case} "
                f"({fanout.branch_attempts} attempts for each branch, and the merge)"
            )
    return None


def shared_resource(claims: Sequence[Sequence[str]], taken: Sequence[str]) -> str | None:
    """Find a resource that two branches would both write.

    `claims` has the declared resources of each new branch, and `taken` has those of all the running ones.
    """
    declarations: list[tuple[str, int]] = []
    for owner, resources in enumerate((taken, *claims)):
        declarations += [(resource, owner) for resource in resources]
    # In this order each prefix comes just before all that it covers, so one pass finds any overlap.
    declarations.sort(key=lambda declaration: _prefixes_first(declaration[0]))
    widest, widest_owner = None, None
    for resource, owner in declarations:
        if widest is None or not covers(widest, resource):
            widest, widest_owner = resource, owner
        elif owner != widest_owner:
            return widest
    return None


def _prefixes_first(resource: str) -> tuple[str, bool]:
    return resource.removesuffix("*"), not resource.endswith("*")


def token_charge(run: Run, reported: int | None) -> int:
    """The tokens that a run has used when it ends: those of its branches, and those that it reports itself.

    A branch that reports nothing is taken to have used its whole budget.
    """
    if reported is not None:
        return run.tokens_used + reported
    if run.parent:
        return max(run.tokens_used, run.token_budget or 0)
    return run.tokens_used
