"""The file of expected verdicts that `onceward verdict --expect` checks."""

from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from onceward.policy.config.types import Model, Names

Verdict = Literal["allow", "approval", "deny", "invalid", "over_budget"]


class TrialCall(Model):
    """A caller and its call."""

    tool: str = Field(min_length=1)
    """`NAME` or `SERVER/NAME`, as in a contract."""
    arguments: dict[str, JsonValue] = {}
    key: str | None = None
    """A program's idempotency key."""
    tenant: str | None = None
    principal: str | None = None
    end_user: str | None = None
    roles: Names = []


class Expectation(TrialCall):
    expect: Verdict
    approver_roles: Names | None = None
    """If given, exactly the roles whose approval the call must need."""

    @model_validator(mode="after")
    def _roles_need_an_approval(self) -> Self:
        if self.approver_roles is not None and self.expect != "approval":
            raise ValueError("`approver_roles` goes with `expect: approval`")
        return self


class Expectations(Model):
    calls: list[Expectation] = Field(min_length=1)
