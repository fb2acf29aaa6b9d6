"""One session of an HTTP client, as one replica knows it, and the part of it that is stored for the others."""

import itertools
import secrets
import time
from typing import Any

from onceward.common.values import Json, fingerprint
from onceward.policy.callers import Caller
from onceward.protocol.jsonrpc import CANCELLED, is_id, member, notification
from onceward.server.backlog import Backlog
from onceward.server.http.streams import Stream
from onceward.server.mcp.session import ClientRequest, MessageHandler, Session

SETTINGS_METHODS = ("logging/setLevel", "resources/subscribe", "resources/unsubscribe")
"""The requests after `initialize` that change what is stored of a session."""


def owner_of(caller: Caller) -> str:
    """Roles are left out, so that a session outlives a token that is renewed with other roles."""
    return fingerprint(caller.tenant, caller.principal, caller.end_user)


def key_of(caller: Caller, session_id: str) -> str:
    """Return the key of a session in the ledger. Another caller with the same id gets another key."""
    return fingerprint(owner_of(caller), session_id)


def settings_after(settings: Json, method: str, params: Json) -> Json:
    """Return a session's settings as one of `SETTINGS_METHODS` leaves them."""
    if method == "logging/setLevel":
        return settings | {"log_level": params["level"]}
    resources = [uri for uri in settings["resources"] if uri != params["uri"]]
    if method == "resources/subscribe":
        resources.append(params["uri"])
    return settings | {"resources": resources}


class HttpSession(Session):
    """A session of the handshake era. It has an unguessable id, which works only for the caller that opened it."""

    def __init__(self, handler: MessageHandler, caller: Caller, backlog: Backlog, session_id: str | None) -> None:
        """`session_id` is None for a new session."""
        self.stream = Stream(backlog)
        """Holds the messages that belong to no request."""
        super().__init__(handler, caller, self.stream.put)
        self.id = session_id or secrets.token_urlsafe(24)
        self.key = key_of(caller, self.id)
        self.resumable: dict[str, tuple[ClientRequest, Stream]] = {}
        """The requests whose streams the client can resume, by the stream's id."""
        self.used_at = time.monotonic()
        self.checked_at = self.used_at
        """When it was last compared with the ledger."""
        self.is_shared = False
        """Whether it belongs in the ledger. One on HTTP+SSE does not, since it ends with its connection."""
        self.is_stored = False
        """Whether it has been in the ledger. If it is no longer there, it has ended."""
        self.settings: Json = {"log_level": self.log_level, "resources": []}
        # Several replicas may ask this client questions, and each must recognise the answers to its own.
        self._question_ids = itertools.count(secrets.randbelow(2**30))

    @property
    def is_busy(self) -> bool:
        return bool(self.running) or self.stream.connected

    def record(self) -> Json:
        """Return all that another replica needs in order to carry this session on."""
        # The rest of what a client says about itself, such as its icons, can be large and is not used.
        client_info = {name: self.client_info[name] for name in ("name", "version")}
        handshake = {"protocolVersion": self.version, "capabilities": self.capabilities, "clientInfo": client_info}
        return {"name": self.name, "handshake": handshake, "settings": self.settings}

    def restore(self, record: Json) -> None:
        """Carry on from the `record` that another process made."""
        self.is_shared = self.is_stored = True
        self.name = record["name"]
        self.version = record["handshake"]["protocolVersion"]
        self.capabilities = record["handshake"]["capabilities"]
        self._repeat("initialize", record["handshake"])
        self.adopt_settings(record["settings"])
        # The client may have missed a change while it had no replica, or this one may have another configuration.
        self.send(notification("notifications/tools/list_changed", {}))

    def adopt_settings(self, settings: Json) -> None:
        """Do here what the client has asked of other replicas."""
        if settings["log_level"] != self.settings["log_level"]:
            self._repeat("logging/setLevel", {"level": settings["log_level"]})
        wanted = set(settings["resources"])
        subscribed = set(self.settings["resources"])
        for uri in wanted - subscribed:
            self._repeat("resources/subscribe", {"uri": uri})
        for uri in subscribed - wanted:
            self._repeat("resources/unsubscribe", {"uri": uri})
        self.settings = settings

    def _repeat(self, method: str, params: Json) -> None:
        """Run a request that the client made earlier. It has no HTTP headers, and its response is discarded."""
        self.receive({"jsonrpc": "2.0", "id": secrets.token_hex(8), "method": method, "params": params}, lambda _: None)

    def is_for_another_replica(self, message: Any) -> bool:
        """Whether a message is an answer or a cancellation for something that this process is not working on."""
        if type(message) is not dict:
            return False
        if "method" not in message:
            return is_id(message.get("id")) and message["id"] not in self._awaited_responses
        request_id = member(message, "params").get("requestId")
        is_cancellation = message["method"] == CANCELLED and "id" not in message and is_id(request_id)
        return is_cancellation and request_id not in self.running
