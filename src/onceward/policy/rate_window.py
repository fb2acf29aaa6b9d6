"""The arithmetic of rate limits, and of the pause between retries."""

import math
from collections import deque
from collections.abc import Iterable

from onceward.policy.config.resolved import Retry

# Spending is grouped into this many slices of a period, so that a window stays small however high its limit is.
# A whole slice counts until its last entry leaves the period, so the limit is never exceeded.
SLICES = 100
# Amounts are floats, and a total that passes its limit only by rounding still fits.
_ROUNDING = 1e-9
# The same for a burst, whose level also depends on a clock.
_BURST_ROUNDING = 1e-3
# A wait ends this many seconds after a slice is due to leave the period, so that it surely has.
_MARGIN_SECONDS = 1e-3
# A retry's delay has reached its limit long before this. The cap keeps the power from overflowing.
_MAX_DOUBLINGS = 40


class Window:
    """What has been spent under one limit in the last `period` seconds.

    A limit may also have a `burst`, which is the most that can be spent at once. That works as a leaky bucket.
    """

    __slots__ = ("level", "period", "slices", "total")

    def __init__(self, period: float, slices: Iterable[list[float]] = (), level: float = 0.0) -> None:
        self.period = period
        self.slices = deque(slices)
        """Each is `[time of its last entry, amount]`, and the oldest is first."""
        self.total = sum(amount for _, amount in self.slices)
        self.level = level
        """How full the burst's bucket was after the last entry. It drains by `limit` in each period."""

    def wait(self, now: float, amount: float, limit: float, burst: int | None = None) -> float:
        """Return the seconds until `amount` more can be spent: zero if it can now, and infinity if it never can."""
        self._drop_expired(now)
        return max(self._wait_for_period(now, amount, limit), self._wait_for_burst(now, amount, limit, burst))

    def spend(self, now: float, amount: float, limit: float) -> None:
        self.level = self._level_at(now, limit) + amount
        slice_seconds = self.period / SLICES
        newest = self.slices[-1] if self.slices else None
        # An entry also joins the newest slice if the clock has gone back, so that the slices stay in order.
        if newest and now // slice_seconds <= newest[0] // slice_seconds:
            newest[0] = max(newest[0], now)
            newest[1] += amount
        else:
            self.slices.append([now, amount])
        self.total += amount

    def _drop_expired(self, now: float) -> None:
        while self.slices and self.slices[0][0] + self.period < now:
            _, amount = self.slices.popleft()
            self.total -= amount

    def _wait_for_period(self, now: float, amount: float, limit: float) -> float:
        """The seconds until enough of the old spending has left the period."""
        excess = self.total + amount - limit - _ROUNDING
        if excess <= 0:
            return 0.0
        for last_entry_at, spent in self.slices:
            excess -= spent
            if excess <= 0:
                return last_entry_at + self.period - now + _MARGIN_SECONDS
        return math.inf

    def _wait_for_burst(self, now: float, amount: float, limit: float, burst: int | None) -> float:
        """The seconds until the bucket has drained enough."""
        if burst is None or burst >= limit:
            return 0.0
        overflow = self._level_at(now, limit) + amount - burst - _BURST_ROUNDING
        return max(0.0, overflow * self.period / limit)

    def _level_at(self, now: float, limit: float) -> float:
        idle_seconds = max(0.0, now - self.slices[-1][0]) if self.slices else self.period
        return max(0.0, self.level - idle_seconds * limit / self.period)


def backoff(retry: Retry, attempts: int, chance: float, retry_after: float | None = None) -> float:
    """Return the seconds to wait after this many attempts. `chance` is a random number from 0 to 1, for the jitter.

    The delay comes on top of any `retry_after` from the downstream, so that retries do not all arrive at its end.
    """
    growth = 1 if retry.backoff == "fixed" else 2.0 ** min(attempts - 1, _MAX_DOUBLINGS)
    delay = min(retry.initial_delay * growth, retry.max_delay)
    if retry.backoff == "exponential_with_jitter":
        delay *= 0.5 + chance / 2
    return delay + (retry_after or 0)
