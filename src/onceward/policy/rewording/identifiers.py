"""Compare values that say which thing, who, when or how much."""

import re
from datetime import datetime
from decimal import Decimal

from onceward.policy.rewording.change import Change
from onceward.policy.rewording.words import DIGITS, MAX_SAMPLE, TOKEN

_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d{0,40})(?:\.\d{1,40})?")


def compare_identifier_lists(first: list[str], second: list[str]) -> Change:
    only_first, only_second = set(first) - set(second), set(second) - set(first)
    if not only_first or not only_second:
        return Change.RELATED
    if len(first) != len(second):
        return Change.CONFLICT
    changes = set()
    for one, other in zip(sorted(only_first, key=_sort_key), sorted(only_second, key=_sort_key), strict=False):
        changes.add(_compare_identifiers(one, other))
        if Change.CONFLICT in changes:
            return Change.CONFLICT
    return changes.pop() if len(first) == 1 else Change.RELATED


def identifying_tokens(value: str) -> frozenset[str]:
    """Two identifiers conflict unless the tokens of one include those of the other.

    A time, or a number with a sign or a fraction, can be written with other tokens, so none are returned for it.
    """
    if len(value) > MAX_SAMPLE:
        return frozenset()
    value = value.strip()
    is_plain_integer = value.isascii() and value.isdigit()
    if _as_time(value) or (not is_plain_integer and _NUMBER.fullmatch(value)):
        return frozenset()
    return frozenset(TOKEN.findall(value.casefold()))


def _sort_key(value: str) -> str:
    return value[:MAX_SAMPLE].casefold()


def _compare_identifiers(one: str, other: str) -> Change:
    if max(len(one), len(other)) > MAX_SAMPLE:
        return Change.CONFLICT
    one, other = one.strip(), other.strip()
    if _NUMBER.fullmatch(one) and _NUMBER.fullmatch(other):
        return Change.COSMETIC if Decimal(one) == Decimal(other) else Change.CONFLICT
    if one.casefold() == other.casefold():
        # Generated ids can differ in nothing but case.
        is_generated = one != other and "@" not in one and DIGITS.search(one)
        return Change.RELATED if is_generated else Change.COSMETIC
    if change := _compare_times(one, other):
        return change

    # One may be a fuller form of the other: "#12" and "12", "notes/a.md" and "a.md", "Acme Ltd" and "Acme".
    shorter, longer = sorted((TOKEN.findall(one.casefold()), TOKEN.findall(other.casefold())), key=len)
    if " " in one or " " in other:
        is_fuller_form = set(shorter) <= set(longer)
    else:
        is_fuller_form = longer[-len(shorter) :] == shorter or longer == [*shorter, "/"]
    return Change.RELATED if is_fuller_form else Change.CONFLICT


def _compare_times(one: str, other: str) -> Change | None:
    first, second = _as_time(one), _as_time(other)
    if first is None or second is None:
        return None
    if first == second:
        return Change.COSMETIC
    same_clock_time = first.replace(tzinfo=None) == second.replace(tzinfo=None)
    return Change.RELATED if same_clock_time or one.startswith(other) or other.startswith(one) else Change.CONFLICT


def _as_time(value: str) -> datetime | None:
    # Without its hyphens, a date cannot be told from a number.
    if value[4:5] != "-":
        return None
    try:
        return datetime.fromisoformat(value)
    except ValueError:
        return None
