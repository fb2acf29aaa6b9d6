"""A write's most telling arguments on one line, for lists of steps."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from onceward.common.values import Displayed, Json, isolated, shown, visible
from onceward.policy.kinds.words import word_set
from onceward.policy.redaction import HIDDEN
from onceward.policy.step import Step
from onceward.reports import edits
from onceward.reports.operator_text import counted
from onceward.reports.spelling import spelled_out
from onceward.reports.value_view import label
from onceward.store import redaction
from onceward.store.tables import payloads
from onceward.store.tx import Tx

MAX_LENGTH = 120
_MAX_VALUE_LENGTH = 60
_MAX_NAME_LENGTH = 24
# Only this many fields are considered, of the arguments and of each object in them.
_MAX_FIELDS = 40
# A longer text is described by its size, and not quoted.
_MAX_QUOTED_TEXT = 2000
_SEPARATOR = " · "
# The words in a field's name that make it telling, the most telling first.
_TELLING_WORDS = (
    word_set("title subject command cmd sql statement query path file filename url element"),
    word_set("to recipient recipients email order invoice name amount price total quantity currency"),
    word_set("id number customer account user channel branch repo table message text"),
)


class _Part(NamedTuple):
    rank: int
    text: str


def summarize(tx: Tx, step: Step) -> str:
    """Return plain text that is safe to display and has no hidden value. It does not name the tool."""
    arguments = redaction.redactor(tx, step)(_abridged(payloads.intent(tx, step).arguments))
    parts = sorted(_parts(arguments, step.key), key=lambda part: part.rank)
    chosen: list[str] = []
    room = MAX_LENGTH
    for part in parts:
        if len(part.text) <= room or not chosen:
            chosen.append(part.text)
            room -= len(part.text) + len(_SEPARATOR)
    if len(chosen) < len(parts):
        chosen.append(f"+{len(parts) - len(chosen)} more")
    return Displayed(_SEPARATOR.join(chosen))


def by_id(tx: Tx, steps: Collection[Step]) -> dict[str, str]:
    with payloads.preloaded(tx, steps):
        return {step.id: summarize(tx, step) for step in steps}


def _abridged(value: object) -> object:
    """Replace long texts and lists with their sizes. No text is cut, since a cut secret would not be recognised."""
    if isinstance(value, str) and len(value) > _MAX_QUOTED_TEXT:
        return _size(value)
    if isinstance(value, list):
        return [_abridged(item) for item in value] if len(value) <= _MAX_FIELDS else f"({counted(len(value), 'item')})"
    if isinstance(value, dict):
        return {name: _abridged(item) for name, item in value.items()}
    return value


def _size(text: str) -> str:
    lines = text.count("\n") + (not text.endswith("\n"))
    return f"({counted(lines, 'line') if lines > 1 else counted(len(text), 'character')})"


def _parts(fields: Json, key: str, parent: str = "") -> Iterator[_Part]:
    """Describe each field that says something. Those of a nested object are named with it, as in `buyer.id`."""
    for name, value in islice(fields.items(), _MAX_FIELDS):
        short_name = label(name[:_MAX_NAME_LENGTH])
        if isinstance(value, dict):
            yield from _parts(value, key, parent=f"{short_name}.")
        elif value not in (None, "", [], HIDDEN, key):
            yield _Part(_rank(name, value), f"{parent}{short_name}: {_in_brief(value)}")


def _rank(name: str, value: object) -> int:
    if isinstance(value, bool):
        return len(_TELLING_WORDS) + 1
    words = edits.name_words(name)
    ranks = (rank for rank, telling in enumerate(_TELLING_WORDS) if not telling.isdisjoint(words))
    return next(ranks, len(_TELLING_WORDS))


def _in_brief(value: object) -> str:
    if isinstance(value, list):
        if any(isinstance(item, dict | list) for item in value):
            return f"({counted(len(value), 'item')})"
        value = ", ".join(item if isinstance(item, str) else shown(item) for item in value)
    if not isinstance(value, str):
        return shown(value, _MAX_VALUE_LENGTH)
    on_one_line = " ".join(line.strip() for line in value.split("\n") if line.strip())
    return isolated(spelled_out(visible(on_one_line, _MAX_VALUE_LENGTH)))
