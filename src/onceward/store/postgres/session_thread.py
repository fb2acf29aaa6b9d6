"""The thread on which one session runs its transactions, one after another."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psycopg

from onceward.store.postgres.connection import cause, is_outage
from onceward.store.postgres.session import Session

T = TypeVar("T")

# An outage that took this many seconds to show would take as long again for each transaction in the queue.
SLOW_FAILURE = 1.0
# So for this many seconds after one, transactions fail at once with the same cause. That is enough to empty the queue.
FAIL_FAST_FOR = 0.2


class SessionThread:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._executor = ThreadPoolExecutor(1, "onceward")
        self._last_failure = ""
        self._fail_fast_until = 0.0

    def run(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._executor, self._run_or_fail_fast, function)

    async def close(self) -> None:
        closing = asyncio.wrap_future(self._executor.submit(self._session.close))
        await asyncio.wait([closing], timeout=1)
        while not closing.done():
            # A read whose caller has left may still be waiting for the server.
            self._session.interrupt()
            await asyncio.wait([closing], timeout=1)
        self._executor.shutdown()

    def _run_or_fail_fast(self, function: Callable[[], T]) -> T:
        began = time.monotonic()
        if began < self._fail_fast_until:
            raise psycopg.OperationalError(self._last_failure)
        try:
            return function()
        except psycopg.OperationalError as error:
            now = time.monotonic()
            if now - began >= SLOW_FAILURE and is_outage(error):
                self._last_failure = cause(error)
                self._fail_fast_until = now + FAIL_FAST_FOR
            raise
