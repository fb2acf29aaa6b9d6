"""How a person is shown a JSON value, such as a write's arguments.

`build` decides all that the console, the terminal, the client's form and Slack have in common: the order of the fields,
which of them are an edit, and what is folded. `value_text` and the console's `values.html` only draw the result.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from onceward.common.values import Displayed, Json, isolated, shown
from onceward.reports import edits, text_lines
from onceward.reports.edits import Edit
from onceward.reports.operator_text import counted
from onceward.reports.spelling import spelled_out
from onceward.reports.text_lines import Line, Unchanged

# Room is measured in rows of about this many characters.
_ROW_LENGTH = 100
# A text with one line of at most this length stands beside its name.
_MAX_SHORT_TEXT = 300
# What is nested deeper than this is shown as JSON, because further indentation would leave no room for it.
_MAX_DEPTH = 6
# Without quotes, such a text could be taken for another value, or its ends could not be seen.
_NEEDS_QUOTES = re.compile(r"""|true|false|null|-?[\d.]+(?:[eE][-+]?\d+)?|[\s"].*|.*\s|\[.*\]|\{.*\}""", re.DOTALL)
_NOTE = re.compile(r"\[redacted\]|\[[\d,]+ characters, [a-zA-Z ]+\]")


class Limits(NamedTuple):
    """How many rows may be shown."""

    of_one_value: float
    """A text is folded after this many. An edit may have twice as many, since it shows two versions."""
    in_all: float
    """After this many, the remaining fields are folded."""
    inside_folds: float = 0
    """This many are kept inside the folds, for a reader who can open them. The rest are left out."""
    folds_unchanged: bool = True
    """Whether the lines of an edit that are far from any change are folded."""


WHOLE = Limits(math.inf, math.inf, folds_unchanged=False)


@dataclass(frozen=True, slots=True)
class Short:
    """A value that stands on one line. Its text is not yet safe to display, unless it is `Displayed`."""

    shape: ClassVar[str] = "short"
    text: str
    is_literal: bool = False
    """It is written as JSON, like a number, and is not itself a text."""


@dataclass(frozen=True, slots=True)
class Block:
    """A text with its lines, an edit or a patch."""

    shape: ClassVar[str] = "block"
    caption: str
    """Says how large it is. It is empty for the edit of a single line."""
    rows: "list[Line | Fold]"
    has_escapes: bool
    """Somewhere, perhaps in a fold, it has characters that could deceive and are therefore spelled out."""


@dataclass(frozen=True, slots=True)
class Group:
    """The fields of an object, or the items of a list."""

    shape: ClassVar[str] = "group"
    rows: "list[Field | Fold]"


View = Short | Block | Group


class Field(NamedTuple):
    name: str
    """This is safe to display."""
    value: View


@dataclass(frozen=True, slots=True)
class Fold:
    """Lines or fields that are not shown at first."""

    label: str
    rows: "list[Line | Fold] | list[Field | Fold]"
    is_complete: bool
    """If not, there was no room for all of its rows, and the reader must be told where to find them."""


class Labelled(NamedTuple):
    """Values with names that are safe to display. Unlike an object's fields, they keep their order."""

    items: list[tuple[str, object]]


def build(value: object, limits: Limits) -> View:
    """Lay out a JSON value. An `Edit` or a `Labelled` may stand for any part of it."""
    return _Layout(limits).view("", value, _Room(limits.in_all), depth=0)


@dataclass(slots=True)
class _Room:
    rows: float
    is_in_fold: bool = False


class _Layout:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._in_folds = _Room(limits.inside_folds, is_in_fold=True)
        # Unchanged lines have room of their own, so that they never take the place of a change.
        self._in_unchanged_folds = _Room(limits.inside_folds, is_in_fold=True)

    def view(self, name: str, value: object, room: _Room, depth: int) -> View:
        if short := _short(value):
            room.rows -= 1 + len(short.text) // _ROW_LENGTH
            return short
        room.rows -= 1
        if isinstance(value, Edit):
            return self._block(text_lines.of_edit(value), value, room, 2 * self._limits.of_one_value)
        if isinstance(value, str):
            lines = text_lines.of_patch(value) if edits.is_patch(name, value) else text_lines.of_text(value)
            return self._block(lines, [value], room, self._limits.of_one_value)
        if isinstance(value, Labelled):
            return self._group(value.items, len(value.items), "field", room, depth)
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            fields = _fields_in_order(value)
            return self._group(fields, len(fields), "field", room, depth)
        if isinstance(value, list) and depth < _MAX_DEPTH:
            items = ((f"#{number}", item) for number, item in enumerate(value, 1))
            return self._group(items, len(value), "item", room, depth)
        text = json.dumps(value, ensure_ascii=False)
        caption, json_lines = text_lines.of_text(text)
        return self._block(text_lines.Lines(f"JSON, {caption}", json_lines), [text], room, self._limits.of_one_value)

    def _group(self, named: Iterable[tuple[str, object]], count: int, noun: str, room: _Room, depth: int) -> Group:
        remaining = iter(named)
        rows = self._fields(remaining, room, depth)
        if left := count - len(rows):
            folded = [] if room.is_in_fold else self._fields(remaining, self._in_folds, depth)
            rows.append(Fold(counted(left, f"more {noun}"), folded, is_complete=len(folded) == left))
        return Group(rows)

    def _fields(self, named: Iterator[tuple[str, object]], room: _Room, depth: int) -> list[Field | Fold]:
        fields: list[Field | Fold] = []
        while room.rows > 0 and (item := next(named, None)):
            name, value = item
            room.rows -= len(name) // _ROW_LENGTH
            fields.append(_without_needless_nesting(Field(name, self.view(name, value, room, depth + 1))))
        return fields

    def _block(self, lines: text_lines.Lines, texts: Iterable[str], room: _Room, most: float) -> Block:
        remaining = _Remaining(lines.items if self._limits.folds_unchanged else _unfolded(lines.items))
        rows = self._lines(remaining, room, math.inf if room.is_in_fold else most)
        if remaining.next is not None:
            label = _label_for_rest(remaining.next, rows)
            folded = [] if room.is_in_fold else self._lines(remaining, self._in_folds, math.inf)
            rows.append(Fold(label, folded, is_complete=remaining.next is None))
        return Block(lines.caption, rows, has_escapes=any(map(_has_escapes, texts)))

    def _lines(self, remaining: "_Remaining", room: _Room, most: float) -> list[Line | Fold]:
        """Take lines for as long as there is room, and join the pieces of each long line."""
        rows: list[Line | Fold] = []
        used = 0
        while used < most and room.rows > 0 and (item := remaining.take()):
            size = 1
            if isinstance(item, Line):
                size += len(item.text) // _ROW_LENGTH
                _append_line(rows, item)
            else:
                unchanged = _Remaining(item.lines)
                folded = self._lines(unchanged, self._in_unchanged_folds, math.inf)
                rows.append(Fold(item.label, folded, is_complete=unchanged.next is None))
            used += size
            room.rows -= size
        return rows


class _Remaining:
    """The lines that have not been laid out yet."""

    def __init__(self, items: Iterator[Line | Unchanged]) -> None:
        self._items = items
        self.next = next(items, None)

    def take(self) -> Line | Unchanged | None:
        taken, self.next = self.next, next(self._items, None)
        return taken


def _without_needless_nesting(field: Field) -> Field:
    """Show an object or a list that holds only one thing as that thing, under both names."""
    if isinstance(field.value, Group) and len(field.value.rows) == 1:
        only = field.value.rows[0]
        if isinstance(only, Field):
            return Field(Displayed(f"{field.name} / {only.name}"), only.value)
    return field


def _unfolded(items: Iterator[Line | Unchanged]) -> Iterator[Line]:
    for item in items:
        yield from [item] if isinstance(item, Line) else item.lines


def _append_line(rows: list[Line | Fold], line: Line) -> None:
    last = rows[-1] if rows else None
    if isinstance(last, Line) and last.continues and last.kind == line.kind:
        last.words.extend(line.words)
        rows[-1] = last._replace(continues=line.continues)
    else:
        rows.append(line)


def _label_for_rest(following: Line | Unchanged, rows: list[Line | Fold]) -> str:
    if not isinstance(following, Line) or following.sign:
        return "The rest of the changes"
    last = rows[-1] if rows else None
    if following.number is None or (isinstance(last, Line) and last.continues):
        return "The rest"
    return f"The rest, from line {following.number:,}"


def _has_escapes(text: str) -> bool:
    lines = text.replace("\r\n", "\n").replace("\t", " ").split("\n")
    return any(spelled_out(line) != line for line in lines if not (line.isascii() and line.isprintable()))


def _short(value: object) -> Short | None:
    """Return the value on one line, or None if it needs more."""
    if isinstance(value, str):
        if len(value) > _MAX_SHORT_TEXT or "\n" in value:
            return None
        if _NEEDS_QUOTES.fullmatch(value) and not _NOTE.fullmatch(value):
            return Short(f'"{value}"')
        return Short(value)
    if isinstance(value, Edit | Labelled) or (isinstance(value, dict) and value):
        return None
    if isinstance(value, list):
        return _short_list(value)
    return Short(shown(value), is_literal=True)


def _short_list(items: list[object]) -> Short | None:
    if len(items) > _ROW_LENGTH or any(isinstance(item, dict | list) for item in items):
        return None
    if any(isinstance(item, str) and (len(item) > _ROW_LENGTH or "\n" in item) for item in items):
        return None
    text = ", ".join(isolated(spelled_out(shown(item))) for item in items)
    return Short(Displayed(f"[{text}]"), is_literal=True) if len(text) <= _ROW_LENGTH else None


def _fields_in_order(fields: Json) -> list[tuple[str, object]]:
    """Put the short fields first, and make one field of the two that describe an edit."""
    replacements = edits.pairs(fields)
    named: list[tuple[str, object]] = []
    for name, value in fields.items():
        if new_name := replacements.get(name):
            named.append((Displayed(f"{label(name)} → {label(new_name)}"), Edit(value, fields[new_name])))
        elif name not in replacements.values():
            named.append((label(name), value))
    return sorted(named, key=lambda field: _short(field[1]) is None)


def label(name: str) -> str:
    """Write a field's name. An unusual one is quoted, so that it cannot pass for another field with its value."""
    is_plain = re.fullmatch(r"[\w$@./-]+(?: [\w.-]+)*", name) is not None
    return Displayed(isolated(spelled_out(name if is_plain else shown(name))))
