"""The time within which a committed attempt may leave the proxy.

Recovery assumes that nothing leaves after a step's `send_by`, so a process that was stalled must not send late. A
process that is only kept waiting, by a busy server or by its own queues, asks the ledger for more time.
"""

import contextlib

from msgspec import Struct

from onceward.lifecycle import attempts
from onceward.policy.step import Step
from onceward.runtime.services import Services
from onceward.store.tx import StoreError


class ClockReading(Struct, frozen=True):
    """A moment on two clocks, because the wall clock can jump and the monotonic one stops while a laptop sleeps."""

    wall: float
    monotonic: float


def read_clocks(services: Services) -> ClockReading:
    """Call this just before the commit that allows a send. The send window is measured from this moment."""
    return ClockReading(services.store.clock(), services.loop.time())


class SendWindow:
    def __init__(self, services: Services, step: Step, opened_at: ClockReading, seconds: float) -> None:
        self._services = services
        self._step = step
        self._opened_at = opened_at
        self._seconds = seconds

    def seconds_left(self) -> float:
        """This is negative once the window has closed."""
        now = read_clocks(self._services)
        elapsed = max(now.wall - self._opened_at.wall, now.monotonic - self._opened_at.monotonic)
        return self._seconds - elapsed

    async def extend(self) -> None:
        """Ask the ledger for more time. It refuses if another process has given the attempt up meanwhile."""
        asked_at = read_clocks(self._services)
        with contextlib.suppress(StoreError):
            seconds = await self._services.store.write(attempts.put_off_send_by, self._step.id, self._step.attempts)
            if seconds is not None and seconds > self._seconds - (asked_at.monotonic - self._opened_at.monotonic):
                self._opened_at = asked_at
                self._seconds = seconds
