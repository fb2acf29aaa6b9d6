"""Hiding a contract's `redact` fields from everyone but an approver."""

from collections.abc import Iterator
from typing import Any

from onceward.policy.steps import redacted
from onceward.policy.values import Json, encode, visible

# A shorter value would match ordinary words.
SHORTEST = 4
MAX_VALUES = 100


class Redactor:
    """Hides the named fields, and the arguments' values for them wherever a result or an error quotes those."""

    def __init__(self, names: list[str], arguments: Json) -> None:
        self._names = names
        values = _values(arguments, names, hidden=False) if names else ()
        spellings = {each for value in values for each in (value, visible(value), encode(value)[1:-1])}
        self._quoted = sorted(spellings, key=len, reverse=True)[:MAX_VALUES]

    def __call__(self, value: Any) -> Any:
        value = redacted(value, self._names)
        return self._scrubbed(value) if self._quoted else value

    def _scrubbed(self, value: object) -> object:
        if isinstance(value, dict):
            return {name: self._scrubbed(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(item) for item in value]
        if isinstance(value, str):
            for quoted in self._quoted:
                value = value.replace(quoted, "[redacted]")
        return value


def _values(value: object, names: list[str], *, hidden: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _values(item, names, hidden=hidden or name in names)
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, names, hidden=hidden)
    elif hidden and type(value) in (str, int, float) and len(text := str(value)) >= SHORTEST:
        yield text
