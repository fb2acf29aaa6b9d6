"""A transport carries JSON-RPC messages, as plain dicts, to one server and back.

A transport is used once. After it has reported `closed`, the supervisor closes it and makes another.
"""

from collections.abc import Callable
from typing import Any, Protocol

from onceward.common.values import Json
from onceward.policy.replies import NeverSent, Rejected, Silent
from onceward.protocol.jsonrpc import RequestId

WITHHELD = "was not sent the request, whose time had passed"
"""The reason that is given when `may_send` stops a request."""


class TransportError(Exception):
    """The server cannot be used.

    The message completes a sentence that begins with the server's name, such as "exited with status 1", and it holds
    no secret. The same goes for every reason that a transport reports.
    """

    def __init__(self, reason: str, *, permanent: bool = False) -> None:
        super().__init__(reason)
        self.permanent = permanent
        """Whether only the user can mend it, as with a command that does not exist."""


class Receiver(Protocol):
    """What a transport reports to. No method blocks or raises."""

    def received(self, message: Any, related: RequestId | None = None) -> None:
        """Take what `jsonrpc.parse` made of a message. `related` is the request on whose HTTP response it came."""

    def failed(self, request_id: RequestId, reply: NeverSent | Rejected | Silent) -> None:
        """No response will come for this request. This is ignored if one has come already."""

    def released(self, request_id: RequestId) -> None:
        """The server ended this request's stream on purpose before answering, and expects us to resume it."""

    def interrupted(self) -> None:
        """The stream of the server's own notifications has broken or is being reopened, so some may be lost."""

    def closed(self, reason: str) -> None:
        """The transport has ended. Open requests become `Silent`, so first report those that were never sent."""

    def input_schema(self, tool: str) -> Json | None:
        """A tool's input schema, which says which arguments an HTTP request must repeat in its headers."""


class Transport(Protocol):
    async def open(self, receiver: Receiver) -> None:
        """Become able to send, or raise `TransportError`."""

    def send(self, message: Json, may_send: Callable[[], bool] | None = None) -> None:
        """Send a message at most once, without blocking or raising.

        A request ends in a response, `failed` or `closed`, unless `notifications/cancelled` is sent for it.
        `may_send` is called just before a request's last bytes, and perhaps more than once. If it returns False, the
        server never gets the whole request, which is reported as `NeverSent(WITHHELD)`.
        """

    async def close(self) -> None:
        """Release everything in bounded time, whether or not `open` succeeded, and report `closed`."""
