"""Hiding a contract's `redact` fields from everyone but an approver."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from onceward.common.values import encode, visible

HIDDEN = "[redacted]"
# A value shorter than this is not searched for in other text, because it would match ordinary words.
MIN_VALUE_LENGTH = 4
# Searching each text for more spellings than this would cost too much, so every text is hidden whole instead.
MAX_SPELLINGS = 500
# Whatever is nested deeper than this is hidden whole.
MAX_DEPTH = 100
# Values are collected from deeper than anything is shown, because a shallow text may quote a deep field. Arguments can
# be twice as deep as `MAX_DEPTH`, and JSON inside a string can add to that.
_MAX_SEARCH_DEPTH = 3 * MAX_DEPTH
# The ledger truncates some texts, and ends them with this mark. No text that has been truncated is longer than this.
_TRUNCATION_MARK = "…"
MAX_TRUNCATED_LENGTH = 4000


class Redactor:
    """Call it with any JSON value to get a copy that is safe to show.

    It hides the fields that have one of these `names`. It also hides the values that those fields have in `sources`
    wherever they are quoted, for example in an error message.
    """

    def __init__(self, names: list[str], sources: object) -> None:
        self.names = names
        spellings: set[str] = set()
        if names:
            for value in _hidden_values(sources, names, 0, in_hidden_field=False):
                spellings.update(spelling for spelling in _spellings(value) if len(spelling) >= MIN_VALUE_LENGTH)
        # The longest come first, so that a value that contains another is hidden whole. A dict is an ordered set.
        self._secrets = dict.fromkeys(sorted(spellings, key=len, reverse=True))

    def __call__(self, value: Any) -> Any:
        return self._redact(value, 0) if self.names else value

    def _redact(self, value: object, depth: int) -> object:
        if depth > MAX_DEPTH:
            return HIDDEN
        if isinstance(value, dict):
            redacted = {}
            for name, item in value.items():
                shown_name = HIDDEN if name in self._secrets else name
                redacted[shown_name] = HIDDEN if name in self.names else self._redact(item, depth + 1)
            return redacted
        if isinstance(value, list):
            return [self._redact(item, depth + 1) for item in value]
        if isinstance(value, str):
            return self._redact_text(value, depth)
        if type(value) in (int, float) and str(value) in self._secrets:
            return HIDDEN
        return value

    def _redact_text(self, text: str, depth: int) -> str:
        if len(self._secrets) > MAX_SPELLINGS:
            return HIDDEN
        if _is_json_with_field(text, self.names):
            try:
                return json.dumps(self._redact(json.loads(text), depth + 1), ensure_ascii=False)
            except (ValueError, RecursionError):
                return HIDDEN
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        if len(text) > MAX_TRUNCATED_LENGTH:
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


def _spellings(value: str) -> tuple[str, ...]:
    """The ways in which a value can appear: as it is, escaped for display, escaped for JSON, and on one line."""
    inside_json_string = encode(value)[1:-1]
    on_one_line = visible(" ".join(value.split()))
    return value, visible(value), inside_json_string, on_one_line


def _is_json_with_field(text: str, names: list[str]) -> bool:
    """Whether a text looks like JSON that has one of these fields. Many servers give their JSON inside a string."""
    return text.lstrip().startswith(("{", "[")) and any(f'"{name}"' in text for name in names)


def _hidden_values(value: object, names: list[str], depth: int, *, in_hidden_field: bool) -> Iterator[str]:
    """Yield, as text, each string and number that is inside a field with one of these names."""
    if depth > _MAX_SEARCH_DEPTH:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _hidden_values(item, names, depth + 1, in_hidden_field=in_hidden_field or name in names)
    elif isinstance(value, list):
        for item in value:
            yield from _hidden_values(item, names, depth + 1, in_hidden_field=in_hidden_field)
    elif in_hidden_field and type(value) in (str, int, float) and len(str(value)) >= MIN_VALUE_LENGTH:
        yield str(value)
    elif isinstance(value, str) and _is_json_with_field(value, names):
        with suppress(ValueError, RecursionError):
            yield from _hidden_values(json.loads(value), names, depth + 1, in_hidden_field=False)
