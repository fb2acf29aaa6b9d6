"""The Streamable HTTP transport, in both eras.

A client POSTs each message. A request is answered with one JSON body, or with a stream of events if notifications or
questions come before its response. In the handshake era, GET opens or resumes a stream and DELETE ends the session.
"""

import asyncio
import json
import secrets
from typing import Any, cast

from mcp_types import HEADER_MISMATCH
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, failure, member
from onceward.server.http.errors import HttpError
from onceward.server.http.session import HttpSession
from onceward.server.http.sessions import Sessions
from onceward.server.http.streams import Headers, Stream
from onceward.server.mcp.errors import error_if_malformed
from onceward.server.mcp.session import ClientRequest, Session
from onceward.server.mcp.stateless import http_status, repeated_header
from onceward.server.web_connection import Disconnect

_SESSION_HEADER = "mcp-session-id"
# How many seconds a client has to come back for a stream that it has lost.
_RESUME_TIMEOUT = 60


async def handle(sessions: Sessions, caller: Caller, http: Request, send: Send) -> None:
    version = http.headers.get("mcp-protocol-version")
    stateless = version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS
    if http.method == "POST":
        await _post(sessions, caller, http, send, stateless=stateless)
        return
    if stateless or http.method not in ("GET", "DELETE"):
        raise HttpError(405, "This method is not allowed.", {"Allow": "POST" if stateless else "GET, POST, DELETE"})
    session = await sessions.find(caller, http.headers.get(_SESSION_HEADER))
    if http.method == "GET":
        await _get(session, http, send)
    else:
        await sessions.end(session)
        await Response()(http.scope, http.receive, send)


async def _post(sessions: Sessions, caller: Caller, http: Request, send: Send, *, stateless: bool) -> None:
    """Read the message, and find or open the session that it is for."""
    message = await sessions.body_reader.read_message(http, caller.tenant)
    session_id = http.headers.get(_SESSION_HEADER)
    if isinstance(message, list):
        if stateless or session_id is None:
            raise HttpError(400, cast(Json, error_if_malformed(message)))
        session = await sessions.find(caller, session_id)
        for part in session.split_batch(message):
            await sessions.pass_on(session, part)
        await _answer_batch(sessions, session, message, http, send)
        return
    is_initialize = message.get("method") == "initialize" and "id" in message
    if stateless or (not is_initialize and versions.is_stateless_request(member(message, "params"))):
        await _answer_stateless(sessions, caller, message, http, send)
    elif is_initialize:
        await _answer_initialize(sessions, caller, message, http, send)
    else:
        session = await sessions.find(caller, session_id)
        await sessions.pass_on(session, message)
        await _answer(sessions, session, message, http, send)


async def _answer_stateless(sessions: Sessions, caller: Caller, message: Json, http: Request, send: Send) -> None:
    if header := repeated_header(http.headers.items()):
        problem = f"The {header} header appears more than once."
        raise HttpError(400, failure(message.get("id"), HEADER_MISMATCH, problem))
    # A stateless client can receive only the messages that belong to its request, so any others are discarded.
    session = Session(sessions.handler, caller, lambda _: None, stateless=True)
    sessions.stateless.add(session)
    try:
        await _answer(sessions, session, message, http, send)
    finally:
        sessions.stateless.discard(session)


async def _answer_initialize(sessions: Sessions, caller: Caller, message: Json, http: Request, send: Send) -> None:
    session = sessions.open(caller)
    session.is_shared = True
    try:
        await _answer(sessions, session, message, http, send, [(_SESSION_HEADER.encode(), session.id.encode())])
    finally:
        if session.version is None:  # The handshake was invalid.
            sessions.drop(session)


async def _answer(
    sessions: Sessions, session: Session, message: Json, http: Request, send: Send, headers: Headers = ()
) -> None:
    """Hand one message to its session, and send what comes of it as the HTTP response."""
    accept = http.headers.get("accept", "*/*")
    can_stream = "text/event-stream" in accept or "*/*" in accept
    if not can_stream and message.get("method") == "subscriptions/listen":
        raise HttpError(406, "This request needs an Accept header with text/event-stream.")
    stream = Stream(sessions.backlog_of(session.caller))

    def send_to_client(outgoing: Json) -> None:
        if can_stream or "method" not in outgoing:
            stream.put_until_response(outgoing)
        else:
            # A JSON body has room only for the response, so the rest goes on the session's own stream.
            session.send(outgoing)

    running = session.receive(message, send_to_client, http.headers)
    if running is None:
        await _accept_or_reject(stream, http, send)
        return
    request = running.request
    running.task.add_done_callback(lambda _: stream.end())
    # Only the latest version with a handshake lets a server give a client an id to resume from at the start.
    resumable = can_stream and session.version == versions.HANDSHAKE_VERSION
    request.pause_stream = stream.pause if resumable else None
    disconnect = stream.attach(http.scope)
    try:
        # The first message decides the form of the response. A client that cannot stream waits for the last.
        await stream.wait()
        while not (can_stream or stream.ended or disconnect.done()):
            await stream.wait()
        if disconnect.done():
            return
        has_only_the_response = len(stream.queue) == 1 and stream.queue[0].is_response
        if has_only_the_response:
            status = _http_status(request, stream.queue[0].error_code)
            # Each era is answered in the form that the SDKs' own servers use by default.
            as_event = "text/event-stream" in accept and not request.stateless
            await stream.send_single_message(send, status, headers, as_event=as_event)
        elif resumable and isinstance(session, HttpSession):
            stream.id = secrets.token_hex(8)
            session.resumable[stream.id] = request, stream
            await _send_resumable(session, stream.id, send, disconnect, stream.priming_event(), headers)
        else:
            await stream.send_events(send, disconnect, headers=headers)
    finally:
        if not stream.id:
            _end_unresumable(request, stream)
        disconnect.cancel()


async def _answer_batch(sessions: Sessions, session: Session, batch: list[Any], http: Request, send: Send) -> None:
    stream = Stream(sessions.backlog_of(session.caller))
    started = []
    for message in session.split_batch(batch):
        if running := session.receive(message, stream.put, http.headers):
            started.append(running)
    if not started:
        await _accept_or_reject(stream, http, send)
        return
    all_done = asyncio.gather(*[running.task for running in started], return_exceptions=True)
    all_done.add_done_callback(lambda _: stream.end())
    disconnect = stream.attach(http.scope)
    try:
        await stream.send_events(send, disconnect)
    finally:
        for running in started:
            _end_unresumable(running.request, stream)
        disconnect.cancel()


async def _accept_or_reject(stream: Stream, http: Request, send: Send) -> None:
    """Answer a POST that started no request. Anything that the session has queued for it is an error."""
    stream.release()
    if stream.queue:
        raise HttpError(400, json.loads(stream.queue[0].data))
    await Response(status_code=202)(http.scope, http.receive, send)


def _http_status(request: ClientRequest, code: object) -> int:
    """In the stateless era, some JSON-RPC errors have an HTTP status of their own."""
    if not request.stateless or type(code) is not int:
        return 200
    # After validation, these codes are about the tool or the resource, and not about the HTTP request.
    if request.validated and code in (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS):
        return 200
    return http_status(code)


async def _get(session: HttpSession, http: Request, send: Send) -> None:
    """Resume the stream that Last-Event-ID names. Without that header, send the session's own stream."""
    stream_id, _, last_seen = http.headers.get("last-event-id", "").partition("-")
    stream = session.stream
    if stream_id:
        is_event_number = last_seen.isdecimal() and len(last_seen) < 10
        if stream_id not in session.resumable or not is_event_number:
            raise HttpError(400, "The stream that Last-Event-ID names has ended.")
        _, stream = session.resumable[stream_id]
    disconnect = stream.attach(http.scope)
    try:
        if stream_id:
            await _send_resumable(session, stream_id, send, disconnect, stream.events_after(int(last_seen)))
        else:
            await stream.send_events(send, disconnect)
    finally:
        disconnect.cancel()


async def _send_resumable(
    session: HttpSession, stream_id: str, send: Send, disconnect: Disconnect, preamble: bytes, headers: Headers = ()
) -> None:
    """Send a resumable stream, and keep it for a while if the client has not had all of it."""
    request, stream = session.resumable[stream_id]
    ended_cleanly = await stream.send_events(send, disconnect, preamble, headers)
    taken_over = disconnect.cancelled()
    if not ended_cleanly and not taken_over:
        _on_disconnect(request, stream)
    if ended_cleanly and stream.fully_sent:
        session.resumable.pop(stream_id, None)
        stream.release()
    else:
        _expire_later(request, stream)


def _end_unresumable(request: ClientRequest, stream: Stream) -> None:
    """Deal with a request whose HTTP response is over and cannot be resumed."""
    stream.release()
    if request.pending:
        _on_disconnect(request, stream)
        _expire_later(request, stream)


def _on_disconnect(request: ClientRequest, stream: Stream) -> None:
    """Cancel a request whose client has disconnected, if that is what disconnecting means.

    It does in the stateless era. In the handshake era a read goes on, since the client may resume its stream. A write
    is cancelled in both, so that the ledger records that its caller did not get the outcome.
    """
    if request.pending and (request.stateless or request.may_write):
        request.session.cancel(request.id, respond=stream.id is not None)


def _expire_later(request: ClientRequest, stream: Stream) -> None:
    """Forget the stream and cancel its request after a while, unless the client has come back by then."""
    session = request.session

    def expire() -> None:
        if stream.connected:
            return
        stream.release()
        if stream.id and isinstance(session, HttpSession):
            session.resumable.pop(stream.id, None)
        if request.pending:
            session.cancel(request.id)

    def drop_arguments() -> None:
        """The timer keeps the request in memory, and its arguments may be large."""
        request.params = request.meta = {}

    if request.pending:
        session.running[request.id].task.add_done_callback(lambda _: drop_arguments())
    else:
        drop_arguments()
    asyncio.get_running_loop().call_later(_RESUME_TIMEOUT, expire)
