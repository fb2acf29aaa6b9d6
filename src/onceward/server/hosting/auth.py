"""Who may make an HTTP request of the MCP routes: by its Host and Origin, its token and its tenant's open requests."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from onceward.common.values import InputError, Json
from onceward.policy.callers import Caller
from onceward.policy.config.auth import Credential
from onceward.policy.config.root import Config
from onceward.server.hosting.credentials import REMEMBER_FOR, Credentials
from onceward.server.hosting.refusals import Refused

METADATA_PATH = "/.well-known/oauth-protected-resource"
# Seconds that an open request outlives its JWT. A long write's answer is worth more than the exact minute.
_GRACE = 3600
_UNQUOTABLE = re.compile(r'[^ -~]|["\\]')
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[\w.-]+)(?::\d+)?", re.ASCII)


def _host(authority: str) -> str | None:
    return found[1].strip("[]") if (found := _HOST.fullmatch(authority.lower())) else None


class HttpAuth:
    def __init__(self, config: Callable[[], Config], credentials: Credentials, local: Caller, bound: str) -> None:
        """`local` is whoever calls when there is no `auth`. `bound` is the name or address that we listen on."""
        self._config = config
        self._credentials = credentials
        self._local = local
        self._names = {bound.lower(), "127.0.0.1", "localhost", "::1"}
        self._counts: Counter[str] = Counter()
        self._open: dict[asyncio.Task[Any], tuple[str | None, Caller]] = {}
        self._cut: set[asyncio.Task[Any]] = set()

    def check_site(self, request: Request) -> None:
        """A web page can reach loopback too, directly or by a name of its own that it has pointed there.

        With `auth` it lacks a token, so any Host will do, as a load balancer needs.
        """
        config, host = self._config(), _host(request.headers.get("host", ""))
        if host is None or (config.auth is None and host not in self._names):
            raise Refused(421, "The Host header does not name this server.")
        if (origin := request.headers.get("origin")) is not None:
            urls = (config.auth.public_url, config.console_url) if config.auth else ()
            public = [urlsplit(url).hostname for url in urls if url] or [host]
            scheme, _, authority = origin.partition("://")
            if scheme not in ("http", "https") or _host(authority) not in (*self._names, *public):
                raise Refused(403, "Requests from this Origin are not allowed.")

    async def enter(self, request: Request, task: asyncio.Task[Any]) -> Caller:
        """Return who is calling or raise `Refused`. The task is cancelled if its token is revoked before `leave`."""
        config, token, caller = self._config(), None, self._local
        if config.auth:
            token, caller = await self.identify(request, operator=False)
        if self._counts[caller.tenant] >= (most := config.capacity.connections_per_tenant):
            raise Refused(429, f"Your tenant has {most} requests open. Nothing was run.", {"Retry-After": "1"})
        self._counts[caller.tenant] += 1
        self._open[task] = token, caller
        return caller

    def was_cut(self, task: asyncio.Task[Any]) -> bool:
        return task in self._cut

    def leave(self, task: asyncio.Task[Any]) -> None:
        self._cut.discard(task)
        if entry := self._open.pop(task, None):
            self._counts[tenant := entry[1].tenant] -= 1
            if not self._counts[tenant]:
                del self._counts[tenant]

    async def identify(self, request: Request, *, operator: bool) -> tuple[str, Caller]:
        """Return the token and its holder, if it is of the kind wanted, or raise `Refused`."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise self._challenge(request, None)
        try:
            identity = await self._credentials.verify(token)
        except InputError:
            raise Refused(503, "Your token cannot be checked now. Nothing was run.", {"Retry-After": "5"}) from None
        if isinstance(identity, str):
            raise self._challenge(request, identity)
        if identity.operator != operator:
            kinds = ("an agent's", "an operator's")
            raise Refused(403, f"This needs {kinds[operator]} token, and yours is {kinds[identity.operator]}.")
        return token, identity.caller

    async def watch(self) -> None:
        """End the streams whose token no longer stands for the same caller."""
        while True:
            await asyncio.sleep(REMEMBER_FOR)
            for entry in set(self._open.values()):
                if not await self._still_good(*entry):
                    for task in [task for task, held in self._open.items() if held == entry and task not in self._cut]:
                        self._cut.add(task)
                        task.cancel()

    async def _still_good(self, token: str | None, caller: Caller) -> bool:
        if token is None:
            return self._config().auth is None
        await asyncio.sleep(0)
        try:
            identity = await self._credentials.verify(token, grace=_GRACE)
        except InputError:
            return True
        return isinstance(identity, Credential) and identity == Credential(caller)

    def _resource(self, request: Request, path: str) -> str:
        """The public URL of `/mcp` or `/sse`."""
        auth = self._config().auth
        if not auth or not (url := auth.public_url):
            return f"{request.scope['scheme']}://{request.headers['host']}{path}"
        return url if path != "/sse" or not url.endswith("/mcp") else url.removesuffix("/mcp") + path

    def _challenge(self, request: Request, problem: str | None) -> Refused:
        auth, path = self._config().auth, request.scope["path"]
        resource = urlsplit(self._resource(request, "/mcp" if path.startswith("/mcp") else "/sse"))
        fields = {
            "resource_metadata": f"{resource.scheme}://{resource.netloc}{METADATA_PATH}{resource.path.rstrip('/')}"
        }
        if auth and auth.jwt and auth.jwt.scopes:
            fields["scope"] = " ".join(auth.jwt.scopes)
        if problem:
            fields |= {"error": "invalid_token", "error_description": problem}
        quoted = ", ".join(f'{name}="{_UNQUOTABLE.sub("", value)}"' for name, value in fields.items())
        text = f"The token was refused: {problem}." if problem else "Send a token as `Authorization: Bearer TOKEN`."
        return Refused(401, text, {"WWW-Authenticate": f"Bearer {quoted}"})

    async def metadata(self, request: Request) -> Response:
        """RFC 9728: where a client gets a token for this server."""
        if (auth := self._config().auth) is None:
            return Response(status_code=404)
        path = "/sse" if request.scope["path"].endswith("/sse") else "/mcp"
        about: Json = {"resource": self._resource(request, path), "bearer_methods_supported": ["header"]}
        if auth.jwt:
            about["authorization_servers"] = [auth.jwt.issuer]
            about |= {"scopes_supported": auth.jwt.scopes} if auth.jwt.scopes else {}
        return JSONResponse(about | {"resource_name": "Onceward"})
