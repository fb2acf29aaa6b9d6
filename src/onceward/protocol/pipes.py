"""Messages as lines on file descriptors, for our own standard streams and for a child's.

The event loop watches pipes and sockets. Files, terminals and every descriptor on Windows are served by threads.
"""

import asyncio
import contextlib
import os
import select
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from msgspec import Struct

from onceward.common.values import Json, dump
from onceward.protocol.jsonrpc import Collector

# The bytes that a pipe holds by default on Linux, and so the size of our reads and writes. With a larger read buffer,
# the allocator would map and unmap memory for each read.
_PIPE_SIZE = 65536
# The size that a pipe is given once it has filled. All of a user's pipes share one allowance of memory, so a pipe that
# never fills is left as it is.
_ENLARGED_PIPE_SIZE = 4 * _PIPE_SIZE
# A pipe takes a write of up to this many bytes whole or not at all. Windows has no such constant, and POSIX's least
# value serves there.
_ATOMIC_WRITE = getattr(select, "PIPE_BUF", 512)


def is_pipe(descriptor: int) -> bool:
    """Whether this is a pipe or a socket, with a program at its other end, and not a file or a terminal."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _pollable(descriptor: int) -> bool:
    """Whether the event loop can watch this descriptor."""
    return sys.platform != "win32" and is_pipe(descriptor)


def _enlarge_pipe(descriptor: int) -> None:
    """Speed up large messages. Each time that a pipe fills, the processes at both of its ends have to be woken."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # It is a socket, or the allowance is used up.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _ENLARGED_PIPE_SIZE)


class Reader:
    """Reads messages from a descriptor, which it owns.

    `on_message` gets what `jsonrpc.parse` makes of each line. `on_end` is called once, at the end of the input.
    """

    def __init__(
        self, descriptor: int, on_message: Callable[[Any], object], on_end: Callable[[], None], *, strict: bool = False
    ) -> None:
        self._descriptor = descriptor
        self._on_message = on_message
        self._on_end = on_end
        self._line = Collector(strict=strict)
        self._loop = asyncio.get_running_loop()
        self._open = True
        self._read_size = _PIPE_SIZE
        self._polled = _pollable(descriptor)
        """True if the event loop watches the descriptor, and False if a thread reads it."""
        if self._polled:
            self._loop.add_reader(descriptor, self._read)
        else:
            threading.Thread(target=self._read_in_thread, daemon=True).start()

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, self._read_size)
            pipe_was_full = len(data) == self._read_size
            if pipe_was_full and self._read_size < _ENLARGED_PIPE_SIZE:
                self._read_size = _ENLARGED_PIPE_SIZE
                _enlarge_pipe(self._descriptor)
            self._feed(data)
        except BlockingIOError:
            pass
        except OSError:
            self._feed(b"")

    def _read_in_thread(self) -> None:
        async def feed(data: bytes) -> None:
            self._feed(data)

        # The loop may close while this thread waits for input.
        with contextlib.suppress(RuntimeError, CancelledError), os.fdopen(self._descriptor, "rb", buffering=0) as file:
            while self._open:
                try:
                    data = file.read(_PIPE_SIZE)
                except OSError:
                    data = b""
                asyncio.run_coroutine_threadsafe(feed(data), self._loop).result()

    def _feed(self, data: bytes) -> None:
        """Take the bytes of one read. No bytes mean the end of the input."""
        if not self._open:
            return
        if not data:
            self._end_line(b"")  # The last line may lack its line break.
            self.close()
            self._on_end()
        elif b"\n" in data:  # Searching is far quicker than splitting, and most reads of a long line have no break.
            *line_endings, next_line_start = data.split(b"\n")
            for ending in line_endings:
                self._end_line(ending)
            if next_line_start:
                self._line.add(next_line_start)
        else:
            self._line.add(data)

    def _end_line(self, last_piece: bytes) -> None:
        is_blank = not self._line.size and not last_piece.strip()
        if not is_blank:
            self._line.add(last_piece)
            self._on_message(self._line.finish())

    def close(self) -> None:
        # A reading thread closes the descriptor itself, when its read returns.
        if self._open and self._polled:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
        self._open = False


class _Line(Struct):
    message: Json
    data: bytes
    may_send: Callable[[], bool] | None
    written: int = 0
    """How many bytes of `data` have been written."""


def _ending(method: str) -> bytes:
    """The last bytes of a request whose last member is its method."""
    return dump(method) + b"}\n"


class Writer:
    """Writes messages to a descriptor, which it owns, and knows exactly which of them were written.

    The messages of one turn of the event loop are written together. `on_unsent` gets each message that the other end
    cannot have read whole, and whether its own `may_send` held it back. `on_broken` is called if a write fails.

    A request's `may_send` is asked just before its last bytes are written. A long request has been begun by then, and a
    line cannot be taken back. So its method comes last, and one that may no longer be sent is ended as a `ping`. A
    broken line would stop it too, but some servers exit when they read one.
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
        self._waiting_for_room = False
        self._writing_in_thread = False
        self._polled = _pollable(descriptor)
        self.backlog_bytes = 0
        """The length of the lines that have not been written whole."""
        self.idle = asyncio.Event()
        """Set while nothing is waiting to be written."""
        self.idle.set()
        if sys.platform != "win32" and self._polled:
            os.set_blocking(descriptor, False)

    @property
    def backlog(self) -> int:
        """How many messages are waiting to be written."""
        return len(self._queue)

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        if may_send:
            message = dict(message)
            message["method"] = message.pop("method")
        self._add(_Line(message, dump(message) + b"\n", may_send))

    def send_encoded(self, encoded: bytes) -> None:
        """Send a message without keeping it in memory twice. If it is not written, `on_unsent` gets an empty one."""
        self._add(_Line({}, encoded + b"\n", None))

    def withdraw(self, request_id: object) -> bool:
        """Drop a request that has a `may_send`, if none of it has been written. Return whether it was dropped."""
        for position, line in enumerate(self._queue):
            if line.may_send and line.message["id"] == request_id and not line.written:
                del self._queue[position]
                self.backlog_bytes -= len(line.data)
                return True
        return False

    def _add(self, line: _Line) -> None:
        if not self._open:
            self._on_unsent(line.message, False)
            return
        self._queue.append(line)
        self.backlog_bytes += len(line.data)
        if self.idle.is_set():
            self.idle.clear()
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        while self._open:
            batch, data = self._take_next_write()
            if not self._polled:
                self._write_in_thread(batch, data)
                return
            count = self._write(data)
            self._after_write(batch, count)
            if not self._open or not self._queue:
                return
            if count != len(data):
                self._wait_for_room()
                return

    def _take_next_write(self) -> tuple[list[_Line], bytes | memoryview]:
        """Take from the queue the lines of one write, and return them with its bytes."""
        batch: list[_Line] = []
        size = 0
        holds_request = False
        while self._queue and size < _PIPE_SIZE:
            line = self._queue[0]
            unwritten = len(line.data) - line.written
            # The write that ends a request must be one that the pipe takes whole or not at all.
            if (holds_request or line.may_send) and size + unwritten > _ATOMIC_WRITE:
                if batch:
                    break
                ending_size = len(_ending(line.message["method"]))
                if unwritten > ending_size:
                    return [self._queue.popleft()], memoryview(line.data)[line.written : -ending_size]
            self._queue.popleft()
            if line.may_send is None or line.may_send():
                batch.append(line)
                size += unwritten
                holds_request = holds_request or line.may_send is not None
            else:
                self._withhold(line)
        pieces = [memoryview(line.data)[line.written :] if line.written else line.data for line in batch]
        return batch, pieces[0] if len(pieces) == 1 else b"".join(pieces)

    def _withhold(self, line: _Line) -> None:
        """Drop a request that may no longer be sent. If it has been begun, end it as a `ping`."""
        self.backlog_bytes -= len(line.data)
        self._on_unsent(line.message, True)
        if line.written:
            as_ping = line.data[line.written : -len(_ending(line.message["method"]))] + _ending("ping")
            self._queue.appendleft(_Line({}, as_ping, None))
            self.backlog_bytes += len(as_ping)

    def _write_in_thread(self, batch: list[_Line], data: bytes | memoryview) -> None:
        """The write may block for ever. In the event loop's pool of threads, it would keep the process from ending."""

        def write() -> None:
            count = self._write(data)
            with contextlib.suppress(RuntimeError):  # The event loop has closed.
                self._loop.call_soon_threadsafe(go_on, count)

        def go_on(count: int | None) -> None:
            self._after_write(batch, count)
            if self._queue:
                self._flush()

        self._writing_in_thread = True
        threading.Thread(target=write, daemon=True).start()

    def _write(self, data: bytes | memoryview) -> int | None:
        """Return the number of bytes that were written, or None if the descriptor is broken."""
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            return None

    def _after_write(self, batch: list[_Line], count: int | None) -> None:
        self._writing_in_thread = False
        if not self._open:
            os.close(self._descriptor)  # `close` left this for us, because a thread was still writing.
            return
        if count is not None:
            uncounted = count
        elif self._polled:
            uncounted = 0
        else:
            # A blocking write that fails does not say how far it got, so all of its lines may have arrived.
            uncounted = sum(len(line.data) for line in batch)
        unfinished = []
        for line in batch:
            taken = min(uncounted, len(line.data) - line.written)
            line.written += taken
            uncounted -= taken
            if line.written < len(line.data):
                unfinished.append(line)
            else:
                self.backlog_bytes -= len(line.data)
        self._queue.extendleft(reversed(unfinished))
        if count is None:
            self.close()
            self._on_broken()
        elif not self._queue:
            self._become_idle()

    def _wait_for_room(self) -> None:
        if not self._waiting_for_room:
            self._waiting_for_room = True
            _enlarge_pipe(self._descriptor)
            self._loop.add_writer(self._descriptor, self._flush)

    def _become_idle(self) -> None:
        if self._waiting_for_room:
            self._loop.remove_writer(self._descriptor)
        self._waiting_for_room = False
        self.idle.set()

    def close(self) -> None:
        if not self._open:
            return
        self._open = False
        self._become_idle()
        if sys.platform != "win32" and self._polled:
            # Restore the flag, because it is shared with every other process that holds this end of the pipe.
            os.set_blocking(self._descriptor, True)
        if not self._writing_in_thread:
            os.close(self._descriptor)
        while self._queue:
            line = self._queue.popleft()
            # A line that lacks only its line break counts as sent, since a reader accepts it at the end of its input.
            if line.written < len(line.data) - 1:
                self._on_unsent(line.message, False)
