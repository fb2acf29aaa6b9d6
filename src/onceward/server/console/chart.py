"""Lays out the overview's chart of outcomes over time, as stacked bars in a drawing that is 100 units high."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

HOURS_PER_BAR = {1: 1, 7: 6, 30: 24}
"""For each number of days that the chart can show, the hours that one bar stands for."""
_SERIES = {"confirmed": "Confirmed", "failed": "Failed with no effect", "doubted": "Fell into doubt"}
_HEIGHT = 100.0
# One doubt among ten thousand writes must still be visible.
_MIN_SEGMENT_HEIGHT = 1.2
_DAY = 24 * 3600


class Segment(NamedTuple):
    series: str
    top: float
    """The distance from the top of the drawing, as SVG measures it."""
    height: float


class Bar(NamedTuple):
    label: str
    counts: Counter[str]
    parts: list[Segment]


class Chart(NamedTuple):
    bars: list[Bar]
    top: int
    """The count at the top of the scale, or 0 if there is nothing to draw."""
    series: dict[str, str] = _SERIES


def lay_out(periods: Sequence[tuple[float, Counter[str]]]) -> Chart:
    """Make one bar for each period, which is given as its start time and its counts."""
    totals = [sum(counts[name] for name in _SERIES) for _, counts in periods]
    scale_top = _round_up(max(totals))
    period_length = periods[1][0] - periods[0][0]
    label_format = "%b %d" if period_length >= _DAY else "%b %d, %H:%M"
    bars = []
    for start, counts in periods:
        label = datetime.fromtimestamp(start, UTC).strftime(label_format)
        bars.append(Bar(label, counts, _stack(counts, scale_top)))
    return Chart(bars, scale_top)


def _stack(counts: Counter[str], scale_top: int) -> list[Segment]:
    segments = []
    top = _HEIGHT
    for name in _SERIES:
        if counts[name]:
            height = max(_HEIGHT * counts[name] / scale_top, _MIN_SEGMENT_HEIGHT)
            top -= height
            segments.append(Segment(name, round(top, 2), round(height, 2)))
    return segments


def _round_up(count: int) -> int:
    """Round up to 2, 4, 6, 8 or 10 times a power of ten, so that the middle of the scale is a round number too."""
    if count == 0:
        return 0
    power_of_ten: int = 10 ** int(math.log10(count))
    return next(factor * power_of_ten for factor in (2, 4, 6, 8, 10) if factor * power_of_ten >= count)
