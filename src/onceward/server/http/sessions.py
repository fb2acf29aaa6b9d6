"""Keeps track of the sessions of HTTP clients."""

import secrets
import time
from weakref import WeakValueDictionary

from onceward.policy.callers import Caller
from onceward.server.backlog import Backlog
from onceward.server.http.bodies import BodyReader
from onceward.server.http.errors import HttpError
from onceward.server.http.streams import Stream
from onceward.server.mcp.session import ClientRequest, MessageHandler, Session

# Clients often leave without ending their session, and few can recover from one that has expired. So sessions have
# no time limit. When a caller has this many, the one that has been idle for longest is ended to make room.
_MAX_SESSIONS_PER_CALLER = 1000


class HttpSession(Session):
    """A session of the handshake era. It has an unguessable id, which works only for the caller that opened it."""

    def __init__(self, handler: MessageHandler, caller: Caller, backlog: Backlog) -> None:
        self.stream = Stream(backlog)
        """Holds the messages that belong to no request."""
        super().__init__(handler, caller, self.stream.put)
        self.id = secrets.token_urlsafe(24)
        self.resumable: dict[str, tuple[ClientRequest, Stream]] = {}
        """The requests whose streams the client can resume, by the stream's id."""
        self.used_at = time.monotonic()


class Sessions:
    def __init__(self, handler: MessageHandler, body_reader: BodyReader) -> None:
        self.handler = handler
        self.body_reader = body_reader
        self.stateless: set[Session] = set()
        """Each stateless request has a session of its own for as long as it is in flight."""
        self._by_caller: dict[Caller, dict[str, HttpSession]] = {}
        self._backlogs: WeakValueDictionary[Caller, Backlog] = WeakValueDictionary()

    def backlog_of(self, caller: Caller) -> Backlog:
        return self._backlogs.setdefault(caller, Backlog())

    def open(self, caller: Caller) -> HttpSession:
        own = self._by_caller.setdefault(caller, {})
        if len(own) >= _MAX_SESSIONS_PER_CALLER:
            idle = [session for session in own.values() if not session.running and not session.stream.connected]
            if not idle:
                raise HttpError(503, f"You have {_MAX_SESSIONS_PER_CALLER} sessions in use.", {"Retry-After": "5"})
            self.end(min(idle, key=lambda session: session.used_at))
        session = HttpSession(self.handler, caller, self.backlog_of(caller))
        own[session.id] = session
        return session

    def find(self, caller: Caller, session_id: str | None) -> HttpSession:
        if not session_id:
            raise HttpError(400, "The session's id is missing. Send `initialize` first.")
        session = self._by_caller.get(caller, {}).get(session_id)
        if session is None:
            raise HttpError(404, "The session has ended. Send `initialize` again.")
        session.used_at = time.monotonic()
        return session

    def end(self, session: HttpSession) -> None:
        self._by_caller[session.caller].pop(session.id, None)
        session.close()
        session.stream.end()
        session.stream.release()

    def all(self) -> list[Session]:
        sessions = list(self.stateless)
        for own in self._by_caller.values():
            sessions.extend(own.values())
        return sessions

    def close(self) -> None:
        for session in self.all():
            if isinstance(session, HttpSession):
                self.end(session)
            else:
                session.close()
