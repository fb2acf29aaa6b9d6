"""Compiling a pattern for the `regex` package, which may be a caller's, at a bounded cost.

A search can be given a time limit, which is why `re` is not used. Compiling cannot, and it copies whatever is repeated
once for each repetition that is required, and once more. So `(a{1000}){1000}` would take hundreds of megabytes.
"""

import math
import re
from functools import lru_cache
from typing import Any

from onceward.policy.expressions import work_limits
from onceward.policy.expressions.errors import ExpressionError

_LONG_PATTERN = 300
# Larger patterns are compiled at each use, so that the cache stays small.
_MAX_CACHED_SIZE = 1000

_PIECE = re.compile(
    r"(?P<repetition>\+|\{[0-9]+(?=[,}]))"
    r"|(?P<open>\((?!\?)|\(\?(?:[:=!<>(]|P[<=]|[aimsu-]+(?=[:)])))"
    r"|(?P<close>\))"
    r"|(?P<set>\[\^?+\]?+(?:\\.|[^\\\[\]])*+\])"
    # After a comment, a verbose flag or a bracket inside a set, it is no longer plain which parentheses count.
    r"|(?P<unusual>[(\[])"
    r"|\\U[0-9a-f]{8}|\\.|.",
    re.DOTALL,
)
# In a verbose pattern, spaces and comments may stand anywhere.
_COMMENT = re.compile(r"#.*")
_GAP = rf"\s|{_COMMENT.pattern}+"
_ANY_REPETITION = re.compile(rf"(?=(\+|\{{(?:[0-9]|{_GAP})++))")
# Full case folding, and calls of groups, make further copies. Python's own syntax has neither.
_COPYING_FEATURE = re.compile(rf"\((?:{_GAP})*+\?(?:[a-eg-zLP+-]|{_GAP})*+[fVR0-9&>]")
_COPIES_BY_FEATURE = 100


def compiled(pattern: str) -> Any:
    """Raises `ExpressionError` if the pattern is invalid, and `Overrun` if it is too large."""
    return _compiled_if_small(pattern) or _compile(pattern)


def invalid(problem: str) -> ExpressionError:
    return ExpressionError(f"invalid regular expression: {problem}")


@lru_cache(maxsize=512)
def _compiled_if_small(pattern: str) -> Any:
    size = _size(pattern)
    work_limits.check_pattern_size(size)
    return _compile(pattern) if size <= _MAX_CACHED_SIZE else None


def _compile(pattern: str) -> Any:
    import regex

    if len(pattern) > _LONG_PATTERN:
        # `regex` first prepares to search for a text that every match must contain. That can take the cube of the
        # text's length, and has no timeout. With an alternative that never matches, there is no such text.
        pattern = "(?!)|" + pattern
    try:
        return regex.compile(pattern, cache_pattern=False)
    except (regex.error, ValueError, KeyError, OverflowError) as error:
        # Some faults, such as flags that exclude each other, are not reported as `regex.error`.
        raise invalid(str(error).partition(" at position")[0]) from None


def _size(pattern: str) -> int:
    """Return about how many characters the pattern has once its repetitions are written out."""
    open_groups = [0]
    last = 0
    for piece in _PIECE.finditer(pattern):
        match piece.lastgroup:
            case "unusual":
                return _size_at_most(pattern)
            case "open":
                open_groups.append(1)
            case "close" if len(open_groups) > 1:
                # A group that only sets flags is nothing to repeat, so a repetition after it applies to what is before.
                inside = open_groups.pop()
                open_groups[-1] += inside
                last = last if inside == 1 else inside
            case "repetition":
                copies = _copies(piece[0])
                open_groups[-1] += last * (copies - 1)
                last *= copies
                work_limits.check_pattern_size(last)
            case kind:
                last = len(piece[0]) if kind == "set" else 1
                open_groups[-1] += last
    return sum(open_groups)


def _size_at_most(pattern: str) -> int:
    """Assume that whatever may be a repeated group holds the whole pattern."""
    of_groups: list[int] = []
    of_others: list[int] = []
    for found in _ANY_REPETITION.finditer(pattern):
        before = pattern[found.start() - 1]
        (of_groups if before == ")" or before.isspace() else of_others).append(_copies(found[1]))
    by_feature = _COPIES_BY_FEATURE if _COPYING_FEATURE.search(pattern) else 1
    return len(pattern) * math.prod(of_groups) * max(of_others, default=1) * by_feature


def _copies(repetition: str) -> int:
    digits = re.sub(r"\D", "", _COMMENT.sub("", repetition)).lstrip("0")
    required = 1 if repetition == "+" else int(digits[:10] or 0)
    return required + 1
