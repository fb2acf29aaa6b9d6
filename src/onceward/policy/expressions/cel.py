"""Compiles and runs expressions. This is the only module that knows the CEL library, which it imports on first use."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from onceward.policy.expressions.errors import ExpressionError, Unfit
from onceward.policy.expressions.functions import FUNCTIONS
from onceward.policy.expressions.work_limits import Overrun, begin_timing, end_timing, with_time_checks

# The library cuts a string at its first NUL, which would hide the rest from a rule. Inside CEL, this Unicode
# noncharacter takes the place of each NUL.
_NUL_STAND_IN = "\U0010fffe"
_MAX_CAUSE = 200
# The parts of a compile error that mean nothing to the user: its status code, its position, and an empty container.
_NOISE = re.compile(r"^.*?<input>:[-\d]+:[-\d]+: | \(in container ''\)")


@cache
def compiled(source: str, variables: frozenset[str]) -> Any:
    """Compile an expression that may use just these variables. Raises `ExpressionError`."""
    environment = _environment(variables)
    try:
        # The user's own text is compiled first, so that an error describes what they wrote.
        program = environment.compile(source)
        with_checks = with_time_checks(source)
        return program if with_checks == source else environment.compile(with_checks)
    except RuntimeError as error:
        cause = _NOISE.sub("", str(error).partition("\n")[0])
        raise ExpressionError(f"`{source}`: {cause} (variables here: {', '.join(sorted(variables))})") from None


def run(source: str, data: Mapping[str, Any]) -> Any:
    """Evaluate an expression on JSON values, within the limits on its work. Raises `ExpressionError`."""
    try:
        program = compiled(source, frozenset(data))
        begin_timing(source, data)
        result = program.eval(data=_to_cel(data))
        end_timing()
        if result.type().name() == "ERROR":
            raise _failure(source, result.plain_value())
        return _with_text_replaced(result.plain_value(), _NUL_STAND_IN, "\0")
    except (Overrun, MemoryError, RuntimeError) as error:
        raise Unfit(f"`{source}` failed: {str(error)[:_MAX_CAUSE]}") from error


def _failure(source: str, cause: str) -> ExpressionError:
    """The library gives its errors only as text."""
    message = f"`{source}` failed: {cause[:_MAX_CAUSE]}"
    if "No matching overloads" in cause:
        message += " (mixing whole and decimal numbers needs double(x))"
    return Unfit(message) if "out of range for" in cause else ExpressionError(message)


def _to_cel(value: Any) -> Any:
    return _with_text_replaced(value, "\0", _NUL_STAND_IN)


def _with_text_replaced(value: Any, old: str, new: str) -> Any:
    """Copy a JSON value, with a replacement made in each of its strings and keys."""
    if isinstance(value, str):
        return value.replace(old, new)
    if isinstance(value, dict):
        return {_with_text_replaced(key, old, new): _with_text_replaced(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text_replaced(item, old, new) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    raise ExpressionError(f"{type(value).__name__} is not a JSON value")


@cache
def _environment(variables: frozenset[str]) -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

    def declaration(name: str, function: Callable[..., Any], parameter_types: tuple[str, ...]) -> Any:
        types = [getattr(cel.Type, type_name) for type_name in parameter_types]
        overload = cel.Overload(name, cel.Type.DYN, types, impl=lambda *values: _to_cel(function(*values)))
        return cel.FunctionDecl(name, [overload])

    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[
            ext_strings.ExtStrings(),
            ext_optional.ExtOptional(),
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
        ],
        functions=[declaration(name, function, types) for name, (function, types) in FUNCTIONS.items()],
    )
