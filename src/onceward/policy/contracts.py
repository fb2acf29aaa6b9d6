"""A tool's contract: what a write means, how it fails, and how it is looked up and undone."""

from typing import Annotated, Literal, Self, TypeVar, cast

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from onceward.policy.drills import Drill
from onceward.policy.fields import (
    CALL,
    REPLY,
    CallExpression,
    Count,
    Duration,
    EffectExpression,
    EffectTemplate,
    Model,
    Names,
    ReplyExpression,
    expression,
    listed,
    template,
)
from onceward.policy.limits import RateLimit, Risk
from onceward.policy.steps import Outcome

M = TypeVar("M", bound=Model)
Via = Literal["client", "cli", "console"]
Vias = Annotated[list[Via], BeforeValidator(listed), Field(min_length=1)]
Retryable = Literal["retryable_failure", "rate_limited_retry_after"]
LookupExpression = Annotated[str, expression(REPLY | {"page", "before"})]


class SendKey(Model):
    """Where the step's key travels."""

    argument: str | None = None
    append_to: str | None = None
    meta: str | None = None
    honoured: Duration | None = None
    """For how long the downstream deduplicates on it."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(place is not None for place in (self.argument, self.append_to, self.meta)) != 1:
            raise ValueError("give exactly one of `argument`, `append_to` and `meta`")
        return self


class Rule(Model):
    when: ReplyExpression
    outcome: Outcome
    retry_after: ReplyExpression | None = None
    """Seconds that the downstream asks us to wait."""


class Retry(Model):
    max_attempts: Count = 3
    backoff: Literal["exponential_with_jitter", "exponential", "fixed"] = "exponential_with_jitter"
    initial_delay: Duration = 0.25
    max_delay: Duration = 30
    retry_on: Annotated[list[Retryable], BeforeValidator(listed)] = ["retryable_failure"]
    never_retry_on: Annotated[list[Outcome | Retryable], BeforeValidator(listed)] = []
    cooldown: Duration = 30


class StopCondition(Model):
    on_retry_budget_exhausted: Literal["cooldown", "escalate_with_trace"] = "cooldown"


class Approval(Model):
    when: CallExpression | None = None
    role: str | None = None
    expires: Duration | None = None
    via: Vias | None = None


def _approval_word(value: object) -> object:
    if value is True or value == "required":
        return {}
    if value is False or value == "none":
        return None
    if isinstance(value, str):
        raise ValueError("expected `required`, `none`, or a mapping with `when`, `role`, `expires` or `via`")
    return value


ApprovalRule = Annotated[
    Approval | None,
    BeforeValidator(_approval_word, json_schema_input_type=Approval | Literal["required", "none"] | bool | None),
]


class Lookup(Model):
    tool: str
    arguments: Annotated[dict[str, JsonValue], template(CALL)] = {}
    matches: LookupExpression
    id: Annotated[str, expression(frozenset({"match"}))] | None = None
    """A match's external id, if that is not its `id` field."""
    unique: bool = False
    """Any match will do."""
    before: bool = False
    """Take this reading before the send too: what it lacked then is ours."""
    remember: ReplyExpression | None = None
    """What to keep of that reading's first page as `before`, in place of the whole reply."""
    expect: CallExpression | None = None
    """How many objects one write makes. Fewer is a partial effect."""
    absent_when: LookupExpression | None = None
    """An error that means that there is no match."""
    inconclusive_when: LookupExpression | None = None
    """When finding no match proves nothing."""
    next_page: LookupExpression | None = None
    """The arguments that change for the next page, or an empty map after the last."""
    max_pages: Count = 20

    @model_validator(mode="after")
    def _before_is_read(self) -> Self:
        if self.remember and not self.before:
            raise ValueError("`remember` needs `before: true`")
        return self


class Reconcile(Model):
    settle: Duration | None = None
    lookups: list[Lookup] = []
    on_absent: Literal["retry", "ask"] = "retry"


class Rollback(Model):
    strategy: Literal["none", "manual_only", "compensate"] = "none"
    tool: str | None = None
    arguments: EffectTemplate = {}
    requires_human_review: bool = False
    point_of_no_return: str | None = None
    window: Duration | None = None
    """The point of no return is this long after the write."""
    past_when: EffectExpression | None = None
    """The write itself passed the point of no return."""
    owner: str | None = None
    reconcile_on_unknown: bool = False

    @model_validator(mode="after")
    def _compensation_is_whole(self) -> Self:
        lacks_tool = self.strategy == "compensate" and not self.tool
        if lacks_tool or (self.tool and "strategy" not in self.model_fields_set):
            raise ValueError("`strategy: compensate` and `tool` go together")
        return self


class FollowUp(Model):
    """A call that hands a partial or doubtful write to people, such as one that opens a task."""

    tool: str
    arguments: EffectTemplate = {}


class Delegate(Model):
    """Where a `mode: delegate` tool's arguments describe its branches."""

    reason: CallExpression | None = None
    branches: CallExpression | None = None


class _Handling(Model):
    """The part of a contract that may depend on a call's arguments."""

    mode: Literal["read", "write", "delegate", "deny"] | None = None
    repeat: Literal["run", "run_if_seen", "replay", "ask"] | None = None
    """`run_if_seen` suits a server that refuses an empty repeat: it runs once the caller knows the last outcome."""
    identity: Names = []
    send_key: SendKey | None = None
    external_id: ReplyExpression | None = None
    outcomes: list[Rule] = []
    resource: CallExpression | None = None
    reconcile: Reconcile = Reconcile.model_construct()
    rollback: Rollback = Rollback.model_construct()


class Case(_Handling):
    when: Annotated[str, expression(frozenset({"args"}))]


class Contract(_Handling):
    risk: Risk = "medium"
    idempotent: bool | None = None
    idempotency_key_required: bool = False
    validate_arguments: bool = Field(True, alias="validate")
    timeout: Annotated[Duration, Field(gt=0)] = 600
    deadline: Duration = 900
    expires: Duration | None = None
    on_cancel: Literal["finish", "forward"] = "finish"
    delivery: Literal["direct", "queued"] = "direct"
    retry: Retry = Retry.model_construct()
    stop_condition: StopCondition = StopCondition.model_construct()
    recovery: Literal["agent", "person"] | None = None
    approval: ApprovalRule = None
    rate_limit: RateLimit | None = None
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | CallExpression = 0.0
    follow_up: FollowUp | None = None
    delegate: Delegate | None = None
    redact: Names = []
    roles: Names = []
    """Only a holder of one of these sees the tool."""
    cases: list[Case] = []
    drill: Drill | None = Field(None, exclude=True)

    @field_validator("retry", mode="before")
    @classmethod
    def _doubt_is_never_retried(cls, value: object) -> object:
        named = listed(value.get("retry_on")) if isinstance(value, dict) else None
        if isinstance(named, list) and ("side_effect_unknown" in named or "partial_side_effect" in named):
            raise ValueError("`retry_on` cannot name an unknown or partial outcome: that write may have happened")
        return value


def overlaid(base: M, over: Model) -> M:
    """Lay the fields that `over` sets on `base`. Blocks of independent settings merge; the rest are replaced."""
    changes = {}
    for name in over.model_fields_set & type(base).model_fields.keys():
        old, new = getattr(base, name), getattr(over, name)
        merges = isinstance(new, Retry | RateLimit | Reconcile | Rollback) and old is not None
        changes[name] = overlaid(old, new) if merges else new
    kept = {name: getattr(base, name) for name in base.model_fields_set}
    return cast("M", type(base).model_construct(**kept | changes))
