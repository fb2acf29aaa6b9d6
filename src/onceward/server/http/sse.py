"""HTTP+SSE, the transport of 2024-11-05: one stream for all that we say, and a POST for each thing the client says."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from onceward.policy.callers import Caller
from onceward.server.http.bodies import read_message
from onceward.server.http.sessions import Sessions

MESSAGES_PATH = "/messages"


async def connect(sessions: Sessions, caller: Caller, request: Request, send: Send) -> None:
    session = sessions.open(caller)
    gone = session.stream.attach(request.receive)
    endpoint = f"{request.scope.get('root_path', '')}{MESSAGES_PATH}?session_id={session.id}"
    try:
        await session.stream.carry(send, gone, f"event: endpoint\ndata: {endpoint}\n\n".encode())
    finally:
        gone.cancel()
        sessions.end(session)


async def post(sessions: Sessions, caller: Caller, request: Request, send: Send) -> None:
    message = await read_message(request, sessions.uploads, caller.tenant)
    session = sessions.find(caller, request.query_params.get("session_id"))
    for each in session.unbatched(message):
        session.receive(each, headers=request.headers)
    await Response(status_code=202)(request.scope, request.receive, send)
