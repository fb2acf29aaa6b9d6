"""JSON-RPC messages as bytes, and the limits on them. Both sides of the proxy read and write through this module."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from onceward.common.values import Json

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

# All but one of a message's members are scalars, so they lie within this many bytes of one end or the other.
_EDGE = 4096
_MEMBER = rb'\s*"(\w+)"\s*:\s*("(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"|-?[1-9]\d{0,99}|0|null)\s*'
_HEAD = re.compile(rb"\s*\{(?P<members>(?:%s,)*)\s*\"(?P<body>\w+)\"" % _MEMBER)
_TAIL = re.compile(rb"(?:,%s){1,4}\}\s*$" % _MEMBER)
# Quotes inside a string are escaped, so text cannot match. A nested object can, which errs towards doubt.
_FAILURE = re.compile(rb'"isError"\s*:\s*true|"resultType"\s*:\s*"input_required"')


@dataclass(frozen=True, slots=True)
class Unreadable:
    """What can be told of a message that was refused."""

    problem: str
    """Completes the sentence "The message ..."."""
    id: RequestId | None
    body: str | None
    """`params`, `result` or `error`."""
    failed: bool
    """Whether a result says that it is no success."""

    @property
    def past_limit(self) -> bool:
        return self.problem in (TOO_LARGE, TOO_DEEP)


def parse(data: bytes, *, strict: bool = False) -> Any:
    """Return the JSON value, or `Unreadable`.

    Callers are read strictly, since nothing has happened yet. A server's bad byte or NaN does not cost us its reply.
    """
    if len(data) > MAX_BYTES:
        return _unreadable(TOO_LARGE, data)
    try:
        value = _load(data, "strict" if strict else "replace")
    except RecursionError:
        return _unreadable(TOO_DEEP, data)
    except ValueError as error:
        return _unreadable(f"is not valid JSON ({error})", data)
    problem = _flaw(value, strict) if strict or len(data) > 2 * MAX_DEPTH else None
    return _unreadable(problem, data) if problem else value


def _load(data: bytes, errors: str) -> Any:
    try:
        return from_json(data)
    except ValueError:  # Perhaps a lone surrogate, which only the slower decoder takes.
        return json.loads(data.decode("utf-8-sig", errors))


def _flaw(value: Any, strict: bool) -> str | None:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        holders, level = level, []
        for holder in holders:
            for item in holder.values() if type(holder) is dict else holder:
                if (kind := type(item)) is dict or kind is list:
                    level.append(item)
                elif kind is float and strict and not math.isfinite(item):
                    return "holds NaN or a number that is too large"
        if not level:
            return None
    return TOO_DEEP


def _unreadable(problem: str, data: bytes, failed: bool = False) -> Unreadable:
    head, tail = _HEAD.match(data[:_EDGE]), _TAIL.search(data[-_EDGE:])
    members = dict(re.findall(_MEMBER, head["members"] + (tail[0] if tail else b""))) if head else {}
    request_id = json.loads(members.get(b"id", b"null").decode(errors="replace"))
    body = head["body"].decode() if head else None
    return Unreadable(problem, request_id, body, failed or bool(_FAILURE.search(data)))


class Collector:
    """Gathers the pieces of one message after another, in memory that the size limit bounds."""

    def __init__(self, *, strict: bool = False) -> None:
        self._strict = strict
        self._pieces: list[bytes] = []
        self._failed = False
        self.size = 0

    def add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.size += len(piece)
        if self.size > MAX_BYTES:
            whole = b"".join(self._pieces)
            self._failed = self._failed or bool(_FAILURE.search(whole))
            self._pieces = [whole[:_EDGE], whole[_EDGE:][-_EDGE:]]

    def finish(self) -> Any:
        """Return what `parse` would, and begin the next message."""
        data, size, failed = b"".join(self._pieces), self.size, self._failed
        self._pieces, self.size, self._failed = [], 0, False
        return _unreadable(TOO_LARGE, data, failed) if size > MAX_BYTES else parse(data, strict=self._strict)


def is_id(value: object) -> bool:
    return type(value) is int or type(value) is str


def member(holder: Json, name: str) -> Json:
    """An object inside what somebody else sent, or an empty one if it is absent or no object."""
    value = holder.get(name)
    return value if type(value) is dict else {}


def without(holder: Json, *names: str) -> Json:
    return {name: value for name, value in holder.items() if name not in names}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params} if params else {"jsonrpc": "2.0", "method": method}


def failure(request_id: RequestId | None, code: int, message: str) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
