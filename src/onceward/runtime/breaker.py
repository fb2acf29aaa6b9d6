"""A circuit breaker for each server, so that retries do not overload one that is down.

It limits only the retries that the background worker starts. Callers' first attempts always pass, and their outcomes
count like any other.
"""

import asyncio
from collections import Counter

from onceward.policy.outcomes import AttemptOutcome

# The breaker opens after this many failures in a row, and any other outcome closes it.
FAILURES_TO_OPEN = 5
# While it is open, one retry starts after each pause. The pause, in seconds, doubles with each further failure.
FIRST_PAUSE = 1.0
LONGEST_PAUSE = 30.0
_MAX_DOUBLINGS = 10


class Breaker:
    def __init__(self) -> None:
        self._failures_in_a_row: Counter[str] = Counter()
        self._next_retry_at: dict[str, float] = {}

    def observe(self, route: str, attempt: AttemptOutcome) -> None:
        if attempt.grave or attempt.outcome == "retryable_failure":
            self._failures_in_a_row[route] += 1
            if self._failures_in_a_row[route] == FAILURES_TO_OPEN:
                self.start_pause(route)
        elif route in self._failures_in_a_row:
            del self._failures_in_a_row[route]

    def is_open(self, route: str) -> bool:
        return self._failures_in_a_row[route] >= FAILURES_TO_OPEN

    def retries_allowed(self, route: str, wanted: int) -> int:
        """How many of the `wanted` retries may start now."""
        if not self.is_open(route):
            return wanted
        pause_is_over = asyncio.get_running_loop().time() >= self._next_retry_at[route]
        return min(wanted, 1 if pause_is_over else 0)

    def start_pause(self, route: str) -> None:
        """Call this when a retry starts. If the breaker is open, the next one must wait."""
        doublings = min(self._failures_in_a_row[route] - FAILURES_TO_OPEN, _MAX_DOUBLINGS)
        pause = min(FIRST_PAUSE * 2.0**doublings, LONGEST_PAUSE)
        self._next_retry_at[route] = asyncio.get_running_loop().time() + pause
