"""Calling a lookup's read tool, page by page. Lookups that a contract gives and those that were found both use this."""

import asyncio
from collections.abc import Awaitable, Callable

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, visible
from onceward.policy.expressions import ExpressionError
from onceward.policy.lookups import Reading
from onceward.policy.refusals import Refusal
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.runtime.reads import ReadHandler
from onceward.runtime.services import Services

AddPage = Callable[[Answered, int, float], Json]
"""Takes a page, its number and when it was asked for. Returns the arguments to change for the next, if there is one."""
Objection = Callable[[Tool, Json, Step], Awaitable[str | None]]
"""Says why a read with these arguments must not be made for a step, or returns None if it may."""


async def _unless_a_read(tool: Tool, arguments: Json, _step: Step) -> str | None:
    if tool.contract_for(arguments).mode == "read":
        return None
    return f"{tool.name} is not known to be a read; give it `mode: read` if it is one"


class LookupReader:
    def __init__(self, services: Services, reads: ReadHandler) -> None:
        self._services = services
        self._reads = reads

    async def wait_for_server(self, step: Step, timeout: float) -> None:
        if server := self._services.catalog.served.get(step.route):
            await server.ready(min(timeout, self._services.config.reply_within))

    async def read(
        self,
        reading: Reading,
        step: Step,
        add_page: AddPage,
        *,
        max_pages: int,
        timeout: float,
        objection: Objection = _unless_a_read,
    ) -> None:
        """Read the pages of `reading.tool`, beginning with `reading.query`. A failure is left in `reading.error`."""
        try:
            async with asyncio.timeout(timeout):
                await self.wait_for_server(step, timeout)
                if problem := await self._read_pages(reading, step, add_page, max_pages, objection):
                    reading.error = problem
        except TimeoutError:
            reading.error = f"{reading.tool} did not answer within {timeout:g} s"
        except ExpressionError as error:
            reading.error = visible(str(error), 400)

    async def _read_pages(
        self, reading: Reading, step: Step, add_page: AddPage, max_pages: int, objection: Objection
    ) -> str | None:
        """Return why the lookup failed, or None if it did not."""
        tool = self._services.catalog.for_step(step, reading.tool)
        if tool is None:
            return f"there is no tool {reading.tool}"
        caller = step.caller
        arguments = reading.query
        for page in range(1, max_pages + 1):
            if problem := await objection(tool, arguments, step):
                return problem
            contract = tool.contract_for(arguments)
            asked_at = self._services.store.clock()
            reply = await self._reads.send(tool, contract, {"arguments": arguments}, caller, step.run, peer=None)
            if isinstance(reply, Refusal):
                return visible(reply.reason, 400)
            next_page = add_page(reply, page, asked_at)
            if not next_page:
                return None
            arguments = arguments | next_page
        reading.complete = False
        return None
