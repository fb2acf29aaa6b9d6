"""What happened in an episode, as its callers, its people and its downstream saw it. Times are true seconds."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Call:
    """One request for an intent: one thing that one caller wants done once, whatever it is called each time."""

    number: int
    principal: str
    intent: str
    tool: str
    wording: int
    key: str | None
    process: str = ""
    began: float = 0.0
    ended: float = math.inf
    fate: str = ""
    """`answered`, `cancelled`, `crashed`, or `ignored` if its caller stopped listening and did not say so."""
    summary: dict = field(default_factory=dict)
    text: str = ""


@dataclass
class Send:
    """One write that left a proxy. `parts` is how much of it took effect, at the time `applied`."""

    call: int
    tool: str
    arguments: dict
    left: float
    parts: int = 0
    applied: float = math.inf
    mild: bool = False
    """Its reply was an error that says nothing of a write still on its way."""


class Word(NamedTuple):
    """A decision that the ledger took, or may have taken, from a person or an agent."""

    at: float
    by: str
    step: str
    word: str
    shown: dict | None = None


class Trouble(NamedTuple):
    kind: str
    """`stall`, `outage` (a commit that failed or seemed to), `jump` or `crash`."""
    process: str | None
    began: float
    ended: float
    seconds: float = 0.0


class Commit(NamedTuple):
    """A step as one commit left it."""

    at: float
    process: str
    attempts: int
    notices: tuple
    """Its `told`, `asked` and `warned`."""
    events: list


@dataclass
class Record:
    calls: list = field(default_factory=list)
    sends: list = field(default_factory=list)
    words: list = field(default_factory=list)
    troubles: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    commits: dict = field(default_factory=dict)
    """By step."""
    steps: list = field(default_factory=list)
    """The ledger's rows at the end, each with its `arguments` and the number of the `call` that made it."""
    slots: list = field(default_factory=list)
