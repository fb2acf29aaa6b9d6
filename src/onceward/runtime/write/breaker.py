"""Keeps retries from burying a server that is down. Callers' first attempts always pass, and serve as probes."""

import asyncio
from collections import Counter

from onceward.policy.outcomes import AttemptOutcome

THRESHOLD = 5
FIRST_PAUSE = 1.0
LONGEST_PAUSE = 30.0


class Breaker:
    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()
        self._next_probe: dict[str, float] = {}

    def observe(self, route: str, verdict: AttemptOutcome) -> None:
        if verdict.grave or verdict.outcome == "retryable_failure":
            self._failures[route] += 1
            if self._failures[route] == THRESHOLD:
                self.probing(route)
        elif route in self._failures:
            del self._failures[route]

    def is_open(self, route: str) -> bool:
        return self._failures[route] >= THRESHOLD

    def room(self, route: str, most: int) -> int:
        """How many retries may start now: while open, one after each pause."""
        if not self.is_open(route):
            return most
        return min(most, int(asyncio.get_running_loop().time() >= self._next_probe[route]))

    def probing(self, route: str) -> None:
        pause = min(FIRST_PAUSE * 2.0 ** min(self._failures[route] - THRESHOLD, 10), LONGEST_PAUSE)
        self._next_probe[route] = asyncio.get_running_loop().time() + pause
