"""Keeps track of the sessions of HTTP clients, and shares them with other replicas through the ledger.

A replica that is given an id that it does not know looks for it in the ledger. While the ledger cannot be reached,
each replica goes on serving the sessions that it knows.
"""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import Awaitable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

from onceward.common.values import Json, dumps
from onceward.policy.callers import Caller
from onceward.server.backlog import Backlog
from onceward.server.http.bodies import BodyReader
from onceward.server.http.errors import HttpError
from onceward.server.http.session import SETTINGS_METHODS, HttpSession, key_of, owner_of, settings_after
from onceward.server.mcp.session import ClientRequest, MessageHandler, Session
from onceward.store.store import Store
from onceward.store.tables import sessions as table
from onceward.store.tx import StoreError

# When a caller has this many sessions in memory, the one that has been idle for longest is dropped to make room. It
# stays in the ledger, so its client can come back.
_MAX_SESSIONS_PER_CALLER = 1000
# Seconds between two comparisons of a session in use with the ledger. A DELETE takes this long to reach every replica.
_CHECK_INTERVAL = 2
# Seconds between two looks for messages that other replicas have received, while any request is running.
_MESSAGE_INTERVAL = 0.25
# Seconds that a request waits for the ledger if it can do without it.
_LEDGER_TIMEOUT = 2
# What is larger than these, in characters, is not stored, and so is known to one replica only.
_MAX_RECORD_SIZE = 2**16
_MAX_MESSAGE_SIZE = 2**20


class Sessions:
    """It is also the `MessageHandler` of its sessions, so that it can store what their requests change."""

    def __init__(self, handler: MessageHandler, body_reader: BodyReader, store: Store) -> None:
        self.handler = handler
        self.body_reader = body_reader
        self.stateless: set[Session] = set()
        """Each stateless request has a session of its own for as long as it is in flight."""
        self._store = store
        self._by_caller: dict[Caller, dict[str, HttpSession]] = {}
        self._backlogs: WeakValueDictionary[Caller, Backlog] = WeakValueDictionary()

    def backlog_of(self, caller: Caller) -> Backlog:
        return self._backlogs.get(caller) or self._backlogs.setdefault(caller, Backlog())

    def open(self, caller: Caller, session_id: str | None = None) -> HttpSession:
        own = self._by_caller.setdefault(caller, {})
        if len(own) >= _MAX_SESSIONS_PER_CALLER:
            idle = [session for session in own.values() if not session.is_busy]
            if not idle:
                raise HttpError(503, f"You have {_MAX_SESSIONS_PER_CALLER} sessions in use.", {"Retry-After": "5"})
            self.drop(min(idle, key=lambda session: session.used_at))
        session = HttpSession(self, caller, self.backlog_of(caller), session_id)
        own[session.id] = session
        return session

    async def find(self, caller: Caller, session_id: str | None) -> HttpSession:
        if not session_id:
            raise HttpError(400, "The session's id is missing. Send `initialize` first.")
        known = self._in_memory(caller, session_id)
        if known is None:
            await self._restore(caller, session_id)
        elif _needs_check(known):
            await _if_ledger_answers(self._check([known]))
        session = self._in_memory(caller, session_id)
        if session is None:
            raise HttpError(404, "The session has ended. Send `initialize` again.")
        session.used_at = time.monotonic()
        return session

    async def end(self, session: HttpSession) -> None:
        """End a session on every replica."""
        with _ledger_needed():
            await self._store.write(table.end, session.key)
        self.drop(session)

    def drop(self, session: HttpSession) -> None:
        """Forget a session in this process."""
        own = self._by_caller[session.caller]
        if own.get(session.id) is session:
            del own[session.id]
        session.close()
        session.stream.end()
        session.stream.release()

    def all(self) -> list[Session]:
        return [*self.stateless, *self._http_sessions()]

    def close(self) -> None:
        for session in self.all():
            if isinstance(session, HttpSession):
                self.drop(session)
            else:
                session.close()

    def _in_memory(self, caller: Caller, session_id: str) -> HttpSession | None:
        return self._by_caller.get(caller, {}).get(session_id)

    def _http_sessions(self) -> list[HttpSession]:
        return [session for own in self._by_caller.values() for session in own.values()]

    # Storing what a session's requests change

    async def answer(self, request: ClientRequest) -> Json:
        """A change is stored before it is answered, because the client's next request may go to another replica."""
        result = await self.handler.answer(request)
        session = request.session
        is_from_client = request.headers is not None
        if isinstance(session, HttpSession) and session.is_shared and is_from_client:
            if request.method == "initialize":
                await _if_ledger_answers(self._save(session))
            elif request.method in SETTINGS_METHODS:
                await _if_ledger_answers(self._change_settings(session, request.method, request.params))
        return result

    def handle_notification(self, method: str, params: Json) -> None:
        self.handler.handle_notification(method, params)

    def session_closed(self, session: Session) -> None:
        self.handler.session_closed(session)

    async def _save(self, session: HttpSession) -> None:
        body = dumps(session.record())
        if len(body) > _MAX_RECORD_SIZE:
            session.is_shared = False
            return
        await self._store.write_unsynced(table.put, session.key, owner_of(session.caller), body)
        session.is_stored = True

    async def _change_settings(self, session: HttpSession, method: str, params: Json) -> None:
        def changed(body: str) -> str | None:
            record = json.loads(body)
            new_body = dumps(record | {"settings": settings_after(record["settings"], method, params)})
            return new_body if len(new_body) <= _MAX_RECORD_SIZE else None

        # If the change is not stored, the session's settings stay equal to the ledger's, so that no check undoes it.
        if not session.is_stored or await self._store.write_unsynced(table.change, session.key, changed):
            session.settings = settings_after(session.settings, method, params)

    # Learning what has happened at other replicas

    async def _restore(self, caller: Caller, session_id: str) -> None:
        key = key_of(caller, session_id)
        with _ledger_needed():
            stored = (await self._store.read(table.find, [key])).get(key)
        # Another request may have restored it meanwhile.
        if stored and self._in_memory(caller, session_id) is None:
            self.open(caller, session_id).restore(json.loads(stored.body))
            if stored.needs_renewal:
                await _if_ledger_answers(self._store.write_unsynced(table.renew, [key]))

    async def _check(self, sessions: Sequence[HttpSession]) -> None:
        """Drop those that have ended, bring the others up to date, and store any that missed the ledger at first."""
        for session in sessions:
            session.checked_at = time.monotonic()
        settings_before = {session: session.settings for session in sessions if session.is_stored}
        found = await self._store.read(table.find, [session.key for session in settings_before])
        for session in sessions:
            if session not in settings_before:
                await self._save(session)
            elif session.key not in found:
                self.drop(session)
            elif session.settings is settings_before[session]:  # Otherwise what we have read may be out of date.
                session.adopt_settings(json.loads(found[session.key].body)["settings"])
        if to_renew := [key for key, stored in found.items() if stored.needs_renewal]:
            await self._store.write_unsynced(table.renew, to_renew)

    async def pass_on(self, session: HttpSession, message: Any) -> None:
        """If a client's answer or cancellation is for a request at another replica, leave it in the ledger."""
        if not session.is_stored or not session.is_for_another_replica(message):
            return
        stored = table.StoredMessage(session.key, secrets.token_hex(8), dumps(message))
        if len(stored.body) <= _MAX_MESSAGE_SIZE:
            await _if_ledger_answers(self._store.write_unsynced(table.leave_message, stored))

    async def _collect_messages(self, sessions: Sequence[HttpSession]) -> None:
        collected = []
        for stored in await self._store.read(table.messages_for, {session.key for session in sessions}):
            message = json.loads(stored.body)
            for session in sessions:
                if session.key == stored.session and not session.is_for_another_replica(message):
                    session.receive(message, lambda _: None)
                    collected.append(stored)
        if collected:
            await self._store.write_unsynced(table.remove_messages, collected)

    async def follow_other_replicas(self) -> None:
        """Keep the busy sessions in step with the ledger, until cancelled. An idle one is checked when it is used."""
        while True:
            await asyncio.sleep(_MESSAGE_INTERVAL)
            busy = [session for session in self._http_sessions() if session.is_busy]
            with contextlib.suppress(StoreError):
                if waiting := [session for session in busy if session.running and session.is_stored]:
                    await self._collect_messages(waiting)
                if due := [session for session in busy if _needs_check(session)]:
                    await self._check(due)


def _needs_check(session: HttpSession) -> bool:
    has_shaken_hands = session.is_shared and session.version is not None
    return has_shaken_hands and time.monotonic() - session.checked_at > _CHECK_INTERVAL


async def _if_ledger_answers(work: Awaitable[object]) -> None:
    with contextlib.suppress(StoreError, TimeoutError):
        await asyncio.wait_for(work, _LEDGER_TIMEOUT)


@contextlib.contextmanager
def _ledger_needed() -> Iterator[None]:
    """The answer must not be a 404, which would tell the client that its session is over."""
    try:
        yield
    except StoreError:
        raise HttpError(503, "Your session cannot be looked up now. Nothing was run.", {"Retry-After": "5"}) from None
