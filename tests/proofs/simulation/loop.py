"""An event loop in virtual time, on which a group of tasks can be halted as a process can."""

import asyncio
import contextvars
import heapq
import itertools

HOST = contextvars.ContextVar("host")


class Host:
    """What runs in its context runs no further while it is halted: no handler, no `finally`."""

    def __init__(self):
        self.halted = False
        self.held = []
        self._context = contextvars.Context()
        self._context.run(HOST.set, self)

    def start(self, coroutine):
        return asyncio.get_running_loop().create_task(coroutine, context=self._context.copy())

    def thaw(self):
        self.halted = False
        asyncio.get_running_loop()._ready.extend(self.held)
        self.held.clear()


class _Task(asyncio.Task):
    """Sets of tasks are walked in the same order in every run."""

    def __init__(self, coroutine, *, loop, **options):
        self._number = next(loop.numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._now = 0.0
        self.numbers = itertools.count()
        self.set_task_factory(lambda loop, coroutine, **options: _Task(coroutine, loop=loop, **options))

    def time(self):
        return self._now

    def later(self, seconds, function, *arguments):
        """Outside any host, so that it happens whatever becomes of the one that asks."""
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
            if (handle := ready.popleft()).cancelled():
                continue
            if (host := handle._context.get(HOST)) and host.halted:
                host.held.append(handle)
            else:
                handle._run()

    def _write_to_self(self):
        pass
