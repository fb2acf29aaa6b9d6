"""What a load balancer or an orchestrator may ask without a credential. The answers name no server and no tenant."""

import asyncio
import time
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from onceward.common.values import InputError
from onceward.server.hosting.tenant_limiter import TenantLimiter

if TYPE_CHECKING:
    from onceward.server.proxy import Proxy

# Seconds.
_ANSWER_WITHIN = 2
_ASK_EVERY = 0.5


class Probes:
    def __init__(self, proxy: "Proxy", shares: TenantLimiter) -> None:
        self._proxy, self._shares = proxy, shares
        self._asking: asyncio.Task[bool] | None = None
        self._asked_at = 0.0

    async def alive(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(self, request: Request) -> Response:
        """A server that is down is down for every replica, so it takes none out of service."""
        problem = None
        if self._shares.closed:
            problem = "stopping"
        elif not self._proxy.settled:
            problem = "starting"
        elif not await self._ledger_answers():
            problem = "the ledger does not answer"
        return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)

    async def _ledger_answers(self) -> bool:
        if self._asking is None or (self._asking.done() and time.monotonic() - self._asked_at > _ASK_EVERY):
            self._asking, self._asked_at = asyncio.create_task(self._ask()), time.monotonic()
        done, _ = await asyncio.wait([self._asking], timeout=_ANSWER_WITHIN)
        return any(task.result() for task in done)

    async def _ask(self) -> bool:
        try:
            await self._proxy.store.read(lambda tx: tx.execute("SELECT 1").fetchall())
        except InputError:
            return False
        return True
