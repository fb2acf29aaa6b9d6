"""Waiting for an event that may never come."""

import asyncio
import contextlib


async def happens(event: asyncio.Event, timeout: float) -> bool:
    """Wait up to `timeout` seconds for an event, and return whether it is set."""
    if not event.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), timeout)
    return event.is_set()
