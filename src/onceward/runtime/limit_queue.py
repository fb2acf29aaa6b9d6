"""Waiting for a budget. Callers queue for each limit, so that only the first in line asks the ledger."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar
from weakref import WeakValueDictionary

from onceward.lifecycle.pauses import PAUSE_LIMIT
from onceward.policy.step import Refusal
from onceward.runtime.background.tasks import Signal
from onceward.store.store import Store
from onceward.store.tx import Tx

T = TypeVar("T")

# A slot that another process frees is noticed within this time.
POLL = 0.05
SLOT_RETRY_AFTER = 1.0


class LimitQueue:
    def __init__(self, store: Store) -> None:
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._first: list[Signal] = []
        store.listeners.append(self._committed)

    async def wait(self, refusal: Refusal, again: Callable[[], Awaitable[T | Refusal]], patience: float) -> T | Refusal:
        """Try `again` until it is allowed, or until waiting `patience` seconds in all cannot help."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + patience
        outcome: T | Refusal = refusal

        def helps(it: Refusal) -> bool:
            return it.limit not in (None, PAUSE_LIMIT) and loop.time() + (it.retry_after or 0) < deadline

        while isinstance(outcome, Refusal) and outcome.limit and helps(outcome):
            name = outcome.limit
            line = self._lines.setdefault(name, asyncio.Lock())
            try:
                async with asyncio.timeout_at(deadline):
                    await line.acquire()
            except TimeoutError:
                outcome = await again()
                break
            try:
                outcome = await again()
                while isinstance(outcome, Refusal) and outcome.limit == name and helps(outcome):
                    await (asyncio.sleep(outcome.retry_after) if outcome.retry_after else self._slot_freed())
                    outcome = await again()
            finally:
                line.release()
        if isinstance(outcome, Refusal) and outcome.code == "rate_limited" and not outcome.retry_after:
            return replace(outcome, retry_after=SLOT_RETRY_AFTER)
        return outcome

    async def _slot_freed(self) -> None:
        self._first.append(signal := Signal())
        try:
            await signal.sleep(POLL)
        finally:
            self._first.remove(signal)

    def _committed(self, tx: Tx) -> None:
        if tx.freed:
            for signal in self._first:
                signal.wake()
