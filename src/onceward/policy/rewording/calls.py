"""Weigh what the fields of two calls show."""

from collections import Counter
from typing import Literal

from onceward.policy.kinds.words import word_set
from onceward.policy.rewording.change import Change
from onceward.policy.rewording.commands import compare_commands
from onceward.policy.rewording.elements import compare_elements
from onceward.policy.rewording.fields import MAX_CHANGED_FIELDS, Arguments, Field, Path
from onceward.policy.rewording.identifiers import compare_identifier_lists
from onceward.policy.rewording.roles import IDENTIFYING_ROLES, Role, role_of
from onceward.policy.rewording.texts import compare_texts

Likeness = Literal["different", "possible_rewording", "nearly_identical"]
Resemblance = Literal["nearly_identical", "reworded_text", "possible_rewording"]
"""How closely one call is asked to resemble another. Each of these includes those before it."""
_UNORDERED_NAMES = word_set("labels tags to cc bcc recipients assignees attendees reviewers categories")


def resembles(earlier: Arguments, later: Arguments, needed: Resemblance) -> bool:
    likeness = compare(earlier, later)
    if likeness != "possible_rewording":
        return likeness == "nearly_identical"
    return needed == "possible_rewording" or (needed == "reworded_text" and only_rewords_text(earlier, later))


def compare(earlier: Arguments, later: Arguments) -> Likeness:
    """Compare the arguments of two calls to one tool, which are known not to be equal."""
    first, second = earlier.fields, later.fields
    shared = [path for path in first if path in second]
    changed = [path for path in shared if first[path].values != second[path].values]

    changes: dict[Path, Change] = {}
    for path in changed[:MAX_CHANGED_FIELDS]:
        changes[path] = _compare_fields(first[path], second[path])
        if changes[path] is Change.CONFLICT:
            return "different"

    read_everything = earlier.is_whole and later.is_whole and len(changed) <= MAX_CHANGED_FIELDS
    if read_everything and first.keys() == second.keys() and set(changes.values()) <= {Change.COSMETIC}:
        return "nearly_identical"
    if Change.UNRELATED not in changes.values() or Change.RELATED in changes.values():
        return "possible_rewording"

    # Some text is about something else. The calls may still be one write, if they agree on what it is done to.
    agreed = [path for path in shared if changes.get(path, Change.COSMETIC) is Change.COSMETIC]
    return "different" if all(first[path].is_weak for path in agreed) else "possible_rewording"


def only_rewords_text(earlier: Arguments, later: Arguments) -> bool:
    """Whether two calls have the same fields, and differ only in free text that is about the same thing."""
    first, second = earlier.fields, later.fields
    if first.keys() != second.keys():
        return False
    changed = [(first[path], second[path]) for path in first if first[path].values != second[path].values]
    if any(_shared_role(one, other) is not Role.TEXT for one, other in changed):
        return False
    return any(_compare_fields(one, other) is Change.RELATED for one, other in changed[:MAX_CHANGED_FIELDS])


def _shared_role(one: Field, other: Field) -> Role:
    return one.role if one.role is other.role else role_of(one.name, one.values + other.values)


def _compare_fields(one: Field, other: Field) -> Change:
    if len(one.values) == len(other.values) > 1 and Counter(one.values) == Counter(other.values):
        return Change.COSMETIC if one.name.lower() in _UNORDERED_NAMES else Change.RELATED
    role = _shared_role(one, other)
    if role in IDENTIFYING_ROLES:
        change = compare_identifier_lists(one.values, other.values)
        return Change.MINOR if role is Role.CONTAINER and change is Change.RELATED else change

    if role is Role.COMMAND:
        return compare_commands(one.command, other.command)
    if role is not Role.LOCATOR and one.wording and one.wording == other.wording:
        return Change.COSMETIC
    if role in (Role.ELEMENT, Role.LOCATOR):
        return compare_elements(one.text, other.text)
    if role is Role.SETTING:
        return Change.MINOR
    shorter, longer = sorted((one.text.whole, other.text.whole), key=len)
    if shorter.isdecimal() and longer.count(" ") >= 2:
        return Change.CONFLICT  # A sentence is no rewording of a bare number.
    return compare_texts(one.text, other.text)
