"""A tool's contract: what a write means, how it fails, and how it is looked up and undone."""

from typing import Annotated, Literal, Self, TypeVar, cast

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from onceward.policy.config.drill import Drill
from onceward.policy.config.limits import RateLimit, Risk
from onceward.policy.config.types import (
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
from onceward.policy.step import DOUBTS, Outcome

M = TypeVar("M", bound=Model)
Via = Literal["client", "cli", "console"]
Vias = Annotated[list[Via], BeforeValidator(listed), Field(min_length=1)]
Retryable = Literal["retryable_failure", "rate_limited_retry_after"]
LookupExpression = Annotated[str, expression(REPLY | {"page", "before"})]


class SendKey(Model):
    """Where the step's key travels."""

    argument: str | None = None
    """In this argument, which callers then neither see nor set."""
    append_to: str | None = None
    """As a last line of this text argument, or a last item of this list."""
    meta: str | None = None
    """Under this name in the request's `_meta`."""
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
    """Sends in all, the first included."""
    backoff: Literal["exponential_with_jitter", "exponential", "fixed"] = "exponential_with_jitter"
    initial_delay: Duration = 0.25
    max_delay: Duration = 30
    retry_on: Annotated[list[Retryable], BeforeValidator(listed)] = ["retryable_failure"]
    """Only outcomes that had no effect can be named."""
    never_retry_on: Annotated[list[Outcome | Retryable], BeforeValidator(listed)] = []
    cooldown: Duration = 30
    """How long the same call is refused once its attempts are spent."""


class StopCondition(Model):
    on_retry_budget_exhausted: Literal["cooldown", "escalate_with_trace"] = "cooldown"


class Approval(Model):
    when: CallExpression | None = None
    """Without it, always."""
    role: str | None = None
    """Only a holder of this role who is not the requester may approve."""
    expires: Duration | None = None
    via: Vias | None = None
    """Where it may be given."""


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
    """A read, as `NAME` or `SERVER/NAME`."""
    arguments: Annotated[dict[str, JsonValue], template(CALL)] = {}
    matches: LookupExpression
    """The list of objects in its answer that could be this write."""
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
    unsure_when: LookupExpression | None = None
    """When a match may be another write's after all. On any page, it holds for the whole reading."""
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
    """The longest that a write can stay in flight or unseen. Without it, no write is ever taken to be absent."""
    lookups: list[Lookup] = []
    """Tried in order."""
    on_absent: Literal["retry", "ask"] = "retry"
    """Whether an absent write is sent again, or waits for a person."""


class Rollback(Model):
    strategy: Literal["none", "manual_only", "compensate"] = "none"
    tool: str | None = None
    """The call that undoes the write."""
    arguments: EffectTemplate = {}
    requires_human_review: bool = False
    """The undoing waits for an approval."""
    point_of_no_return: str | None = None
    """In words, for approvers."""
    window: Duration | None = None
    """The point of no return is this long after the write."""
    past_when: EffectExpression | None = None
    """The write itself passed the point of no return."""
    owner: str | None = None
    """Who undoes it by hand."""
    reconcile_on_unknown: bool = False
    """Without a lookup, a person and not the agent resolves a doubt."""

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
    """By default a read if the tool's `readOnlyHint` says so, and else a write."""
    repeat: Literal["run", "run_if_seen", "replay", "ask"] | None = None
    """`run_if_seen` suits a server that refuses an empty repeat: it runs once the caller knows the last outcome."""
    identity: Names = []
    """The arguments that make it one business intent, whatever its key."""
    send_key: SendKey | None = None
    """Where the step's key travels downstream."""
    external_id: ReplyExpression | None = None
    """The id of what a write made."""
    outcomes: list[Rule] = []
    """What replies mean. The first rule that matches decides; any other error is a doubt."""
    resource: CallExpression | None = None
    """Writes with the same value run one at a time."""
    reconcile: Reconcile = Reconcile.model_construct()
    """How to find out what became of a write in doubt."""
    rollback: Rollback = Rollback.model_construct()
    """How a write is undone, and until when."""


class Case(_Handling):
    when: Annotated[str, expression(frozenset({"args"}))]


class Contract(_Handling):
    risk: Risk = "medium"
    """`high` needs a person before an absent write is sent again."""
    idempotent: bool | None = None
    """A repeat is harmless."""
    idempotency_key_required: bool = False
    """Refuse a call that has no key."""
    validate_arguments: bool = Field(True, alias="validate")
    """Check the arguments against the tool's input schema first."""
    timeout: Annotated[Duration, Field(gt=0)] = 600
    """Silence for this long makes an attempt a doubt."""
    deadline: Duration = 900
    """No attempt starts this long after the first."""
    expires: Duration | None = None
    """A write that has waited this long is not sent."""
    on_cancel: Literal["finish", "forward"] = "finish"
    """Whether a caller's cancellation reaches the downstream."""
    delivery: Literal["direct", "queued"] = "direct"
    """`queued` is sent even after its caller has left."""
    retry: Retry = Retry.model_construct()
    stop_condition: StopCondition = StopCondition.model_construct()
    recovery: Literal["agent", "person"] | None = None
    """Who may resolve a doubt."""
    approval: ApprovalRule = None
    """`required`, `none`, or a rule."""
    rate_limit: RateLimit | None = None
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | CallExpression = 0.0
    """What a call counts against its run's `max_cost`."""
    follow_up: FollowUp | None = None
    delegate: Delegate | None = None
    redact: Names = []
    """Arguments that are masked where a step is shown."""
    roles: Names = []
    """Only a holder of one of these sees the tool."""
    cases: list[Case] = []
    """Other handling for some arguments. The first whose `when` holds applies."""
    drill: Drill | None = Field(None, exclude=True)

    @field_validator("retry", mode="before")
    @classmethod
    def _doubt_is_never_retried(cls, value: object) -> object:
        named = listed(value.get("retry_on")) if isinstance(value, dict) else None
        if isinstance(named, list) and any(doubt in named for doubt in DOUBTS):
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
