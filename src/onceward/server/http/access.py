"""Decides who may make an HTTP request, by its Host and Origin, its token and its tenant's open requests."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from onceward.common.values import InputError, Json
from onceward.policy.callers import Caller
from onceward.policy.config.auth import Credential, Holder, MissingScope
from onceward.policy.config.root import Config
from onceward.server.auth.credentials import CACHE_SECONDS, Credentials
from onceward.server.http.errors import HttpError

METADATA_PATH = "/.well-known/oauth-protected-resource"
# An open request may outlive its JWT by this many seconds, so that a slow write's answer is not lost to the expiry.
_EXPIRY_GRACE = 3600
# The characters that cannot stand as they are between the quotes of a header's value.
_UNQUOTABLE = re.compile(r'[^ -~]|["\\]')
_WHOSE = {"agent": "an agent's", "operator": "an operator's", "metrics": "a metrics scraper's"}
_HOST_AND_PORT = re.compile(r"(\[[0-9a-f:.]+\]|[\w.-]+)(?::\d+)?", re.ASCII)


@lru_cache(maxsize=64)
def _hostname(host_and_port: str) -> str | None:
    """Return the name or address in `host[:port]`, or None if the text has another form."""
    match = _HOST_AND_PORT.fullmatch(host_and_port.lower())
    return match[1].strip("[]") if match else None


class Authenticated(Struct, frozen=True):
    token: str | None
    """None if the proxy had no `auth` when the request came."""
    caller: Caller


class HttpAuth:
    def __init__(
        self, current_config: Callable[[], Config], credentials: Credentials, default_caller: Caller, bound_host: str
    ) -> None:
        """`default_caller` makes every request if there is no `auth`. `bound_host` is where the proxy listens."""
        self._current_config = current_config
        self._credentials = credentials
        self._default_caller = default_caller
        self._own_hostnames = {bound_host.lower(), "127.0.0.1", "localhost", "::1"}
        self._open_by_tenant: Counter[str] = Counter()
        self._open_requests: dict[asyncio.Task[Any], Authenticated] = {}
        self._revoked_requests: set[asyncio.Task[Any]] = set()

    def check_host_and_origin(self, request: Request) -> None:
        """Reject a request that a foreign web page has made the user's browser send.

        A page can reach loopback directly, which shows in Origin, or through a name of its own that it has pointed
        there (DNS rebinding), which shows in Host. With `auth` the page has no token, so any Host is accepted, as a
        load balancer needs.
        """
        config = self._current_config()
        host = _hostname(request.headers.get("host", ""))
        if host is None or (config.auth is None and host not in self._own_hostnames):
            raise HttpError(421, "The Host header does not name this server.")
        origin = request.headers.get("origin")
        if origin is None:
            return
        public_urls = (config.auth.public_url, config.console_url) if config.auth else ()
        public_hostnames = [urlsplit(url).hostname for url in public_urls if url] or [host]
        scheme, _, host_and_port = origin.partition("://")
        if scheme not in ("http", "https") or _hostname(host_and_port) not in (*self._own_hostnames, *public_hostnames):
            raise HttpError(403, "Requests from this Origin are not allowed.")

    async def begin_request(self, request: Request, task: asyncio.Task[Any]) -> Caller:
        """Return who is making a request to an MCP route, or raise `HttpError`.

        Until `end_request`, it counts against its tenant's limit, and its task is cancelled if its token is revoked.
        """
        config = self._current_config()
        if config.auth:
            authenticated = await self.authenticate(request, "agent")
        else:
            authenticated = Authenticated(None, self._default_caller)
        tenant = authenticated.caller.tenant
        limit = config.capacity.connections_per_tenant
        if self._open_by_tenant[tenant] >= limit:
            raise HttpError(429, f"Your tenant has {limit} requests open. Nothing was run.", {"Retry-After": "1"})
        self._open_by_tenant[tenant] += 1
        self._open_requests[task] = authenticated
        return authenticated.caller

    def was_revoked(self, task: asyncio.Task[Any]) -> bool:
        """Whether this request's task was cancelled because its token is no longer valid."""
        return task in self._revoked_requests

    def end_request(self, task: asyncio.Task[Any]) -> None:
        self._revoked_requests.discard(task)
        if authenticated := self._open_requests.pop(task, None):
            tenant = authenticated.caller.tenant
            self._open_by_tenant[tenant] -= 1
            if not self._open_by_tenant[tenant]:
                del self._open_by_tenant[tenant]

    async def authenticate(self, request: Request, *accepted: Holder) -> Authenticated:
        """Check that the request has a valid token of one of the accepted kinds, or raise `HttpError`."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token:
            raise self._unauthorized(request, None)
        try:
            credential = await self._credentials.verify(token)
        except InputError:
            raise HttpError(503, "Your token cannot be checked now. Nothing was run.", {"Retry-After": "5"}) from None
        if isinstance(credential, str):
            raise self._unauthorized(request, credential)
        if credential.holder not in accepted:
            wanted = " or ".join(_WHOSE[holder] for holder in accepted)
            raise HttpError(403, f"This needs {wanted} token, and yours is {_WHOSE[credential.holder]}.")
        return Authenticated(token, credential.caller)

    async def watch_for_revocations(self) -> None:
        """Keep checking the tokens of open requests, and cancel those whose token no longer means the same caller."""
        while True:
            await asyncio.sleep(CACHE_SECONDS)
            for authenticated in set(self._open_requests.values()):
                if not await self._is_still_valid(authenticated):
                    self._cancel_requests_of(authenticated)

    def _cancel_requests_of(self, revoked: Authenticated) -> None:
        for task, authenticated in self._open_requests.items():
            if authenticated == revoked and task not in self._revoked_requests:
                self._revoked_requests.add(task)
                task.cancel()

    async def _is_still_valid(self, authenticated: Authenticated) -> bool:
        if authenticated.token is None:
            return self._current_config().auth is None
        # There may be thousands of signatures to check, so let requests run in between.
        await asyncio.sleep(0)
        try:
            credential = await self._credentials.verify(authenticated.token, grace=_EXPIRY_GRACE)
        except InputError:
            return True  # An outage of the ledger or the issuer revokes nothing.
        return isinstance(credential, Credential) and credential == Credential(authenticated.caller)

    def _public_url(self, request: Request, path: str) -> str:
        """Return the URL at which clients reach `/mcp` or `/sse`."""
        auth = self._current_config().auth
        if not auth or not auth.public_url:
            return f"{request.scope['scheme']}://{request.headers['host']}{path}"
        if path == "/sse" and auth.public_url.endswith("/mcp"):
            return auth.public_url.removesuffix("/mcp") + path
        return auth.public_url

    def _unauthorized(self, request: Request, problem: str | None) -> HttpError:
        """Return an error that tells the client where to get a token. `problem` is None if it sent no token."""
        auth = self._current_config().auth
        path = "/mcp" if request.scope["path"].startswith("/mcp") else "/sse"
        url = urlsplit(self._public_url(request, path))
        fields = {"resource_metadata": f"{url.scheme}://{url.netloc}{METADATA_PATH}{url.path.rstrip('/')}"}
        if auth and auth.jwt and auth.jwt.scopes:
            fields["scope"] = " ".join(auth.jwt.scopes)
        status, error = (403, "insufficient_scope") if isinstance(problem, MissingScope) else (401, "invalid_token")
        if problem:
            fields |= {"error": error, "error_description": problem}
        quoted = ", ".join(f'{name}="{_UNQUOTABLE.sub("", value)}"' for name, value in fields.items())
        text = f"The token was refused: {problem}." if problem else "Send a token as `Authorization: Bearer TOKEN`."
        return HttpError(status, text, {"WWW-Authenticate": f"Bearer {quoted}"})

    async def resource_metadata(self, request: Request) -> Response:
        """Serve the document of RFC 9728, which tells a client where to get a token for this server."""
        auth = self._current_config().auth
        if auth is None:
            return Response(status_code=404)
        path = "/sse" if request.scope["path"].endswith("/sse") else "/mcp"
        metadata: Json = {"resource": self._public_url(request, path), "bearer_methods_supported": ["header"]}
        if auth.jwt:
            metadata["authorization_servers"] = [auth.jwt.issuer]
            if auth.jwt.scopes:
                metadata["scopes_supported"] = auth.jwt.scopes
        return JSONResponse(metadata | {"resource_name": "Onceward"})
