"""Outcomes over time as stacked bars, in a drawing 100 units high with 10 across for each period."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

WIDTHS = {1: 1, 7: 6, 30: 24}
"""The hours that one bar stands for, by the days shown."""
SERIES = {"confirmed": "Confirmed", "failed": "Failed with no effect", "doubted": "Fell into doubt"}
# One doubt among ten thousand writes must still show.
LEAST = 1.2


class Bar(NamedTuple):
    label: str
    counts: Counter[str]
    parts: list[tuple[str, float, float]]
    """Each series that it has, with its top and its height."""


class Chart(NamedTuple):
    bars: list[Bar]
    top: int
    """The count at the top of the scale, or 0 if there is nothing to draw."""
    series: dict[str, str] = SERIES


def drawn(periods: Sequence[tuple[float, Counter[str]]]) -> Chart:
    top = _rounded(max(sum(counts[name] for name in SERIES) for _, counts in periods))
    daily = periods[1][0] - periods[0][0] >= 86400
    bars = []
    for start, counts in periods:
        parts, level = [], 100.0
        for name in (name for name in SERIES if counts[name]):
            height = max(100 * counts[name] / top, LEAST)
            level -= height
            parts.append((name, round(level, 2), round(height, 2)))
        bars.append(
            Bar(datetime.fromtimestamp(start, UTC).strftime("%b %d" if daily else "%b %d, %H:%M"), counts, parts)
        )
    return Chart(bars, top)


def _rounded(most: int) -> int:
    """Up to a number whose half is round as well."""
    unit: int = 10 ** int(math.log10(most or 1))
    return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= most) if most else 0
