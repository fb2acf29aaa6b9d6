"""The kinds of call, and the result of inferring one. Importing this module loads none of the rules."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["read", "set", "act", "create"]
"""What a call does, which decides whether the same call may run again.

read    Changes nothing: a search, a poll, a snapshot.
set     Leaves the same state however often it runs: an update, a deletion by id.
act     Does something each time, and is often meant again: a click, a command, an edit.
create  Makes one more lasting thing each time: a ticket, a mail, a payment.
"""
HARMLESS_KINDS: tuple[Kind, ...] = ("read", "set")


@dataclass(frozen=True, slots=True)
class Inference:
    kind: Kind

    reason: str
    """A few plain words for a person, such as 'its name begins with "list"'. It never quotes a caller's own text."""

    declared: bool
    """The server's own hint says so: `readOnlyHint` for a read, or `idempotentHint` for a set."""

    sure: bool
    """This is so plainly a read that the proxy may make the call by itself, to look up a write."""

    only_adds: bool = False
    """This plainly creates something, and is not a create merely because it could not be judged."""


UNJUDGED = Inference("create", "nothing is known about it", declared=False, sure=False)
