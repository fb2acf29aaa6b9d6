"""Weigh what the fields of two calls show."""

from collections import Counter
from typing import Literal

from onceward.common.values import Json
from onceward.policy.kinds.words import word_set
from onceward.policy.rewording.change import Change
from onceward.policy.rewording.commands import compare_commands
from onceward.policy.rewording.elements import compare_elements
from onceward.policy.rewording.fields import Role, flatten, role_of
from onceward.policy.rewording.identifiers import compare_identifier_lists
from onceward.policy.rewording.texts import compare_texts
from onceward.policy.rewording.words import MAX_SAMPLE, MAX_TEXT, differ_only_in_form

Likeness = Literal["different", "possible_rewording", "nearly_identical"]
_MAX_CHANGED_FIELDS = 12
_UNORDERED_NAMES = word_set("labels tags to cc bcc recipients assignees attendees reviewers categories")


def compare(earlier: Json, later: Json) -> Likeness:
    """Compare the arguments of two calls to one tool, which are known not to be equal."""
    first, first_is_whole = flatten(earlier)
    second, second_is_whole = flatten(later)
    is_whole = first_is_whole and second_is_whole
    shared = [path for path in first if path in second]
    changed = [path for path in shared if first[path] != second[path]]

    changes: dict[tuple[str, ...], Change] = {}
    for path in changed[:_MAX_CHANGED_FIELDS]:
        changes[path] = _compare_field(path[-1], first[path], second[path])
        if changes[path] is Change.CONFLICT:
            return "different"

    read_everything = is_whole and len(changed) <= _MAX_CHANGED_FIELDS
    if read_everything and first.keys() == second.keys() and set(changes.values()) <= {Change.COSMETIC}:
        return "nearly_identical"
    if Change.UNRELATED not in changes.values() or Change.RELATED in changes.values():
        return "possible_rewording"

    # Some text is about something else. The calls may still be one write, if they agree on what it is done to.
    agreed = [path for path in shared if changes.get(path, Change.COSMETIC) is Change.COSMETIC]
    roles = {role_of(path[-1], first[path]) for path in agreed}
    return "different" if roles <= {Role.CONTAINER, Role.SETTING, Role.WORD} else "possible_rewording"


def only_rewords_text(earlier: Json, later: Json) -> bool:
    """Whether two calls have the same fields, and differ only in free text that is about the same thing."""
    first, _ = flatten(earlier)
    second, _ = flatten(later)
    if first.keys() != second.keys():
        return False
    changed = [path for path in first if first[path] != second[path]]
    if any(role_of(path[-1], first[path] + second[path]) is not Role.TEXT for path in changed):
        return False
    changes = {_compare_field(path[-1], first[path], second[path]) for path in changed[:_MAX_CHANGED_FIELDS]}
    return Change.RELATED in changes


def _compare_field(name: str, first: list[str], second: list[str]) -> Change:
    if len(first) > 1 and Counter(first) == Counter(second):
        return Change.COSMETIC if name.lower() in _UNORDERED_NAMES else Change.RELATED
    role = role_of(name, first + second)
    if role in (Role.IDENTIFIER, Role.CONTAINER):
        change = compare_identifier_lists(first, second)
        return Change.MINOR if role is Role.CONTAINER and change is Change.RELATED else change

    if role is Role.COMMAND:
        return compare_commands(_joined(first, " "), _joined(second, " "))
    # A bar counts as a word, so the items of a list stay apart.
    one, other = _joined(first, " | "), _joined(second, " | ")
    if role is not Role.LOCATOR and differ_only_in_form(one, other):
        return Change.COSMETIC
    if role in (Role.ELEMENT, Role.LOCATOR):
        return compare_elements(one[:MAX_SAMPLE], other[:MAX_SAMPLE])
    if role is Role.SETTING:
        return Change.MINOR
    shorter, longer = sorted((one, other), key=len)
    if shorter.isdecimal() and longer.count(" ") >= 2:
        return Change.CONFLICT  # A sentence is no rewording of a bare number.
    return compare_texts(one[:MAX_SAMPLE], other[:MAX_SAMPLE])


def _joined(values: list[str], separator: str) -> str:
    return separator.join(value[: MAX_TEXT + 1] for value in values)
