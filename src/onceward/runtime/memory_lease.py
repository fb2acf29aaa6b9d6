"""The memory that a large request takes, which is held until the last task that has its data ends."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any


class MemoryLease:
    """Begins with the current task. The tasks that this one starts inherit it, and `share` makes it last for them."""

    def __init__(self, release: Callable[[int], None]) -> None:
        self.size = 0
        self.tasks = 0
        self._release = release
        _current.set(self)
        self.last_for(asyncio.current_task())

    def last_for(self, task: "asyncio.Task[Any] | None") -> None:
        if task:
            self.tasks += 1
            task.add_done_callback(self._ended)

    def _ended(self, _: object) -> None:
        self.tasks -= 1
        if not self.tasks:
            self._release(self.size)


_current: ContextVar[MemoryLease | None] = ContextVar("hold", default=None)


def disown() -> None:
    """For a new request. On asyncio's own loop it inherits the context of the one before it on its connection."""
    _current.set(None)


def share(task: "asyncio.Task[Any]") -> None:
    """For a task that has the current request's data and may outlive its response."""
    if (hold := _current.get()) and hold.tasks:
        hold.last_for(task)
