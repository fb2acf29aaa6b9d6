"""The grades that `onceward check` gives."""

import difflib
from collections.abc import Iterable
from typing import Literal, NamedTuple

# From best to worst.
Grade = Literal[
    "ok",
    "untested",  # Nothing is known to be wrong, and nothing has shown that it works.
    "missing",  # The contract works, but lacks something.
    "broken",  # The contract cannot work as it is written.
]


class Mark(NamedTuple):
    """The result of one item of the checklist for one write."""

    grade: Grade
    detail: str
    """Why the item is satisfied, or else what to change."""


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, sorted(valid), n=1)
    return f"; did you mean `{close[0]}`?" if close else ""
