"""What a step sends, and what expressions see of a call."""

from msgspec import Struct

from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.policy.step import Step


class Intent(Struct, kw_only=True):
    """The large part of a step. It never changes, except that its secrets are erased once it no longer needs them."""

    arguments: Json
    """Exactly what goes downstream."""
    params: Json = {}
    """The request's other parameters, such as `_meta`."""
    target: str = ""
    """The URL or command line of the server, in words for a person."""
    account: str | None = None
    """The configuration's name for the account that the server acts as."""
    session: str | None = None
    """The MCP session that the call came in."""
    trace: str | None = None
    """The call's `traceparent`."""
    program_key: bool = False
    """A program, and not a model, gave the call its key."""
    erased: bool = False
    """The step's secrets have been replaced with `[redacted]`, so nothing may be sent from these arguments."""
    unreadable: str | None = None
    """Set if this is not the whole intent, because that could not be read or has been shortened. It says why."""
    fit_to_show: bool = False
    """It is `unreadable` only because long values were replaced with notes, and none of those held a secret."""


def call_variables(arguments: Json, key: str, who: Caller | Step) -> Json:
    """What an expression sees of a call."""
    caller = who.caller if isinstance(who, Step) else who
    return {
        "args": arguments,
        "key": key,
        "tenant": caller.tenant,
        "principal": caller.principal,
        "end_user": caller.end_user,
        "roles": sorted(caller.roles),
    }
