"""The functions that expressions have beside CEL's own. One that raises makes its expression fail."""

import html
import json
import re
from collections.abc import Callable
from typing import Any

from onceward.common.values import fingerprint
from onceward.policy.expressions.work_limits import time_left, use_up


def squash(text: str) -> str:
    """Letters and digits only, so that text still compares equal after a server has reworked its spacing or markup."""
    return re.sub(r"[\W_]+", "", text.casefold())


def find_all(text: str, pattern: str) -> list[Any]:
    """For each match: its text if the pattern has no group, its one group, or a list of its groups."""
    import regex  # A pattern may backtrack, and `re` cannot be given a time limit.

    try:
        matches = regex.findall(pattern, text, timeout=max(time_left(), 0.001))
    except TimeoutError:
        use_up()
        raise
    return [list(found) if isinstance(found, tuple) else found for found in matches]


def replace_each(text: str, pairs: list[list[str]]) -> str | None:
    """Replace the first occurrence for each pair in turn. None if one does not occur."""
    for old, new in pairs:
        if old not in text or time_left() <= 0:
            return None
        text = text.replace(old, new, 1)
    return text


# By its name in CEL, each function and the CEL types of its parameters.
FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    # Used by the loops that `work_limits.with_time_checks` rewrites.
    "timeIsUp": (lambda: time_left() <= 0, ()),
    "json": (json.loads, ("STRING",)),
    "digest": (fingerprint, ("STRING",)),
    "squash": (squash, ("STRING",)),
    "unescape": (html.unescape, ("STRING",)),
    "findAll": (find_all, ("STRING", "STRING")),
    "replaceEach": (replace_each, ("STRING", "LIST")),
}
