"""The built-in tools as callers see them. Each is listed only where it can be of use, and none approves anything."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onceward.capabilities.tool import Tool
from onceward.common.values import Json
from onceward.policy.config.root import Config
from onceward.policy.tool_schemas import RUN_ARGUMENT

MAX_WAIT = 600
_UNDO = "Undo one of your writes with its compensation."
_TEXT = {"type": "string"}
_NAME = {"type": "string", "minLength": 1, "maxLength": 255}
_TEXTS = {"type": "array", "items": _TEXT}
_TOKENS = {"type": "integer", "minimum": 0, "maximum": 10**12}
_BRANCH = {
    "type": "object",
    "properties": {
        "task": _TEXT,
        "context": _TEXT,
        "tools": _TEXTS | {"description": "The only tools that it may call."},
        "resources": _TEXTS | {"description": "The only resources that it may write."},
        "token_budget": _TOKENS,
    },
    "required": ["task"],
}


class Builtin(NamedTuple):
    definition: Json
    useful: Callable[[Config, Sequence[Tool]], bool]
    """Given the terms of the write tools that the caller sees."""


def _tool(name: str, description: str, properties: Json, required: Sequence[str] = (), **hints: bool) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    annotations = {"destructiveHint": False, "openWorldHint": False} | hints
    return {"name": f"onceward_{name}", "description": description, "inputSchema": schema, "annotations": annotations}


def _can_resolve(config: Config, writes: Sequence[Tool]) -> bool:
    contracts = [tool.contract for tool in writes]
    return any(it.recovery == "agent" or it.approval or it.delivery == "queued" for it in contracts)


def _fans_out(config: Config) -> bool:
    return bool(config.runs and config.runs.fanout)


def _can_undo(writes: Sequence[Tool]) -> bool:
    return any(
        part.rollback.strategy == "compensate" for tool in writes for part in (tool.settings, *tool.settings.cases)
    )


BUILTINS = [
    Builtin(
        _tool(
            "status",
            "The state of a write, and its result once there is one. Use this instead of sending the write again.",
            {"step": _NAME, "wait": {"type": "number", "minimum": 0, "description": "Seconds to wait for an outcome."}},
            ["step"],
            readOnlyHint=True,
        ),
        lambda config, writes: bool(writes),
    ),
    Builtin(
        _tool(
            "resolve",
            "Report what you found after checking a write whose outcome is unknown, or withdraw one not yet sent.",
            {
                "step": _NAME,
                "finding": {"type": "string", "enum": ["applied", "not_applied", "withdrawn"]},
                "evidence": _TEXT | {"description": "What you checked, and what it showed."},
            },
            ["step", "finding"],
        ),
        _can_resolve,
    ),
    Builtin(
        _tool("undo", _UNDO, {"step": _NAME}, ["step"], destructiveHint=True),
        lambda config, writes: _can_undo(writes) and not _fans_out(config),
    ),
    Builtin(
        _tool("undo", _UNDO, {"step": _NAME, RUN_ARGUMENT: _NAME}, ["step"], destructiveHint=True),
        lambda config, writes: _can_undo(writes) and _fans_out(config),
    ),
    Builtin(
        _tool(
            "begin_run",
            "Begin a run with its own budget. Give the id of the message or event that you are handling as "
            "submission_id: if it was delivered before, you learn what has been done.",
            dict.fromkeys(("submission_id", "agent_instance_id", "scheduled_wakeup_id", "resumable_stream_id"), _NAME),
        ),
        lambda config, writes: config.runs is not None,
    ),
    Builtin(
        _tool(
            "delegate",
            "Reserve branches of a run before launching subagents. Returns a handle for each.",
            {
                "run": _NAME,
                "delegation_reason": _TEXT,
                "branches": {"type": "array", "items": _BRANCH},
                "merge_tokens": _TOKENS,
                "stop_condition": _TEXT,
            },
            ["run", "delegation_reason", "branches"],
        ),
        lambda config, writes: _fans_out(config),
    ),
    Builtin(
        _tool(
            "finish",
            "End a run or branch, which returns its unused budget.",
            {"run": _NAME, "tokens_used": _TOKENS, "result": _TEXT},
            ["run"],
        ),
        lambda config, writes: config.runs is not None,
    ),
]
