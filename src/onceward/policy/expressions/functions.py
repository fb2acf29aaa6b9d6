"""The functions that expressions have beside CEL's own. One that raises makes its expression fail."""

import json
import re
from collections.abc import Callable
from typing import Any

from onceward.common.values import fingerprint
from onceward.policy.expressions import work_limits


def squash(text: str) -> str:
    """Letters and digits only, so that text still compares equal after a server has reworked its spacing or markup."""
    return re.sub(r"[\W_]+", "", text.casefold())


def find_all(text: str, pattern: str) -> list[Any]:
    """Each match, or its group, or the list of its groups."""
    import regex  # A pattern may backtrack, and `re` cannot be given a time limit.

    try:
        matches = regex.findall(pattern, text, timeout=max(work_limits.time_left(), 0.001))
    except TimeoutError:
        work_limits.use_up()
        raise
    return [list(found) if isinstance(found, tuple) else found for found in matches]


def replace_each(text: str, pairs: list[list[str]]) -> str | None:
    """Replace the first occurrence for each pair in turn. None if one does not occur."""
    for old, new in pairs:
        if old not in text or work_limits.time_left() <= 0:
            return None
        text = text.replace(old, new, 1)
    return text


# Each with the CEL types of its parameters.
FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "timeIsUp": (lambda: work_limits.time_left() <= 0, ()),
    "json": (json.loads, ("STRING",)),
    "digest": (fingerprint, ("STRING",)),
    "squash": (squash, ("STRING",)),
    "findAll": (find_all, ("STRING", "STRING")),
    "replaceEach": (replace_each, ("STRING", "LIST")),
}
