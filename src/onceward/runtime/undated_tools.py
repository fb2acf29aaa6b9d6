"""Remembering the write tools whose next sends are to be preceded by a reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from onceward.policy.step import Step

# Lost replies come in clusters. After a doubt, a tool's sends get a reading for this many seconds, and at most so many.
SECONDS = 600
MAX_SENDS = 20


@dataclass(slots=True)
class _Entry:
    read: str
    until: float
    sends_left: int
    is_being_read: bool = False


class UndatedTools:
    """The tools of which a recent doubt has shown, in this process, that their found listings cannot date an object."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str, str], _Entry] = {}

    def has(self, step: Step) -> bool:
        """Whether a step may need a reading. Every write asks this, so it leaves the clock to `take`."""
        return _key(step) in self._entries

    def add(self, step: Step, read: str, now: float) -> None:
        self._entries[_key(step)] = _Entry(read, now + SECONDS, MAX_SENDS)

    def remove(self, step: Step) -> None:
        self._entries.pop(_key(step), None)

    @contextmanager
    def take(self, step: Step, now: float) -> Iterator[str | None]:
        """Count one send, and yield the read tool to call before it, or None if there is to be no reading.

        A tool has one reading at a time. A server may answer its calls in turn, and writes would wait behind them all.
        """
        entry = self._entries.get(_key(step))
        if entry is None or entry.is_being_read:
            yield None
            return
        entry.sends_left -= 1
        if not entry.sends_left or now > entry.until:
            self.remove(step)
        entry.is_being_read = True
        try:
            yield entry.read if now <= entry.until else None
        finally:
            entry.is_being_read = False


def _key(step: Step) -> tuple[str, str, str]:
    return step.tenant, step.route, step.tool
