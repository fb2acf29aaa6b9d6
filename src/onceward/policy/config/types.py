"""The kinds of value that the configuration is made of: durations, counts, lists of names, expressions and URLs."""

import ipaddress
import re
from collections.abc import Callable
from functools import cache
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from onceward.common.durations import seconds
from onceward.common.secret_files import FILE_REFERENCE, names_a_file
from onceward.policy import expressions


class Model(BaseModel):
    """A block of configuration. Its validator is built on first use, so that importing it costs little."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _accept_any_spelling_of_a_choice(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        choices = _choices_by_key(cls)
        return {key: _respelled(value, choices[key]) if key in choices else value for key, value in given.items()}


M = TypeVar("M", bound=Model)


@cache
def _choices_by_key(model: type[BaseModel]) -> dict[str, set[object]]:
    """For each key of a block whose value is a choice among fixed words, those words."""
    choices = {field.alias or name: _choices_in(field.annotation) for name, field in model.model_fields.items()}
    return {key: words for key, words in choices.items() if words}


def _choices_in(annotation: object) -> set[object]:
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {word for member in get_args(annotation) for word in _choices_in(member)}


def _respelled(value: object, choices: set[object]) -> object:
    """Read `High` as `high` and `manual-only` as `manual_only`: alone, in a list, or as the keys of a mapping."""
    if isinstance(value, list):
        return [_respelled(item, choices) for item in value]
    if isinstance(value, dict):
        respelled = {_respelled(key, choices): item for key, item in value.items()}
        if len(respelled) < len(value):
            raise ValueError(f"one of {', '.join(map(str, value))} is given twice")
        return respelled
    if isinstance(value, str):
        word = "_".join(value.lower().replace("-", " ").split())
        return word if word in choices else value
    return value


def _unquoted(value: object) -> object:
    """Read a whole number that was put in quotes, or that came from a variable, as that number."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value.strip()) else value


def listed(value: object) -> object:
    """Read a single string as a list of one, since people leave out the brackets."""
    return [value] if isinstance(value, str) else value


def one_or_more(model: type[Model]) -> WrapValidator:
    """A validator for one block or a list of them. Pydantic's own would report each mistake once for either form."""

    def check(value: object, _: object) -> object:
        if value is None:
            return None
        if isinstance(value, list):
            return TypeAdapter(list[model]).validate_python(value)  # type: ignore[valid-type]
        return model.model_validate(value)

    return WrapValidator(check)


def as_list(blocks: M | list[M] | None) -> list[M]:
    """Return the blocks of a key that takes `one_or_more`."""
    if blocks is None:
        return []
    return blocks if isinstance(blocks, list) else [blocks]


def expression(variables: frozenset[str]) -> AfterValidator:
    """A validator for an expression that may use these variables."""
    return AfterValidator(lambda source: expressions.check(source, variables))


def template(variables: frozenset[str]) -> AfterValidator:
    """A validator for a value whose `{{ ... }}` holes may use these variables."""

    def check(value: Any) -> Any:
        for source in expressions.holes(value):
            expressions.check(source, variables)
        return value

    return AfterValidator(check)


# The variables of an expression about a call, about the answer alone, about both, and about a write that took effect.
CALL = frozenset({"args", "key", "tenant", "principal", "end_user", "roles"})
ANSWER = frozenset({"text", "result", "is_error", "error"})
REPLY = CALL | ANSWER
EFFECT = REPLY | {"external_id", "step"}

# The maximum of ten years is far beyond any real setting, and within what timers and timestamps can hold.
Duration = Annotated[
    float,
    Field(ge=0, le=3650 * 86400),
    BeforeValidator(lambda value: seconds(_unquoted(value))),
    WithJsonSchema({"type": ["string", "number"]}),
]
Count = Annotated[int, Field(ge=1, strict=True), BeforeValidator(_unquoted)]
CountOrZero = Annotated[int, Field(ge=0, strict=True), BeforeValidator(_unquoted)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Names = Annotated[
    list[str], BeforeValidator(listed), WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}})
]
CallExpression = Annotated[str, expression(CALL)]
ReplyExpression = Annotated[str, expression(REPLY)]
EffectExpression = Annotated[str, expression(EFFECT)]
EffectTemplate = Annotated[dict[str, JsonValue], template(EFFECT)]


def checked_url(url: str) -> str:
    """Return an HTTP or HTTPS URL without the spaces around it, or raise `ValueError`."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        # Reading `port` raises if it is not a valid number.
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("expected an http:// or https:// URL")
    return url


Url = Annotated[str, AfterValidator(checked_url)]


def checked_file_references(text: str) -> str:
    if not all(PurePath(path).is_absolute() for path in FILE_REFERENCE.findall(text)):
        raise ValueError("`${file:...}` needs an absolute path")
    return text


def or_in_a_file(check: Callable[[str], str]) -> AfterValidator:
    """A validator for a secret that may be in a file. Whoever reads the file applies `check` to its text."""
    return AfterValidator(lambda text: checked_file_references(text) if names_a_file(text) else check(text))


Secret = Annotated[str, AfterValidator(checked_file_references)]
"""Text that may hold `${file:PATH}`, and so goes through `with_secrets` each time that it is used."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
