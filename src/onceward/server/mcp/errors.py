"""The JSON-RPC errors with which the proxy answers its clients."""

from typing import Any

from onceward.common.values import Json
from onceward.policy.replies import Answered, Reply
from onceward.protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    Unreadable,
    failure,
    is_id,
)

# Only one version of MCP allows a list of messages to be sent as a batch.
BATCHING_VERSION = "2025-03-26"
MAX_BATCH = 100


class RpcError(Exception):
    """Raised by a handler to answer its request with this JSON-RPC error."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.error: Json = {"code": code, "message": message}
        if data is not None:
            self.error["data"] = data


def method_not_found(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, "Method not found", data=method)


def result_of(reply: Reply) -> Json:
    """Return the result in a server's reply. If it has none, raise the `RpcError` that the client should get."""
    if not isinstance(reply, Answered):
        raise RpcError(INTERNAL_ERROR, reply.reason)
    if reply.result is None:
        problem = RpcError(INTERNAL_ERROR, reply.text)
        problem.error |= reply.error or {}
        raise problem
    return reply.result


def is_unreadable_response(message: object) -> bool:
    """Whether a message that could not be parsed was the client's answer to one of our requests."""
    return isinstance(message, Unreadable) and message.body in ("result", "error")


def error_if_malformed(message: Any) -> Json | None:
    """Return the error response for anything that is not one well-formed JSON-RPC message."""
    if isinstance(message, Unreadable):
        code = INVALID_REQUEST if message.past_limit else PARSE_ERROR
        # The id of a response is one of ours, and the client might mistake it for the id of a request of its own.
        request_id = None if is_unreadable_response(message) else message.id
        return failure(request_id, code, f"The message {message.problem}. Nothing was run.")
    if type(message) is not dict:
        batches = f"batches, of up to {MAX_BATCH}, are for MCP {BATCHING_VERSION} only"
        return failure(None, INVALID_REQUEST, f"A message must be one JSON object; {batches}.")
    is_response = "method" not in message and ("result" in message or "error" in message)
    if is_response:
        return None
    if message.get("jsonrpc") != "2.0":
        problem = '`jsonrpc` must be "2.0"'
    elif type(message.get("method")) is not str:
        problem = "`method` must be a string"
    elif "id" in message and not is_id(message["id"]):
        problem = "`id` must be a string or an integer"
    elif message.get("params") is not None and type(message["params"]) is not dict:
        problem = "`params` must be an object"
    else:
        return None
    request_id = message["id"] if is_id(message.get("id")) else None
    return failure(request_id, INVALID_REQUEST, f"Invalid request: {problem}.")
