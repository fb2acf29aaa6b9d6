"""Reading the message that an HTTP client posts, within the limits on its size and on all large ones together."""

import asyncio
from typing import Any

from starlette.requests import Request

from onceward.common.values import Json
from onceward.protocol.jsonrpc import INVALID_REQUEST, MAX_BYTES, TOO_LARGE, Collector, Unreadable, failure
from onceward.runtime import memory_lease
from onceward.server.hosting.refusals import Refused
from onceward.server.hosting.uploads import SMALL, Uploads
from onceward.server.mcp.session import refusal

# Seconds for which a large upload may send nothing.
_SILENT_UPLOAD = 60


async def read_message(request: Request, uploads: Uploads, tenant: str) -> Json | list[Any]:
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Refused(415, "The Content-Type must be application/json.")
    if (length := int(request.headers.get("content-length", 0))) > MAX_BYTES:
        raise Refused(413, f"The message {TOO_LARGE}. Nothing was run.")
    body = await _read_body(request, length, uploads, tenant)
    too_large = body.size > MAX_BYTES
    message: Any = body.finish()
    if type(message) is list:
        return message  # Only its session can tell whether it may send a batch.
    if error := refusal(message):
        answer = isinstance(message, Unreadable) and message.body in ("result", "error") and message.id is not None
        if answer and message.past_limit:
            # Its question must not wait for ever.
            return failure(message.id, INVALID_REQUEST, f"The client's answer {message.problem}")
        raise Refused(413 if too_large else 400, error)
    return dict(message)


async def _read_body(request: Request, length: int, uploads: Uploads, tenant: str) -> Collector:
    memory_lease.disown()
    # All of a stated length is taken at once, or else many uploads could each get half of what they need.
    hold = _room(uploads, tenant, length, None) if length > SMALL else None
    body, loop = Collector(strict=True), asyncio.get_running_loop()
    try:
        # Nothing else notices a client that has vanished in mid-upload, and its room would be taken for good.
        async with asyncio.timeout(_SILENT_UPLOAD if hold else None) as patience:
            async for piece in request.stream():
                body.add(piece)
                if body.size > MAX_BYTES:
                    break
                if body.size > length and body.size > SMALL:
                    hold = _room(uploads, tenant, body.size, hold)
                if hold:
                    patience.reschedule(loop.time() + _SILENT_UPLOAD)
    except TimeoutError:
        raise Refused(408, "The rest of the message did not come. Nothing was run.", {"Connection": "close"}) from None
    return body


def _room(uploads: Uploads, tenant: str, size: int, hold: memory_lease.MemoryLease | None) -> memory_lease.MemoryLease:
    if hold := uploads.take(tenant, size, hold):
        return hold
    raise Refused(429, "Too many large requests are in flight. Nothing was run.", {"Retry-After": "1"})
