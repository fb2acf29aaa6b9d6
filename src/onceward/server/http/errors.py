"""The error with which an HTTP request is rejected before it reaches a session."""

from starlette.responses import Response

from onceward.common.values import Json, dump
from onceward.protocol.jsonrpc import INVALID_REQUEST, failure


class HttpError(Exception):
    """Answers an HTTP request with this status. `problem` is a JSON-RPC error response, or the message for one."""

    def __init__(self, status: int, problem: str | Json, headers: dict[str, str] | None = None) -> None:
        error = failure(None, INVALID_REQUEST, problem) if isinstance(problem, str) else problem
        self.status = status
        self.message: str = error["error"]["message"]
        self.headers = headers
        self.response = Response(dump(error), status, headers, media_type="application/json")
