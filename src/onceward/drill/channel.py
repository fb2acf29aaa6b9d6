"""Calls in both directions between a drill and a proxy process that it started."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Awaitable, Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any


class Gone(Exception):
    """The other process has ended."""


class Channel:
    def __init__(self, connection: Connection, handlers: Mapping[str, Callable[..., Awaitable[Any]]]) -> None:
        self._connection, self._handlers = connection, handlers
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self.serving: set[asyncio.Task[None]] = set()
        """The other side's calls. They go on after it has ended, as a request does that is already on its way."""
        self.ended = asyncio.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    async def call(self, name: str, *arguments: object) -> Any:
        if self.ended.is_set():
            raise Gone
        number = next(self._numbers)
        self._waiting[number] = answer = self._loop.create_future()
        self._send(number, name, arguments)
        try:
            return await answer
        finally:
            del self._waiting[number]

    def _send(self, number: int, name: str | None, value: object) -> None:
        # The listener reports the end.
        with contextlib.suppress(OSError):
            self._connection.send((number, name, value))

    def _listen(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            try:
                while True:
                    self._loop.call_soon_threadsafe(self._received, *self._connection.recv())
            except (EOFError, OSError):
                self._loop.call_soon_threadsafe(self._end)

    def _received(self, number: int, name: str | None, value: Any) -> None:
        if name:
            self.serving.add(task := asyncio.create_task(self._serve(number, name, value)))
            task.add_done_callback(self.serving.discard)
        elif (answer := self._waiting.get(number)) and not answer.done():
            answer.set_result(value)

    async def _serve(self, number: int, name: str, arguments: tuple[Any, ...]) -> None:
        self._send(number, None, await self._handlers[name](*arguments))

    def _end(self) -> None:
        self._connection.close()
        self.ended.set()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(Gone())
