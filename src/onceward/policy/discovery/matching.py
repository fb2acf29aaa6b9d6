"""Comparing a listed object with a write's values."""

import re
from typing import Literal

from onceward.policy.discovery import times
from onceward.policy.discovery.items import Item
from onceward.policy.discovery.values import Value, Written, tidy
from onceward.policy.kinds.words import word_set

Likeness = Literal[
    "same",  # It carries the write's main value, and contradicts none of the others.
    "similar",  # It could be the write's object, after the server or a person has changed it or cut it short.
    "different",
]
# Listings cut long texts short, so an object that has this many of a text's first characters is similar.
BEGINNING = 24
# In prose, a value stands by itself if it has one of these on each side. Else it may be a part of a longer title.
_OPENS = re.compile(r"""(?:^|[\n:=\uff1a|*"'`\u201c\[\](\uff08>)\uff09]|[-\u2013\u2014•]|\d[.)]|#\d+) ?$""")
_CLOSES = re.compile(
    r""" ?(?:$|[\n|*"'`\u201d\[\](\uff08<]|[-\u2013\u2014] |, \w+:|\w+=|, (?:created|added|posted)\b)"""
)
_CONTEXT = 16
_COLUMN_GAP = re.compile(r"\t| {2,}")
# Fields that hold another object of the same sort, whose title or text is not this object's.
_RELATIVES = word_set("parent epic milestone project related linked original quoted reply_to in_reply_to")
_MAKERS = word_set("author creator inviter")
# An object in one of these states records a write that was tried, and may not have taken effect.
_FAILED_STATES = word_set("failed declined rejected bounced error deleted")
# In a listed object these are its own, while in a write they name what it adds to.
_OWN_IDS = word_set("id key number index uuid path")


def likeness(item: Item, written: Written) -> Likeness:
    if not any(_mentions(item, value) for value in written.values if value.is_content or value in written.main):
        return "different"
    carries_main = bool(written.main) and all(_carries(item, value) for value in written.main)
    if not carries_main or any(_contradicts(item, value) for value in written.values):
        return "similar"
    if any(_is_unlisted_term(item, value) for value in written.main) and not _shows_everything(item, written):
        return "similar"
    is_elsewhere = any(_is_elsewhere(item, place) for place in written.passed)
    return "similar" if is_elsewhere or _has_failed(item, written) else "same"


def is_placed_like(item: Item, written: Written) -> bool:
    """Whether an object shows each of the values that may keep the write's own out of a listing."""
    return all(_shows(item, value) for value in written.placement)


def may_be_same_place(one: Written, other: Written) -> bool:
    """Two writes may name one place in different ways, or one of them may leave it to the server's default."""
    pairs = [(ours, theirs) for ours in one.passed for theirs in other.passed if ours.path == theirs.path]
    return all(ours.loose == theirs.loose or not _have_same_form(ours, theirs) for ours, theirs in pairs)


def has_same_shape(item: Item, written: Written) -> bool:
    """Whether an object has the field in which the write's object would show its main value.

    Prose has no fields. But where entries have times, a new one would be noticed whatever it says.
    """
    if item.is_prose and item.made:
        return True
    if not written.main:
        return False
    main = written.main[0]
    is_plain_name = main.last_word == "name" and " " not in main.tidy
    return main.name in item.fields or (item.is_only_a_name and is_plain_name)


def _shows(item: Item, value: Value) -> bool:
    """A write may give by its name what is listed as an object, as in `"issue_type": {"name": "Task"}`."""
    if own := item.fields.get(value.name):
        return own.tidy == value.tidy
    return any(other.path[-2:] == (value.name, "name") and other.tidy == value.tidy for other in item.values)


def _is_elsewhere(item: Item, place: Value) -> bool:
    """Whether the object names another place than the one asked about, as it may if the server ignores a filter."""
    own = item.fields.get(place.name)
    if own is None or place.name in _OWN_IDS:
        return False
    return _have_same_form(own, place) and _contradicts(item, place)


def _have_same_form(one: Value, other: Value) -> bool:
    """A place may be given by its name or by its id. Only an id is likely to have digits."""
    return any(map(str.isdigit, one.tidy)) == any(map(str.isdigit, other.tidy))


def _has_failed(item: Item, written: Written) -> bool:
    states = {own.loose for name, own in item.fields.items() if name in ("status", "state")}
    asked_for = {value.loose for value in written.values}
    is_deleted = any(own.value is True for name, own in item.fields.items() if name in ("deleted", "is_deleted"))
    return is_deleted or not _FAILED_STATES.isdisjoint(states - asked_for)


def _mentions(item: Item, value: Value) -> bool:
    if _is_unlisted_term(item, value):
        return True  # A server may round a deadline, so another one does not show that this is another object.
    if not isinstance(value.value, str):
        return _carries(item, value) or f" {value.loose} " in item.words
    if len(value.loose) > BEGINNING:
        return value.loose[:BEGINNING] in item.words
    # Some scripts put no spaces between words.
    return (f" {value.loose} " if value.loose.isascii() else value.loose) in item.words or _carries(item, value)


def _carries(item: Item, value: Value) -> bool:
    if not isinstance(value.value, str):
        own = item.fields.get(value.name)
        return _has_term(item, value) if own is None else _number(own) == value.value
    if item.is_prose:
        entry = str(item.source)
        return _stands_alone(value, entry) or _stands_alone(value, _COLUMN_GAP.sub(" | ", entry))
    if own := item.fields.get(value.name):
        return own.tidy == value.tidy or any(other == value for other in item.values)
    return any(other.tidy == value.tidy and _is_about_the_object(other) for other in item.values)


def _is_unlisted_term(item: Item, value: Value) -> bool:
    return value.term is not None and value.name not in item.fields


def _shows_everything(item: Item, written: Written) -> bool:
    """Many objects have the same term, so one must also show whose it is, and all else that the write says."""
    return bool(written.passed) and all(_carries(item, value) for value in (*written.passed, *written.values))


def _has_term(item: Item, value: Value) -> bool:
    """A write may give as a number of days what its object shows as a date, counted from its creation."""
    made, term = item.made, value.term
    if made is None or term is None or not item.says_made:
        return False
    asked = times.Asked(made.earliest, made.latest)
    deadlines = (times.of_field(own.value, asked) for own in item.fields.values() if own.names_a_deadline)
    return any(each and each.earliest - made.latest <= term <= each.latest - made.earliest for each in deadlines)


def _is_about_the_object(value: Value) -> bool:
    """Whether a listed value is neither a related object's nor about the person who made this one."""
    names_its_maker = any(name.endswith("_by") or name in _MAKERS for name in value.path)
    return _RELATIVES.isdisjoint(value.path[:-1]) and not names_its_maker


def _stands_alone(value: Value, entry: str) -> bool:
    text = _tidy_lines(entry)
    wanted = _tidy_lines(str(value.value))
    start = text.find(wanted)
    while start >= 0:
        if _OPENS.search(text, max(0, start - _CONTEXT), start) and _CLOSES.match(text, start + len(wanted)):
            return True
        start = text.find(wanted, start + max(1, len(wanted)))
    return False


def _tidy_lines(text: str) -> str:
    return "\n".join(filter(None, map(tidy, text.splitlines())))


def _contradicts(item: Item, value: Value) -> bool:
    """Whether the object has a field of this name that says something else. A field that is not shown says nothing."""
    own = item.fields.get(value.name)
    if own is None or len(value.path) > 1:
        return False
    if isinstance(value.value, bool):
        return isinstance(own.value, bool) and own.value != value.value
    if not isinstance(value.value, str):
        return _number(own) not in (None, value.value)
    if times.mentioned(own.tidy) and not value.is_content:
        return False  # Servers rewrite a date in their own format and zone.
    if value.is_content:
        is_cut = own.tidy.endswith(("…", "...")) or item.is_prose
        return not (value.loose.startswith(own.loose) if is_cut else value.loose == own.loose)
    # The field may be a list, of which `own` is only the first member.
    shown = [other for other in item.values if other.name == value.name] or [own]
    return not any(f" {value.loose} " in f" {other.loose} " for other in shown)


def _number(value: Value) -> float | None:
    if not isinstance(value.value, str):
        return value.value
    try:
        return int(value.value) if value.value.isdigit() else float(value.value)
    except ValueError:
        return None
