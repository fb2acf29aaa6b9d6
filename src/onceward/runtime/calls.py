"""A tool call, as the server layer hands it to the runtime."""

from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from onceward.capabilities.interfaces import CannotAsk, Peer
from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.policy.clients import Departure

# The proxy's own keys in `_meta`: a request's idempotency key and run handle, and the step in a result.
KEY_META = "onceward/idempotency-key"
RUN_META = "onceward/run"
STEP_META = "onceward/step"


class Client(Protocol):
    """What the server layer knows about whether a call's client is still waiting for the answer."""

    @property
    def departure(self) -> Departure | None:
        """Why the client cancelled the call. It is None if it has not, or has only disconnected."""

    @property
    def waited(self) -> float:
        """The seconds since the call arrived."""

    @property
    def unproven_name(self) -> str | None:
        """The ledger's name for the client, or None if it is known to cancel the calls that it gives up on."""


class Call(Struct):
    name: str
    """The name under which the proxy lists the tool, which may have a prefix."""
    arguments: Json
    peer: Peer
    """The client that made the call."""
    params: Json = {}
    """The request's other parameters, to be passed on. Their `_meta` lacks the proxy's keys and the protocol's."""
    key: object = None
    """The idempotency key that a program gave. It has not been validated."""
    run: object = None
    """The run handle given in `_meta` or a header. It has not been validated."""
    session: str | None = None
    """Names the client's session, for the step's record."""
    client: Client | None = None
    """None for a call that no client made."""
    detach: bool = False
    """The client can poll an MCP task, so it is answered as soon as its step has to wait for anything."""


@dataclass(frozen=True, slots=True)
class NoPeer:
    """The `Peer` of a call that has no client, such as one from the outbox. It cannot be asked or told anything."""

    caller: Caller
    capabilities: Json = field(default_factory=dict)
    stateless: bool = False
    wants_progress: bool = False

    async def ask(self, requests: Json) -> Json:
        raise CannotAsk("nobody is there to answer")

    def notify(self, method: str, params: Json) -> None:
        pass
