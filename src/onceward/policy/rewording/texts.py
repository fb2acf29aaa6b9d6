"""Compare free texts by what they are about, and by the people, numbers and files that they name."""

import re
from functools import cached_property

from onceward.policy.rewording.change import Change
from onceward.policy.rewording.words import COMMON_WORDS, DIGITS, MAX_SAMPLE, TERM, stems

_SHORT_TEXT = 300
"""Longer texts hold so many numbers that only those between the same two words are compared."""
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_ADDRESS_OR_FILE = re.compile(r"@|/.*/|\w\w\.[a-z]{2,4}$")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
_AFTERNOON = re.compile(r"\b(0?[1-9]|1[01])(:\d\d)? ?pm\b")
_PROPER_NAME = re.compile(r"\b(to|for|from|with|on|in|[Hh]i|[Hh]ello|[Dd]ear) ([A-Z][a-z]+)\b")
_TITLE_CASE = re.compile(r"(?!Hi |Hello |Dear )[A-Z]\w* [A-Z]")
_ANYWHERE = "anywhere"


class Text:
    """A free text, and what has been worked out from its beginning."""

    def __init__(self, text: str) -> None:
        self.whole = text
        self.sample = text[:MAX_SAMPLE]

    @cached_property
    def words(self) -> list[str]:
        return self.sample.split()

    @cached_property
    def stems(self) -> set[str]:
        return stems(self.sample)

    @cached_property
    def names(self) -> list[tuple[str, str]]:
        """The names in it, each after the word that comes before it, such as "to" or "dear"."""
        return [] if _TITLE_CASE.match(self.sample) else _PROPER_NAME.findall(self.sample[:_SHORT_TEXT])

    @cached_property
    def mentions(self) -> dict[str, set[str]]:
        return _mentions(self.sample)


def compare_texts(one: Text, other: Text) -> Change:
    if name_other_things(one, other):
        return Change.CONFLICT
    fewer, more = sorted((one.stems, other.stems), key=len)
    if not fewer or len(fewer) == 1 < len(more):
        # Too little is said to tell, as with "LGTM" against "Looks good to me".
        return Change.RELATED if fewer & more else Change.MINOR
    return Change.RELATED if share_a_subject(fewer, more) else Change.UNRELATED


def share_a_subject(first: set[str], second: set[str]) -> bool:
    """One stem in common links two short texts. Long ones share a few by chance."""
    enough_for = 6 * len(first & second)
    return len(first) <= enough_for or len(second) <= enough_for


def name_other_things(one: Text, other: Text) -> bool:
    """Say whether each text has an identifier, a number or a name where the other has another."""
    if one.names and other.names and _places_of_new_names(one, other) & _places_of_new_names(other, one):
        return True
    if _differ_only_in_a_name(one.words, other.words):
        return True
    first, second = one.mentions, other.mentions
    for place in first.keys() & second.keys():
        if place == _ANYWHERE:
            if first[place].isdisjoint(second[place]):
                return True
        elif first[place] - second[place] and second[place] - first[place]:
            return True
    return False


def _differ_only_in_a_name(first: list[str], second: list[str]) -> bool:
    """Whether one capitalised word inside a sentence has been replaced by another, and nothing else has changed."""
    if len(first) != len(second):
        return False
    changed = [place for place in range(len(first)) if first[place] != second[place]]
    if len(changed) != 1:
        return False
    (place,) = changed
    # In a title every longer word is capitalised, so capitals do not show names.
    is_sentence = any(len(word) > 3 and word.islower() for word in first)
    begins_sentence = place == 0 or first[place - 1].endswith((".", "!", "?", ":"))
    old, new = first[place], second[place]
    return is_sentence and not begins_sentence and old.istitle() and new.istitle() and old[:3] != new[:3]


def _places_of_new_names(text: Text, other: Text) -> set[str]:
    """Return the words that come before a name which the other text lacks."""
    # Three letters are enough to match "Mon" with "Monday".
    return {before.lower() for before, name in text.names if name[:3] not in other.sample}


def _mentions(text: str) -> dict[str, set[str]]:
    """Collect the numbers, addresses and files in a text by their place, which is the words beside them.

    A small number is compared only with one in the same place, because "2 days" can be reworded as "48 hours".
    """
    is_short = len(text) <= _SHORT_TEXT
    text = _AFTERNOON.sub(lambda time: f"{int(time[1]) + 12}{time[2] or ''}", text.casefold())
    terms = ["", *TERM.findall(_THOUSANDS_SEPARATOR.sub("", text)), ""]
    mentions: dict[str, set[str]] = {}
    for before, term, after in zip(terms, terms[1:], terms[2:], strict=False):
        if term in _ORDINALS:
            values = {str(_ORDINALS.index(term) + 1)}
        elif term.isalpha():
            continue
        else:
            values = {term.rpartition("/")[2]} if _ADDRESS_OR_FILE.search(term) else _numbers_in(term)

        places = [f"between {before} {after}"]
        if is_short and before not in COMMON_WORDS:
            places.append(f"after {before}" if before else f"before {after}")
        if is_short and any(len(value) >= 3 for value in values):
            places.append(_ANYWHERE)
        for place in places:
            mentions.setdefault(place, set()).update(values)
    return mentions


def _numbers_in(term: str) -> set[str]:
    """Leading zeros and a round ":00" or ".00" do not change a number."""
    runs = DIGITS.findall(term)
    return {digits.lstrip("0") for digits in runs if digits.strip("0") or len(runs) == 1}
