"""The answer to an HTTP request that is not let in."""

from starlette.responses import Response

from onceward.common.values import Json, dump
from onceward.protocol.jsonrpc import INVALID_REQUEST, failure


class Refused(Exception):
    """Turns an HTTP request away before any session has seen it."""

    def __init__(self, status: int, problem: str | Json, headers: dict[str, str] | None = None) -> None:
        error = failure(None, INVALID_REQUEST, problem) if isinstance(problem, str) else problem
        self.response = Response(dump(error), status, headers, media_type="application/json")
