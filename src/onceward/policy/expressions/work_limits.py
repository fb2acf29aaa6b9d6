"""Limits on the work of one evaluation, so that a caller's large arguments cannot stall the proxy.

CEL stops after 10,000 iterations of its loops, but has no limit on what an iteration or a string search costs, and it
cannot be interrupted. So each loop is rewritten to check the time, and the cost of each search is estimated beforehand.
"""

import re
import threading
import time
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from onceward.policy.expressions.syntax import code_only

MAX_SECONDS = 1.0
MAX_VALUES = 1_000_000
# At worst, one of these functions costs the length of its text times the length of its argument. This is the highest
# product that each is allowed. It is lower for those that build a new text or run a regular expression.
MAX_PRODUCTS = {
    "contains": 10**10,
    "indexOf": 10**10,
    "lastIndexOf": 10**10,
    "split": 10**10,
    "replace": 10**8,
    "join": 10**8,
    "matches": 10**8,
}
# A loop up to the start of its body, as in `.all(x,`.
_LOOP_HEAD = re.compile(r"\.\s*(?:all|exists|exists_one|filter|map|sortBy)\s*\(\s*\w+\s*,")
_SEARCH_CALL = re.compile(rf"\b({'|'.join(MAX_PRODUCTS)})\s*\(")
# A variable with any fields after it, as in `args.body`, without the names of functions and methods.
_DATA_PATH = re.compile(r"(?<![\w.])[A-Za-z_]\w*+(?!\s*\()(?:\.\w++(?!\s*\())*")
# Its `deadline` is the CPU time of this thread at which the evaluation that the thread is running must end.
_current = threading.local()


class Overrun(Exception):
    """An evaluation has passed a limit, or would. The message says which."""


class _Search(NamedTuple):
    function: str
    paths: list[str]
    """The paths of the data in its arguments."""


def with_time_checks(source: str) -> str:
    """Rewrite an expression so that the body of each loop fails at once, by dividing by zero, when time is up."""
    # Later loops come first, so that an insertion does not move the positions that are still to be used.
    for loop in reversed(list(_LOOP_HEAD.finditer(code_only(source)))):
        source = f"{source[: loop.end()]} timeIsUp() ? dyn(1 / 0) : {source[loop.end() :]}"
    return source


def begin_timing(source: str, data: Mapping[str, Any]) -> None:
    """Start timing an evaluation. Raises `Overrun` if the data is too large for this expression."""
    longest_text = _longest_text(data)
    for search in _searches(source):
        longest_argument = max(_longest_text(_reachable(path, data)) for path in search.paths)
        if longest_text * longest_argument > MAX_PRODUCTS[search.function]:
            raise Overrun(f"its texts are too long for `{search.function}`")
    _current.deadline = time.thread_time() + MAX_SECONDS


def time_left() -> float:
    seconds: float = _current.deadline - time.thread_time()
    return seconds


def use_up() -> None:
    """Make the running evaluation count as out of time."""
    _current.deadline = 0.0


def end_timing() -> None:
    """Raise `Overrun` if time ran out. CEL can absorb an error, as in `error || true`, so its result does not tell."""
    if time_left() <= 0:
        raise Overrun(f"it took more than {MAX_SECONDS:g} s")


@cache
def _searches(source: str) -> list[_Search]:
    """The searches whose arguments come from the data. A literal argument is short, so its search is cheap."""
    code = code_only(source)
    searches = []
    for call in _SEARCH_CALL.finditer(code):
        paths = _DATA_PATH.findall(_arguments(code, call.end()))
        if paths:
            searches.append(_Search(call[1], paths))
    return searches


def _arguments(code: str, start: int) -> str:
    """The text from just after an opening parenthesis up to the one that closes it."""
    depth = 1
    for position in range(start, len(code)):
        if code[position] == "(":
            depth += 1
        elif code[position] == ")":
            depth -= 1
            if depth == 0:
                return code[start:position]
    return code[start:]


def _reachable(path: str, data: Mapping[str, Any]) -> object:
    """Follow a path as far as it goes. A loop's variable is not in the data, and so stands for all of it."""
    value: Any = data
    for name in path.split("."):
        if not isinstance(value, dict) or name not in value:
            break
        value = value[name]
    return value


def _longest_text(value: object) -> int:
    """The length of the longest string or key in a JSON value. Raises `Overrun` if it holds too many values."""
    longest = 0
    count = 0
    unvisited = [value]
    while unvisited:
        item = unvisited.pop()
        if isinstance(item, str):
            longest = max(longest, len(item))
        elif isinstance(item, dict | list):
            count += len(item)
            if count > MAX_VALUES:
                raise Overrun(f"it was given more than {MAX_VALUES:,} values")
            unvisited += [*item, *item.values()] if isinstance(item, dict) else item
    return longest
