"""One request from a client, as the rest of the proxy sees its caller."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from onceward.capabilities.connection import RELEASED
from onceward.capabilities.interfaces import PROGRESS
from onceward.common.values import Json
from onceward.policy.replies import Answered, Reply
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INTERNAL_ERROR, RequestId, is_id, member, notification, without

if TYPE_CHECKING:
    from onceward.server.mcp.session import Session

Outlet = Callable[[Json], None]
"""Takes a message for the client, without waiting."""


class RpcError(Exception):
    """Answers the request with this JSON-RPC error."""

    def __init__(self, code: int, message: str, **more: object) -> None:
        super().__init__(message)
        self.error: Json = {"code": code, "message": message, **more}


def result_of(reply: Reply) -> Json:
    if not isinstance(reply, Answered):
        raise RpcError(INTERNAL_ERROR, reply.reason)
    if reply.result is None:
        problem = RpcError(INTERNAL_ERROR, reply.text)
        problem.error |= reply.error or {}
        raise problem
    return reply.result


class ClientRequest:
    """A `Peer`."""

    def __init__(self, session: "Session", message: Json, outlet: Outlet, headers: Mapping[str, str] | None) -> None:
        self.session = session
        self.caller = session.caller
        self.id: RequestId = message["id"]
        self.method: str = message["method"]
        self.params = member(message, "params")
        self.meta = member(self.params, "_meta")
        self.outlet = outlet
        self.headers = headers
        """None unless it came by HTTP."""
        self.stateless = session.stateless or (versions.VERSION in self.meta and self.method != "initialize")
        self.capabilities = member(self.meta, versions.CAPABILITIES) if self.stateless else session.capabilities
        self.wants_progress = is_id(self.meta.get("progressToken"))
        self.admitted = False
        """Whether it passed the protocol's own checks."""
        self.guarded = False
        """Whether the ledger must hear at once if its caller leaves."""
        self.open = True
        self.release: Callable[[], None] | None = None
        """Ends its HTTP response for the client to resume."""

    def onward(self, *dropped: str) -> Json:
        """Its parameters for a server. The stateless envelope stays, to choose the era that it is sent in."""
        params = without(self.params, "_meta", "task", *dropped)
        meta = {name: value for name, value in self.meta.items() if not name.startswith(("progressToken", "onceward/"))}
        return {**params, "_meta": meta} if meta else params

    async def ask(self, requests: Json) -> Json:
        return await self.session.ask(requests, self.outlet if self.open else self.session.send)

    def notify(self, method: str, params: Json) -> None:
        if not self.open:
            return
        if method == PROGRESS:
            if self.wants_progress:
                self.outlet(notification(method, {**params, "progressToken": self.meta["progressToken"]}))
        elif method == RELEASED:
            if self.release:
                self.release()
        elif method != versions.LOG or versions.loud_enough(
            params, self.meta.get(versions.LOG_LEVEL) if self.stateless else self.session.log_level
        ):
            self.outlet(notification(method, params))
