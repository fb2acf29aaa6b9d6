"""The transport to a server that runs as our child process."""

import asyncio
from collections.abc import Callable

from onceward.capabilities.transports.interface import WITHHELD, Receiver
from onceward.capabilities.transports.process import ServerProcess
from onceward.common.values import Json
from onceward.policy.config.servers import ServerConfig
from onceward.policy.replies import NeverSent
from onceward.protocol.jsonrpc import CANCELLED, RequestId, member
from onceward.protocol.pipes import Reader, Writer

# Seconds from the first sign that a server has ended until we report it. Its last replies and its exit status may still
# be on their way.
_FINAL_OUTPUT_GRACE = 0.5


class StdioTransport:
    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._process: ServerProcess | None = None
        self._output_ended = False
        self._unsent_requests: list[RequestId] = []
        """Requests that found the server gone. They are kept until we can say how it ended."""

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._process = ServerProcess(self._config)
        self._writer = Writer(self._process.stdin, self._begin_closing, self._on_unsent)
        self._reader = Reader(self._process.stdout, receiver.received, self._on_end_of_output)
        self._process.exited.add_done_callback(lambda _: self._begin_closing())

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        # A server that reads slowly would never catch up if it had to read every request that has been given up.
        if message.get("method") == CANCELLED and self._writer.withdraw(member(message, "params").get("requestId")):
            return
        self._writer.send(message, may_send)

    def _on_unsent(self, message: Json, withheld: bool) -> None:
        is_request = "method" in message and "id" in message
        if not is_request:
            return
        if withheld:
            self._receiver.failed(message["id"], NeverSent(WITHHELD))
        else:
            self._unsent_requests.append(message["id"])

    def _on_end_of_output(self) -> None:
        self._output_ended = True
        self._begin_closing()

    def _begin_closing(self) -> None:
        """Called at each sign that the server has ended: its input breaks, its output ends, or it exits."""
        self._writer.close()
        if self._output_ended and self._process and self._process.exited.done():
            self._report_closed()
        else:
            asyncio.get_running_loop().call_later(_FINAL_OUTPUT_GRACE, self._report_closed)

    def _report_closed(self) -> None:
        reason = "closed its connection"
        if self._process and self._process.exited.done():
            status = self._process.exited.result()
            reason = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
        while self._unsent_requests:
            self._receiver.failed(self._unsent_requests.pop(), NeverSent(reason))
        self._receiver.closed(reason)

    async def close(self) -> None:
        if self._process:
            self._writer.close()
            await self._process.stop()
            self._reader.close()
            self._report_closed()
