"""Hiding secrets, and a contract's `redact` fields, in JSON values.

A secret is known by the name of its field (`secret_names`), by a label beside it, or by its form (`secret_shapes`).
"""

import json
import re
import shlex
from collections.abc import Collection
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal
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
_NAME_LABELS = ("name", "key", "header", "variable", "parameter", "type")
_LabelGives = Literal["name", "description", "name_or_description", "name_of_secret"]
_LABELLED_FIELD = re.compile(r".{0,90}values?|text", re.IGNORECASE | re.ASCII)
# Only this many fields of an object are taken for labels, since each labelled field is compared with them all.
_MAX_LABELS = 100
# The first of a pair such as `["Authorization", ...]`. A second item that reads like a name makes it a list of names.
_PAIR_NAME = re.compile(r"(?!auth$)\w[\w-]*")
_PLAIN_WORDS = re.compile(r"[A-Za-z]{1,20}(?:[ _.:/-][A-Za-z]{1,20})*+")
# A list with more items or characters than these is not read as the words of a command.
_MAX_COMMAND_WORDS = 100
_MAX_COMMAND_LENGTH = 10_000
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
        if min_length is None and _LABELLED_FIELD.fullmatch(name):
            min_length = 1 if _is_labelled_secret(fields, name) else None
        elif min_length is None and name != "pass":
            self._ordinary_names.add(name)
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
                HIDDEN if _follows_its_name(value, index) else self._redact(item, depth + 1)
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
            is_table = len(value) >= _LONG_LIST and depth <= _MAX_TABLE_DEPTH
            if is_table and not in_hidden_field and self._is_repeat(value):
                return
            for index, item in enumerate(value):
                hidden = in_hidden_field or _follows_its_name(value, index)
                self._collect(item, depth + 1, values, in_hidden_field=hidden)
            if _may_be_a_command(value):
                self._collect(shlex.join(value), depth + 1, values, in_hidden_field=False)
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
    """Whether another field says that the one called `text`, `value` or `something_value` holds a secret."""
    for label, description in islice(fields.items(), _MAX_LABELS):
        if not isinstance(description, str) or len(label) > secret_names.MAX_NAME_LENGTH:
            continue
        gives = _what_label_gives(label, name)
        if gives == "name_of_secret" or (gives and secret_names.is_secret_name(description)):
            return True
        # A name such as `TOKEN_TTL` has been judged by its last word. A description has its words in any order.
        is_description = gives == "description" or (gives == "name_or_description" and " " in description)
        if is_description and secret_names.mentions_a_secret(description):
            return True
    return False


@lru_cache(maxsize=4096)
def _what_label_gives(label: str, name: str) -> _LabelGives | None:
    """Return what the field `label` says about the field `name`, or None if it is not its label."""
    *subject, last_word = secret_names.words_of(name)
    *label_subject, label_word = secret_names.words_of(label) or [""]
    is_bare = not subject and not label_subject
    if is_bare and label_word in _PAGE_LABELS:
        return "description"
    if last_word == "text":
        return None
    if subject == [*label_subject, label_word]:
        return "name"  # As `setting` is to `setting_value`.
    # `header_name` labels `header_value` and `value`, but not `timeout_value`.
    if label_word not in _NAME_LABELS or (subject and label_subject and subject != label_subject):
        return None
    if label_subject == ["secret"]:
        return "name_of_secret"
    return "name_or_description" if is_bare else "name"


def _follows_its_name(items: list[Any], index: int) -> bool:
    """Whether an item is a secret that the one before it names: `["--api-key", ...]` or `["Authorization", ...]`."""
    name, item = items[index - 1], items[index]
    if not index or not isinstance(name, str) or not isinstance(item, str):
        return False
    if name.startswith("--"):
        is_its_value = "=" not in name and not item.startswith("--")
    else:
        is_its_value = len(items) == 2 and _PAIR_NAME.fullmatch(name) is not None and not _reads_like_a_name(item)
    min_length = secret_names.min_secret_length(name) if is_its_value else None
    return min_length is not None and _could_be_secret(item, min_length)


def _reads_like_a_name(text: str) -> bool:
    return secret_shapes.without_scheme(text) == text and _PLAIN_WORDS.fullmatch(text) is not None


def _may_be_a_command(items: list[Any]) -> bool:
    if not 2 < len(items) <= _MAX_COMMAND_WORDS or not all(isinstance(item, str) for item in items):
        return False
    has_command_words = any(item.startswith("-") or item in ("set", "put") for item in items)
    return has_command_words and sum(map(len, items)) <= _MAX_COMMAND_LENGTH
