"""Learning of other processes' commits through LISTEN and NOTIFY.

A notification can be lost, so it is only a hint. Whoever waits for one also reads the ledger now and then.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

import psycopg

from onceward.policy.step import Step, waiter_name
from onceward.store.postgres.batching import Pipeline
from onceward.store.postgres.connection import Address, Connection
from onceward.store.tx import NOTIFY_CHANNEL, NOTIFY_WORK, Tx

# However busy the other processes are, this one acts on their notifications at most once in this many seconds.
SHORTEST_PAUSE = 0.02
# A wait for a notification ends after this many seconds, whether or not one has come.
LONGEST_WAIT = 0.5


def announce(pipeline: Pipeline, tx: Tx) -> None:
    """Have the transaction notify other processes when it commits, if it did anything that they may be waiting for.

    An ordinary write notifies nobody. Each notification wakes every replica, and makes it read the ledger.
    """
    if tx.left_work or any(_is_followed_elsewhere(step, tx.process) for step in tx.changed):
        payload = f"{tx.process} {NOTIFY_WORK if tx.left_work else ''}"
        pipeline.execute("SELECT pg_notify(?, ?)", (NOTIFY_CHANNEL, payload))


def _is_followed_elsewhere(step: Step, process: str) -> bool:
    """A process follows the steps that it owns, and those that its calls wait for."""
    if step.owner not in (None, process):
        return True
    return not all(waiter_id.startswith(waiter_name(process)) for waiter_id in step.waiters.split())


class Listener:
    """A thread with a connection of its own, which passes notifications on to the event loop."""

    def __init__(
        self, address: Address, silence_timeout: float, process: str, on_work: list[Callable[[], None]]
    ) -> None:
        self._address = address
        self._silence_timeout = silence_timeout
        self._process = process
        self._on_work = on_work
        self._loop = asyncio.get_running_loop()
        self._notified = asyncio.Event()
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="onceward-listener", daemon=True).start()

    async def wait(self) -> None:
        """Wait for a notification. One that has come since the last wait ends this one at once."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT):
                await self._notified.wait()
        self._notified.clear()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            with suppress(psycopg.Error), self._address.connect(self._silence_timeout) as connection:
                self._listen(connection)
            self._closed.wait(LONGEST_WAIT)

    def _listen(self, connection: Connection) -> None:
        connection.execute(f"LISTEN {NOTIFY_CHANNEL}")
        # Anything may have been committed while there was no connection.
        self._wake(workers_too=True)
        while not self._closed.wait(SHORTEST_PAUSE):
            payloads = [notice.payload for notice in connection.notifies(timeout=LONGEST_WAIT, stop_after=1)]
            from_others = [payload for payload in payloads if not payload.startswith(self._process)]
            if from_others:
                self._wake(workers_too=any(payload.endswith(NOTIFY_WORK) for payload in from_others))

    def _wake(self, *, workers_too: bool) -> None:
        callbacks = [self._notified.set, *self._on_work] if workers_too else [self._notified.set]
        with suppress(RuntimeError):  # The event loop has closed.
            for callback in callbacks:
                self._loop.call_soon_threadsafe(callback)
