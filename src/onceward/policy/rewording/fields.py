"""Flatten a call's arguments into fields, each of which keeps what has been worked out about it."""

import json
from collections.abc import Hashable
from functools import cached_property
from itertools import islice

from onceward.common.values import Json
from onceward.policy.rewording.commands import Command
from onceward.policy.rewording.identifiers import identifying_tokens
from onceward.policy.rewording.roles import IDENTIFYING_ROLES, Role, role_by_name, role_of
from onceward.policy.rewording.texts import Text
from onceward.policy.rewording.words import MAX_SAMPLE, MAX_TEXT, essential_tokens

Path = tuple[str, ...]
"""The names that lead to a field. The items of a list share their list's path."""
MAX_CHANGED_FIELDS = 12
"""Only this many of the fields in which two calls differ are compared, in the order of the earlier call."""
_MAX_VALUES = 400


class Field:
    """The values under one path, as text."""

    def __init__(self, name: str, values: list[str]) -> None:
        self.name = name
        self.values = values
        self.role = role_of(name, values)
        self.is_weak = self.role in (Role.CONTAINER, Role.SETTING, Role.WORD)
        """Unrelated writes often agree on such a field."""
        self.is_one_setting = self.role is Role.SETTING and len(values) == 1
        # A bar counts as a word, so the items of a list stay apart.
        self.text = Text(self._joined(" | "))

    @cached_property
    def wording(self) -> tuple[str, ...]:
        """What two values have in common if they differ only in form. It is empty if that cannot be told."""
        return essential_tokens(self.text.whole)

    @cached_property
    def subject(self) -> set[str]:
        """The stems of a single free text. It is empty for any other field, and if the text says too little."""
        is_one_text = self.role is Role.TEXT and len(self.values) == 1
        return self.text.stems if is_one_text and len(self.text.stems) > 1 else set()

    @cached_property
    def identifying_tokens(self) -> frozenset[str]:
        """They are empty unless the field is a single identifier."""
        is_one_identifier = self.role in IDENTIFYING_ROLES and len(self.values) == 1
        return identifying_tokens(self.values[0]) if is_one_identifier else frozenset()

    @cached_property
    def command(self) -> Command:
        return Command(self._joined(" "))

    @property
    def form(self) -> Hashable:
        """A change that is only cosmetic leaves this as it is."""
        # Where the name does not give the role, the other call's value has a say in it.
        role = role_by_name(self.name)
        if role is Role.TEXT:
            return self.wording
        return self.command.spelling if role is Role.COMMAND else None

    def _joined(self, separator: str) -> str:
        return separator.join([value[: MAX_TEXT + 1] for value in self.values])


class Arguments:
    """A call's arguments, ready to be compared with those of any number of other calls."""

    def __init__(self, arguments: Json) -> None:
        values, self.is_whole = _flatten(arguments)
        self.fields = {path: Field(path[-1], texts) for path, texts in values.items()}

    @cached_property
    def form(self) -> Hashable:
        """Calls that are nearly identical have the same form."""
        return frozenset([(path, field.form) for path, field in self.fields.items()])

    @cached_property
    def identifiers(self) -> dict[Path, frozenset[str]]:
        """The identifying tokens of those fields that are sure to be compared with a later call's."""
        return {path: field.identifying_tokens for path, field in islice(self.fields.items(), MAX_CHANGED_FIELDS)}

    @property
    def size(self) -> int:
        """How many characters it holds."""
        return sum(len(text) for path, field in self.fields.items() for text in (*path, *field.values))


def _flatten(arguments: Json) -> tuple[dict[Path, list[str]], bool]:
    """Flatten the arguments, leaving out what is null or empty. Also say whether all of them were read."""
    values: dict[Path, list[str]] = {}
    queue: list[tuple[Path, object]] = [((), arguments)]
    for path, raw in queue:
        value = _decoded(raw) if len(path) == 1 else raw
        room = _MAX_VALUES + 1 - len(queue)
        if isinstance(value, dict):
            queue += [((*path, name), item) for name, item in islice(value.items(), room)]
        elif isinstance(value, list):
            # An empty cell keeps its place in a row.
            queue += [(path, "~" if item in (None, "") else item) for item in value[:room]]
        elif value is not None and value != "":
            values.setdefault(path, []).append(str(value))
    return values, len(queue) <= _MAX_VALUES


def _decoded(value: object) -> object:
    """Some clients send a list or an object as a string of JSON."""
    if isinstance(value, str) and value.startswith(('["', "[{", '{"')) and len(value) <= MAX_SAMPLE:
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value
