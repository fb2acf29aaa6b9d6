"""The wire between the proxy under test and the real servers, where things go wrong on purpose."""

import asyncio
import time
from collections import deque
from typing import assert_never

from onceward.common.values import Json
from onceward.drill.samples import Sample
from onceward.drill.scenario import Fault, Phase, Scenario
from onceward.policy.replies import Answered, Rejected, Reply, Silent

RETRY_AFTER = 1.0
_DROPPED = Silent("the connection was lost")
_TOO_MANY = Rejected("429 Too Many Requests", 429, RETRY_AFTER)


class Wire:
    def __init__(self, sample: Sample, scenario: Scenario, delay: float) -> None:
        self._sample, self._delay = sample, delay
        self.faults: deque[Fault] = deque(scenario.faults)
        """Those still to come."""
        self.sends: list[float] = []
        """When the proxy sent the tool's write."""
        self.delivered = 0
        """How many of those reached the server."""
        self.reached: set[Phase] = set()
        self.hold_at: Phase | None = scenario.phases[0] if scenario.phases else None
        self.released = asyncio.Event()
        """Lets withheld replies through."""
        self.underway: set[asyncio.Task[Reply]] = set()
        """Requests that the real server has, or will have."""

    async def at(self, phase: Phase) -> None:
        """If the proxy is to be killed at this phase, keep it there."""
        self.reached.add(phase)
        if phase == self.hold_at:
            await asyncio.Future()

    async def request(self, server: str, params: Json) -> Reply:
        tool = self._sample.tool
        drilled = (server, params["name"]) == (tool.server.name, tool.name)
        if not drilled or tool.contract_for(params["arguments"]).mode == "read":
            if self.sends:
                await self.at("looking")
            return await asyncio.shield(self._pass_on(server, params))
        self.sends.append(time.monotonic())
        fault = self.faults.popleft() if self.faults else "none"
        await self.at("sent")
        return await self._inflict(fault, server, params)

    async def _inflict(self, fault: Fault, server: str, params: Json) -> Reply:
        match fault:
            case "none":
                return await self._write(server, params)
            case "reply_lost":
                await self._write(server, params)
                return _DROPPED
            case "reply_withheld":
                reply = await self._write(server, params)
                await self.released.wait()
                return reply
            case "error_after_write":
                await self._write(server, params)
                return _error("502 Bad Gateway")
            case "partial_batch":
                await self._write(server, params | {"arguments": self._sample.cut_short(params["arguments"])})
                return _error("502 Bad Gateway")
            case "request_lost":
                return _DROPPED
            case "request_withheld":
                await self.released.wait()
                return _TOO_MANY
            case "late_commit":
                self.delivered += 1
                self._pass_on(server, params, after=self._delay)
                return _error("504 Gateway Timeout")
            case "rate_limited":
                return _TOO_MANY
        assert_never(fault)

    async def _write(self, server: str, params: Json) -> Reply:
        self.delivered += 1
        reply = await asyncio.shield(self._pass_on(server, params))
        await self.at("written")
        return reply

    def _pass_on(self, server: str, params: Json, after: float = 0) -> asyncio.Task[Reply]:
        async def travel() -> Reply:
            await asyncio.sleep(after)
            return await self._sample.servers.request(server, params)

        self.underway.add(task := asyncio.create_task(travel()))
        task.add_done_callback(self.underway.discard)
        return task


def _error(text: str) -> Answered:
    return Answered({"content": [{"type": "text", "text": text}], "isError": True})
