"""Running tasks that outlive the request that began them, and waking a task that sleeps."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from onceward.runtime import memory_lease
from onceward.store.store import Store
from onceward.store.tx import StoreError, Tx

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

# The seconds between tries of a write that the ledger refused. The pause doubles each time, up to the longest.
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 5.0


class Background:
    """Keeps each background task alive, logs its failure, and ends it at shutdown."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tasks: set[asyncio.Task[Any]] = set()
        self.awaited_at_shutdown: set[asyncio.Task[Any]] = set()
        """The tasks that a shutdown waits for. A task may leave this set while it waits for something slow."""

    def spawn(self, work: Coroutine[Any, Any, T], *, awaited_at_shutdown: bool = True) -> "asyncio.Task[T]":
        """Start a task. Pass `awaited_at_shutdown=False` for work that never ends, or that is safe to cut off."""
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)
        if awaited_at_shutdown:
            self.awaited_at_shutdown.add(task)
            memory_lease.share(task)
        task.add_done_callback(self._on_done)
        return task

    def write_until_committed(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Task[T]":
        """Make a write that must not be lost, trying again until the ledger commits it.

        A commit that failed may have happened all the same, so the function must be safe to run twice. The first try
        is queued before this returns, so it comes before whatever this process writes next.
        """
        write = partial(self._store.write, function, *args, **kwargs)
        return self.spawn(self._retry_until_committed(write(), write))

    async def _retry_until_committed(self, write: Awaitable[T], retry: Callable[[], Awaitable[T]]) -> T:
        pause = FIRST_PAUSE
        while True:
            try:
                return await write
            except StoreError as error:
                log.warning("%s; trying again", error)
                await asyncio.sleep(pause)
                write = retry()
                pause = min(2 * pause, LONGEST_PAUSE)

    async def finish(self, seconds: float) -> None:
        """Wait up to this long for the tasks in `awaited_at_shutdown`, and then cancel every task."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self.awaited_at_shutdown and (remaining := deadline - loop.time()) > 0:
            # Each wait is short, because tasks join and leave the set meanwhile.
            await asyncio.wait(self.awaited_at_shutdown, timeout=min(remaining, 0.1))
        # A task that is cancelled may start another as it ends.
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _on_done(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        self.awaited_at_shutdown.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, StoreError):
            log.warning("%s", error)
        elif error is not None:
            log.error("background work failed", exc_info=error)


class Signal:
    """Lets one task sleep until it is woken. A wake that comes while it is not asleep ends its next sleep at once."""

    __slots__ = ("_pending", "_sleeper")

    def __init__(self) -> None:
        self._pending = False
        self._sleeper: asyncio.Future[None] | None = None

    def wake(self, _: object = None) -> None:
        """The argument is ignored, so that this can be a task's done callback."""
        self._pending = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def sleep(self, seconds: float) -> None:
        """Return when woken, or after this many seconds."""
        if not self._pending:
            loop = asyncio.get_running_loop()
            self._sleeper = loop.create_future()
            timer = loop.call_later(seconds, self.wake)
            try:
                await self._sleeper
            finally:
                timer.cancel()
        self._pending = False
