"""Limits the memory that is taken by the messages which a client has not read yet.

A server is never made to wait for a slow client. It may be serving other clients too, and a write whose reply went
unread for too long would fall into doubt. So messages are left out, the least important first, and always whole.
"""

from dataclasses import dataclass

from onceward.capabilities.interfaces import PROGRESS
from onceward.common.values import Json, dump
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INTERNAL_ERROR, failure, member
from onceward.runtime import answers
from onceward.runtime.calls import STEP_META

MAX_FOR_PROGRESS = 4 << 20
"""Log and progress notifications are left out of a stream that has this many bytes unread."""
MAX_BYTES = 256 << 20
"""With this much unread, no notification is sent, and a large response is replaced by a short one that says so."""
OVERHEAD = 256
"""About how many bytes a queued message takes beyond its text."""
_SMALL_RESPONSE = 1024
_LEFT_OUT = "The answer to this request was dropped, because the client had left too many others unread."


@dataclass
class Backlog:
    """The unread bytes on all the HTTP streams of one caller."""

    size: int = 0


def encode(message: Json, *, on_stream: int, in_all: int) -> bytes | None:
    """Return what to send for a message, or None to send nothing. The numbers are the bytes that are unread now."""
    is_full = in_all >= MAX_BYTES
    if "id" not in message:
        is_behind = on_stream >= MAX_FOR_PROGRESS and message.get("method") in (PROGRESS, versions.LOG)
        return None if is_full or is_behind else dump(message)
    encoded = dump(message)
    if is_full and "method" not in message and len(encoded) > _SMALL_RESPONSE:
        return dump(_stand_in(message))
    return encoded


def _stand_in(response: Json) -> Json:
    """The answer to a write still says what became of it. A bare error would invite a retry of one that succeeded."""
    result = member(response, "result")
    step = member(member(result, "_meta"), STEP_META)
    if "id" not in step:
        return failure(response["id"], INTERNAL_ERROR, _LEFT_OUT)
    words = f"{_LEFT_OUT} Do not send it again; call onceward_status for step {step['id']}."
    short: Json = {"content": [answers.notice(words)], "_meta": {STEP_META: step}}
    short |= {name: result[name] for name in ("isError", "resultType") if name in result}
    if "structuredContent" in result:
        short["structuredContent"] = {}
    return response | {"result": short}
