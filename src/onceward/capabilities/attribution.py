"""Works out which caller a server's question or log message is for.

On stdio, and on the server's own HTTP stream, such a message does not name the request that caused it. It must never
reach another principal, end user or conversation, so where there is any doubt it goes to nobody.
"""

import asyncio
import time
from collections.abc import Mapping

from msgspec import Struct

from onceward.capabilities.client_profile import ClientProfile
from onceward.capabilities.interfaces import Peer
from onceward.policy.replies import Reply
from onceward.protocol.jsonrpc import RequestId

# The requests that run on a caller's behalf, and so can cause questions.
_CALLER_METHODS = ("tools/call", "prompts/get", "resources/read")
# Seconds for which a cancelled request may still be the cause of a question, since a server may ignore a cancellation.
_CANCELLED_MAY_ASK_FOR = 600

Principal = tuple[str, str, str | None, str | None] | None
"""A tenant and a principal with its end user and conversation, or None for a request that has no caller waiting."""


class OpenRequest(Struct):
    """A request to a server, whose reply is being waited for."""

    method: str
    peer: Peer | None
    reply: asyncio.Future[Reply]
    open_questions: int = 0
    """How many of the server's questions its peer is being asked now."""
    declined_codes: tuple[object, ...] = ()
    """The error codes with which the client declined questions that this request may have caused."""

    @property
    def principal(self) -> Principal:
        # Roles are left out, because the peer that stands for a write's caller does not have them.
        return self.peer.caller.identity if self.peer else None


class Attribution:
    def __init__(self, profile: ClientProfile, open_requests: Mapping[RequestId, OpenRequest]) -> None:
        """`open_requests` is the connection's own mapping, which the connection keeps up to date."""
        self._profile = profile
        self._open_requests = open_requests
        self._principals_served: set[Principal] = set()
        self._cancelled_until: dict[Principal, float] = {}

    def note_started(self, request: OpenRequest) -> None:
        # There can be any number of conversations, and it only matters whether there has been more than one.
        if request.peer and not self._profile.sole and len(self._principals_served) < 2:
            self._principals_served.add(request.principal)

    def note_cancelled(self, request: OpenRequest) -> None:
        if request.method in _CALLER_METHODS:
            others = [item for item in self._cancelled_until.items() if item[0] != request.principal]
            # The latest two are enough to show that a question is in doubt.
            self._cancelled_until = dict(others[-1:])
            self._cancelled_until[request.principal] = time.monotonic() + _CANCELLED_MAY_ASK_FOR

    def cause_of_notification(self, related: RequestId | None) -> OpenRequest | None:
        """Unlike a question, a log message may be about a request that ended long ago, so every past caller counts."""
        if related is None and len(self._principals_served) > 1:
            return None
        return self.cause_of_question(related)

    def cause_of_question(self, related: RequestId | None) -> OpenRequest | None:
        """The request that caused a question, or at least a request of the same caller. None if that is in doubt.

        `related` is the request on whose HTTP response the question came, if any.
        """
        if related is not None:
            return self._open_requests.get(related)
        running = [
            request
            for request in self._open_requests.values()
            if request.method in _CALLER_METHODS and not request.reply.done()
        ]
        if not self._profile.sole:
            if len(self._possible_principals()) > 1:
                return None
        elif len(running) > 1 and not self._profile.stateless:
            # There is no need to guess, since a sole client of the handshake era can be asked outside any request.
            return None
        # Guess the newest among the requests that have the fewest questions open.
        newest_first = [request for request in reversed(running) if request.peer]
        return min(newest_first, key=lambda request: request.open_questions, default=None)

    def _possible_principals(self) -> set[Principal]:
        """Everyone for whom the server may be working now."""
        now = time.monotonic()
        self._cancelled_until = {principal: until for principal, until in self._cancelled_until.items() if until > now}
        waiting = {
            request.principal
            for request in self._open_requests.values()
            if request.peer or request.method in _CALLER_METHODS
        }
        return waiting.union(self._cancelled_until)
