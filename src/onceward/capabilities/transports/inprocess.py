"""The transport to an SDK server that runs in this process."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from mcp.client._memory import InMemoryTransport
from mcp.server import MCPServer, Server
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from onceward.capabilities.transports.interface import WITHHELD, Receiver
from onceward.common.values import Json
from onceward.policy.replies import NeverSent

log = logging.getLogger(__name__)

# Seconds to wait for the server to stop. A tool that ignores its cancellation must not hold up our exit.
_CLOSE_TIMEOUT = 5


def to_sdk(message: Json) -> SessionMessage:
    return SessionMessage(jsonrpc_message_adapter.validate_python(message))


def from_sdk(message: SessionMessage) -> Json:
    return message.message.model_dump(by_alias=True, exclude_unset=True)


class InProcessTransport:
    def __init__(self, server: Server[Any] | MCPServer) -> None:
        self._server = server
        self._queue: asyncio.Queue[tuple[Json, Callable[[], bool] | None]] = asyncio.Queue()

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._task = asyncio.create_task(self._run())

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        self._queue.put_nowait((message, may_send))

    async def _run(self) -> None:
        try:
            async with InMemoryTransport(self._server) as (incoming, outgoing):
                sending = asyncio.create_task(self._send_all(outgoing))
                try:
                    async for message in incoming:
                        if isinstance(message, SessionMessage):
                            self._receiver.received(from_sdk(message))
                finally:
                    sending.cancel()
        except Exception:
            log.exception("An in-process server failed")
        finally:
            while not self._queue.empty():
                unsent, _ = self._queue.get_nowait()
                self._report_unsent(unsent, "is not running")
            self._receiver.closed("stopped")

    async def _send_all(self, outgoing: Any) -> None:
        while True:
            message, may_send = await self._queue.get()
            if may_send is None or may_send():
                await outgoing.send(to_sdk(message))
            else:
                self._report_unsent(message, WITHHELD)

    def _report_unsent(self, message: Json, reason: str) -> None:
        if "method" in message and "id" in message:
            self._receiver.failed(message["id"], NeverSent(reason))

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT)
