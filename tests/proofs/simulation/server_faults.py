"""The ways in which the downstream can mishandle a request, and the errors that it gives."""

import json
from typing import NamedTuple

from onceward.policy.replies import Answered, Rejected, Silent

from .tools import SETTLE

# Ranges of seconds after the request arrives.
SOON = (0.001, 0.2)
LATE = (0.5, SETTLE / 2)
PAST_TIMEOUT = (13, 60)

SENT_AS_SUCCESS = 0.25
"""The chance that an error comes without `isError`."""

_UNCLEAR = [
    "could not read it back",
    "Something went wrong",
    "Cannot read properties of undefined (reading 'id')",
    "Unexpected end of JSON input",
]
_ERROR_TEXTS = {
    "rate limit": ["429 slow down", "429 slow down, retry after 2", "429 Too Many Requests"],
    "refusal": [
        "that is not allowed today",
        "400 Bad Request: a required field is missing",
        "401 Unauthorized",
        "404 Not Found",
        "Permission denied",
    ],
    "unclear": _UNCLEAR,
    "may have arrived": [
        "502 Bad Gateway",
        "503 Service Unavailable",
        "Request timed out after 30000ms",
        "read ECONNRESET",
        "Internal Server Error",
    ],
}
_OTHER_REPLIES = {
    "connection closed": Silent("desk closed the connection"),
    "HTTP 429": Rejected("desk answered 429", 429, 1.0),
    "HTTP 403": Rejected("desk answered 403", 403),
    "no such method": Answered(error={"code": -32601, "message": "Method not found"}),
}


class Handling(NamedTuple):
    """What the downstream does with one request."""

    applies: tuple | None
    """When it takes effect, or None for never."""
    reply: str | None
    """`result`, a class of error, or None for no reply at all."""
    replies: tuple | None = None
    """When the reply comes, or None for just after the effect."""


CORRECT = Handling(SOON, "result")
FAULTS = [
    Handling(None, None),
    Handling(SOON, None),
    Handling(LATE, None),
    Handling(LATE, "result"),
    Handling(SOON, "result", PAST_TIMEOUT),
    Handling(None, "rate limit", PAST_TIMEOUT),
    Handling(None, "may have arrived", PAST_TIMEOUT),
    Handling(SOON, "unclear", PAST_TIMEOUT),
    Handling(None, "connection closed", SOON),
    Handling(SOON, "connection closed", SOON),
    Handling(LATE, "connection closed", SOON),
    Handling(None, "may have arrived", SOON),
    Handling(SOON, "may have arrived", SOON),
    Handling(LATE, "may have arrived", SOON),
    Handling(SOON, "unclear"),
    Handling(None, "unclear", SOON),
    Handling(None, "refusal", SOON),
    Handling(None, "rate limit", SOON),
    Handling(None, "HTTP 429", SOON),
    Handling(None, "HTTP 403", SOON),
    Handling(None, "no such method", SOON),
]


def text_result(text, **more):
    return Answered({"content": [{"type": "text", "text": text}], **more})


def error_result(text):
    return text_result(text, isError=True)


def failure(random, error_class):
    """Return a reply for this class of error."""
    if error_class in _OTHER_REPLIES:
        return _OTHER_REPLIES[error_class]
    text = random.choice(_ERROR_TEXTS[error_class])
    if random.random() < SENT_AS_SUCCESS:
        return text_result(random.choice([f"Error: {text}", json.dumps({"error": text})]))
    return error_result(text)
