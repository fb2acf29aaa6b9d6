"""CEL expressions and `{{ ... }}` templates. The only module that knows the CEL library."""

import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

from onceward.common.values import encode
from onceward.policy.expressions import work_limits
from onceward.policy.expressions.functions import FUNCTIONS

T = TypeVar("T")
Scope = Mapping[str, Any]

MAX_LENGTH = 4000
_PATH = re.compile(r"[a-z_]+(\.[A-Za-z_]\w*)*", re.ASCII)
_HOLE = re.compile(r"\{\{(.+?)\}\}(?!\})", re.DOTALL)
_NAME = re.compile(r"(?<![\w.])([a-z_]+)\b(?:\.\??(\w++)(?!\s*\())?")
# The library cuts a string at its first NUL, which would hide the rest from a rule. A noncharacter stands in.
_NUL = "\U0010fffe"
# What shows that an expression uses each extension. Each is a library of its own that takes 3 MB of memory.
_EXTENSIONS = {
    "strings": r"\b(charAt|format|\w+ndexOf|join|\w+Ascii|quote|replace|reverse|split|substring|trim)\s*\(",
    "optional": r"\boptional|[.,\[{]\s*\?|\b(first|hasValue|last|opt(Flat)?Map|or|orValue|value)\s*\(",
    "bindings": r"\bbind\b",
    "lists": r"\b(distinct|flatten|range|reverse|slice|sort|sortBy)\s*\(",
    "math": r"\bmath\b",
}


class ExpressionError(ValueError):
    """An expression that does not compile, fails, or gives the wrong type."""


class Unfit(ExpressionError):
    """Its data is too large, or of a kind that CEL cannot hold. The data's sender chooses that, so it opens no door."""


def check(source: str, variables: frozenset[str]) -> str:
    """Return the expression, less any braces around it, if it compiles with just these variables."""
    source = source.strip()
    if (hole := _HOLE.match(source)) and hole.end() == len(source):
        source = hole[1].strip()
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"an expression may have at most {MAX_LENGTH} characters")
    if not (_PATH.fullmatch(source) and source.partition(".")[0] in variables):
        _compile(source, variables)
    return source


@cache
def names(source: str) -> Mapping[str, set[str]]:
    """The bare names in an expression: its variables, and some of its functions.

    With each come the fields that are taken of it, and "" if it is used in any other way.
    """
    code = work_limits.blanked(source)
    found: dict[str, set[str]] = {}
    for name, field in _NAME.findall(code):
        # After a dot it may be a field, or the variable itself: `.args` is `args`.
        found.setdefault(name, set()).add("" if re.search(rf"\.{name}\b", code) else field)
    return found


def evaluate(source: str, scope: Scope) -> Any:
    if _PATH.fullmatch(source) and source.partition(".")[0] in scope:
        return _follow(source, scope)
    data = {name: _part(scope[name], fields) for name, fields in names(source).items() if name in scope}
    try:
        program = _compile(source, frozenset(data))
        work_limits.begin(source, data)
        value = program.eval(data=_for_cel(data))
        work_limits.end()
        if value.type().name() == "ERROR":
            kind = Unfit if "out of range for" in (cause := value.plain_value()) else ExpressionError
            hint = " (mixing whole and decimal numbers needs double(x))" if "No matching overloads" in cause else ""
            raise kind(f"`{source}` failed: {cause[:200]}{hint}")
        return _map_text(value.plain_value(), lambda text: text.replace(_NUL, "\0"))
    except (work_limits.Overrun, MemoryError, RuntimeError) as error:
        raise Unfit(f"`{source}` failed: {str(error)[:200]}") from error


def typed(source: str, scope: Scope, kind: type[T]) -> T:
    value = evaluate(source, scope)
    if type(value) is not kind:
        raise ExpressionError(f"`{source}` gave {type(value).__name__}, not {kind.__name__}")
    return value


def number(source: str, scope: Scope) -> float:
    value = evaluate(source, scope)
    if type(value) not in (int, float) or not 0 <= value < 1e300:
        raise ExpressionError(f"`{source}` did not give a number of zero or more")
    return float(value)


def is_true(source: str, scope: Scope, *, on_failure: bool) -> bool:
    """Evaluate a condition. The caller says which branch is the strict one."""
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
    """Fill a template. A hole that is a whole value keeps its type; one inside text becomes text."""

    def fill(text: str) -> Any:
        if (hole := _HOLE.match(text)) and hole.end() == len(text):
            return evaluate(hole[1].strip(), scope)
        return _HOLE.sub(lambda hole: as_text(evaluate(hole[1].strip(), scope)), text)

    filled: T = _map_text(template, fill, keys=False)
    return filled


def as_text(value: object) -> str:
    return value if isinstance(value, str) else encode(value)


def _follow(path: str, scope: Scope) -> Any:
    """Plain paths bypass CEL, whose integers end at 64 bits."""
    value: Any = scope
    for name in path.split("."):
        if not isinstance(value, Mapping) or name not in value:
            raise ExpressionError(f"`{path}` failed: there is no `{name}`")
        value = value[name]
    return value


def _part(value: Any, fields: set[str]) -> Any:
    """All that CEL is given is copied, so a rule on one field would cost as much as the bulk beside it."""
    if "" in fields or not isinstance(value, dict):
        return value
    return {field: value[field] for field in fields if field in value}


def _for_cel(value: Any) -> Any:
    return _map_text(value, lambda text: text.replace("\0", _NUL))


def _map_text(value: Any, change: Callable[[str], Any], *, keys: bool = True) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {
            _map_text(name, change) if keys else name: _map_text(item, change, keys=keys)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_map_text(item, change, keys=keys) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    raise ExpressionError(f"{type(value).__name__} is not a JSON value")


@cache
def _environment(variables: frozenset[str], extensions: tuple[str, ...]) -> Any:
    from cel_expr_python import cel

    def declared(name: str, function: Callable[..., Any], parameters: tuple[str, ...]) -> Any:
        types = [getattr(cel.Type, kind) for kind in parameters]
        overload = cel.Overload(name, cel.Type.DYN, types, impl=lambda *values: _for_cel(function(*values)))
        return cel.FunctionDecl(name, [overload])

    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[
            getattr(importlib.import_module(f"cel_expr_python.ext.ext_{name}"), f"Ext{name.title()}")()
            for name in extensions
        ],
        functions=[declared(name, *function) for name, function in FUNCTIONS.items()],
    )


@cache
def _compile(source: str, variables: frozenset[str]) -> Any:
    code = work_limits.blanked(source)
    environment = _environment(variables, tuple(name for name, sign in _EXTENSIONS.items() if re.search(sign, code)))
    try:
        program = environment.compile(source)
        return program if (metered := work_limits.metered(source)) == source else environment.compile(metered)
    except RuntimeError as error:
        cause = re.sub(r"^.*?<input>:[-\d]+:[-\d]+: | \(in container ''\)", "", str(error).partition("\n")[0])
        raise ExpressionError(f"`{source}`: {cause} (variables here: {', '.join(sorted(variables))})") from None
