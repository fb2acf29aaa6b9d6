"""What an HTTP response that carried no answer proves about a request."""

import re
from typing import Any

from onceward.capabilities.transports.http.channel import Response
from onceward.common.values import Json, visible
from onceward.policy.replies import Rejected, Silent
from onceward.protocol.jsonrpc import INTERNAL_ERROR, METHOD_NOT_FOUND, RequestId, failure, member

# The protocol says 404. The TypeScript SDK's examples, and servers copied from them, say 400 and one of these.
_NO_SESSION = re.compile(
    r"Bad Request: (?:No valid session ID|Server not initialized)|(?:Invalid|Unknown) (?:or \w+ )?session", re.I
)


def _error(body: Any) -> Json:
    return member(body, "error") if type(body) is dict else {}


def session_ended(response: Response, body: Any) -> bool:
    """For a request that named a session."""
    if response.status == 404:
        return _error(body).get("code") != METHOD_NOT_FOUND
    return response.status == 400 and bool(_NO_SESSION.match(str(_error(body).get("message"))))


def verdict(response: Response, body: Any, request_id: RequestId) -> Rejected | Silent | Json:
    """A dict is a JSON-RPC error to take as the answer."""
    status, error = response.status, _error(body)
    said = f": {visible(str(error['message']), 200)}" if error.get("message") else ""
    if status in (401, 403, 429):
        return Rejected(f"answered {response}{said}", status, response.retry_after)
    if status // 100 == 4 and error:
        return {"jsonrpc": "2.0", "id": request_id, "error": error}
    if status // 100 == 4:
        return failure(request_id, INTERNAL_ERROR, f"The server answered {response}")
    if status // 100 == 3:
        return Silent(f"answered {response}, and a redirect is followed only at the start and within one origin")
    if status >= 500:
        return Silent(f"answered {response}{said}")
    if response.streaming or not response.complete:
        return Silent("closed the connection before it answered")
    return Silent(f"answered {response} without a JSON-RPC response")
