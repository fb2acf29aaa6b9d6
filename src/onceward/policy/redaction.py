"""Hiding secrets, and a contract's `redact` fields, in JSON values.

A secret is known by the name of its field (`secret_names`), by a label beside it, or by its form (`secret_shapes`).
"""

import json
import re
from collections.abc import Collection
from functools import cached_property
from typing import Any
from urllib.parse import quote

from onceward.common.values import Json, digest, dump, encode, load, visible
from onceward.policy import secret_names, secret_shapes
from onceward.policy.secret_shapes import HIDDEN, Span

__all__ = ["HIDDEN", "MAX_DEPTH", "Redactor", "hide_secrets"]

# A value shorter than this is not searched for in other text, because it would match ordinary words.
MIN_VALUE_LENGTH = 4
# Searching each text for more spellings than this would cost too much, so every text is hidden whole instead.
MAX_SPELLINGS = 500
# Whatever is nested deeper than this is hidden whole.
MAX_DEPTH = 100
# Values are collected from deeper than anything is shown, because a shallow text may quote a deep field. Arguments can
# be twice as deep as `MAX_DEPTH`, and JSON inside a string can add to that.
_MAX_SEARCH_DEPTH = 3 * MAX_DEPTH
# A list with this many items, and no deeper than this, is searched only once however often it is repeated.
_LONG_LIST = 1000
_MAX_TABLE_DEPTH = 6
# The ledger truncates some texts, and ends them with this mark. No text that has been truncated is longer than this.
_TRUNCATION_MARK = "…"
MAX_TRUNCATED_LENGTH = 4000

# Fields that say what another field holds, as in `{"name": "API_KEY", "value": ...}` or, for a browser,
# `{"element": "Password box", "text": ...}`. `name` does not describe `text`, since a message may have both.
_PAGE_LABELS = ("element", "selector", "locator", "label", "placeholder", "field")
_LABELS_OF = {"value": (*_PAGE_LABELS, "name", "key", "header", "type"), "text": _PAGE_LABELS}
# Beside one of these fields, `pass` is a password and not the result of a test.
_LOGIN_FIELDS = frozenset(("user", "username", "login", "email", "host"))
_JSON_START = re.compile(r"\s*[{\[]")


class Redactor:
    """Call it with any JSON value to get a copy that is safe to show.

    It hides secrets, and the fields that have one of these `names`. It also hides the values that either have in
    `sources` wherever they are quoted, for example in an error message.
    """

    def __init__(self, names: Collection[str], sources: object) -> None:
        self._names = names
        self._sources = sources
        # A text is met among the sources and again where it is shown, and a result often repeats the arguments.
        # These keep what was worked out for each text, so that it is searched only once.
        self._parsed: dict[str, object] = {}
        self._found: dict[str, tuple[Span, ...]] = {}
        self._redacted: dict[str, str] = {}
        self._shown_names: dict[str, str] = {}
        self._searched_lists: set[str] = set()
        # The names that hide no field, whatever its value and the fields beside it. A table repeats a few many times.
        self._ordinary_names: set[str] = set()

    @cached_property
    def _secrets(self) -> set[str]:
        """Each spelling of each value to hide. They are found on first use, which need not be inside a transaction."""
        values: list[str] = []
        self._collect(self._sources, 0, values, in_hidden_field=False)
        spellings: set[str] = set()
        for value in dict.fromkeys(values):
            spellings.update(spelling for spelling in _spellings(value) if len(spelling) >= MIN_VALUE_LENGTH)
            if len(spellings) > MAX_SPELLINGS:
                break
        return spellings

    def is_for(self, names: Collection[str], sources: object) -> bool:
        """Whether it was made from these, and so hides what a new one would."""
        try:
            return names == self._names and sources == self._sources
        except RecursionError:
            return False

    def __call__(self, value: Any) -> Any:
        return self._redact(value, 0)

    def hides_field(self, fields: Json, name: str) -> bool:
        """Whether this field of an object is hidden whole."""
        if name in self._ordinary_names:
            return False
        if name in self._names:
            return True
        value = fields[name]
        min_length = secret_names.min_secret_length(name)
        if min_length is None and name.lower() not in (*_LABELS_OF, "pass"):
            self._ordinary_names.add(name)
        if min_length is None and name.lower() in _LABELS_OF and _is_labelled_secret(fields, name.lower()):
            min_length = 1
        if name == "pass" and not _LOGIN_FIELDS.isdisjoint(fields):
            min_length = 1
        return min_length is not None and _could_be_secret(value, min_length)

    def _redact(self, value: object, depth: int) -> object:
        if depth > MAX_DEPTH:
            return HIDDEN
        if isinstance(value, str):
            return self._redacted.get(value) or self._redact_text(value, depth)
        if isinstance(value, dict):
            redacted = {}
            for name, item in value.items():
                shown_name = self._shown_names.get(name) or self._redact_name(name)
                hidden = name not in self._ordinary_names and self.hides_field(value, name)
                redacted[shown_name] = HIDDEN if hidden else self._redact(item, depth + 1)
            return redacted
        if isinstance(value, list):
            return [
                HIDDEN if _follows_secret_option(value, index) else self._redact(item, depth + 1)
                for index, item in enumerate(value)
            ]
        if self._secrets and type(value) in (int, float) and str(value) in self._secrets:
            return HIDDEN
        return value

    def _redact_name(self, name: str) -> str:
        self._shown_names[name] = HIDDEN if name in self._secrets else secret_shapes.hide_tokens(name)
        return self._shown_names[name]

    def _redact_text(self, text: str, depth: int) -> str:
        if len(self._secrets) > MAX_SPELLINGS or text in self._secrets:
            return HIDDEN
        if (parsed := self._json_inside(text)) is not None:
            redacted = self._redact(parsed, depth + 1)
            return text if redacted == parsed else json.dumps(redacted, ensure_ascii=False)
        if _JSON_START.match(text) and self._has_named_field(text):
            return HIDDEN  # It is broken JSON, so there is no telling where the field ends.
        self._redacted[text] = self._redact_plain_text(text)
        return self._redacted[text]

    def _redact_plain_text(self, text: str) -> str:
        text = secret_shapes.hide_found(text, self._found_by_context(text), self._secrets)
        if len(text) > MAX_TRUNCATED_LENGTH or _TRUNCATION_MARK not in text:
            return text
        *truncated_parts, rest = text.split(_TRUNCATION_MARK)
        return _TRUNCATION_MARK.join([*map(self._redact_ending, truncated_parts), rest])

    def _redact_ending(self, text: str) -> str:
        """Hide the end of a truncated text if it is the beginning of a secret, whose rest was cut off."""
        hide_from = len(text)
        for secret in self._secrets:
            beginning = secret[:MIN_VALUE_LENGTH]
            position = text.find(beginning)
            while 0 <= position < hide_from:
                if secret.startswith(text[position:]):
                    hide_from = position
                    break
                position = text.find(beginning, position + 1)
        return text[:hide_from] + HIDDEN if hide_from < len(text) else text

    def _has_named_field(self, text: str) -> bool:
        return any(f'"{name}"' in text for name in self._names)

    def _json_inside(self, text: str) -> object:
        """Parse a text that is JSON and may have a field to hide, or return None. Many servers give JSON as text."""
        if not _JSON_START.match(text):
            return None
        if text not in self._parsed:
            may_have_field = self._has_named_field(text) or secret_shapes.may_have_a_name(text)
            self._parsed[text] = _json_or_none(text) if may_have_field else None
        return self._parsed[text]

    def _found_by_context(self, text: str) -> tuple[Span, ...]:
        if text not in self._found:
            self._found[text] = secret_shapes.find_by_context(text)
        return self._found[text]

    def _collect(self, value: object, depth: int, values: list[str], *, in_hidden_field: bool) -> None:
        """Add to `values`, as text, each hidden string and number that might not be recognised where it is quoted."""
        if depth > _MAX_SEARCH_DEPTH:
            return
        if isinstance(value, dict):
            for name, item in value.items():
                hidden = in_hidden_field or (name not in self._ordinary_names and self.hides_field(value, name))
                self._collect(item, depth + 1, values, in_hidden_field=hidden)
        elif isinstance(value, list):
            if (
                len(value) >= _LONG_LIST
                and depth <= _MAX_TABLE_DEPTH
                and not in_hidden_field
                and self._is_repeat(value)
            ):
                return
            for index, item in enumerate(value):
                hidden = in_hidden_field or _follows_secret_option(value, index)
                self._collect(item, depth + 1, values, in_hidden_field=hidden)
        elif in_hidden_field and type(value) in (str, int, float) and value != HIDDEN:
            values += (str(value), secret_shapes.without_scheme(str(value)))
        elif not isinstance(value, str) or self._found.get(value) == ():
            return
        elif (parsed := self._json_inside(value)) is not None:
            self._collect(parsed, depth + 1, values, in_hidden_field=False)
        else:
            for start, end in self._found_by_context(value):
                values.append(value[start:end])

    def _is_repeat(self, items: list[object]) -> bool:
        """Whether a long list has been searched already. A result often comes both as JSON and as text."""
        try:
            contents = digest(dump(items))
        except RecursionError:
            return False
        is_repeat = contents in self._searched_lists
        self._searched_lists.add(contents)
        return is_repeat


def hide_secrets(value: Any) -> Any:
    """Return a copy of a JSON value that belongs to no step, with its secrets hidden."""
    return Redactor((), value)(value)


def _json_or_none(text: str) -> object:
    try:
        return load(text)
    except (ValueError, RecursionError):
        return None


def _spellings(value: str) -> tuple[str, ...]:
    """The ways in which a value can appear: as it is, on one line, and escaped for display, for JSON or for a URL."""
    inside_json_string = encode(value)[1:-1]
    on_one_line = visible(" ".join(value.split()))
    inside_url = quote(value, safe="", errors="replace")
    return value, visible(value), inside_json_string, on_one_line, inside_url


def _could_be_secret(value: object, min_length: int) -> bool:
    """Whether the value of a field with a secret's name could be that secret."""
    if isinstance(value, str):
        return len(value) >= min_length and not secret_shapes.stands_for_a_secret(value)
    if isinstance(value, dict | list):
        return bool(value)
    return type(value) is int and len(str(value)) >= min_length


def _is_labelled_secret(fields: Json, name: str) -> bool:
    for label in _LABELS_OF[name]:
        description = fields.get(label) or fields.get(label.capitalize())
        if not isinstance(description, str):
            continue
        if secret_names.is_secret_name(description):
            return True
        # A name such as `TOKEN_TTL` has been judged by its last word. Other labels are descriptions, in any order.
        is_description = label in _PAGE_LABELS or " " in description
        if is_description and secret_names.mentions_a_secret(description):
            return True
    return False


def _follows_secret_option(items: list[Any], index: int) -> bool:
    """Whether an item is the secret in a command's arguments, as in `["--api-key", ...]`."""
    option = items[index - 1] if index else None
    if not isinstance(option, str) or not option.startswith("--") or "=" in option:
        return False
    item = items[index]
    min_length = secret_names.min_secret_length(option)
    is_value = isinstance(item, str) and not item.startswith("--")
    return is_value and min_length is not None and _could_be_secret(item, min_length)
