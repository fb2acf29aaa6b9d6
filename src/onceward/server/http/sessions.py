"""The HTTP clients of the handshake era, each known by an unguessable id and bound to its caller."""

import secrets
import time

from onceward.policy.callers import Caller
from onceward.server.hosting.refusals import Refused
from onceward.server.hosting.uploads import Uploads
from onceward.server.http.streams import Stream
from onceward.server.mcp.dispatcher import Dispatcher
from onceward.server.mcp.request import ClientRequest
from onceward.server.mcp.session import Session

# Clients often leave without saying so, and few recover from an expired session, so one ends only to make room.
MAX_SESSIONS_BY_CALLER = 1000


class HttpSession(Session):
    def __init__(self, front: Dispatcher, caller: Caller) -> None:
        self.stream = Stream()
        """What belongs to no request."""
        super().__init__(front, caller, self.stream.put)
        self.id = secrets.token_urlsafe(24)
        self.resumable: dict[str, tuple[ClientRequest, Stream]] = {}
        self.used_at = time.monotonic()


class Sessions:
    def __init__(self, front: Dispatcher, uploads: Uploads) -> None:
        self.front = front
        self.uploads = uploads
        self.unnamed: set[Session] = set()
        """One for each stateless request in flight."""
        self._by_caller: dict[Caller, dict[str, HttpSession]] = {}

    def open(self, caller: Caller) -> HttpSession:
        own = self._by_caller.setdefault(caller, {})
        if len(own) >= MAX_SESSIONS_BY_CALLER:
            idle = [session for session in own.values() if not session.running and not session.stream.carried]
            if not idle:
                raise Refused(503, f"You have {MAX_SESSIONS_BY_CALLER} sessions in use.", {"Retry-After": "5"})
            self.end(min(idle, key=lambda session: session.used_at))
        session = HttpSession(self.front, caller)
        own[session.id] = session
        return session

    def find(self, caller: Caller, session_id: str | None) -> HttpSession:
        if not session_id:
            raise Refused(400, "The session's id is missing. Send `initialize` first.")
        if (session := self._by_caller.get(caller, {}).get(session_id)) is None:
            raise Refused(404, "The session has ended. Send `initialize` again.")
        session.used_at = time.monotonic()
        return session

    def end(self, session: HttpSession) -> None:
        self._by_caller[session.caller].pop(session.id, None)
        session.close()
        session.stream.end()

    def all(self) -> list[Session]:
        return [*self.unnamed, *(session for own in self._by_caller.values() for session in own.values())]

    def close(self) -> None:
        for session in self.all():
            if isinstance(session, HttpSession):
                self.end(session)
            else:
                session.close()
