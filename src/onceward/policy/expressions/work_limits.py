"""What one evaluation of an expression may cost.

CEL ends an evaluation after 10,000 turns of its loops, and has no limit on what a turn or a search costs. Nor can it be
interrupted, so each turn is made to ask for leave, and a search is judged before it begins.
"""

import re
import threading
import time
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

MAX_SECONDS = 1.0
MAX_VALUES = 1_000_000
# For a text's length times that of the data which is sought in it, or which is put into it.
MAX_PRODUCTS = dict.fromkeys(("contains", "indexOf", "lastIndexOf", "split"), 10**10) | dict.fromkeys(
    ("replace", "join", "matches"), 10**8
)
_LITERAL = re.compile(
    r"""(?<!\w)[bB]?[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')"""
    r"""|\"\"\"(?:\\.|.)*?\"\"\"|'''(?:\\.|.)*?'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//[^\n]*|`[^`]*`""",
    re.DOTALL,
)
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|filter|map|sortBy)\s*\(\s*\w+\s*,")
_SEARCH = re.compile(rf"\b({'|'.join(MAX_PRODUCTS)})\s*\(")
_DATA = re.compile(r"(?<![\w.])[A-Za-z_]\w*+(?!\s*\()(?:\.\w++(?!\s*\())*")
_meter = threading.local()


class Overrun(Exception):
    """Its message says which limit was passed."""


def blanked(source: str) -> str:
    """With spaces in place of its literals, quoted fields and comments."""
    return _LITERAL.sub(lambda literal: " " * len(literal[0]), source)


def metered(source: str) -> str:
    """The same expression, with a body for each loop that fails at once when time is up."""
    for loop in reversed(list(_LOOP.finditer(blanked(source)))):
        source = f"{source[: loop.end()]} timeIsUp() ? dyn(1 / 0) : {source[loop.end() :]}"
    return source


def begin(source: str, data: Mapping[str, Any]) -> None:
    """Start the meter, unless the data is too much for this expression."""
    longest = _longest(data)
    for function, names in _searches(source):
        if longest * max(_longest(_reached(name, data)) for name in names) > MAX_PRODUCTS[function]:
            raise Overrun(f"its texts are too long for `{function}`")
    _meter.until = time.thread_time() + MAX_SECONDS


def time_left() -> float:
    left: float = _meter.until - time.thread_time()
    return left


def use_up() -> None:
    _meter.until = 0.0


def end() -> None:
    if time_left() <= 0:
        raise Overrun(f"it took more than {MAX_SECONDS:g} s")


@cache
def _searches(source: str) -> list[tuple[str, list[str]]]:
    """Each search whose arguments are not all literals, with the paths in them."""
    code = blanked(source)
    found = [(call[1], _DATA.findall("".join(_enclosed(code, call.end())))) for call in _SEARCH.finditer(code)]
    return [(function, names) for function, names in found if names]


def _enclosed(source: str, start: int) -> Iterator[str]:
    depth = 1
    for character in source[start:]:
        if not (depth := depth + (character == "(") - (character == ")")):
            return
        yield character


def _reached(path: str, data: Mapping[str, Any]) -> object:
    """All that a path may stand for. A loop's variable may stand for any of the data."""
    value: Any = data
    for name in path.split("."):
        if not isinstance(value, dict) or name not in value:
            break
        value = value[name]
    return value


def _longest(value: object) -> int:
    longest, count, waiting = 0, 0, [value]
    while waiting:
        if isinstance(item := waiting.pop(), str):
            longest = max(longest, len(item))
        elif isinstance(item, dict | list):
            if (count := count + len(item)) > MAX_VALUES:
                raise Overrun(f"it was given more than {MAX_VALUES:,} values")
            waiting += [*item, *item.values()] if isinstance(item, dict) else item
    return longest
