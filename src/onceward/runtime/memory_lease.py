"""Accounting for the memory of a large request, which is in use until the last task that has its data ends."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any


class MemoryLease:
    """Counts a request's bytes as in use while the task that made the lease, or any that it is shared with, runs.

    Tasks that the request starts can find the lease in their context, but only `share` makes it wait for one.
    """

    def __init__(self, release: Callable[[int], None]) -> None:
        self.size = 0
        """How many bytes the request holds. `release` is called with this when the last task ends."""
        self._running_tasks = 0
        self._release = release
        _current.set(self)
        if task := asyncio.current_task():
            self.extend_to(task)

    @property
    def active(self) -> bool:
        return self._running_tasks > 0

    def extend_to(self, task: "asyncio.Task[Any]") -> None:
        self._running_tasks += 1
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, _: object) -> None:
        self._running_tasks -= 1
        if not self._running_tasks:
            self._release(self.size)


_current: ContextVar[MemoryLease | None] = ContextVar("memory_lease", default=None)


def disown() -> None:
    """Start a request with no lease. On asyncio's own loop it would inherit the previous one on its connection."""
    _current.set(None)


def share(task: "asyncio.Task[Any]") -> None:
    """Keep the current request's lease, if it has one, until this task ends too. The task may outlive the response."""
    lease = _current.get()
    if lease and lease.active:
        lease.extend_to(task)
