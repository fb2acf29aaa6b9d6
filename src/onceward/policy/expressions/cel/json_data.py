"""Where JSON enters and leaves an expression."""

from typing import Any

from onceward.common.values import exact_float
from onceward.policy.expressions import work_limits
from onceward.policy.expressions.cel.tokens import SURROGATE
from onceward.policy.expressions.cel.values import MAX_UINT, MIN_INT, from_key, kind_of
from onceward.policy.expressions.errors import ExpressionError, Unfit


def check_data(value: object) -> None:
    """Raise `Unfit` if CEL cannot hold a JSON value, and `Overrun` if it is too large."""
    count = 0
    unvisited = [value]
    while unvisited:
        item = unvisited.pop()
        if isinstance(item, str):
            if not item.isascii() and SURROGATE.search(item):
                raise Unfit("a text in its data has a lone surrogate")
        elif isinstance(item, int):
            if not MIN_INT <= item <= MAX_UINT:
                raise Unfit("an integer in its data is beyond 64 bits")
        elif isinstance(item, dict | list):
            count += len(item)
            if count > work_limits.MAX_VALUES:
                raise work_limits.Overrun(f"it was given more than {work_limits.MAX_VALUES:,} values")
            unvisited += item
            if isinstance(item, dict):
                unvisited += item.values()
        elif item is not None and not isinstance(item, float):
            raise ExpressionError(f"{type(item).__name__} is not a JSON value")


def to_json(value: Any) -> Any:
    """Turn an expression's result into JSON, within the limits on its work."""
    kind = kind_of(value)
    if kind == "string":
        work_limits.count_characters(len(value))
        return value
    if kind in ("int", "bool", "null"):
        return value
    if kind == "double":
        return exact_float(value)
    if kind == "uint":
        return int(value)
    if kind not in ("list", "map"):
        raise ExpressionError(f"{kind} is not a JSON value")
    # A loop can put the same large value into its result many times.
    work_limits.check_time()
    if kind == "list":
        return [to_json(item) for item in value]
    return {to_json(from_key(key)): to_json(item) for key, item in value.items()}
