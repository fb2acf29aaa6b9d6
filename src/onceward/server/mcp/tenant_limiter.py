"""Limits how many requests each tenant runs at once, so that one tenant's flood does not starve the others.

A request that is over the limit waits in its tenant's own queue, which is bounded in length and in time.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from onceward.policy.config.root import Config
from onceward.policy.refusals import Refusal

# The default for `capacity.running_per_tenant`. Without `auth` there is one tenant, which may use the whole process.
_DEFAULT_PER_TENANT = 256
# A tenant may always run this many requests, even when the others have filled the process.
_GUARANTEED_PER_TENANT = 16
_RETRY_AFTER_SECONDS = 1
_STOPPING = Refusal("unavailable", "this Onceward process is stopping", _RETRY_AFTER_SECONDS)
_BUSY = Refusal("rate_limited", "your tenant has too many requests running", _RETRY_AFTER_SECONDS)

_QueuedRequest = asyncio.Future[Refusal | None]
"""Completes with None when the request is given a slot, or else with the reason why it is not."""


@dataclass(slots=True)
class _TenantLoad:
    running: int = 0
    queue: dict[_QueuedRequest, None] = field(default_factory=dict)
    """Oldest first. It is a dict so that a request can leave from the middle in constant time."""


def _refuse(queued: _QueuedRequest, refusal: Refusal) -> None:
    if not queued.done():
        queued.set_result(refusal)


class TenantLimiter:
    def __init__(self, current_config: Callable[[], Config]) -> None:
        self._current_config = current_config
        self._loads: dict[str, _TenantLoad] = {}
        self._total_running = 0
        self.closed = False

    async def acquire(self, tenant: str) -> Refusal | None:
        """Wait for a slot. None means that the request has one, and must `release` it when it ends."""
        if self.closed:
            return _STOPPING
        if tenant not in self._loads:
            self._loads[tenant] = _TenantLoad()
        load = self._loads[tenant]
        if not load.queue and self._has_free_slot(load):
            self._take_slot(load)
            return None
        config = self._current_config()
        if len(load.queue) >= config.capacity.waiting_per_tenant:
            return _BUSY
        loop = asyncio.get_running_loop()
        queued: _QueuedRequest = loop.create_future()
        load.queue[queued] = None
        timer = loop.call_later(config.reply_within, _refuse, queued, _BUSY)
        try:
            return await queued
        except asyncio.CancelledError:
            was_given_a_slot = not queued.cancelled() and queued.result() is None
            if was_given_a_slot:
                self.release(tenant)
            raise
        finally:
            timer.cancel()
            load.queue.pop(queued, None)

    def release(self, tenant: str) -> None:
        load = self._loads[tenant]
        load.running -= 1
        self._total_running -= 1
        # Only this tenant's queue moves. Any other tenant with a queue has requests running, whose ends will move it.
        while load.queue and self._has_free_slot(load):
            oldest = next(iter(load.queue))
            del load.queue[oldest]
            if not oldest.done():
                self._take_slot(load)
                oldest.set_result(None)
        if not load.running:
            del self._loads[tenant]

    def close(self) -> None:
        """Refuse the queued requests and all later ones. Those that are running may finish."""
        self.closed = True
        for load in self._loads.values():
            for queued in load.queue:
                _refuse(queued, _STOPPING)

    def _take_slot(self, load: _TenantLoad) -> None:
        load.running += 1
        self._total_running += 1

    def _has_free_slot(self, load: _TenantLoad) -> bool:
        config = self._current_config()
        capacity = config.capacity
        default_limit = _DEFAULT_PER_TENANT if config.auth else capacity.running
        if load.running >= (capacity.running_per_tenant or default_limit):
            return False
        return self._total_running < capacity.running or load.running < _GUARANTEED_PER_TENANT
