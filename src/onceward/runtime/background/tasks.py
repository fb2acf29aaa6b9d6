"""Work that outlives the request that began it."""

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

LONGEST_PAUSE = 5.0


class Background:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tasks: set[asyncio.Task[Any]] = set()
        self.awaited_at_shutdown: set[asyncio.Task[Any]] = set()
        """The tasks that a shutdown waits for."""

    def spawn(self, work: Coroutine[Any, Any, T], *, awaited_at_shutdown: bool = True) -> "asyncio.Task[T]":
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)
        if awaited_at_shutdown:
            self.awaited_at_shutdown.add(task)
            memory_lease.share(task)
        task.add_done_callback(self._done)
        return task

    def write_until_committed(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Task[T]":
        """Write what must not be lost, trying until the ledger takes it. The function must bear being run twice.

        The first try is handed in at once, so that it comes before whatever this process writes next.
        """
        write = partial(self._store.write, function, *args, **kwargs)
        return self.spawn(self._retry_until_committed(write(), write))

    async def _retry_until_committed(self, trying: Awaitable[T], again: Callable[[], Awaitable[T]]) -> T:
        pause = 0.05
        while True:
            try:
                return await trying
            except StoreError as error:
                log.warning("%s; trying again", error)
                await asyncio.sleep(pause)
                trying, pause = again(), min(2 * pause, LONGEST_PAUSE)

    async def finish(self, seconds: float) -> None:
        """Give what is owed this long, and then cancel everything."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self.awaited_at_shutdown and (left := deadline - loop.time()) > 0:
            await asyncio.wait(self.awaited_at_shutdown, timeout=min(left, 0.1))
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _done(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        self.awaited_at_shutdown.discard(task)
        if task.cancelled() or (error := task.exception()) is None:
            return
        if isinstance(error, StoreError):
            log.warning("%s", error)
        else:
            log.error("background work failed", exc_info=error)


class Signal:
    """Wakes one sleeper. A wake that comes while it is busy ends its next sleep at once."""

    __slots__ = ("_pending", "_sleeper")

    def __init__(self) -> None:
        self._pending = False
        self._sleeper: asyncio.Future[None] | None = None

    def wake(self, _: object = None) -> None:
        self._pending = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def sleep(self, seconds: float) -> None:
        if not self._pending:
            loop = asyncio.get_running_loop()
            self._sleeper = loop.create_future()
            timer = loop.call_later(seconds, self.wake)
            try:
                await self._sleeper
            finally:
                timer.cancel()
        self._pending = False
