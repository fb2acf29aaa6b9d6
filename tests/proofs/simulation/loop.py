"""An event loop in virtual time, on which a group of tasks can be halted as a process can."""

import asyncio
import contextvars
import heapq
import itertools

CURRENT_PROCESS = contextvars.ContextVar("process")


class Haltable:
    """A group of tasks. While it is halted none of their code runs, not even a `finally` block."""

    def __init__(self):
        self.halted = False
        self.postponed = []
        """The callbacks that fell due while it was halted."""
        self._context = contextvars.Context()
        self._context.run(CURRENT_PROCESS.set, self)

    def start(self, coroutine):
        """Run a coroutine in this group. The tasks that it starts inherit its context, and so belong here too."""
        return asyncio.get_running_loop().create_task(coroutine, context=self._context.copy())

    def resume(self):
        self.halted = False
        asyncio.get_running_loop()._ready.extend(self.postponed)
        self.postponed.clear()


class _Task(asyncio.Task):
    """Its hash is its number, so that a set of tasks is walked in the same order each time that a seed is played."""

    def __init__(self, coroutine, *, loop, **options):
        self._number = next(loop.task_numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.BaseEventLoop):
    """When nothing is ready to run, time skips to the next timer."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self.task_numbers = itertools.count()
        self.set_task_factory(lambda loop, coroutine, **options: _Task(coroutine, loop=loop, **options))

    def time(self):
        return self._now

    def later(self, seconds, function, *arguments):
        """Schedule a call outside any process, so that it happens whatever becomes of the one that asks for it."""
        self.call_later(seconds, function, *arguments, context=contextvars.Context())

    def _run_once(self):
        ready, timers = self._ready, self._scheduled
        # A turn takes some time, or a wait too short for a float to show would never end.
        self._now += 1e-6
        if not ready:
            self._now = max(self._now, timers[0].when())
        while timers and timers[0].when() <= self._now:
            ready.append(heapq.heappop(timers))
        for _ in range(len(ready)):
            handle = ready.popleft()
            if handle.cancelled():
                continue
            process = handle._context.get(CURRENT_PROCESS)
            if process and process.halted:
                process.postponed.append(handle)
            else:
                handle._run()

    def _write_to_self(self):
        """There is no selector to wake."""
