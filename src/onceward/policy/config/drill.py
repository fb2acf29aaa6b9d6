"""A contract's `drill` block: a sample write, and a read that counts its effects without asking the ledger."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from onceward.policy.config.types import ANSWER, Count, Model, expression, template

# `token` is lower-case letters and digits, and new for each intent. `server` has `args`, `env`, `cwd` and `url`.
_BEFORE = frozenset({"token", "vars", "server"})
_AFTER = _BEFORE | {"args"}

_Text = Annotated[str, template(_BEFORE)]
_Arguments = Annotated[dict[str, JsonValue], template(_BEFORE)]
_Reading = Annotated[str, expression(_AFTER | ANSWER | {"page"})]


class Variable(Model):
    """A value that only the user knows, given with `--var NAME=VALUE` and read as `vars.NAME`."""

    about: str
    default: _Text | None = None
    """With none, or one that cannot be worked out, the tool is drilled only if the user gives a value."""


class SetUp(Model):
    """What one intent needs beforehand: a call, or a new file for a server that works on this machine's disk."""

    tool: str | None = None
    arguments: _Arguments = {}
    keep: dict[str, Annotated[str, expression(_BEFORE | ANSWER)]] = {}
    """Values to take from the call's reply into `vars`."""
    file: _Text | None = None
    text: _Text = ""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.tool is None) == (self.file is None):
            raise ValueError("give exactly one of `tool` and `file`")
        return self


class Counting(Model):
    """Asks a read tool, or else a URL, how many effects one intent has had."""

    tool: str | None = None
    arguments: Annotated[dict[str, JsonValue], template(_AFTER)] = {}
    url: Annotated[str, template(_AFTER)] | None = None
    effects: _Reading
    """A list of them, or their number."""
    absent_when: _Reading | None = None
    """An error that means that there are none."""
    next_page: _Reading | None = None
    """The arguments that change for the next page, or an empty map after the last."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.tool is None) == (self.url is None):
            raise ValueError("give exactly one of `tool` and `url`")
        return self


class Drill(Model):
    arguments: _Arguments
    count: Counting
    expect: Count = 1
    """How many effects one write has."""
    partial: Annotated[dict[str, JsonValue], template(_AFTER), Field(min_length=1)] | None = None
    """For a batch: the arguments to replace so that only a part of it arrives."""
    setup: list[SetUp] = []
    variables: dict[str, Variable] = {}
    exclusive: bool = False
    """Its intents share state between calls, such as a staging area, so each has the server to itself."""
