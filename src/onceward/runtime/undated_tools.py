"""Remembering the write tools whose next sends are to be preceded by a reading."""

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


class UndatedTools:
    """The tools of which a recent doubt has shown, in this process, that their found listings cannot date an object."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], _Entry] = {}
        """By route and tool."""

    def has(self, step: Step) -> bool:
        """Whether a step may need a reading. Every write asks this, so it leaves the clock to `take`."""
        return (step.route, step.tool) in self._entries

    def add(self, step: Step, read: str, now: float) -> None:
        self._entries[step.route, step.tool] = _Entry(read, now + SECONDS, MAX_SENDS)

    def remove(self, step: Step) -> None:
        self._entries.pop((step.route, step.tool), None)

    def take(self, step: Step, now: float) -> str | None:
        """Count one send, and return the read tool to call before it, or None if there is to be no reading."""
        entry = self._entries.get((step.route, step.tool))
        if entry is None:
            return None
        entry.sends_left -= 1
        if not entry.sends_left or now > entry.until:
            self.remove(step)
        return entry.read if now <= entry.until else None
