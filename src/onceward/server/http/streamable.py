"""Streamable HTTP, in both eras."""

import asyncio
import secrets
from typing import Any, cast

from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS, find_duplicated_routing_header
from mcp_types import HEADER_MISMATCH
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, failure, member
from onceward.server.hosting.refusals import Refused
from onceward.server.http.bodies import read_message
from onceward.server.http.sessions import HttpSession, Sessions
from onceward.server.http.streams import Headers, Stream, send_whole
from onceward.server.mcp.request import ClientRequest
from onceward.server.mcp.session import Session, refusal

_SESSION = "mcp-session-id"
# Seconds that a client has to come back for a stream that it has lost.
_RESUME_WITHIN = 60


async def handle(sessions: Sessions, caller: Caller, request: Request, send: Send) -> None:
    headers = request.headers
    version = headers.get("mcp-protocol-version")
    stateless = version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS
    if request.method == "POST":
        message = await read_message(request, sessions.uploads, caller.tenant)
        if isinstance(message, list):
            if stateless or _SESSION not in headers:
                raise Refused(400, cast(Json, refusal(message)))
            await _batch(sessions.find(caller, headers[_SESSION]), message, request, send)
            return
        opening = message.get("method") == "initialize" and "id" in message
        if stateless or (not opening and versions.enveloped(member(message, "params"))):
            await _stateless(sessions, caller, message, request, send)
        elif opening:
            await _initialize(sessions, caller, message, request, send)
        else:
            await _post(sessions.find(caller, headers.get(_SESSION)), message, request, send)
    elif stateless or request.method not in ("GET", "DELETE"):
        raise Refused(405, "This method is not allowed.", {"Allow": "POST" if stateless else "GET, POST, DELETE"})
    elif request.method == "GET":
        await _get(sessions.find(caller, headers.get(_SESSION)), request, send)
    else:
        sessions.end(sessions.find(caller, headers.get(_SESSION)))
        await Response()(request.scope, request.receive, send)


async def _stateless(sessions: Sessions, caller: Caller, message: Json, request: Request, send: Send) -> None:
    if twice := find_duplicated_routing_header(request.headers.items()):
        raise Refused(400, failure(message.get("id"), HEADER_MISMATCH, f"The {twice} header appears more than once."))
    sessions.unnamed.add(session := Session(sessions.front, caller, lambda _: None, stateless=True))
    try:
        await _post(session, message, request, send)
    finally:
        sessions.unnamed.discard(session)


async def _initialize(sessions: Sessions, caller: Caller, message: Json, request: Request, send: Send) -> None:
    session = sessions.open(caller)
    try:
        await _post(session, message, request, send, [(_SESSION.encode(), session.id.encode())])
    finally:
        if session.version is None:
            sessions.end(session)


async def _post(session: Session, message: Json, request: Request, send: Send, headers: Headers = ()) -> None:
    accept = request.headers.get("accept", "*/*")
    streaming = "text/event-stream" in accept or "*/*" in accept
    stream = Stream()

    def response_only(outgoing: Json) -> None:
        (session.send if "method" in outgoing else stream.put_until_response)(outgoing)

    if not streaming and message.get("method") == "subscriptions/listen":
        raise Refused(406, "This request needs an Accept header with text/event-stream.")
    running = session.receive(message, stream.put_until_response if streaming else response_only, request.headers)
    if running is None:
        await _nothing_runs(stream, request, send)
        return
    exchange, task = running
    task.add_done_callback(stream.end)
    resumable = streaming and session.version == versions.HANDSHAKE_VERSION
    exchange.release = stream.release if resumable else None
    gone = stream.attach(request.receive)
    try:
        await stream.wait()
        while not (streaming or stream.ended or gone.done()):
            await stream.wait()
        if gone.done():
            return
        if len(stream.queue) == 1 and "method" not in stream.queue[0]:
            response = stream.queue.pop()
            # Each era is answered in the form that the SDKs' own servers use by default.
            as_event = "text/event-stream" in accept and not exchange.stateless
            await send_whole(send, _status(exchange, response), response, headers, as_event=as_event)
        elif resumable and isinstance(session, HttpSession):
            stream.name = secrets.token_hex(8)
            session.resumable[stream.name] = exchange, stream
            await _carry(session, stream.name, send, gone, stream.priming(), headers)
        else:
            await stream.carry(send, gone, headers=headers)
    finally:
        if not stream.name:
            _abandon(exchange, stream)
        gone.cancel()


async def _batch(session: Session, batch: list[Any], request: Request, send: Send) -> None:
    stream = Stream()
    running = [it for each in session.unbatched(batch) if (it := session.receive(each, stream.put, request.headers))]
    if not running:
        await _nothing_runs(stream, request, send)
        return
    asyncio.gather(*[task for _, task in running], return_exceptions=True).add_done_callback(stream.end)
    gone = stream.attach(request.receive)
    try:
        await stream.carry(send, gone)
    finally:
        for exchange, _ in running:
            _abandon(exchange, stream)
        gone.cancel()


async def _nothing_runs(stream: Stream, request: Request, send: Send) -> None:
    if stream.queue:
        raise Refused(400, stream.queue[0])
    await Response(status_code=202)(request.scope, request.receive, send)


def _abandon(exchange: ClientRequest, stream: Stream) -> None:
    """Its response is over, and cannot be resumed."""
    if exchange.open:
        _lost(exchange, stream)
        _expire_later(exchange, stream, {})


def _status(exchange: ClientRequest, response: Json) -> int:
    code = member(response, "error").get("code")
    if not exchange.stateless or type(code) is not int:
        return 200
    # From a server, these speak of the tool or resource and not of the HTTP request.
    if exchange.admitted and code in (PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS):
        return 200
    return ERROR_CODE_HTTP_STATUS.get(code, 200)


def _lost(exchange: ClientRequest, stream: Stream) -> None:
    """The client hung up. In the handshake era that cancels nothing, but a write's caller must count as gone."""
    if exchange.open and (exchange.stateless or exchange.guarded):
        exchange.session.cancel(exchange.id, tell=stream.name is not None)


def _expire_later(exchange: ClientRequest, stream: Stream, resumable: dict[str, Any]) -> None:
    def expire() -> None:
        if not stream.carried:
            resumable.pop(stream.name or "", None)
            if exchange.open:
                exchange.session.cancel(exchange.id)

    def forget(_: object = None) -> None:
        """Its stream is kept for a minute, and needs none of its arguments, which may be large."""
        exchange.params = exchange.meta = {}

    if exchange.open:
        exchange.session.running[exchange.id][1].add_done_callback(forget)
    else:
        forget()
    asyncio.get_running_loop().call_later(_RESUME_WITHIN, expire)


async def _carry(
    session: HttpSession, name: str, send: Send, gone: asyncio.Future[Any], first: bytes, headers: Headers = ()
) -> None:
    """Carry a stream that the client can resume."""
    exchange, stream = session.resumable[name]
    in_order = await stream.carry(send, gone, first, headers)
    if not in_order and not gone.cancelled():
        _lost(exchange, stream)
    if stream.delivered and in_order:
        session.resumable.pop(name, None)
    else:
        _expire_later(exchange, stream, session.resumable)


async def _get(session: HttpSession, request: Request, send: Send) -> None:
    name, _, count = request.headers.get("last-event-id", "").partition("-")
    if name and not (name in session.resumable and count.isdecimal() and len(count) < 10):
        raise Refused(400, "The stream that Last-Event-ID names has ended.")
    stream = session.resumable[name][1] if name else session.stream
    gone = stream.attach(request.receive)
    try:
        if name:
            await _carry(session, name, send, gone, stream.missed_since(int(count)))
        else:
            await stream.carry(send, gone)
    finally:
        gone.cancel()
