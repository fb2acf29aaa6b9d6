"""A link carries JSON-RPC messages, as plain dicts, to one server and back. It knows nothing of what they mean.

A link is used once: after `closed`, the supervisor closes it and makes another.
"""

from collections.abc import Callable
from typing import Any, Protocol

from onceward.common.values import Json
from onceward.policy.replies import NeverSent, Rejected, Silent
from onceward.protocol.jsonrpc import RequestId


class TransportError(Exception):
    """The server cannot be used. The message follows its name ("exited with status 1") and holds no secret."""

    def __init__(self, reason: str, *, lasting: bool = False) -> None:
        super().__init__(reason)
        self.lasting = lasting
        """Whether only the user can mend it, as with a command that does not exist."""


class Receiver(Protocol):
    """Where a link reports. No method blocks or raises."""

    def received(self, message: Any, related: RequestId | None = None) -> None:
        """Take whatever `messages.parse` made of the bytes. `related` is the request on whose stream they came."""

    def failed(self, request_id: RequestId, reply: NeverSent | Rejected | Silent) -> None:
        """No response will come for this request. Ignored if one has come already."""

    def released(self, request_id: RequestId) -> None:
        """The server ended this request's stream in good order, for us to resume. The caller's is ended likewise."""

    def interrupted(self) -> None:
        """The stream for what belongs to no request has broken, or is about to be opened again."""

    def closed(self, reason: str) -> None:
        """The link is over. Requests still open count as `Silent`, so first report those that were never sent."""

    def input_schema(self, tool: str) -> Json | None:
        """For transports that repeat arguments in headers."""


class Transport(Protocol):
    async def open(self, inbox: Receiver) -> None:
        """Become able to send, or raise `TransportError`."""

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        """Send a message at most once, without blocking or raising.

        A request ends in a response, `failed` or `closed`, unless `notifications/cancelled` is sent for it.
        `may_send` is asked, perhaps again, just before the first byte; False is reported as `NeverSent(WITHHELD)`.
        """

    async def close(self) -> None:
        """Release everything in bounded time, whether or not `open` succeeded, and report `closed`."""


WITHHELD = "was not sent the request, whose time had passed"
