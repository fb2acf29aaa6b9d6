"""The version of the form in which contracts and run limits are stored, and the first step of reading one.

This module does not import pydantic, so that commands which only list steps start quickly.
"""

import json

from onceward.common.values import Json

FORM = 2
"""The form that this release writes. It does not act on a higher one."""


class Unreadable(Exception):
    """A stored text is missing, damaged, or of a later form.

    The message continues a sentence about that text, as in "is damaged", and quotes none of a step's data.
    """


def parse(text: str | None) -> Json:
    """Return the stored object, always with its `form`. Raises `Unreadable`."""
    if text is None:
        raise Unreadable("is missing from the ledger")
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError):
        raise Unreadable("is damaged") from None
    # Form 1 did not state its form.
    if not isinstance(stored, dict) or type(stored.setdefault("form", 1)) is not int:
        raise Unreadable("is damaged")
    if stored["form"] > FORM:
        raise Unreadable(f"was written by a later release of Onceward (form {stored['form']})")
    return stored
