"""Hiding a contract's `redact` fields from everyone but an approver."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from onceward.common.values import encode, visible

HIDDEN = "[redacted]"
# A shorter value would match ordinary words.
SHORTEST = 4
# Looking for more spellings than this in each text would cost too much, so every text is hidden instead.
MAX_SPELLINGS = 500
MAX_DEPTH = 100
# No text that the ledger has cut short is longer.
LONGEST_CUT = 4000


class Redactor:
    """Hides the named fields, and the values that `sources` has for them wherever something else quotes those."""

    def __init__(self, names: list[str], sources: object) -> None:
        self.names = names
        values = _values(sources, names, 0, hidden=False) if names else ()
        spellings = {each for value in values for each in _spellings(value) if len(each) >= SHORTEST}
        self._quoted = dict.fromkeys(sorted(spellings, key=len, reverse=True))

    def __call__(self, value: Any) -> Any:
        return self._hide(value, 0) if self.names else value

    def _hide(self, value: object, depth: int) -> object:
        if depth > MAX_DEPTH:
            return HIDDEN
        if isinstance(value, dict):
            return {
                HIDDEN if name in self._quoted else name: HIDDEN if name in self.names else self._hide(it, depth + 1)
                for name, it in value.items()
            }
        if isinstance(value, list):
            return [self._hide(item, depth + 1) for item in value]
        if type(value) in (int, float) and str(value) in self._quoted:
            return HIDDEN
        return self._text(value, depth) if isinstance(value, str) else value

    def _text(self, text: str, depth: int) -> str:
        if len(self._quoted) > MAX_SPELLINGS:
            return HIDDEN
        if _holds_json(text, self.names):
            try:
                return json.dumps(self._hide(json.loads(text), depth + 1), ensure_ascii=False)
            except (ValueError, RecursionError):
                return HIDDEN
        for quoted in self._quoted:
            text = text.replace(quoted, HIDDEN)
        *cut, rest = text.split("…") if len(text) <= LONGEST_CUT else [text]
        return "…".join([*map(self._cut_short, cut), rest])

    def _cut_short(self, text: str) -> str:
        """A long error is cut before it is kept, and may then end in the first part of a value."""
        start = len(text)
        for quoted in self._quoted:
            at = text.find(quoted[:SHORTEST])
            while 0 <= at < start and not quoted.startswith(text[at:]):
                at = text.find(quoted[:SHORTEST], at + 1)
            start = min(start, at) if at >= 0 else start
        return text[:start] + HIDDEN * (start < len(text))


def _spellings(value: str) -> tuple[str, ...]:
    """The last is as a step's `detail` has it, on one line."""
    return value, visible(value), encode(value)[1:-1], visible(" ".join(value.split()))


def _holds_json(text: str, names: list[str]) -> bool:
    """Many servers give their JSON inside a string."""
    return text.lstrip().startswith(("{", "[")) and any(f'"{name}"' in text for name in names)


def _values(value: object, names: list[str], depth: int, *, hidden: bool) -> Iterator[str]:
    # Arguments may be nested twice as deep as what is shown, and JSON inside a text has met no limit.
    if depth > 3 * MAX_DEPTH:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _values(item, names, depth + 1, hidden=hidden or name in names)
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, names, depth + 1, hidden=hidden)
    elif hidden and type(value) in (str, int, float) and len(text := str(value)) >= SHORTEST:
        yield text
    elif isinstance(value, str) and _holds_json(value, names):
        with suppress(ValueError, RecursionError):
            yield from _values(json.loads(value), names, depth + 1, hidden=False)
