"""The kinds of value that the configuration is made of: durations, counts, lists of names, expressions and URLs."""

import ipaddress
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, WithJsonSchema

from onceward.policy import expressions

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_AMOUNT_AND_UNIT = r"(\d+(?:\.\d+)?) ?(ms|min|s|m|h|d) ?"


class Model(BaseModel):
    """A block of configuration. Its validator is built on first use, so that importing it costs little."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def seconds(value: object) -> float:
    """Read `30s`, `1h30m` or a number of seconds."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = value.strip().lower() if isinstance(value, str) else ""
    if re.fullmatch(f"(?:{_AMOUNT_AND_UNIT})+", text):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_AMOUNT_AND_UNIT, text))
    raise ValueError("expected a duration such as 500ms, 30s, 10m, 24h or 30d")


def listed(value: object) -> object:
    """Read a single string as a list of one, since people leave out the brackets."""
    return [value] if isinstance(value, str) else value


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
CALL = frozenset({"args", "key", "tenant", "principal"})
ANSWER = frozenset({"text", "result", "is_error", "error"})
REPLY = CALL | ANSWER
EFFECT = REPLY | {"external_id", "step"}

# The maximum of ten years is far beyond any real setting, and within what timers and timestamps can hold.
Duration = Annotated[
    float, Field(ge=0, le=3650 * 86400), BeforeValidator(seconds), WithJsonSchema({"type": ["string", "number"]})
]
Count = Annotated[int, Field(ge=1, strict=True)]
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


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
