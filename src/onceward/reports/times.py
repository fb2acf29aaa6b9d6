"""Reading times as people type them. A time with no zone is in UTC, like every time that operators are shown."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from onceward.common.durations import seconds
from onceward.common.values import shown

_EXAMPLES = "2h, 3 days ago, yesterday, monday, 14:30, 5 March or 2026-03-05 14:30"
_MAX_LENGTH = 80
_SECOND = 1
_MINUTE = 60
_DAY = 86400
_WEEK = 7 * _DAY
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# A date such as 3/5/2026 is not among these, because it means March to some people and May to others.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")
_MONTHS = ("%Y-%m", "%B %Y", "%b %Y")
# The ways to write a time of day, each with the seconds that it covers.
_CLOCKS = {"%H:%M:%S.%f": 0, "%H:%M:%S": _SECOND, "%H:%M": _MINUTE, "%I:%M%p": _MINUTE, "%I%p": 0}
_CLOCK_AT_END = re.compile(
    r"(?P<day>.*?)(?:^|(?<=\d)t| at | )(?P<clock>\d\d?:[\d:.]+(?: ?[ap]m)?|\d\d? ?[ap]m)"
    # In a URL, the plus sign of an offset is often read as a space.
    r" ?(?:z|utc)?(?P<offset>[-+ ]\d\d:?\d\d)?"
)


class Period(NamedTuple):
    """In seconds since 1970. It includes its start but not its end, and an instant has both the same."""

    start: float
    end: float


def period(text: str, now: float) -> Period:
    """Return the period that a text names, such as the whole of a day. Raises `ValueError` if it names none."""
    words = " ".join(text.lower().replace(",", " ").split())
    if len(words) <= _MAX_LENGTH:
        for read in (_instant, _time_of_day, _day, _week_or_month, _time_ago):
            with suppress(ValueError, OverflowError):
                return read(words, datetime.fromtimestamp(now, UTC))
    raise ValueError(f"{shown(text, _MAX_LENGTH)} is not a time that can be read; write one like {_EXAMPLES}")


def _instant(words: str, now: datetime) -> Period:
    if words == "now":
        return Period(now.timestamp(), now.timestamp())
    # A shorter number is more likely to be a year or a date than a count of seconds since 1970.
    if not re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", words):
        raise ValueError(words)
    return Period(float(words), float(words))


def _time_of_day(words: str, now: datetime) -> Period:
    parts = _CLOCK_AT_END.fullmatch(words)
    if parts is None:
        raise ValueError(words)
    midnight = _day(parts["day"] or "today", now).start
    if parts["offset"]:
        zone = datetime.strptime(parts["offset"].replace(" ", "+"), "%z")
        midnight -= (zone.utcoffset() or timedelta()).total_seconds()
    for form, length in _CLOCKS.items():
        with suppress(ValueError):
            clock = _parse(parts["clock"].replace(" ", ""), (form,))
            start = midnight + (clock - _midnight(clock)).total_seconds()
            return Period(start, start + length)
    raise ValueError(words)


def _day(words: str, now: datetime) -> Period:
    today = _midnight(now)
    weekdays = [number for number, name in enumerate(_WEEKDAYS) if words.removeprefix("last ") in (name, name[:3])]
    if words == "today":
        day = today
    elif words == "yesterday":
        day = today - timedelta(days=1)
    elif weekdays:
        latest = today - timedelta(days=1) if words.startswith("last ") else today
        day = latest - timedelta(days=(latest.weekday() - weekdays[0]) % 7)
    else:
        day = _latest_date(re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", words), _DATES, now)
    return Period(day.timestamp(), day.timestamp() + _DAY)


def _week_or_month(words: str, now: datetime) -> Period:
    if words in ("this week", "last week"):
        monday = _day("monday", now).start - (_WEEK if words == "last week" else 0)
        return Period(monday, monday + _WEEK)
    first = _midnight(now).replace(day=1)
    if words == "last month":
        first = (first - timedelta(days=1)).replace(day=1)
    elif words != "this month":
        first = _latest_date(words, _MONTHS, now)
    first_of_next = (first + timedelta(days=31)).replace(day=1)
    return Period(first.timestamp(), first_of_next.timestamp())


def _time_ago(words: str, now: datetime) -> Period:
    duration = re.sub(r"^(the )?(last |past |an? )| ago$", "", words)
    if duration != words and duration.isalpha():
        duration = f"1 {duration}"
    instant = now.timestamp() - seconds(duration)
    return Period(instant, instant)


def _latest_date(words: str, forms: tuple[str, ...], now: datetime) -> datetime:
    """Read a date. One without a year is the latest such date that has begun."""
    with suppress(ValueError):
        return _parse(words, forms)
    date = _parse(f"{words} {now.year}", forms)
    return date if date <= now else date.replace(year=now.year - 1)


def _parse(words: str, forms: tuple[str, ...]) -> datetime:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(words, form).replace(tzinfo=UTC)
    raise ValueError(words)


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)
