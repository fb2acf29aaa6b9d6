"""The HTTP+SSE transport of MCP 2024-11-05.

The client opens one stream, on which it gets all our messages, and POSTs part of its own.
"""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from onceward.policy.callers import Caller
from onceward.server.http.sessions import Sessions

MESSAGES_PATH = "/messages"


async def connect(sessions: Sessions, caller: Caller, request: Request, send: Send) -> None:
    """Open a session that lasts as long as this response. Its first event tells the client where to POST."""
    session = sessions.open(caller)
    disconnect = session.stream.attach(request.scope)
    endpoint = f"{request.scope.get('root_path', '')}{MESSAGES_PATH}?session_id={session.id}"
    try:
        await session.stream.send_events(send, disconnect, f"event: endpoint\ndata: {endpoint}\n\n".encode())
    finally:
        disconnect.cancel()
        sessions.drop(session)


async def post(sessions: Sessions, caller: Caller, request: Request, send: Send) -> None:
    message = await sessions.body_reader.read_message(request, caller.tenant)
    session = await sessions.find(caller, request.query_params.get("session_id"))
    for part in session.split_batch(message):
        session.receive(part, headers=request.headers)
    await Response(status_code=202)(request.scope, request.receive, send)
