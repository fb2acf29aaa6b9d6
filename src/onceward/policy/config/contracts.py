"""A tool's contract as it is written in the configuration: what a write means, and how it is looked up and undone.

These models check what the user typed, and remember which keys were set so that entries can be layered. The rest of the
program uses the result, in `resolved.py`. Editors show each field's docstring to the user.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from onceward.policy.config.drill import Drill
from onceward.policy.config.limits import CostLimit, RateLimit
from onceward.policy.config.resolved import Backoff, Mode, Risk, RollbackStrategy, Via
from onceward.policy.config.types import (
    CALL,
    REPLY,
    Amount,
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
    one_or_more,
    template,
)
from onceward.policy.kinds.kind import Kind
from onceward.policy.step import DOUBTS, Outcome

Vias = Annotated[list[Via], BeforeValidator(listed), Field(min_length=1)]
Retryable = Literal["retryable_failure", "rate_limited_retry_after"]
LookupExpression = Annotated[str, expression(REPLY | {"page", "before"})]


class SendKey(Model):
    """Where the step's key is put in the request, so that the downstream or a lookup can recognise the write."""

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
    """Says what a reply means, if the condition `when` holds for it."""

    when: ReplyExpression
    outcome: Outcome
    retry_after: ReplyExpression | None = None
    """An expression for the seconds that the downstream asks us to wait."""


class Retry(Model):
    max_attempts: Count = 3
    """The most times that the write is sent, including the first."""
    backoff: Backoff = "exponential_with_jitter"
    initial_delay: Duration = 0.25
    max_delay: Duration = 30
    retry_on: Annotated[list[Retryable], BeforeValidator(listed)] = ["retryable_failure"]
    """The outcomes that are retried. Only those that had no effect can be named."""
    never_retry_on: Annotated[list[Outcome | Retryable], BeforeValidator(listed)] = []
    """Outcomes that are not retried, whatever `retry_on` says."""
    cooldown: Duration = 30
    """How long the same call is refused once its attempts are spent."""


class StopCondition(Model):
    on_retry_budget_exhausted: Literal["cooldown", "escalate_with_trace"] = "cooldown"
    """`escalate_with_trace` makes `retry.cooldown` last until a person releases the call."""


class Approval(Model):
    when: CallExpression | None = None
    """The condition under which approval is needed. Without one, every call needs it."""
    role: str | None = None
    """Only a holder of this role who is not the requester may approve."""
    approvers: Count = 1
    """How many different people must approve."""
    expires: Duration | None = None
    """How long a request for approval, and the approval, stay valid."""
    via: Vias | None = None
    """Where the approval may be given."""


def _approval_word(value: object) -> object:
    """Read the short forms `required` and `true` as a rule with no condition, and `none` and `false` as no rule."""
    if isinstance(value, str):
        value = {"true": True, "false": False}.get(value.lower(), value.lower())
    if value is True or value == "required":
        return {}
    if value is False or value == "none" or value == []:
        return None
    if isinstance(value, str):
        raise ValueError("expected `required`, `none`, or rules with `when`, `role`, `approvers`, `expires` or `via`")
    return value


ApprovalRule = Annotated[
    Approval | list[Approval] | None,
    one_or_more(Approval),
    BeforeValidator(
        _approval_word, json_schema_input_type=Approval | list[Approval] | Literal["required", "none"] | bool | None
    ),
]


class Lookup(Model):
    """A read that shows whether a write took effect."""

    tool: str
    """The tool to call, as `NAME` or `SERVER/NAME`. It must be a read."""
    arguments: Annotated[dict[str, JsonValue], template(CALL)] = {}
    matches: LookupExpression
    """The list of objects in its answer that could be this write."""
    id: Annotated[str, expression(frozenset({"match"}))] | None = None
    """A match's external id, if that is not its `id` field."""
    unique: bool = False
    """Any match counts as this write, even without the step's key in it."""
    before: bool = False
    """Make this lookup before the send too. A match that was not there then counts as this write."""
    remember: ReplyExpression | None = None
    """What to keep of that earlier lookup's first page as the variable `before`, in place of the whole reply."""
    expect: CallExpression | None = None
    """How many objects one write makes. Finding fewer shows a partial effect."""
    absent_when: LookupExpression | None = None
    """A condition for an error reply that only means that there is no match."""
    inconclusive_when: LookupExpression | None = None
    """A condition under which finding no match proves nothing."""
    unsure_when: LookupExpression | None = None
    """A condition under which a match may be another write's. If it holds on one page, it holds for all."""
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
    """The reads that show whether a write took effect. They are tried in order."""
    on_absent: Literal["retry", "ask"] = "retry"
    """Whether an absent write is sent again, or waits for a person."""


class Rollback(Model):
    strategy: RollbackStrategy = "none"
    tool: str | None = None
    """The tool that undoes the write."""
    arguments: EffectTemplate = {}
    requires_human_review: bool = False
    """The call that undoes the write waits for an approval."""
    point_of_no_return: str | None = None
    """When the write can no longer be undone, in words for approvers."""
    window: Duration | None = None
    """The point of no return is this long after the write."""
    past_when: EffectExpression | None = None
    """A condition under which the write has already passed the point of no return."""
    owner: str | None = None
    """Who undoes it by hand."""
    reconcile_on_unknown: bool = False
    """Makes `person` the default of `recovery`, so that the agent cannot resolve a doubt."""

    @model_validator(mode="after")
    def _compensation_is_whole(self) -> Self:
        lacks_tool = self.strategy == "compensate" and not self.tool
        lacks_strategy = self.tool and "strategy" not in self.model_fields_set
        if lacks_tool or lacks_strategy:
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

    kind: Kind | None = None
    """What a call does, which decides whether a repeat of it runs. By default it is inferred."""
    mode: Mode | None = None
    """A `read` passes through unrecorded. That is the default where `kind` or the tool's `readOnlyHint` says so."""
    repeat: Literal["run", "run_if_seen", "replay", "ask"] | None = None
    """What a repeat gets, if not what its kind says. `run_if_seen` runs it once the caller has heard the last."""
    identity: Names = []
    """Calls that agree in these arguments are the same write, whatever their keys."""
    send_key: SendKey | None = None
    """Where the step's key travels downstream."""
    external_id: ReplyExpression | None = None
    """An expression for the id of the object that a write made."""
    outcomes: list[Rule] = []
    """What replies mean. The first rule that matches decides; any other error is a doubt."""
    resource: CallExpression | None = None
    """Writes with the same value run one at a time."""
    reconcile: Reconcile = Reconcile.model_construct()
    """How to find out what became of a write in doubt."""
    rollback: Rollback = Rollback.model_construct()
    """How a write is undone, and until when."""


class Case(_Handling):
    """Settings that override the contract's for the calls whose arguments meet the condition `when`."""

    when: Annotated[str, expression(frozenset({"args"}))]


class Contract(_Handling):
    risk: Risk = "medium"
    """`high` needs a person before an absent write is sent again."""
    observe: bool | None = None
    """Pass each call on unchanged, and record what would have been done. By default the top-level setting applies."""
    idempotent: bool | None = None
    """A repeat is harmless."""
    idempotency_key_required: bool = False
    """Refuse a call that has no key."""
    validate_arguments: bool | None = Field(None, alias="validate")
    """Check the arguments against the input schema. By default, only if you name the tool or it needs approval."""
    timeout: Annotated[Duration, Field(gt=0)] = 600
    """An attempt that hears nothing for this long is in doubt."""
    deadline: Duration = 900
    """No retry starts later than this after the first attempt."""
    expires: Duration | None = None
    """A write that has waited this long is not sent."""
    reply_within: Duration | None = None
    """How long a caller waits for reconciliation, backoff or a budget, in place of the top-level setting."""
    on_cancel: Literal["finish", "forward"] | None = None
    """Whether a caller's cancellation reaches the downstream. By default it does, unless its reason is a timeout."""
    delivery: Literal["direct", "queued"] = "direct"
    """`queued` is sent even after its caller has left."""
    retry: Retry = Retry.model_construct()
    stop_condition: StopCondition = StopCondition.model_construct()
    recovery: Literal["agent", "person"] | None = None
    """Who may resolve a write whose effect is unknown."""
    approval: ApprovalRule = None
    """`required`, `none`, a rule, or a list of rules. Every rule that fits a call applies."""
    rate_limit: RateLimit | None = None
    cost: Amount | CallExpression = 0.0
    """What a call counts against `cost_limit`, and against its run's `max_cost`."""
    cost_limit: Annotated[CostLimit | list[CostLimit] | None, one_or_more(CostLimit)] = None
    """Limits on the sum of `cost`, whatever run a call is in. Each block of a list can have its own `by`."""
    follow_up: FollowUp | None = None
    delegate: Delegate | None = None
    redact: Names = []
    """Arguments that are masked where a step is shown."""
    roles: Names = []
    """Only a caller with one of these roles sees the tool."""
    cases: list[Case] = []
    """Other handling for some arguments. The first whose `when` holds applies."""
    drill: Drill | None = None
    """A sample write, with which `onceward drill` tests this contract."""

    @field_validator("retry", mode="before")
    @classmethod
    def _doubt_is_never_retried(cls, value: object) -> object:
        named = listed(value.get("retry_on")) if isinstance(value, dict) else None
        if isinstance(named, list) and any(doubt in named for doubt in DOUBTS):
            raise ValueError("`retry_on` cannot name an unknown or partial outcome: that write may have happened")
        return value
