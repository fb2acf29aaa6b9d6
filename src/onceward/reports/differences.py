"""Comparing the arguments of two steps, so that an approver sees what a corrected call has changed."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from onceward.common.values import Json, shown, visible
from onceward.policy.redaction import HIDDEN, Redactor

MAX_DIFFERENCES = 20
# The most characters that are shown of a path or a value.
MAX_QUOTE = 160
# Stands for the value of an argument that only the other step has.
_MISSING = object()


class Difference(NamedTuple):
    """One argument that differs, ready to be shown."""

    path: str
    """Such as `customer.email`."""
    theirs: str
    ours: str


class _Change(NamedTuple):
    path: tuple[str, ...]
    theirs: object
    ours: object
    hidden: bool


def compare(theirs: Json, ours: Json, redact: Redactor, *, their_key: str, our_key: str) -> list[Difference]:
    """List the first differences between two steps' arguments.

    Each step may have its own key among its arguments. That means nothing to a person, so it is not listed.
    """

    def differs_only_in_key(change: _Change) -> bool:
        return isinstance(change.theirs, str) and change.theirs.replace(their_key, our_key) == change.ours

    changes = (change for change in _changes(theirs, ours, (), redact) if not differs_only_in_key(change))
    return [_describe(change, redact) for change in islice(changes, MAX_DIFFERENCES)]


def _changes(theirs: Json, ours: Json, path: tuple[str, ...], redact: Redactor) -> Iterator[_Change]:
    for name in ours | theirs:
        their_value = theirs.get(name, _MISSING)
        our_value = ours.get(name, _MISSING)
        hidden = any(name in fields and redact.hides_field(fields, name) for fields in (theirs, ours))
        # A hidden object is compared as a whole, because even the names inside it must stay hidden.
        if isinstance(their_value, dict) and isinstance(our_value, dict) and not hidden:
            yield from _changes(their_value, our_value, (*path, name), redact)
        # The second test is needed because Python takes `true` and `1` to be equal.
        elif their_value != our_value or isinstance(their_value, bool) != isinstance(our_value, bool):
            yield _Change((*path, name), their_value, our_value, hidden)


def _describe(change: _Change, redact: Redactor) -> Difference:
    def as_text(value: object) -> str:
        if value is _MISSING:
            return "nothing"
        return HIDDEN if change.hidden else shown(redact(value))

    theirs = as_text(change.theirs)
    ours = as_text(change.ours)
    # Two long texts are quoted from shortly before the first character in which they differ.
    common_length = len(os.path.commonprefix([theirs, ours]))  # noqa: RUF071 - these are texts, not paths
    start = max(common_length - MAX_QUOTE // 2, 0)
    return Difference(visible(redact(".".join(change.path)), MAX_QUOTE), _quote(theirs, start), _quote(ours, start))


def _quote(text: str, start: int) -> str:
    ellipsis = "…" if start else ""
    return ellipsis + visible(text[start:], MAX_QUOTE)
