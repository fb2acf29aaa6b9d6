"""Compare free texts by what they are about, and by the people, numbers and files that they name."""

import re

from onceward.policy.rewording.change import Change
from onceward.policy.rewording.words import COMMON_WORDS, TERM, stems

_SHORT_TEXT = 300
"""Longer texts hold so many numbers that only those between the same two words are compared."""
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_ADDRESS_OR_FILE = re.compile(r"@|/.*/|\w\w\.[a-z]{2,4}$")
DIGITS = re.compile(r"\d+")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
_AFTERNOON = re.compile(r"\b(0?[1-9]|1[01])(:\d\d)? ?pm\b")
_PROPER_NAME = re.compile(r"\b(to|for|from|with|on|in|[Hh]i|[Hh]ello|[Dd]ear) ([A-Z][a-z]+)\b")
_TITLE_CASE = re.compile(r"(?!Hi |Hello |Dear )[A-Z]\w* [A-Z]")
_ANYWHERE = "anywhere"


def compare_texts(one: str, other: str) -> Change:
    if name_other_things(one, other):
        return Change.CONFLICT
    fewer, more = sorted((stems(one), stems(other)), key=len)
    if not fewer or len(fewer) == 1 < len(more):
        # Too little is said to tell, as with "LGTM" against "Looks good to me".
        return Change.RELATED if fewer & more else Change.MINOR
    # One word in common links two short texts. Long ones share a few by chance.
    return Change.RELATED if len(fewer & more) >= len(fewer) / 6 else Change.UNRELATED


def name_other_things(one: str, other: str) -> bool:
    """Say whether each text has an identifier, a number or a name where the other has another."""
    if not _places_of_new_names(one, other).isdisjoint(_places_of_new_names(other, one)):
        return True
    if _differ_only_in_a_name(one, other):
        return True
    first, second = _mentions(one), _mentions(other)
    for place in first.keys() & second.keys():
        if place == _ANYWHERE:
            if first[place].isdisjoint(second[place]):
                return True
        elif first[place] - second[place] and second[place] - first[place]:
            return True
    return False


def _differ_only_in_a_name(one: str, other: str) -> bool:
    """Whether one capitalised word inside a sentence has been replaced by another, and nothing else has changed."""
    first, second = one.split(), other.split()
    # In a title every longer word is capitalised, so capitals do not show names.
    is_sentence = any(len(word) > 3 and word.islower() for word in first)
    if len(first) != len(second) or not is_sentence:
        return False
    changed = [place for place in range(len(first)) if first[place] != second[place]]
    if len(changed) != 1:
        return False
    (place,) = changed
    begins_sentence = place == 0 or first[place - 1].endswith((".", "!", "?", ":"))
    old, new = first[place], second[place]
    return not begins_sentence and old.istitle() and new.istitle() and old[:3] != new[:3]


def _places_of_new_names(text: str, other: str) -> set[str]:
    """Return the words, such as "to" and "dear", that come before a name which the other text lacks."""
    if _TITLE_CASE.match(text):
        return set()
    names = _PROPER_NAME.findall(text[:_SHORT_TEXT])
    # Three letters are enough to match "Mon" with "Monday".
    return {before.lower() for before, name in names if name[:3] not in other}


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
