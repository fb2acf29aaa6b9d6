"""Writes to the ledger that no call waits for, and that are given up if the ledger cannot take them."""

import asyncio
import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from onceward.store.store import Store
from onceward.store.tx import Function, StoreError

log = logging.getLogger(__name__)

# The most memory that may wait for a ledger which is locked or unreachable, and what a write needs beside its data.
MAX_WAITING_BYTES = 64 << 20
_BYTES_PER_WRITE = 8 << 10
# While writes are being given up, the log says so once in this many seconds.
_WARN_EVERY = 60


class BestEffortWriter:
    """Its writes are committed in the order in which they are given."""

    def __init__(self, store: Store, what: str) -> None:
        """`what` names the things that it records, for the log."""
        self._store = store
        self._what = what
        self._waiting_bytes = 0
        self._warned_at = -math.inf

    def write(self, function: Function, size: int = 0, then: Callable[[Any], None] | None = None) -> bool:
        """Queue a write that holds `size` bytes, or return False if too much waits. `then` gets its result."""
        if self._waiting_bytes >= MAX_WAITING_BYTES:
            self._warn("the ledger is slow to answer")
            return False
        self.write_past_limit(function, size, then)
        return True

    def write_past_limit(self, function: Function, size: int = 0, then: Callable[[Any], None] | None = None) -> None:
        """For a write that completes one which `write` has accepted."""
        size += _BYTES_PER_WRITE
        self._waiting_bytes += size
        self._store.write_unsynced(function).add_done_callback(partial(self._on_done, size, then))

    def _on_done(self, size: int, then: Callable[[Any], None] | None, write: "asyncio.Future[Any]") -> None:
        self._waiting_bytes -= size
        error = write.exception()
        if isinstance(error, StoreError):
            self._warn(str(error))
        elif error is not None:
            log.error("recording %s failed", self._what, exc_info=error)
        elif then:
            then(write.result())

    def _warn(self, cause: str) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._warned_at >= _WARN_EVERY:
            self._warned_at = now
            log.warning("%s; %s go unrecorded", cause, self._what)
