"""Hearing of other processes' commits. It is only a hint: whoever waits for news also looks now and then."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

import psycopg

from onceward.store.postgres.batching import Pipeline
from onceward.store.postgres.connection import Address
from onceward.store.tx import CHANNEL, WORK, Tx

# However busy the others are, a process acts on their news no more often than this.
SHORTEST_PAUSE = 0.02
LONGEST_WAIT = 0.5


def announced(pipeline: Pipeline, tx: Tx) -> Tx:
    if tx.changed or tx.posted:
        pipeline.execute("SELECT pg_notify(?, ?)", (CHANNEL, f"{tx.process} {WORK if tx.left_work else ''}"))
    return tx


class Listener:
    def __init__(self, address: Address, patience: float, process: str, on_work: list[Callable[[], None]]) -> None:
        self._address, self._patience, self._process, self._on_work = address, patience, process, on_work
        self._loop = asyncio.get_running_loop()
        self._heard = asyncio.Event()
        self._closed = threading.Event()
        threading.Thread(target=self._listen, name="onceward-news", daemon=True).start()

    async def wait(self) -> None:
        """News that came since the last wait ends this one at once."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT):
                await self._heard.wait()
        self._heard.clear()

    def close(self) -> None:
        self._closed.set()

    def _listen(self) -> None:
        while not self._closed.is_set():
            with suppress(psycopg.Error), self._address.connect(self._patience) as connection:
                connection.execute(f"LISTEN {CHANNEL}")
                self._tell(work=True)
                while not self._closed.wait(SHORTEST_PAUSE):
                    heard = [notice.payload for notice in connection.notifies(timeout=LONGEST_WAIT, stop_after=1)]
                    if foreign := [payload for payload in heard if not payload.startswith(self._process)]:
                        self._tell(work=any(payload.endswith(WORK) for payload in foreign))
            self._closed.wait(LONGEST_WAIT)

    def _tell(self, *, work: bool) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            for wake in (self._heard.set, *(self._on_work if work else ())):
                self._loop.call_soon_threadsafe(wake)
