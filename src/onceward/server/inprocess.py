"""Serves an SDK client that runs in this process, through in-memory streams."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator

import anyio
from mcp.client._transport import TransportStreams
from mcp.shared.message import SessionMessage

from onceward.capabilities.transports.inprocess import from_sdk, to_sdk
from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.server.mcp.session import MessageHandler, Session


@contextlib.asynccontextmanager
async def transport(handler: MessageHandler, caller: Caller) -> AsyncIterator[TransportStreams]:
    to_client, client_reads = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
    client_writes, from_client = anyio.create_memory_object_stream[SessionMessage]()

    def send(message: Json) -> None:
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            to_client.send_nowait(to_sdk(message))

    async def read() -> None:
        async for message in from_client:
            session.receive(from_sdk(message))

    session = Session(handler, caller, send)
    with to_client, client_reads, client_writes, from_client:
        reading = asyncio.create_task(read())
        try:
            yield client_reads, client_writes
        finally:
            reading.cancel()
            session.close()
