"""A contract's `drill` block: a sample write, and a read that counts its effects without asking the ledger."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from onceward.policy.config.types import ANSWER, Count, Model, expression, template

# The variables that expressions have before the sample's arguments are worked out, and after. `token` is a random word
# of lower-case letters and digits, new for each sample write. `server` has `args`, `env`, `cwd` and `url`.
_BEFORE_ARGUMENTS = frozenset({"token", "vars", "server"})
_WITH_ARGUMENTS = _BEFORE_ARGUMENTS | {"args"}

_Text = Annotated[str, template(_BEFORE_ARGUMENTS)]
_Arguments = Annotated[dict[str, JsonValue], template(_BEFORE_ARGUMENTS)]
_AnswerExpression = Annotated[str, expression(_WITH_ARGUMENTS | ANSWER | {"page"})]


class Variable(Model):
    """A value that only the user knows, given with `--var NAME=VALUE` and read as `vars.NAME`."""

    about: str
    default: _Text | None = None
    """If there is no default, or it cannot be worked out, the tool is drilled only when the user gives a value."""


class SetUp(Model):
    """What a sample write needs beforehand: a call, or a new file for a server that works on this machine's disk."""

    tool: str | None = None
    arguments: _Arguments = {}
    keep: dict[str, Annotated[str, expression(_BEFORE_ARGUMENTS | ANSWER)]] = {}
    """Values to take from the call's reply into `vars`."""
    file: _Text | None = None
    text: _Text = ""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.tool is None) == (self.file is None):
            raise ValueError("give exactly one of `tool` and `file`")
        return self


class Counting(Model):
    """Asks a read tool, or else a URL, how many effects a sample write has had."""

    tool: str | None = None
    arguments: Annotated[dict[str, JsonValue], template(_WITH_ARGUMENTS)] = {}
    url: Annotated[str, template(_WITH_ARGUMENTS)] | None = None
    effects: _AnswerExpression
    """An expression for the list of effects in the answer, or for their number."""
    absent_when: _AnswerExpression | None = None
    """A condition for an error reply that only means that there are no effects."""
    next_page: _AnswerExpression | None = None
    """The arguments that change for the next page, or an empty map after the last."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.tool is None) == (self.url is None):
            raise ValueError("give exactly one of `tool` and `url`")
        return self


class Drill(Model):
    arguments: _Arguments
    """The arguments of the sample write. They should contain `{{ token }}`, so that its effects can be counted."""
    count: Counting
    expect: Count = 1
    """How many effects one write has."""
    partial: Annotated[dict[str, JsonValue], template(_WITH_ARGUMENTS), Field(min_length=1)] | None = None
    """For a batch: the arguments to replace so that only a part of it arrives."""
    setup: list[SetUp] = []
    variables: dict[str, Variable] = {}
    exclusive: bool = False
    """The writes share state between calls, such as a staging area, so only one is drilled at a time."""
