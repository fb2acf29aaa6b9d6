"""The API as an ASGI application. It authenticates each request, validates its input, and gives errors one form."""

import logging
from collections.abc import Awaitable, Callable, Mapping

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from onceward.common.values import InputError, Json, dump, visible
from onceward.lifecycle import takeover
from onceward.policy.callers import Operator
from onceward.server import small_requests
from onceward.server.api import models, openapi
from onceward.server.api.operations import OPERATIONS, ApiRequest, Operation
from onceward.store.store import Store

log = logging.getLogger(__name__)

_MAX_BODY_BYTES = 64_000


class Api:
    def __init__(self, store: Store, authenticate: Callable[[Request], Awaitable[Operator]]) -> None:
        """`authenticate` returns the operator who makes a request, or raises `HTTPException`."""
        self._store = store
        self._authenticate = authenticate
        routes = [Route("/openapi.json", _describe), *map(self._route, OPERATIONS)]
        self._router = Router(routes, redirect_slashes=False)

    def _route(self, operation: Operation) -> Route:
        async def endpoint(request: Request) -> Response:
            operator = await self._authenticate(request)
            given = await _read_input(request, operation)
            # A step must not be shown as in flight when the process that was sending it has died.
            await takeover.recover_if_needed(self._store)
            step_id = visible(request.path_params.get("id", ""))
            return _json_response(await operation.run(ApiRequest(self._store, operator, step_id), given))

        return Route(operation.path, endpoint, methods=[operation.method])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            # With `app` in the scope, the router raises its 404 and 405, and does not send them as plain text.
            await self._router({**scope, "app": self}, receive, send)
            return
        except ClientDisconnect:
            return
        except HTTPException as error:
            response = _json_response({"error": {"message": error.detail}}, error.status_code, error.headers)
        except InputError as error:
            # The cause goes only to the log, because it can name a path or a host.
            log.warning("the API cannot answer: %s", error)
            response = _json_response({"error": {"message": "The ledger does not answer."}}, 503)
        await response(scope, receive, send)


async def _describe(request: Request) -> Response:
    return _json_response(openapi.description())


async def _read_input(request: Request, operation: Operation) -> models.Input:
    query = request.query_params
    try:
        if operation.method == "POST":
            body = await small_requests.read_body(request, _MAX_BODY_BYTES)
            return operation.takes.model_validate_json(body or b"{}")
        if len(query.multi_items()) > len(query):
            raise HTTPException(400, "Each parameter may be given only once.")
        return operation.takes.model_validate(dict(query))
    except ValidationError as error:
        raise small_requests.invalid(error) from None


def _json_response(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **(headers or {})}
    return Response(dump(body), status, headers, media_type="application/json")
