"""Durations as people type them, in the configuration and in the commands' options."""

import re

_SECONDS_PER_UNIT = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_NUMBER = r"\d+(?:\.\d+)?"
_AMOUNT_AND_UNIT = rf"({_NUMBER})\s?({'|'.join(_SECONDS_PER_UNIT)})(?![a-z])\s?"


def seconds(value: object) -> float:
    """Read `30s`, `1h30m`, `2 minutes` or a number of seconds."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = value.strip() if isinstance(value, str) else ""
    if re.fullmatch(rf"{_NUMBER}\s?M", text):
        raise ValueError(f"`{text}` could mean minutes or months; write minutes as in 10m, or days as in 30d")
    text = text.lower()
    if re.fullmatch(f"(?:{_AMOUNT_AND_UNIT})+", text):
        return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in re.findall(_AMOUNT_AND_UNIT, text))
    raise ValueError("expected a duration such as 500ms, 30s, 10m, 24h or 30d")
