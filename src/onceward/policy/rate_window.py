"""The arithmetic of limits on rates and costs, and of the pause between retries."""

import math
from collections import deque
from collections.abc import Iterable
from decimal import Decimal

from onceward.policy.config.resolved import Retry

# Spending is grouped into this many slices of a period, so that a window stays small however high its limit is.
# A whole slice counts until its last entry leaves the period, so the limit is never exceeded.
SLICES = 100
# An amount such as two thirds has been rounded, and a total that passes its limit only by that still fits.
_ROUNDING = 1e-9
# The same for a burst, whose level also depends on a clock.
_BURST_ROUNDING = 1e-3
# A wait ends this many seconds after a slice is due to leave the period, so that it surely has.
_MARGIN_SECONDS = 1e-3
# A retry's delay has reached its limit long before this. The cap keeps the power from overflowing.
_MAX_DOUBLINGS = 40


def exact_sum(*amounts: float) -> float:
    """Add amounts as the decimals that they are written as, so that 0.1 and 0.2 make 0.3 and no error builds up."""
    total = sum(amounts)
    if isinstance(total, int):
        return total  # These are counts of calls, which are exact already.
    return float(sum(Decimal(repr(amount)) for amount in amounts))


class Window:
    """What has been spent under one limit in the last `period` seconds.

    A limit may also have a `burst`, which is the most that can be spent at once. That works as a leaky bucket.
    """

    __slots__ = ("level", "period", "slices", "total")

    def __init__(self, period: float, slices: Iterable[list[float]] = (), level: float = 0.0) -> None:
        self.period = period
        self.slices = deque(slices)
        """Each is `[time of its last entry, amount]`, and the oldest is first."""
        self.total = exact_sum(*(amount for _, amount in self.slices))
        self.level = level
        """How full the burst's bucket was after the last entry. It drains by `limit` in each period."""

    def wait(self, now: float, amount: float, limit: float, burst: float | None = None) -> float:
        """Return the seconds until `amount` more can be spent: zero if it can now, and infinity if it never can."""
        self._drop_expired(now)
        return max(self._wait_for_period(now, amount, limit), self._wait_for_burst(now, amount, limit, burst))

    def spend(self, now: float, amount: float, limit: float) -> float:
        """Add an amount, and return the time to pass to `give_back`."""
        self.level = self._level_at(now, limit) + amount
        slice_seconds = self.period / SLICES
        newest = self.slices[-1] if self.slices else None
        # An entry also joins the newest slice if the clock has gone back, so that the slices stay in order.
        if newest and now // slice_seconds <= newest[0] // slice_seconds:
            newest[0] = max(newest[0], now)
            newest[1] = exact_sum(newest[1], amount)
        else:
            self.slices.append([now, amount])
        self.total = exact_sum(self.total, amount)
        return self.slices[-1][0]

    def give_back(self, spent_at: float, amount: float) -> None:
        """Take an amount out of the slice that it was spent in. If that has left the period, nothing is owed."""
        slice_seconds = self.period / SLICES
        for entry in self.slices:
            if entry[0] // slice_seconds == spent_at // slice_seconds:
                returned = min(amount, entry[1])
                entry[1] = exact_sum(entry[1], -returned)
                self.total = exact_sum(self.total, -returned)
                if entry is self.slices[-1]:
                    # What was spent earlier may have drained from the bucket already.
                    self.level = max(0.0, self.level - returned)
                return

    def _drop_expired(self, now: float) -> None:
        while self.slices and self.slices[0][0] + self.period < now:
            _, amount = self.slices.popleft()
            self.total = exact_sum(self.total, -amount)

    def _wait_for_period(self, now: float, amount: float, limit: float) -> float:
        """The seconds until enough of the old spending has left the period."""
        excess = exact_sum(self.total, amount, -limit)
        if excess <= _ROUNDING:
            return 0.0
        for last_entry_at, spent in self.slices:
            excess = exact_sum(excess, -spent)
            if excess <= _ROUNDING:
                return last_entry_at + self.period - now + _MARGIN_SECONDS
        return math.inf

    def _wait_for_burst(self, now: float, amount: float, limit: float, burst: float | None) -> float:
        """The seconds until the bucket has drained enough."""
        if burst is None or burst >= limit:
            return 0.0
        if amount > burst:
            return math.inf
        overflow = self._level_at(now, limit) + amount - burst - _BURST_ROUNDING * amount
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
