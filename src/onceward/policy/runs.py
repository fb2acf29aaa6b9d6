"""A run or branch as the ledger holds it, and whether a delegation may be launched."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from onceward.common.values import Json
from onceward.policy.config.resolved import Fanout, RunLimits
from onceward.policy.config.types import Count, Model, Names

StopReason = Literal[
    "finished", "budget", "unrecoverable_error", "waiting_for_person", "looping", "operator", "abandoned"
]


@dataclass(slots=True)
class Run:
    """One row of `ow_runs`. Spending includes that of the branches below."""

    id: str
    """The handle, which is unguessable."""
    root: str
    realm: str
    tenant: str
    principal: str
    limits: str
    """The `RunLimits` that it began under, as JSON."""
    created: float
    active: float
    version: int = 0
    parent: str | None = None
    depth: int = 0

    submission_id: str | None = None
    deliveries: int = 1
    agent_instance_id: str | None = None
    scheduled_wakeup_id: str | None = None
    resumable_stream_id: str | None = None

    stopped: StopReason | None = None
    detail: str | None = None
    result: str | None = None
    calls: int = 0
    writes: int = 0
    cost: float = 0.0
    subagents: int = 0
    token_budget: int | None = None
    tokens_reserved: int = 0
    tokens_used: int = 0

    step: str | None = None
    """The `mode: delegate` step that launched this branch."""
    task: str | None = None
    delegation_reason: str | None = None
    stop_condition: str | None = None
    tools: str | None = None
    """A branch's declared tools, as a JSON list. A run has none and may use all."""
    resources: str | None = None

    def summary(self) -> Json:
        """What its caller is told."""
        named = {name: getattr(self, name) for name in _TOLD}
        result = json.loads(self.result or "null")
        return {
            "run": self.id,
            "accepted_at": self.created,
            "durable_state_version": self.version,
            "result": result,
        } | named


_TOLD = (
    *("principal", "submission_id", "agent_instance_id", "scheduled_wakeup_id", "resumable_stream_id"),
    *("stopped", "detail", "calls", "writes", "cost", "subagents", "token_budget", "tokens_used"),
)


class Branch(Model):
    task: Annotated[str, Field(min_length=1)]
    context: str = ""
    tools: Names = []
    resources: Names = []
    token_budget: Count | None = None


class Delegation(Model):
    delegation_reason: str = ""
    branches: Annotated[list[Branch], Field(min_length=1, max_length=1000)]
    merge_tokens: Annotated[int, Field(ge=0)] = 0
    stop_condition: str | None = None


def overspent(run: Run, limits: RunLimits, calls: int, writes: int, cost: float) -> str | None:
    """The limit that so much more would break."""
    for name, limit, spent, more in (
        ("max_calls", limits.max_calls, run.calls, calls),
        ("max_writes", limits.max_writes, run.writes, writes),
        ("max_cost", limits.max_cost, run.cost, cost),
    ):
        if limit is not None and more and spent + more > limit + 1e-9:
            return f"runs.{name} ({limit:g}) is spent"
    return None


def covers(declared: str, resource: str) -> bool:
    return resource.startswith(declared[:-1]) if declared.endswith("*") else declared == resource


def reserved(branch: Branch, fanout: Fanout) -> int:
    return (branch.token_budget or 0) * fanout.branch_attempts


def over_budget(wanted: Delegation, fanout: Fanout, parent: Run, root: Run, running: int) -> str | None:
    """The fanout limit that a delegation would break. `running` counts the tree's live branches."""
    count = len(wanted.branches)
    for name, limit, total in (
        ("subagent_count", fanout.subagent_count, root.subagents + count),
        ("max_parallel_branches", fanout.max_parallel_branches, running + count),
        ("max_depth", fanout.max_depth, parent.depth + 1),
        ("context_handoff_size", fanout.context_handoff_size, max(len(b.task + b.context) for b in wanted.branches)),
    ):
        if limit is not None and total > limit:
            return f"fanout.{name} is {limit}, and this delegation needs {total}"
    if parent.token_budget is not None:
        worst = sum(reserved(branch, fanout) for branch in wanted.branches) + wanted.merge_tokens
        left = parent.token_budget - parent.tokens_reserved - parent.tokens_used
        if worst > left:
            return (
                f"fanout.token_budget has {max(left, 0)} left, and the worst case needs {worst} "
                f"({fanout.branch_attempts} attempts for each branch, and the merge)"
            )
    return None


def shared_resource(claims: Sequence[Sequence[str]], taken: Sequence[str]) -> str | None:
    """A resource that two of these branches, or one of them and a running branch, would both write."""
    owned = [(resource, owner) for owner, resources in enumerate((taken, *claims)) for resource in resources]
    # In this order, all that a resource covers comes right after it.
    owned.sort(key=lambda it: (it[0].removesuffix("*"), not it[0].endswith("*")))
    widest: tuple[str, int] | None = None
    for resource, owner in owned:
        if widest is None or not covers(widest[0], resource):
            widest = (resource, owner)
        elif owner != widest[1]:
            return widest[0]
    return None


def token_charge(run: Run, reported: int | None) -> int:
    """What a run has used when it ends: its own report on top of its branches', or else all that it was given."""
    if reported is not None:
        return run.tokens_used + reported
    return max(run.tokens_used, run.token_budget or 0) if run.parent else run.tokens_used
