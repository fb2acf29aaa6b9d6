"""Checks and evaluates expressions, and fills the `{{ ... }}` holes of templates."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast

from onceward.common.values import encode
from onceward.policy.expressions.errors import ExpressionError
from onceward.policy.expressions.syntax import WHOLE_VALUE, names

T = TypeVar("T")
Scope = Mapping[str, Any]
"""The value of each variable, as JSON."""

MAX_LENGTH = 4000
# A number must be below this, so that sums of such numbers stay finite.
_MAX_NUMBER = 1e300
_PLAIN_PATH = re.compile(r"[a-z_]+(\.[A-Za-z_]\w*)*", re.ASCII)
# A hole ends at the last two of several closing braces, since its expression may end in a map.
_HOLE = re.compile(r"\{\{(.+?)\}\}(?!\})", re.DOTALL)


def check(source: str, variables: frozenset[str]) -> str:
    """Return the expression, less any `{{ }}` around it, if it compiles with just these variables."""
    source = source.strip()
    inside_braces = _sole_hole(source)
    if inside_braces is not None:
        source = inside_braces
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"an expression may have at most {MAX_LENGTH} characters")
    if _variable_of_path(source) not in variables:
        # The engine is imported on first use, since many configurations have only plain paths.
        from onceward.policy.expressions.cel.engine import compiled

        compiled(source, variables)
    return source


def evaluate(source: str, scope: Scope) -> Any:
    """Return an expression's value as JSON. Raises `ExpressionError`, as do the other functions that evaluate."""
    if _variable_of_path(source) in scope:
        # A plain path bypasses CEL, whose integers end at 64 bits.
        return _follow(source, scope)
    from onceward.policy.expressions.cel.engine import run

    used = names(source)
    data = {name: _needed_part(scope[name], fields) for name, fields in used.items() if name in scope}
    value = run(source, data)
    # Some servers write NaN in their replies. An expression may hand that on, or a lookup could not read them.
    if not _is_finite(value) and _is_finite(data):
        raise _not_finite(source)
    return value


def typed(source: str, scope: Scope, kind: type[T]) -> T:
    """Evaluate an expression that must give exactly this type."""
    value = evaluate(source, scope)
    if type(value) is not kind:
        raise ExpressionError(f"`{source}` gave {type(value).__name__}, not {kind.__name__}")
    return value


def number(source: str, scope: Scope) -> float:
    """Evaluate an expression that must give a finite number of zero or more."""
    value = evaluate(source, scope)
    if type(value) not in (int, float) or not 0 <= value < _MAX_NUMBER:
        raise ExpressionError(f"`{source}` did not give a number of zero or more")
    return float(value)


def is_true(source: str, scope: Scope, *, on_failure: bool) -> bool:
    """Evaluate a condition. If that fails, return `on_failure`, which should be the caller's safer answer."""
    try:
        return typed(source, scope, bool)
    except ExpressionError:
        return on_failure


def holes(template: object) -> Iterator[str]:
    """The expressions in a template."""
    if isinstance(template, str):
        yield from (source.strip() for source in _HOLE.findall(template))
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from holes(item)


def render(template: T, scope: Scope) -> T:
    """Fill a template. A hole that is a whole value keeps its type, and one inside text becomes text."""
    return cast("T", _filled(template, scope))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else encode(value)


def _filled(template: object, scope: Scope) -> object:
    if isinstance(template, dict):
        return {name: _filled(item, scope) for name, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, scope) for item in template]
    if not isinstance(template, str):
        return template
    source = _sole_hole(template)
    if source is not None:
        return _value_to_send(source, scope)
    return _HOLE.sub(lambda hole: as_text(_value_to_send(hole[1].strip(), scope)), template)


def _value_to_send(source: str, scope: Scope) -> Any:
    value = evaluate(source, scope)
    if not _is_finite(value):
        raise _not_finite(source)
    return value


def _is_finite(value: object) -> bool:
    """Whether every number in a value is finite."""
    unvisited = [value]
    while unvisited:
        item = unvisited.pop()
        if isinstance(item, dict | list):
            unvisited += item.values() if isinstance(item, dict) else item
        elif isinstance(item, float) and not math.isfinite(item):
            return False
    return True


def _not_finite(source: str) -> ExpressionError:
    return ExpressionError(f"`{source}` gave infinity or NaN, which is not a JSON value")


def _sole_hole(text: str) -> str | None:
    """The expression inside the braces, if the text is one hole and nothing else."""
    hole = _HOLE.match(text)
    return hole[1].strip() if hole and hole.end() == len(text) else None


def _variable_of_path(source: str) -> str | None:
    """The first name, if the expression is a plain path such as `args.customer.id`."""
    return source.partition(".")[0] if _PLAIN_PATH.fullmatch(source) else None


def _follow(path: str, scope: Scope) -> Any:
    value: Any = scope
    for name in path.split("."):
        if not isinstance(value, Mapping) or name not in value:
            raise ExpressionError(f"`{path}` failed: there is no `{name}`")
        value = value[name]
    return value


def _needed_part(value: Any, fields: set[str]) -> Any:
    """Leave out the fields that an expression does not use, so that they do not count toward the limits on its data."""
    if WHOLE_VALUE in fields or not isinstance(value, dict):
        return value
    return {field: value[field] for field in fields if field in value}
