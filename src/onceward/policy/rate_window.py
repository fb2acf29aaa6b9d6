"""Budget arithmetic."""

import math
from collections import deque
from collections.abc import Iterable

from onceward.policy.config.resolved import Retry

# Spending is kept in this many slices of a period, so that a window stays small however high its limit.
# A slice counts until its last entry leaves the period, which errs on the side of the limit.
SLICES = 100


class Window:
    """What was spent in a sliding period."""

    __slots__ = ("level", "period", "slices", "total")

    def __init__(self, period: float, slices: Iterable[list[float]] = (), level: float = 0.0) -> None:
        self.period = period
        self.slices = deque(slices)
        """`[time of the last entry, amount]`, oldest first."""
        self.total = sum(amount for _, amount in self.slices)
        self.level = level
        """How much of the burst was used up after the last entry. It drains at the limit's rate."""

    def wait(self, now: float, amount: float, limit: float, burst: int | None = None) -> float:
        """Seconds until `amount` more fits; zero if it does now, infinite if it never will."""
        while self.slices and self.slices[0][0] + self.period < now:
            self.total -= self.slices.popleft()[1]
        wait = 0.0
        if burst is not None and burst < limit:
            wait = max(0.0, (self._level(now, limit) + amount - burst - 1e-3) * self.period / limit)
        excess = self.total + amount - limit - 1e-9
        if excess <= 0:
            return wait
        for moment, spent in self.slices:
            if (excess := excess - spent) <= 0:
                return max(wait, moment + self.period - now + 1e-3)
        return math.inf

    def spend(self, now: float, amount: float, limit: float) -> None:
        self.level = self._level(now, limit) + amount
        grain = self.period / SLICES
        if self.slices and self.slices[-1][0] // grain >= now // grain:
            last = self.slices[-1]
            last[:] = max(last[0], now), last[1] + amount
        else:
            self.slices.append([now, amount])
        self.total += amount

    def _level(self, now: float, limit: float) -> float:
        since = max(0.0, now - self.slices[-1][0]) if self.slices else self.period
        return max(0.0, self.level - since * limit / self.period)


def backoff(retry: Retry, attempts: int, chance: float, retry_after: float | None = None) -> float:
    """The pause after `attempts` attempts. `chance` is a random number from 0 to 1."""
    growth = 1 if retry.backoff == "fixed" else 2.0 ** min(attempts - 1, 40)
    delay = min(retry.initial_delay * growth, retry.max_delay)
    if retry.backoff == "exponential_with_jitter":
        delay *= 0.5 + chance / 2
    return delay + (retry_after or 0)
