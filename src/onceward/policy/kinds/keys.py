"""Find a tool's own idempotency key among its arguments."""

import re

from onceward.common.values import Json
from onceward.policy.kinds.listing import Argument, read_arguments

# These are matched against a name in lowercase with its separators removed.
_KEY_NAME = re.compile(
    r"x?(?:(?:client|request|message)?(?:idempoten(?:cy|ce|t)|dedupe?|deduplication)(?:key|token|id)"
    r"|idempotency|clientrequesttoken)"
)
_USUALLY_A_KEY = re.compile(r"clienttoken")
_SOMETIMES_A_KEY = re.compile(r"x?(?:client)?request(?:id|key|token)|callerreference|clientmsgid|nonce|uniquekey")

_SPEAKS_OF_REPEATS = re.compile(r"idempoten|de-?dup", re.IGNORECASE)
_SPEAKS_OF_CREDENTIALS = re.compile(r"auth|credential|secret|bearer|api.?key|access|log.?in|session", re.IGNORECASE)


def own_key_argument(input_schema: Json) -> str | None:
    """Return the name of the argument by which the server itself recognises a repeat, if there is one."""
    arguments = read_arguments(input_schema)
    for is_key in (_is_named_as_a_key, _is_described_as_a_key):
        for argument in arguments:
            if is_key(argument):
                return argument.name
    return None


def _is_named_as_a_key(argument: Argument) -> bool:
    return bool(_KEY_NAME.fullmatch(argument.plain_name.replace("_", "")))


def _is_described_as_a_key(argument: Argument) -> bool:
    """Judge a name that has other uses: `request_id` may name a business object, and `client_token` a credential."""
    name = argument.plain_name.replace("_", "")
    speaks_of_repeats = bool(_SPEAKS_OF_REPEATS.search(argument.description))
    if _USUALLY_A_KEY.fullmatch(name):
        return speaks_of_repeats or not _SPEAKS_OF_CREDENTIALS.search(argument.description)
    return speaks_of_repeats and bool(_SOMETIMES_A_KEY.fullmatch(name))
