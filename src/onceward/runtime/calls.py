"""A tool call as the front hands it over."""

from dataclasses import dataclass, field

from onceward.capabilities.interfaces import Peer
from onceward.common.values import Json

KEY_META = "onceward/idempotency-key"
RUN_META = "onceward/run"
STEP_META = "onceward/step"


@dataclass(slots=True)
class Call:
    name: str
    """The tool's name as listed."""
    arguments: Json
    peer: Peer
    params: Json = field(default_factory=dict)
    """The request's other parameters, to be passed on: `_meta` less what is ours or the envelope's, and any unknown."""
    key: object = None
    """A program's key, from `_meta` or the header, not yet checked."""
    run: object = None
    """A run's handle, from `_meta` or the header, not yet checked."""
    session: str | None = None
    detach: bool = False
    """Answer as soon as the step waits for approval or reconciliation, since the caller will poll a task."""
