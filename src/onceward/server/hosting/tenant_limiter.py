"""Each tenant's share of the requests that run at once, and its own bounded line for the rest."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from onceward.policy.config.root import Config
from onceward.policy.step import Refusal

OVERLOADED = 429
"""The JSON-RPC code for a refused request that is no tool call."""
_RUNNING_PER_TENANT = 256
# What a tenant may run however busy the others keep the process.
_ASSURED = 16
_RETRY_AFTER = 1
_STOPPING = Refusal("unavailable", "this Onceward process is stopping", _RETRY_AFTER)


@dataclass(slots=True)
class _Share:
    running: int = 0
    line: dict[asyncio.Future[Refusal | None], None] = field(default_factory=dict)


def _turn_away(turn: asyncio.Future[Refusal | None], refusal: Refusal) -> None:
    if not turn.done():
        turn.set_result(refusal)


class TenantLimiter:
    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._shares: dict[str, _Share] = {}
        self._running = 0
        self.closed = False

    async def enter(self, tenant: str) -> Refusal | None:
        """Wait for a turn. After None, call `leave`."""
        if self.closed:
            return _STOPPING
        share = self._shares.get(tenant) or self._shares.setdefault(tenant, _Share())
        if not share.line and self._has_room(share):
            self._start(share)
            return None
        config = self._config()
        busy = Refusal("rate_limited", "your tenant has too many requests running", _RETRY_AFTER)
        if len(share.line) >= config.capacity.waiting_per_tenant:
            return busy
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[Refusal | None] = loop.create_future()
        share.line[turn] = None
        timer = loop.call_later(config.reply_within, _turn_away, turn, busy)
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.result() is None:
                self.leave(tenant)
            raise
        finally:
            timer.cancel()
            share.line.pop(turn, None)

    def leave(self, tenant: str) -> None:
        # A tenant with a line has requests running, so the end of one of its own always comes to move it.
        share = self._shares[tenant]
        share.running -= 1
        self._running -= 1
        while share.line and self._has_room(share):
            del share.line[turn := next(iter(share.line))]
            if not turn.done():
                self._start(share)
                turn.set_result(None)
        if not share.running:
            del self._shares[tenant]

    def close(self) -> None:
        """Turn away what waits and what comes, and let what runs finish."""
        self.closed = True
        for share in self._shares.values():
            for turn in share.line:
                _turn_away(turn, _STOPPING)

    def _start(self, share: _Share) -> None:
        share.running += 1
        self._running += 1

    def _has_room(self, share: _Share) -> bool:
        config = self._config()
        capacity = config.capacity
        own = capacity.running_per_tenant or (_RUNNING_PER_TENANT if config.auth else capacity.running)
        return share.running < own and (self._running < capacity.running or share.running < _ASSURED)
