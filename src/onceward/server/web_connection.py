"""One client's connection to the web server: uvicorn's own, with two additions that make a request cheaper."""

import asyncio
from typing import Any, cast

from starlette.types import Scope
from uvicorn import Config
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

Disconnect = asyncio.Future[None]
"""Completes when a response's client disconnects."""

_IN_STATE = "onceward.connection"
# Writes are gathered until they have this many bytes.
_GATHERED_BYTES = 16_384


def watch_for_disconnect(scope: Scope) -> Disconnect:
    """ASGI reports a disconnect only to a task that waits for one, and a task for each request is costly."""
    watch: _DisconnectWatch = scope["state"][_IN_STATE]
    return watch.for_next_response()


class _DisconnectWatch:
    """A connection sends one response at a time, so only its latest response has to be told of a disconnect."""

    flow: FlowControl

    def __init__(self) -> None:
        self._disconnect: Disconnect | None = None
        self._is_lost = False

    def for_next_response(self) -> Disconnect:
        self._disconnect = asyncio.get_running_loop().create_future()
        if self._is_lost:
            self._disconnect.set_result(None)
        else:
            # uvicorn stops reading after a large part of a body, even the last, and only a read finds a disconnect.
            self.flow.resume_reading()
        return self._disconnect

    def note_lost(self) -> None:
        self._is_lost = True
        if self._disconnect and not self._disconnect.done():
            self._disconnect.set_result(None)


class WebConnection(HttpToolsProtocol):
    def __init__(self, config: Config, server_state: ServerState, app_state: dict[str, Any], **options: Any) -> None:
        self._watch = _DisconnectWatch()
        super().__init__(config, server_state, app_state | {_IN_STATE: self._watch}, **options)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast("asyncio.Transport", _GatheringTransport(transport, self.loop)))
        self._watch.flow = self.flow

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._watch.note_lost()


class _GatheringTransport:
    """Sends the small writes of one turn of the event loop together.

    uvicorn writes a response's headers and its body separately, which takes two packets and wakes the client twice.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._gathered = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        is_first = not self._gathered
        self._gathered += data
        if len(self._gathered) >= _GATHERED_BYTES:
            self._flush()
        elif is_first:
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        data, self._gathered = self._gathered, b""
        if data and not self.is_closing():
            self._transport.write(data)
