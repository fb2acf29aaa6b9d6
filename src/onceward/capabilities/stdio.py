"""The link to a server that runs as our child."""

import asyncio
from collections.abc import Callable

from onceward.capabilities.link import WITHHELD, Inbox
from onceward.capabilities.messages import RequestId
from onceward.capabilities.pipes import Reader, Writer
from onceward.capabilities.process import Process
from onceward.policy.replies import NeverSent
from onceward.policy.servers import ServerConfig
from onceward.policy.values import Json

# Seconds from the first sign of a server's end to giving up: its last replies and its exit status are on their way.
_LAST_WORDS = 0.5


class StdioLink:
    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._process: Process | None = None
        self._drained = False
        self._stranded: list[RequestId] = []
        """Requests that found the server gone, kept until we can say how it ended."""

    async def open(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._process = Process(self._config)
        self._writer = Writer(self._process.stdin, self._ending, self._unsent)
        self._reader = Reader(self._process.stdout, inbox.received, self._output_ended)
        self._process.exited.add_done_callback(lambda _: self._ending())

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        self._writer.send(message, may_send)

    def _unsent(self, message: Json, withheld: bool) -> None:
        if "method" not in message or "id" not in message:
            return
        if withheld:
            self._inbox.failed(message["id"], NeverSent(WITHHELD))
        else:
            self._stranded.append(message["id"])

    def _output_ended(self) -> None:
        self._drained = True
        self._ending()

    def _ending(self) -> None:
        self._writer.close()
        if self._drained and self._process and self._process.exited.done():
            self._ended()
        else:
            asyncio.get_running_loop().call_later(_LAST_WORDS, self._ended)

    def _ended(self) -> None:
        reason = "closed its connection"
        if self._process and self._process.exited.done():
            status = self._process.exited.result()
            reason = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
        while self._stranded:
            self._inbox.failed(self._stranded.pop(), NeverSent(reason))
        self._inbox.closed(reason)

    async def close(self) -> None:
        if self._process:
            self._writer.close()
            await self._process.end()
            self._reader.close()
            self._ended()
