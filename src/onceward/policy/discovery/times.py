"""Reading the times that servers give, in their many formats."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_CLOCK = (
    r"(?:(?:T|,? (?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"(?: ?(?P<half>[ap]m)\b)?(?: ?(?P<zone>(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|Z\b|UTC\b|GMT\b))?)?"
)
_DATES = [
    re.compile(date + _CLOCK, re.IGNORECASE)
    for date in (
        r"(?<!\d)(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?!\d)",
        rf"\b(?P<day>\d\d?) (?P<month>{_MONTH}),? (?P<year>\d{{4}})\b",
        rf"\b(?P<month>{_MONTH}) (?P<day>\d\d?),? (?P<year>\d{{4}})\b",
        # As American servers write it. Read the other way round, a date is off by a month or more.
        r"(?<![\d/])(?P<month>\d\d?)/(?P<day>\d\d?)/(?P<year>\d{4})\b",
    )
]
_UNITS = {
    **dict.fromkeys(("s", "sec", "second", "秒"), 1),
    **dict.fromkeys(("m", "min", "minute", "分钟"), 60),
    **dict.fromkeys(("h", "hr", "hour", "小时"), 3600),
    **dict.fromkeys(("d", "day", "天"), 86400),
    **dict.fromkeys(("w", "week", "周"), 7 * 86400),
    **dict.fromkeys(("mo", "month", "个月"), 30 * 86400),
    **dict.fromkeys(("y", "year", "年"), 365 * 86400),
}
_AGO = re.compile(rf"(?<![0-9a-z])(\d{{1,4}}|an?) ?({'|'.join(_UNITS)})(?:s? ago\b|前)|just now|刚刚", re.IGNORECASE)
_EPOCH = re.compile(r"(\d{10})(?:\.?(\d{3,9}))?")
_DAY = 86400
_UUID_7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", re.IGNORECASE)
_OBJECT_ID = re.compile(r"([0-9a-f]{8})[0-9a-f]{16}")
_BASE_32 = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_ULID = re.compile(rf"(0[{_BASE_32}]{{9}})[{_BASE_32}]{{16}}")
# An id that gives a time before 2015 is more likely to be random.
_EARLIEST_ID = 1_420_070_400


@dataclass(frozen=True, slots=True)
class Moment:
    """A time as a server gave it. It stands for a span, since "14:22" may be any time in that minute."""

    earliest: float
    latest: float
    has_zone: bool = True
    """Without a zone it is read as UTC, and may be off by many hours."""


@dataclass(frozen=True, slots=True)
class Asked:
    """When a page was asked for and when it came, on the ledger's clock. An age such as "2 s ago" counts from here."""

    began: float
    ended: float


def of_field(value: object, asked: Asked) -> Moment | None:
    """Read a field that holds a time: as text, or as the seconds or milliseconds since 1970."""
    text = str(value)[:100]
    if epoch := _EPOCH.fullmatch(text):
        return _with_fraction(int(epoch[1]), epoch[2])
    return next((moment for _, moment in in_text(text, asked)), None)


def of_id(identifier: str, asked: Asked) -> Moment | None:
    """Read the time of creation that is a part of a UUID of version 7, a ULID or a MongoDB ObjectId."""
    precision = 0.001
    if found := _UUID_7.fullmatch(identifier):
        count = int(found[1] + found[2], 16)
    elif found := _ULID.fullmatch(identifier):
        count = sum(_BASE_32.index(digit) * 32**place for place, digit in enumerate(reversed(found[1])))
    elif found := _OBJECT_ID.fullmatch(identifier):
        count, precision = int(found[1], 16), 1
    else:
        return None
    start = count * precision
    return Moment(start, start + precision) if _EARLIEST_ID < start < asked.ended + _DAY else None


def in_text(text: str, asked: Asked) -> Iterator[tuple[int, Moment]]:
    """Yield each time in a text, with the position at which it begins."""
    for pattern in _DATES:
        for found in pattern.finditer(text):
            if moment := _absolute(found):
                yield found.start(), moment
    for found in _AGO.finditer(text):
        yield found.start(), _relative(found, asked)


def mentioned(text: str) -> bool:
    return bool(_EPOCH.fullmatch(text) or _AGO.search(text)) or any(pattern.search(text) for pattern in _DATES)


def _absolute(found: re.Match[str]) -> Moment | None:
    month = found["month"].lower()
    hour = int(found["hour"] or 0)
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].lower() == "pm" else 0)
    try:
        month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        day = datetime(int(found["year"]), month_number, int(found["day"]), tzinfo=UTC)
    except ValueError:
        return None
    if day.year <= 1970:
        return None  # Servers write "never" as the first day that they can represent.
    clock = timedelta(hours=hour, minutes=int(found["minute"] or 0), seconds=int(found["second"] or 0))
    start = day.timestamp() + clock.total_seconds() - _zone_offset(found["zone"] or "")
    has_zone = bool(found["zone"])
    if found["second"] is None:
        return Moment(start, start + (60 if found["hour"] else _DAY), has_zone)
    if found["fraction"] and not int(found["fraction"]) and not int(found["second"]):
        # Some servers round to the minute, and still write out the milliseconds.
        return Moment(start, start + 60, has_zone)
    moment = _with_fraction(start, found["fraction"])
    return Moment(moment.earliest, moment.latest, has_zone)


def _with_fraction(seconds: float, fraction: str | None) -> Moment:
    """Zeros at the end of a fraction may be padding, so they do not make it more precise."""
    digits = (fraction or "").rstrip("0")
    start = seconds + float(f"0.{digits}0")
    return Moment(start, start + 10 ** -len(digits))


def _zone_offset(zone: str) -> int:
    digits = "".join(filter(str.isdigit, zone))
    seconds = int(digits[:2] or 0) * 3600 + int(digits[2:] or 0) * 60
    return -seconds if "-" in zone else seconds


def _relative(found: re.Match[str], asked: Asked) -> Moment:
    if found[1] is None:
        return Moment(asked.began - 60, asked.ended)
    count = int(found[1]) if found[1].isdigit() else 1
    unit = _UNITS.get(found[2].casefold(), 1)
    # The count may have been rounded either way, from a time that was itself cut to whole seconds.
    youngest = max((count - 0.5) * unit - 1, 0)
    return Moment(asked.began - (count + 1) * unit, asked.ended - youngest)
