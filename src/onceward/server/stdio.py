"""Serving one client on our standard streams."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from onceward.common.values import InputError, Json
from onceward.common.waits import happens
from onceward.policy.callers import Caller
from onceward.protocol.pipes import Reader, Writer
from onceward.server.mcp.session import Session

if TYPE_CHECKING:
    from onceward.server.mcp.dispatcher import Dispatcher

# Seconds, for a script's requests to be answered and for the last lines to be read.
_SCRIPT_WITHIN = 120
_FLUSH_WITHIN = 5
# Lines that a client may leave unread before it misses notifications.
_MAX_BACKLOG = 10_000


@contextlib.contextmanager
def private_streams() -> Iterator[tuple[int, int]]:
    """Move the client's streams to descriptors of their own, where no hook's `print` or `input` can reach them."""
    try:
        kept = os.dup(0), os.dup(1)
    except OSError:
        raise InputError("standard input and output must be open, since the client speaks through them") from None
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    try:
        yield kept
    finally:
        sys.stdout.flush()
        for standard, descriptor in enumerate(kept):
            os.dup2(descriptor, standard)
            os.close(descriptor)


async def serve(front: "Dispatcher", caller: Caller, streams: tuple[int, int], stop: asyncio.Event) -> None:
    """Serve until the client leaves or `stop` is set, and then set it."""
    spoken = False
    script: asyncio.Task[None] | None = None

    def send(message: Json) -> None:
        nonlocal spoken
        spoken = True
        if "id" in message or writer.backlog < _MAX_BACKLOG:
            writer.send(message)

    def receive(message: object) -> None:
        for each in session.unbatched(message):
            session.receive(each)

    def input_ended() -> None:
        nonlocal script
        if spoken and reader.polled:
            # The client has left, and the ledger must not take its writes for answered.
            stop.set()
        else:
            # A file, or a script that sent everything without waiting for a word, still wants its answers.
            script = asyncio.create_task(session.finish(_SCRIPT_WITHIN))
            script.add_done_callback(lambda _: stop.set())

    writer = Writer(os.dup(streams[1]), stop.set)
    session = Session(front, caller, send)
    reader = Reader(os.dup(streams[0]), receive, input_ended, strict=True)
    try:
        await stop.wait()
    finally:
        reader.close()
        session.close()
        if script:
            script.cancel()
        await happens(writer.idle, _FLUSH_WITHIN)
        writer.close()
