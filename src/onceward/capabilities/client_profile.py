"""Whom downstream servers are told they serve: the one client on stdio, or else any number of callers."""

import asyncio
from collections.abc import Awaitable, Callable

from onceward.capabilities.interfaces import CannotAsk
from onceward.common.values import Json
from onceward.protocol import versions
from onceward.protocol.jsonrpc import member, without

Ask = Callable[[Json], Awaitable[Json]]


class Declined(CannotAsk):
    """The client answered a question with this JSON-RPC error."""

    def __init__(self, error: Json) -> None:
        super().__init__(str(error.get("message")))
        self.error = error


def relayable(capabilities: Json) -> Json:
    """A server is not told of tasks: it would answer a write with a handle, and the ledger needs the outcome."""
    if "tasks" not in capabilities and "extensions" not in capabilities:
        return capabilities
    extensions = without(member(capabilities, "extensions"), versions.TASKS)
    return without(capabilities, "tasks", "extensions") | ({"extensions": extensions} if extensions else {})


def unaskable(requests: Json, capabilities: Json) -> str | None:
    """A shared server is told of capabilities that this client may lack, and a client may ignore what it lacks."""
    for request in requests.values():
        kind = str(request.get("method") if isinstance(request, dict) else request).partition("/")[0]
        if kind not in capabilities and (kind in ("elicitation", "sampling", "roots") or not isinstance(request, dict)):
            return f"The client does not support {kind}"
        mode = str(member(request, "params").get("mode", "form"))
        if kind == "elicitation" and mode not in (member(capabilities, kind) or ["form"]):
            return f"The client does not support {mode} elicitation"
    return None


def check_askable(requests: Json, capabilities: Json) -> None:
    if problem := unaskable(requests, capabilities):
        raise CannotAsk(problem)


class ClientProfile:
    def __init__(self, *, sole: bool = False) -> None:
        self.sole = sole
        self.version = versions.HANDSHAKE_VERSION
        self.info: Json = {"name": "onceward", "version": "1"}
        # No roots: a server keeps them for its whole connection, which callers share.
        self.capabilities: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}}
        self.ask: Ask | None = None
        """Puts a question that belongs to no request to the sole client."""
        self.log_level: str | None = None
        self.listeners: list[Callable[[str, Json], None]] = []
        """Called with each notification that every server should get."""
        self.known = asyncio.Event()
        if not sole:
            self.known.set()

    @property
    def stateless(self) -> bool:
        return self.version >= versions.STATELESS_VERSION

    def introduce(self, version: str, info: Json, capabilities: Json, ask: Ask) -> None:
        """Stand for the sole client, now that it has spoken."""
        self.version, self.info, self.capabilities, self.ask = version, info or self.info, relayable(capabilities), ask
        self.known.set()

    def want_logs(self, level: str) -> None:
        """Shared servers log as much as anyone has asked for, and each caller's share is filtered for it."""
        if (
            self.sole
            or self.log_level is None
            or versions.LOG_LEVELS.index(level) < versions.LOG_LEVELS.index(self.log_level)
        ):
            changed, self.log_level = level != self.log_level, level
            if changed:
                self.notify("logging/setLevel", {"level": level})

    def notify(self, method: str, params: Json) -> None:
        for listener in self.listeners:
            listener(method, params)
