"""The connection between the proxy under test and the real servers, where things go wrong on purpose."""

import asyncio
import time
from collections import deque
from typing import assert_never

from onceward.common.values import Json
from onceward.drill.samples import Sample
from onceward.drill.scenario import Fault, Phase, Scenario
from onceward.policy.replies import Answered, Rejected, Reply, Silent

# The seconds that an injected 429 asks the proxy to wait.
RETRY_AFTER = 1.0
# The same, where the proxy is to be killed during that wait. On a busy machine the kill can take more than a second.
_RETRY_AFTER_BEFORE_KILL = 4.0
_CONNECTION_LOST = Silent("the connection was lost")


class FaultInjector:
    """Takes every request that the proxy makes. Each send of the drilled write gets the scenario's next fault."""

    def __init__(self, sample: Sample, scenario: Scenario, late_commit_delay: float) -> None:
        self._sample = sample
        self._late_commit_delay = late_commit_delay
        self.faults: deque[Fault] = deque(scenario.faults)
        """The faults that are still to come."""
        self.send_times: list[float] = []
        """When the proxy sent the drilled write, each time that it did."""
        self.delivered = 0
        """How many of those sends reached the server."""
        self.reached: set[Phase] = set()
        """The phases that the write has reached since the proxy last started."""
        self.kill_at: Phase | None = scenario.phases[0] if scenario.phases else None
        self.released = asyncio.Event()
        """Setting this lets withheld requests and replies end."""
        self.in_flight: set[asyncio.Task[Reply]] = set()
        """The requests that a real server is working on, or is about to get."""

    async def reach(self, phase: Phase) -> None:
        """Note that the write has reached a phase. If the proxy is to be killed there, never return."""
        self.reached.add(phase)
        if phase == self.kill_at:
            await asyncio.Future()

    async def request(self, server: str, params: Json) -> Reply:
        tool = self._sample.tool
        is_drilled_tool = server == tool.server.name and params["name"] == tool.name
        if not is_drilled_tool or tool.contract_for(params["arguments"]).mode == "read":
            if self.send_times:
                # Any other request that follows a send is taken to be a lookup.
                await self.reach("looking")
            return await asyncio.shield(self._forward(server, params))
        self.send_times.append(time.monotonic())
        fault = self.faults.popleft() if self.faults else "none"
        await self.reach("sent")
        return await self._inject(fault, server, params)

    async def _inject(self, fault: Fault, server: str, params: Json) -> Reply:
        match fault:
            case "none":
                return await self._deliver_write(server, params)
            case "reply_lost":
                await self._deliver_write(server, params)
                return _CONNECTION_LOST
            case "reply_withheld":
                reply = await self._deliver_write(server, params)
                await self.released.wait()
                return reply
            case "error_after_write":
                await self._deliver_write(server, params)
                return _error("502 Bad Gateway")
            case "partial_batch":
                arguments = self._sample.partial_arguments(params["arguments"])
                await self._deliver_write(server, params | {"arguments": arguments})
                return _error("502 Bad Gateway")
            case "delivered_again":
                # A resend may overlap the first request or follow it, and a server has to deduplicate both.
                await asyncio.gather(self._deliver_write(server, params), self._deliver_write(server, params))
                return await self._deliver_write(server, params)
            case "request_lost":
                return _CONNECTION_LOST
            case "request_withheld":
                await self.released.wait()
                return self._rate_limited()
            case "late_commit":
                self.delivered += 1
                self._forward(server, params, after=self._late_commit_delay)
                return _error("504 Gateway Timeout")
            case "rate_limited":
                return self._rate_limited()
        assert_never(fault)

    def _rate_limited(self) -> Rejected:
        retry_after = _RETRY_AFTER_BEFORE_KILL if self.kill_at == "backoff" else RETRY_AFTER
        return Rejected("429 Too Many Requests", 429, retry_after)

    async def _deliver_write(self, server: str, params: Json) -> Reply:
        self.delivered += 1
        reply = await asyncio.shield(self._forward(server, params))
        await self.reach("written")
        return reply

    def _forward(self, server: str, params: Json, after: float = 0) -> asyncio.Task[Reply]:
        """Send a request to the real server. It is a task of its own, because a kill must not take it back."""

        async def send() -> Reply:
            await asyncio.sleep(after)
            return await self._sample.servers.request(server, params)

        task = asyncio.create_task(send())
        self.in_flight.add(task)
        task.add_done_callback(self.in_flight.discard)
        return task


def _error(text: str) -> Answered:
    return Answered({"content": [{"type": "text", "text": text}], "isError": True})
