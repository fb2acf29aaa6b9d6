"""The thread of one session, and the transactions that wait in line for it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psycopg

from onceward.store.postgres.connection import cause, is_trouble
from onceward.store.postgres.session import Session

T = TypeVar("T")

# A failure that took this long to come would take as long again for each one in line.
SLOW_FAILURE = 1.0
# So it stands for this long, which is enough to empty the line.
STANDS = 0.2


class SessionThread:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._thread = ThreadPoolExecutor(1, "onceward")
        self._failure, self._until = "", 0.0

    def run(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, self._try, function)

    async def close(self) -> None:
        closing = asyncio.wrap_future(self._thread.submit(self._session.close))
        # A read whose caller has left may still be running.
        while not (await asyncio.wait([closing], timeout=1))[0]:
            self._session.cut()
        self._thread.shutdown()

    def _try(self, function: Callable[[], T]) -> T:
        if (began := time.monotonic()) < self._until:
            raise psycopg.OperationalError(self._failure)
        try:
            return function()
        except psycopg.OperationalError as error:
            if (now := time.monotonic()) - began >= SLOW_FAILURE and is_trouble(error):
                self._failure, self._until = cause(error), now + STANDS
            raise
