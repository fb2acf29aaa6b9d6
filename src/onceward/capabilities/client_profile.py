"""What downstream servers are told about their client.

On stdio, the proxy has one client, called the sole client, and servers see its name and capabilities. Otherwise any
number of callers share each server, which sees Onceward itself as its client.
"""

import asyncio
from collections.abc import Awaitable, Callable

from onceward.capabilities.interfaces import CannotAsk
from onceward.common.values import Json
from onceward.protocol import versions
from onceward.protocol.jsonrpc import member, without

Ask = Callable[[Json], Awaitable[Json]]
"""Takes `inputRequests` and returns `inputResponses`, as `Peer.ask` does."""

_QUESTION_CAPABILITIES = ("elicitation", "sampling", "roots")


class Declined(CannotAsk):
    """The client answered a question with this JSON-RPC error."""

    def __init__(self, error: Json) -> None:
        super().__init__(str(error.get("message")))
        self.error = error


def relayable_capabilities(capabilities: Json) -> Json:
    """A client's capabilities without tasks. A server would answer a write with a task, but we need the outcome."""
    if "tasks" not in capabilities and "extensions" not in capabilities:
        return capabilities
    relayable = without(capabilities, "tasks", "extensions")
    if extensions := without(member(capabilities, "extensions"), versions.TASKS):
        relayable["extensions"] = extensions
    return relayable


def unaskable(requests: Json, capabilities: Json) -> str | None:
    """Why a client with these capabilities cannot be asked these `inputRequests`, or None if it can.

    A shared server is told of capabilities that one of its callers may lack. Such a client might never answer.
    """
    for request in requests.values():
        is_object = isinstance(request, dict)
        method = request.get("method") if is_object else request
        capability = str(method).partition("/")[0]
        # A method of an extension that we do not know is left for the client to refuse.
        needs_capability = capability in _QUESTION_CAPABILITIES or not is_object
        if needs_capability and capability not in capabilities:
            return f"The client does not support {capability}"
        mode = str(member(request, "params").get("mode", "form"))
        # A client that names no mode of elicitation supports forms.
        if capability == "elicitation" and mode not in (member(capabilities, capability) or ["form"]):
            return f"The client does not support {mode} elicitation"
    return None


def check_askable(requests: Json, capabilities: Json) -> None:
    if problem := unaskable(requests, capabilities):
        raise CannotAsk(problem)


class ClientProfile:
    def __init__(self, *, sole: bool = False) -> None:
        self.sole = sole
        """Whether the proxy has exactly one client."""
        self.version = versions.HANDSHAKE_VERSION
        self.info: Json = {"name": "onceward", "version": "1"}
        # Roots are left out, because a server keeps them for its whole connection, which callers share.
        self.capabilities: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}}
        self.ask: Ask | None = None
        """Puts a question that belongs to no request to the sole client."""
        self.log_level: str | None = None
        self.listeners: list[Callable[[str, Json], None]] = []
        """Called with each message that every server should get."""
        self.known = asyncio.Event()
        """Set once servers can be greeted. With a sole client, that is when it has introduced itself."""
        if not sole:
            self.known.set()

    @property
    def stateless(self) -> bool:
        return self.version >= versions.STATELESS_VERSION

    def introduce(self, version: str, info: Json, capabilities: Json, ask: Ask) -> None:
        """Take on the identity of the sole client, from its first message."""
        self.version = version
        self.info = info or self.info
        self.capabilities = relayable_capabilities(capabilities)
        self.ask = ask
        self.known.set()

    def want_logs(self, level: str) -> None:
        """Set the servers' log level. Shared servers log as much as any caller has asked for, and we filter it."""
        if level == self.log_level:
            return
        severity = versions.LOG_LEVELS.index
        if self.sole or self.log_level is None or severity(level) < severity(self.log_level):
            self.log_level = level
            self.notify("logging/setLevel", {"level": level})

    def notify(self, method: str, params: Json) -> None:
        for listener in self.listeners:
            listener(method, params)
