"""The kinds of call, and the result of inferring one. Importing this module loads none of the rules."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["read", "set", "act", "create"]


@dataclass(frozen=True, slots=True)
class Inference:
    kind: Kind

    reason: str
    """A few plain words for a person, such as 'its name begins with "list"'. It never quotes a caller's own text."""

    declared: bool
    """The server's own hint says so: `readOnlyHint` for a read, or `idempotentHint` for a set."""

    sure: bool
    """This is so plainly a read that the proxy may make the call by itself, to look up a write."""
