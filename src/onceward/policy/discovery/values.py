"""The values of a write, by which its object is recognised."""

import html
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from onceward.common.values import Json
from onceward.policy.discovery import times
from onceward.policy.discovery.topics import plain_name
from onceward.policy.kinds.words import word_set

Scalar = str | int | float | bool

# These bound the work on a large write or object. Whatever lies beyond them is not compared.
MAX_DEPTH = 8
MAX_VALUES = 200
MAX_TEXT = 20_000

_TITLES = word_set("title subject summary name headline")
_BODIES = word_set("body text content contents message comment description note notes memo")
_ORIGINS = word_set("base from old parent source target")
_IDENTIFIERS = word_set("id ids key number index uuid")
# Arguments that may decide where an object goes, or whether a listing shows it.
_PLACES = _IDENTIFIERS | word_set(
    """account bcc board branch calendar category cc channel collection database folder group kind list mailbox
    namespace org organization owner parent path project permission queue recipient recipients repo role room space
    state status team thread to ts type user visibility workspace"""
)
_PEOPLE = word_set("user user_id member_id account_id")
_SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}
_DEADLINES = word_set("due expire expires expiry expiration ttl valid")
_TAG = re.compile(r"</?[a-zA-Z][^<>]{0,200}>")
_WORD = re.compile(r"[^\W_]+")


def tidy(text: str) -> str:
    """Undo what servers do to a text without changing what it says: escaping it for HTML, and changing its spaces."""
    return " ".join(unicodedata.normalize("NFC", html.unescape(text[:MAX_TEXT])).split())


def loose(text: str) -> str:
    """Keep only a text's words, in lower case, so that it is recognised after a change of markup."""
    words = _WORD.findall(_TAG.sub(" ", tidy(text)).casefold())
    return " ".join(words) or tidy(text)


@dataclass(frozen=True)
class Value:
    """One string, number or flag inside a write's arguments or a listed object."""

    path: tuple[str, ...]
    """The plain names of the fields that lead to it."""
    value: Scalar

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else ""

    @property
    def last_word(self) -> str:
        return self.name.rpartition("_")[2]

    @property
    def is_content(self) -> bool:
        """Whether it is a title or a body, going by its name."""
        names_another = self.name.partition("_")[0] in _ORIGINS
        return isinstance(self.value, str) and self.last_word in _TITLES | _BODIES and not names_another

    @property
    def is_own_text(self) -> bool:
        """Whether it is plainly the object's own title or body. A `project_name` may name another object."""
        return self.is_content and self.name == self.last_word

    @property
    def is_identifier(self) -> bool:
        return self.last_word in _IDENTIFIERS

    @property
    def names_a_place(self) -> bool:
        """Whether its name has a word for a place or a state. `folder_id` has one, and `customer_id` has none."""
        return any(word in _PLACES and word not in _IDENTIFIERS for name in self.path for word in name.split("_"))

    @cached_property
    def term(self) -> float | None:
        """For a number such as `expires_in_days`, the seconds from an object's creation to its deadline."""
        words = self.name.split("_")
        units = [_SECONDS_IN[word] for word in words if word in _SECONDS_IN]
        if isinstance(self.value, str | bool) or len(units) != 1 or not self.names_a_deadline:
            return None
        return self.value * units[0]

    @property
    def names_a_deadline(self) -> bool:
        return not _DEADLINES.isdisjoint(self.name.split("_"))

    @cached_property
    def tidy(self) -> str:
        return tidy(str(self.value))

    @cached_property
    def loose(self) -> str:
        return loose(str(self.value))


def values_in(document: object) -> list[Value]:
    return list(islice(_walk(document, (), 0), MAX_VALUES))


def _walk(value: object, path: tuple[str, ...], depth: int) -> Iterator[Value]:
    if depth > MAX_DEPTH:
        return
    if isinstance(value, dict):
        # Plain fields come first, so that a large nested one cannot crowd them out.
        for name, item in sorted(value.items(), key=lambda field: isinstance(field[1], dict | list)):
            yield from _walk(item, (*path, plain_name(name)), depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from _walk(item, path, depth + 1)
    elif isinstance(value, int | float) or (isinstance(value, str) and value.strip()):
        yield Value(path, value)


class Written:
    """What a write says about its object. `passed` are its values that the lookup is called with."""

    def __init__(self, arguments: Json, passed: Collection[Value]) -> None:
        self.values = [value for value in values_in(arguments) if value.is_own_text or value not in passed]
        """The values that a listed object is compared with."""

        self.passed = [value for value in passed if not value.is_own_text]
        """The rest, which say where its object is. A listing need not show them."""

        best = min(filter(_can_be_main, self.values), key=_rank, default=None)
        # A write that only joins a person to something, as a team's member, is recognised by that person.
        best = best or next((value for value in self.values if value.name in _PEOPLE), None)
        self.main = [value for value in self.values if best and value.path == best.path]
        """The value that tells most, such as the title. A batch has several, and a write may have none."""

        self.has_times = any(map(_is_a_time, self.values))
        """Whether it holds a date, which must not be taken for the time at which its object was made."""

        self.placement = {value for value in self.values if value not in self.main and _may_place(value)}
        """The values that may keep its object out of a listing which shows others, such as a recipient or a flag."""


def _is_a_time(value: Value) -> bool:
    """A number may count the seconds since 1970, unless its name says that it is an id."""
    return (isinstance(value.value, str) or not value.is_identifier) and times.mentioned(str(value.value))


def _can_be_main(value: Value) -> bool:
    return not isinstance(value.value, bool) and (value.is_content or value.last_word not in _PLACES)


def _rank(value: Value) -> tuple[bool, bool, bool, bool, int]:
    """A title comes first, then a body, then an amount, and then the longest of the rest."""
    is_title = value.name in _TITLES or not _TITLES.isdisjoint(value.path[:-1])
    is_body = value.last_word in _BODIES
    return not is_title, not is_body, not value.is_content, value.last_word != "amount", -len(str(value.value))


def _may_place(value: Value) -> bool:
    if isinstance(value.value, bool):
        return value.value
    words = [word for name in value.path for word in name.split("_")]
    return value.last_word not in _BODIES and not _PLACES.isdisjoint(words)
