"""Messages as lines on file descriptors, for our own standard streams and for a child's.

The event loop watches pipes and sockets. Files, terminals and every descriptor on Windows are served by threads.
"""

import asyncio
import contextlib
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from onceward.common.values import Json, dump
from onceward.protocol.jsonrpc import Collector

# What a pipe holds by default on Linux. A larger buffer would be mapped and unmapped for each read.
_CHUNK = 65536
# For a pipe that has filled. Each user's pipes share an allowance, so the others stay as they are.
_WIDE = 4 * _CHUNK


def _pollable(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def _widen(descriptor: int) -> None:
    """Each time that a pipe fills, both of its ends have to be woken."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # It is a socket, or the allowance is used up.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _WIDE)


class Reader:
    """Hands `on_message` what `messages.parse` makes of each line, and calls `on_end` once. It owns the descriptor."""

    def __init__(
        self, descriptor: int, on_message: Callable[[Any], object], on_end: Callable[[], None], *, strict: bool = False
    ) -> None:
        self._descriptor = descriptor
        self._on_message = on_message
        self._on_end = on_end
        self._line = Collector(strict=strict)
        self._loop = asyncio.get_running_loop()
        self._open = True
        self._size = _CHUNK
        self.polled = _pollable(descriptor)
        if self.polled:
            self._loop.add_reader(descriptor, self._read)
        else:
            threading.Thread(target=self._read_blocking, daemon=True).start()

    def _read(self) -> None:
        try:
            if len(data := os.read(self._descriptor, self._size)) == self._size < _WIDE:
                self._size = _WIDE
                _widen(self._descriptor)
            self._take(data)
        except BlockingIOError:
            pass
        except OSError:
            self._take(b"")

    def _read_blocking(self) -> None:
        async def take(data: bytes) -> None:
            self._take(data)

        # The loop may close while this thread waits for input.
        with contextlib.suppress(RuntimeError, CancelledError), os.fdopen(self._descriptor, "rb", buffering=0) as file:
            while self._open:
                try:
                    data = file.read(_CHUNK)
                except OSError:
                    data = b""
                asyncio.run_coroutine_threadsafe(take(data), self._loop).result()

    def _take(self, data: bytes) -> None:
        if not self._open:
            return
        # Searching is far quicker than splitting, and most pieces of a long line have no line break.
        *ends, start = (data or b"\n").split(b"\n") if b"\n" in data or not data else [data]
        for end in ends:
            if self._line.size or end.strip():
                self._line.add(end)
                self._on_message(self._line.finish())
        if start:
            self._line.add(start)
        if not data:
            self.close()
            self._on_end()

    def close(self) -> None:
        if self._open and self.polled:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
        self._open = False


@dataclass(slots=True)
class _Line:
    message: Json
    data: bytes
    may_send: Callable[[], bool] | None
    written: int = 0


class Writer:
    """Writes the lines of one turn of the loop together, and knows exactly which of them left. It owns the descriptor.

    `on_unsent` gets each message that cannot have been read whole, and whether its own `may_send` held it back.
    """

    def __init__(
        self,
        descriptor: int,
        on_broken: Callable[[], None],
        on_unsent: Callable[[Json, bool], None] = lambda message, withheld: None,
    ) -> None:
        self._descriptor = descriptor
        self._on_broken = on_broken
        self._on_unsent = on_unsent
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Line] = deque()
        self._open = True
        self._watching = False
        self._in_thread = False
        self._polled = _pollable(descriptor)
        self.idle = asyncio.Event()
        self.idle.set()
        if self._polled:
            os.set_blocking(descriptor, False)

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        if not self._open:
            self._on_unsent(message, False)
            return
        self._queue.append(_Line(message, dump(message) + b"\n", may_send))
        if self.idle.is_set():
            self.idle.clear()
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        if not self._open:
            return
        batch: list[_Line] = []
        size = 0
        while self._queue and size < _CHUNK:
            line = self._queue.popleft()
            if line.written or line.may_send is None or line.may_send():
                batch.append(line)
                size += len(line.data) - line.written
            else:
                self._on_unsent(line.message, True)
        pieces = [memoryview(line.data)[line.written :] for line in batch]
        data = pieces[0] if len(pieces) == 1 else b"".join(pieces)
        if self._polled:
            self._wrote(batch, self._write(data))
        else:
            self._in_thread = True
            writing = self._loop.run_in_executor(None, self._write, data)
            writing.add_done_callback(lambda _: self._wrote(batch, writing.result()))

    def _write(self, data: bytes | memoryview) -> int | None:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            return None

    def _wrote(self, batch: list[_Line], count: int | None) -> None:
        self._in_thread = False
        if not self._open:
            os.close(self._descriptor)
            return
        # A blocking write that fails does not say how far it got, so its lines may have arrived.
        left = count or (0 if self._polled or count == 0 else sum(len(line.data) for line in batch))
        unfinished = []
        for line in batch:
            taken = min(left, len(line.data) - line.written)
            line.written += taken
            left -= taken
            if line.written < len(line.data):
                unfinished.append(line)
        self._queue.extendleft(reversed(unfinished))
        if count is None:
            self.close()
            self._on_broken()
        elif not self._queue:
            self._rest()
        elif not self._polled:
            self._flush()
        elif not self._watching:
            self._watching = True
            _widen(self._descriptor)
            self._loop.add_writer(self._descriptor, self._flush)

    def _rest(self) -> None:
        if self._watching:
            self._loop.remove_writer(self._descriptor)
        self._watching = False
        self.idle.set()

    def close(self) -> None:
        if not self._open:
            return
        self._open = False
        self._rest()
        if self._polled:
            # The flag is shared with every other holder of this pipe.
            os.set_blocking(self._descriptor, True)
        if not self._in_thread:
            os.close(self._descriptor)
        while self._queue:
            line = self._queue.popleft()
            # A reader that meets the end of its input takes a last line without its line break.
            if line.written < len(line.data) - 1:
                self._on_unsent(line.message, False)
