"""How long an error asks its caller to wait."""

import re

from onceward.policy.errors.excerpts import excerpt

_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
# Longer spellings come first, so that "ms" and "min" are not read as "m".
_SECONDS_PER_UNIT = {
    "millis(?:econds?)?|msecs?|ms|毫秒": 0.001,
    "seconds?|secs?|s|秒": 1,
    "minutes?|mins?|m|分钟": 60,
    "hours?|hrs?|h|小时": 3600,
    "days?|d": 86400,
}
_UNIT = rf"(?:{'|'.join(_SECONDS_PER_UNIT)})(?![a-z])"
_PART = re.compile(rf"({_NUMBER}) ?({_UNIT})")
_DURATION = rf"(?P<duration>(?:{_NUMBER} ?{_UNIT}(?:,? and |,? )?){{1,4}})"

_SPELLED_OUT = re.compile(
    r"\b(?:(?:retry|try again)(?: [a-z]+){0,2}?[ _-]?(?:after|in|delay)"
    r"|resets? (?:in|after)|available in|wait(?: for)?)"
    rf"\W{{1,5}}(?:(?:about|at least|another) )?{_DURATION}"
)
_CHINESE = re.compile(rf"(?<![\d.]){_DURATION}后(?:再|重)试")
# A header or a field, whose number is in seconds unless its name gives a unit. A date or a time of day is no delay.
_BARE_NUMBER = re.compile(
    rf"retry[ _-]?after(?:[ _-]?(?P<unit>{_UNIT}))?\W{{1,5}}(?P<number>{_NUMBER})"
    rf"(?!\w|[-:/.]\d| [a-z]+s\b| [a-z]+ \d{{4}})"
)


def retry_delay(text: str) -> float | None:
    """Return the seconds in a phrase such as "Retry-After: 120", "try again in 2 minutes" or "resets in 42m10s"."""
    words = excerpt(text).lower()
    if found := _SPELLED_OUT.search(words) or _CHINESE.search(words):
        return sum(_seconds(number, unit) for number, unit in _PART.findall(found["duration"]))
    if found := _BARE_NUMBER.search(words):
        return _seconds(found["number"], found["unit"] or "s")
    return None


def _seconds(number: str, unit: str) -> float:
    return float(number) * next(size for names, size in _SECONDS_PER_UNIT.items() if re.fullmatch(names, unit))
