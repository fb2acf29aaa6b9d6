"""JSON-RPC messages as bytes, and the limits on them. Both sides of the proxy read and write through this module."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from onceward.common.values import Json, exact_float, is_nested_deeper

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 200
TOO_LARGE = "is larger than 32 MiB"
TOO_DEEP = f"is nested deeper than {MAX_DEPTH} levels"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
CANCELLED = "notifications/cancelled"

RequestId = int | str

# A message that cannot be parsed is searched for its id, so that its request can still be answered. Only one member of
# a message (`params`, `result` or `error`) can be large. The others are scalars, so they lie within this many bytes of
# its start or its end.
_EDGE_BYTES = 4096
# A member whose value is a string, an integer or null. Its name and its value are captured.
_SCALAR_MEMBER = rb'\s*"(\w+)"\s*:\s*("(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"|-?[1-9]\d{0,99}|0|null)\s*'
# The scalar members before the large one, and the name of the large one.
_HEAD = re.compile(rb"\s*\{(?P<members>(?:%s,)*)\s*\"(?P<body>\w+)\"" % _SCALAR_MEMBER)
# The scalar members after the large one.
_TAIL = re.compile(rb"(?:,%s){1,4}\}\s*$" % _SCALAR_MEMBER)
# The signs that a result is not a success. Quotes inside a string are escaped, so text cannot match. A nested object
# can, but then a success is only taken for an error, which is the safer mistake.
_SIGN_OF_FAILURE = re.compile(rb'"isError"\s*:\s*true|"resultType"\s*:\s*"input_required"')


@dataclass(frozen=True, slots=True)
class Unreadable:
    """What can still be told about a message that was refused."""

    problem: str
    """Completes the sentence "The message ..."."""
    id: RequestId | None
    body: str | None
    """The name of its main member: `params`, `result` or `error`."""
    failed: bool
    """Whether it seems to be a result that reports an error or asks for input."""
    past_limit: bool
    """True if it is too large or too deep, and False if it is malformed."""


def parse(data: bytes, *, strict: bool = False) -> Any:
    """Return the JSON value, or `Unreadable`.

    `strict` refuses invalid UTF-8 and NaN. Callers are read strictly, since refusing a request loses nothing. Servers
    are not, since refusing a reply would leave a write in doubt.
    """
    if len(data) > MAX_BYTES:
        return _unreadable(TOO_LARGE, data, past_limit=True)
    try:
        value = _decode(data, strict)
    except RecursionError:
        return _unreadable(TOO_DEEP, data, past_limit=True)
    except ValueError as error:
        return _unreadable(f"is not valid JSON ({error})", data, past_limit=False)
    # Each level of nesting takes two bytes, so a short message cannot be too deep.
    if len(data) > 2 * MAX_DEPTH and is_nested_deeper(value, MAX_DEPTH):
        return _unreadable(TOO_DEEP, data, past_limit=True)
    return value


def _decode(data: bytes, strict: bool) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # The cause may be a lone surrogate, which is legal JSON that only the slower decoder accepts.
        text = data.decode("utf-8-sig", "strict" if strict else "replace")
        number = _finite_float if strict else exact_float
        return json.loads(text, parse_float=number, parse_constant=number)


def _finite_float(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError("it holds NaN or a number that is too large")
    return value


def _unreadable(problem: str, data: bytes, *, past_limit: bool, failed: bool = False) -> Unreadable:
    request_id = None
    body = None
    if head := _HEAD.match(data[:_EDGE_BYTES]):
        tail = _TAIL.search(data[-_EDGE_BYTES:])
        scalars = dict(re.findall(_SCALAR_MEMBER, head["members"] + (tail[0] if tail else b"")))
        request_id = json.loads(scalars.get(b"id", b"null").decode(errors="replace"))
        body = head["body"].decode()
    failed = failed or bool(_SIGN_OF_FAILURE.search(data))
    return Unreadable(problem, request_id, body, failed, past_limit)


class Collector:
    """Gathers the pieces of a message. Of one that is past the size limit, it keeps only the start and the end."""

    def __init__(self, *, strict: bool = False) -> None:
        self._strict = strict
        self._pieces: list[bytes] = []
        self._failure_seen = False
        """Whether the bytes that were dropped held a sign of failure."""
        self.size = 0
        """The bytes that have been added to this message, including those that were dropped."""

    def add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.size += len(piece)
        if self.size > MAX_BYTES:
            kept = b"".join(self._pieces)
            self._failure_seen = self._failure_seen or bool(_SIGN_OF_FAILURE.search(kept))
            start, rest = kept[:_EDGE_BYTES], kept[_EDGE_BYTES:]
            self._pieces = [start, rest[-_EDGE_BYTES:]]

    def finish(self) -> Any:
        """Return what `parse` would for the whole message, and become empty for the next one."""
        data = b"".join(self._pieces)
        self._pieces = []
        if self.size > MAX_BYTES:
            message = _unreadable(TOO_LARGE, data, past_limit=True, failed=self._failure_seen)
        else:
            message = parse(data, strict=self._strict)
        self.size = 0
        self._failure_seen = False
        return message


def is_id(value: object) -> bool:
    """Whether a value can be a request's id. A boolean cannot, although Python counts it as an integer."""
    return type(value) is int or type(value) is str


def member(holder: Json, name: str) -> Json:
    """The object under `name` in untrusted JSON, or an empty one if the member is absent or is not an object."""
    value = holder.get(name)
    return value if type(value) is dict else {}


def without(holder: Json, *names: str) -> Json:
    """A copy of an object without these members."""
    return {name: value for name, value in holder.items() if name not in names}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params} if params else {"jsonrpc": "2.0", "method": method}


def failure(request_id: RequestId | None, code: int, message: str) -> Json:
    """An error response."""
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
