"""The MCP server that clients see: the SDK's low-level `Server`, with one middleware that relays plain dicts.

The SDK negotiates versions and knows which methods and parameters each has. Its handlers would drop unknown fields,
so the middleware answers in their place.
"""

import asyncio
from collections.abc import Callable, Coroutine
from types import SimpleNamespace
from typing import Any, cast

from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.connection import Connection
from mcp.server.context import CallNext
from mcp.server.runner import ServerRunner
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request, validate_mcp_param_headers
from mcp.shared.message import ServerMessageMetadata
from mcp_types.methods import INPUT_REQUIRED_METHODS, SPEC_CLIENT_METHODS, validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, KNOWN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.client_profile import ClientProfile, check_askable
from onceward.capabilities.connection import OMITTED
from onceward.capabilities.interfaces import PROGRESS, Downstream, Peer
from onceward.common.values import InputError, Json
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, member
from onceward.runtime import answers
from onceward.runtime.calls import KEY_META, RUN_META, STEP_META, Call
from onceward.runtime.engine import Engine
from onceward.server.hosting.tenant_limiter import OVERLOADED, TenantLimiter
from onceward.server.mcp import version_compat
from onceward.server.mcp.request import ClientRequest, RpcError, result_of
from onceward.server.mcp.resources import LISTINGS, ResourceRouter
from onceward.server.mcp.subscriptions import Subscriptions
from onceward.server.mcp.suspended_requests import SuspendedRequests, Work
from onceward.server.mcp.tasks import Tasks, wants_tasks
from onceward.server.mcp.tools import ToolRouter
from onceward.server.readiness import Readiness

_NO_WORK = ("initialize", "ping", "server/discover", "subscriptions/listen")


class Dispatcher:
    def __init__(self, guard: Engine, readiness: Readiness, audience: ClientProfile) -> None:
        self._guard = guard
        self._toolbox = ToolRouter(guard)
        self._libraries: dict[Catalog, ResourceRouter] = {}
        self.shares: TenantLimiter | None = None
        """Set where callers compete."""
        self._readiness = readiness
        self._audience = audience
        self._initialized = asyncio.Event()
        self._parking = SuspendedRequests()
        self._tasks = Tasks(guard)
        self.subscriptions = Subscriptions(guard.services.catalog, self._library, readiness.settled, sole=audience.sole)
        self._other = self._by_library(ResourceRouter.other)
        self._handlers: dict[str, Work] = {
            "tools/list": self._list_tools,
            "tools/call": self._call_tool,
            "logging/setLevel": self._set_level,
            **dict.fromkeys(LISTINGS, self._by_library(ResourceRouter.listing)),
            "prompts/get": self._by_library(ResourceRouter.get_prompt),
            "resources/read": self._by_library(ResourceRouter.read),
            "completion/complete": self._by_library(ResourceRouter.complete),
            "resources/subscribe": self.subscriptions.subscribe,
            "resources/unsubscribe": self.subscriptions.unsubscribe,
            "subscriptions/listen": self.subscriptions.listen,
        }
        self._server: Server[None] = Server("onceward")
        self._server.middleware = [self._relay]
        # What the SDK would keep of a client is in `Session`, so one runner serves all the clients of a version.
        self._runners = {version: self._runner(version) for version in KNOWN_PROTOCOL_VERSIONS}

    def reloaded(self) -> None:
        self._toolbox = ToolRouter(self._guard)
        self._libraries.clear()
        self.subscriptions.use(self._guard.services.catalog)

    def _library(self, tenant: str) -> ResourceRouter:
        catalog = self._guard.services.catalog.of(tenant)
        return self._libraries.get(catalog) or self._libraries.setdefault(catalog, ResourceRouter(catalog))

    def _by_library(self, method: Callable[[ResourceRouter, ClientRequest, Peer], Coroutine[Any, Any, Json]]) -> Work:
        return lambda exchange, peer: method(self._library(exchange.caller.tenant), exchange, peer)

    def _servers(self, exchange: ClientRequest) -> list[Downstream]:
        return list(self._guard.services.catalog.of(exchange.caller.tenant).servers.values())

    def _runner(self, version: str) -> ServerRunner[None]:
        return ServerRunner(self._server, Connection.from_envelope(version, None, None), None)

    async def answer(self, exchange: ClientRequest) -> Json:
        """Return the result, or raise `RpcError`."""
        try:
            version = self._admit(exchange)
            # The handshake changes its runner's version.
            runner = self._runner(version) if exchange.method == "initialize" else self._runners[version]
            # All that the SDK reads of a dispatch context when no handler of its own talks to the client.
            context = SimpleNamespace(
                request_id=exchange.id, message_metadata=ServerMessageMetadata(request_context=exchange)
            )
            result = await runner.on_request(cast(Any, context), exchange.method, exchange.params)
        except MCPError as error:
            raise RpcError(**error.error.model_dump(exclude_none=True)) from None
        except InputError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None
        except RpcError as problem:
            problem.error = version_compat.error_for(exchange, problem.error)
            raise
        return version_compat.result_for(exchange, result, self._servers(exchange))

    def _admit(self, exchange: ClientRequest) -> str:
        """Check a request against its protocol version, and return that."""
        method, params, session = exchange.method, exchange.params, exchange.session
        if exchange.stateless:
            route = classify_inbound_request({"method": method, "params": params}, headers=exchange.headers)
            if isinstance(route, InboundLadderRejection):
                raise _rejected(route)
            version = route.protocol_version
        elif method == "initialize":
            asked = params.get("protocolVersion")
            version = asked if asked in HANDSHAKE_PROTOCOL_VERSIONS else versions.HANDSHAKE_VERSION
        elif session.version or method == "ping":
            version = session.version or versions.HANDSHAKE_VERSION
        else:
            raise RpcError(INVALID_PARAMS, "Send `initialize` first, or give the protocol version in `_meta`.")
        try:
            if method in SPEC_CLIENT_METHODS:
                validate_client_request(method, version, params)
        except KeyError:
            raise RpcError(METHOD_NOT_FOUND, "Method not found", data=method) from None
        except ValidationError as error:
            first = error.errors(include_input=False, include_url=False)[0]
            raise RpcError(INVALID_PARAMS, f"Invalid {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        exchange.admitted = True
        self._meet(exchange, version)
        return version

    def _meet(self, exchange: ClientRequest, version: str) -> None:
        """Note who the client is before anything is awaited, since its next request may not wait for this one."""
        session, audience = exchange.session, self._audience

        async def ask(requests: Json) -> Json:
            if exchange.stateless:
                check_askable(requests, exchange.capabilities)
                return await self._parking.ask_with_next_request(requests)
            await self._initialized.wait()
            return await session.ask(requests, session.send)

        if exchange.method == "initialize":
            session.version, session.capabilities = version, exchange.params["capabilities"]
            if audience.sole:
                audience.introduce(version, exchange.params["clientInfo"], session.capabilities, ask)
        elif exchange.stateless:
            if audience.sole and audience.ask is None:
                audience.introduce(version, member(exchange.meta, versions.CLIENT_INFO), exchange.capabilities, ask)
            if exchange.meta.get(versions.LOG_LEVEL) in versions.LOG_LEVELS:
                audience.want_logs(exchange.meta[versions.LOG_LEVEL])

    def notified(self, method: str, params: Json) -> None:
        if method == "notifications/initialized":
            self._initialized.set()
        elif self._audience.sole and method != PROGRESS and method.startswith("notifications/"):
            self._audience.notify(method, params)

    async def _relay(self, ctx: ServerRequestContext[None, Any], call_next: CallNext) -> Json:
        exchange = cast(ClientRequest, ctx.request)
        if (shares := self.shares) is None or exchange.method in _NO_WORK:
            return await self._handle(exchange, ctx, call_next)
        # A write that waits in line is dropped, like any unsent one, if its caller hangs up.
        exchange.guarded = exchange.method == "tools/call"
        if refusal := await shares.enter(tenant := exchange.caller.tenant):
            if exchange.method == "tools/call":
                return result_of(answers.refused(refusal))
            raise RpcError(OVERLOADED, f"Not run: {refusal.reason}.", data={"retry_after": refusal.retry_after})
        try:
            return await self._handle(exchange, ctx, call_next)
        finally:
            shares.leave(tenant)

    async def _handle(self, exchange: ClientRequest, ctx: ServerRequestContext[None, Any], call_next: CallNext) -> Json:
        method = exchange.method
        if handler := self._handlers.get(method):
            if exchange.stateless and method in INPUT_REQUIRED_METHODS:
                return await self._parking.run(exchange, handler)
            return await handler(exchange, exchange)
        if method.startswith("tasks/"):
            await self._readiness.wait()
            return await self._tasks.answer(exchange)
        if method not in SPEC_CLIENT_METHODS:
            return await self._other(exchange, exchange)
        result = cast(Json, await call_next(ctx))
        if method == "ping":
            return result
        await self._readiness.greeted()
        if method == "initialize":
            result["serverInfo"] = version_compat.server_info(self._servers(exchange))
            self.subscriptions.add(exchange.session)
        return result | version_compat.description(self._servers(exchange), stateless=exchange.stateless)

    async def _set_level(self, exchange: ClientRequest, peer: Peer) -> Json:
        exchange.session.log_level = exchange.params["level"]
        self._audience.want_logs(exchange.session.log_level)
        return {}

    async def _list_tools(self, exchange: ClientRequest, peer: Peer) -> Json:
        await self._readiness.wait()
        await self._readiness.fleet.refresh(exchange.caller.tenant)
        return {"tools": self._toolbox.tools(exchange.caller)}

    async def _call_tool(self, exchange: ClientRequest, peer: Peer) -> Json:
        name, arguments, headers = exchange.params["name"], member(exchange.params, "arguments"), exchange.headers
        exchange.guarded = True
        listed = await self._readiness.tool(name, exchange.caller.tenant)
        exchange.guarded = listed is None or listed.contract_for(arguments).mode != "read"
        schema = listed.definition["inputSchema"] if listed and exchange.stateless else None
        if schema and headers and (rejection := validate_mcp_param_headers(schema, arguments, headers)):
            raise _rejected(rejection)
        call = Call(name, arguments, peer, exchange.onward("name", "arguments"), session=exchange.session.name)
        call.key = _either(exchange, KEY_META, "idempotency-key")
        call.run = _either(exchange, RUN_META, "onceward-run")
        call.detach = wants_tasks(exchange)
        result = result_of(await self._toolbox.call(call))
        if OMITTED in (meta := member(result, "_meta")) and STEP_META not in meta:
            return {**result, "isError": True}  # A write without its result is still done. A read is nothing.
        return await self._tasks.instead_of(result, exchange) if call.detach and listed else result

    def close(self) -> None:
        self._parking.close()
        self.subscriptions.close()


def _either(exchange: ClientRequest, meta_key: str, header: str) -> object:
    """A value that a program may give in `_meta` or in a header."""
    value, text = exchange.meta.get(meta_key), exchange.headers.get(header) if exchange.headers else None
    if text is None:
        return value
    # The header's draft standard writes it in quotes, and most programs do not.
    text = text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text
    if value is not None and value != text:
        raise RpcError(INVALID_PARAMS, f"The {header.title()} header and `{meta_key}` differ. Nothing was run.")
    return text


def _rejected(rejection: InboundLadderRejection) -> RpcError:
    return RpcError(rejection.code, rejection.message, **({} if rejection.data is None else {"data": rejection.data}))
