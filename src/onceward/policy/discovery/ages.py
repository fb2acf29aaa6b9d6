"""Telling whether a listed object was made before or after a send, although the server has its own clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from onceward.policy.discovery.items import Item
from onceward.policy.discovery.times import Moment

Age = Literal["new", "old", "unknown"]

# A time that is this precise, in seconds, and whose span includes the send counts as after it. Most servers give whole
# seconds, and make the object within the second of the send.
PRECISE = 3.0
# How far a server's clock may be behind, until an earlier write has shown how far it is.
MAX_SKEW = 300.0
# The same for a time that names no zone.
MAX_ZONE_OFFSET = 15 * 3600.0
# By how much a clock may have been set since an earlier write showed how far apart the two are.
MAX_CLOCK_STEP = 3600.0
# Fewer objects than this may be in order by chance.
MIN_ORDERED = 3


@dataclass(frozen=True, slots=True)
class Known:
    """An object that a confirmed step made, at some time between its send and its confirmation."""

    item: Item
    sent: float
    confirmed: float


class Clock:
    """The server's clock, as far as the objects of confirmed steps show it."""

    def __init__(self, known: Sequence[Known], now: float, *, trusts_bare_times: bool) -> None:
        self._now = now
        self._trusts_bare_times = trusts_bare_times
        self._ahead = 0.0
        """By how many seconds the server's times are ahead of the ledger's."""
        self._is_measured = False
        self._is_unusable = False
        dated = [(moment, each) for each in known if (moment := self._time_of(each.item))]
        if not dated:
            return
        least = max(moment.earliest - each.confirmed for moment, each in dated)
        most = min(moment.latest - each.sent for moment, each in dated)
        self._is_measured = 0 <= most - least <= 2 * PRECISE
        if least <= 0 <= most:
            return
        # A bare time that is not that of the write is the time of something else.
        if self._is_measured and all(each.item.says_made for _, each in dated):
            self._ahead = least
        else:
            self._is_unusable = True

    def age(self, item: Item, sent: float) -> Age:
        moment = self._time_of(item)
        if moment is None or self._is_unusable:
            return "unknown"
        earliest, latest = moment.earliest - self._ahead, moment.latest - self._ahead
        if latest >= sent:
            is_in_the_future = earliest > self._now + (PRECISE if self._ahead else 0.5)
            return "new" if earliest >= sent - PRECISE and not is_in_the_future else "unknown"
        if self._is_measured:
            margin = 2 * PRECISE
        elif item.says_made:
            margin = MAX_SKEW if moment.has_zone else MAX_ZONE_OFFSET
        else:
            return "unknown"
        return "old" if latest < sent - margin else "unknown"

    def _time_of(self, item: Item) -> Moment | None:
        return item.made if item.says_made or self._trusts_bare_times else None


def numbered_before(items: Sequence[Item], earlier: Sequence[Item]) -> set[Item]:
    """Return the objects whose numbers show that they were made before one of the `earlier` ones.

    Numbers show that only where the server counts them up, so the listing must be in their order. A higher number
    shows nothing: someone else may have made that object between the earlier one and the send.
    """
    numbers = {item: number for item in items if (number := _number(item)) is not None}
    steps = [after - before for before, after in pairwise(numbers.values())]
    is_ordered = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    is_counted = is_ordered and any(abs(step) == 1 for step in steps)
    highest = max((numbers[item] for item in earlier if item in numbers), default=None)
    if highest is None or not is_counted:
        return set()
    return {item for item, number in numbers.items() if number < highest}


def dated_before(items: Sequence[Item], earlier: Sequence[Item]) -> set[Item]:
    """Return the objects that the server's own times put before one of the `earlier` ones."""
    latest = max((item.made.earliest for item in earlier if item.made), default=None)
    return {item for item in items if latest is not None and item.made and item.made.latest < latest}


def created_well_before(items: Sequence[Item], earlier: Item) -> set[Item]:
    """Like `dated_before`, but sure enough to stand alone: only times of creation count, and only with a margin."""
    if earlier.made is None or not earlier.says_made or not earlier.made.has_zone:
        return set()
    limit = earlier.made.earliest - 2 * PRECISE
    return {item for item in items if item.made and item.says_made and item.made.latest < limit}


def reaches_back(items: Sequence[Item], sent: float) -> float | None:
    """If a listing is newest first and has got to objects from well before the send, return the time of its last."""
    last = items[-1].made if is_newest_first(items) else None
    if last is None:
        return None
    margin = MAX_SKEW if last.has_zone else MAX_ZONE_OFFSET
    return last.latest if last.latest < sent - margin else None


def is_newest_first(items: Sequence[Item]) -> bool:
    starts = [item.made.earliest for item in items if item.made and item.says_made]
    return len(starts) == len(items) and len(set(starts)) >= MIN_ORDERED and starts == sorted(starts, reverse=True)


def _number(item: Item) -> int | None:
    """The number in an id such as `42` or `OPS-42`."""
    digits = (item.id or "").rpartition("-")[2]
    return int(digits) if digits.isdecimal() and len(digits) < 20 else None
