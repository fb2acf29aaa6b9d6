"""Reading what both reads and writes carry beside the tool's own arguments: keys and a run handle."""

from onceward.capabilities.tool import Tool
from onceward.common.values import Json
from onceward.policy.refusals import Refusal
from onceward.policy.tool_schemas import RUN_ARGUMENT
from onceward.runtime.calls import Call

# The longest key, handle or id that a caller may give.
MAX_NAME_LENGTH = 255


def name_problem(what: str, value: object) -> Refusal | None:
    """Check a key, handle or id that a caller gave, if it gave one. `what` is how the refusal refers to it."""
    if value is None:
        return None
    if isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable():
        return None
    return Refusal("invalid_arguments", f"{what} must be text of 1 to {MAX_NAME_LENGTH} printable characters")


def pop_run_handle(call: Call, arguments: Json, tool: Tool) -> str | Refusal | None:
    """Return the handle of the run that a call belongs to, and remove the run argument from `arguments`.

    A tool that has an argument of that name itself keeps it.
    """
    in_arguments = None
    if RUN_ARGUMENT not in tool.input.properties:
        in_arguments = arguments.pop(RUN_ARGUMENT, None) or None
    if call.run is not None and in_arguments not in (None, call.run):
        return Refusal("invalid_arguments", "it names two different runs")
    handle = in_arguments if call.run is None else call.run
    if handle is None:
        return None
    return name_problem("a run handle", handle) or str(handle)
