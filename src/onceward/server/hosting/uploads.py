"""A bound on the bytes of the large requests that one process holds, which shuts no tenant out."""

import gc
from collections import Counter
from collections.abc import Callable
from functools import partial

from onceward.policy.config.root import Config
from onceward.protocol.jsonrpc import MAX_BYTES
from onceward.runtime.memory_lease import MemoryLease

SMALL = 2**16
"""No more than the web server buffers for each connection, so the limits on the number of requests cover these."""
# What a tenant may hold however much the others do.
_ASSURED = MAX_BYTES
# A cancelled request lives on in its traceback's cycle, and Python schedules collections by objects, not by bytes.
_COLLECT_AFTER = 2 * MAX_BYTES


class Uploads:
    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._held: Counter[str] = Counter()
        self._released = 0

    def take(self, tenant: str, size: int, hold: MemoryLease | None) -> MemoryLease | None:
        """Let the current request hold `size` bytes in all, if there is room. `hold` is what it has so far."""
        more, most = size - (hold.size if hold else 0), self._config().capacity.request_mib * 2**20
        if self._held[tenant] + more > _ASSURED and self._held.total() + more > most:
            return None
        hold = hold or MemoryLease(partial(self._release, tenant))
        self._held[tenant] += more
        hold.size = size
        return hold

    def _release(self, tenant: str, size: int) -> None:
        self._held -= Counter({tenant: size})
        self._released += size
        if self._released >= _COLLECT_AFTER:
            self._released = 0
            gc.collect()
