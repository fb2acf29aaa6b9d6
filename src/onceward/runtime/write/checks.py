"""The `before_tool_call` chain: the contract's own hooks, around users' hooks."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from onceward.capabilities.catalog import Tool
from onceward.common.values import Json
from onceward.policy import expressions
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.hook_types import Change, Refuse, RequireApproval, ToolCall
from onceward.policy.tool_schemas import KEY_ARGUMENT
from onceward.runtime.hooks import Hooks

FORBIDDEN = Refuse("its contract forbids these arguments")


class Checked(NamedTuple):
    """What a chain made of a call. A refusal ends it; an approval, once required, stays required."""

    arguments: Json
    refusal: Refuse | None = None
    approval: RequireApproval | None = None

    def after(self, answer: object) -> "Checked":
        match answer:
            case Refuse():
                known = answer.code in ("invalid_arguments", "key_required")
                return self._replace(refusal=answer if known else Refuse(answer.reason))
            case RequireApproval(reason, role) if self.approval:
                if role and self.approval.role not in (None, role):
                    return self._replace(refusal=Refuse("it needs approval by two different roles"))
                merged = RequireApproval(f"{self.approval.reason}; {reason}", self.approval.role or role)
                return self._replace(approval=merged)
            case RequireApproval():
                return self._replace(approval=answer)
            case Change():
                try:
                    return self._replace(arguments=json.loads(json.dumps(dict(answer.arguments), allow_nan=False)))
                except (TypeError, ValueError, RecursionError):
                    return self._replace(refusal=Refuse("a before_tool_call hook gave arguments that are not JSON"))
        return self


Check = Callable[[Json, Tool, ResolvedContract], Refuse | RequireApproval | None]


def key_required(call: Json, tool: Tool, contract: ResolvedContract) -> Refuse | None:
    if contract.idempotency_key_required and call["caller_key"] is None:
        return Refuse(f"this tool needs an `{KEY_ARGUMENT}`", "key_required")
    return None


def reserved_argument(call: Json, tool: Tool, contract: ResolvedContract) -> Refuse | None:
    send_key = contract.send_key
    if send_key and send_key.argument in call["args"]:
        return Refuse(f"`{send_key.argument}` is filled in by the proxy; leave it out", "invalid_arguments")
    return None


def not_denied(call: Json, tool: Tool, contract: ResolvedContract) -> Refuse | None:
    """A hook may have changed the arguments into some that a case forbids."""
    return FORBIDDEN if tool.contract_for(call["args"]).mode == "deny" else None


def fits_schema(call: Json, tool: Tool, contract: ResolvedContract) -> Refuse | None:
    if contract.validate_arguments and (problem := tool.input.problem(call["args"])):
        return Refuse(problem, "invalid_arguments")
    return None


def needs_approval(call: Json, tool: Tool, contract: ResolvedContract) -> RequireApproval | None:
    if (rule := contract.approval) is None:
        return None
    if rule.when is None:
        return RequireApproval("its contract requires approval", rule.role)
    try:
        return RequireApproval(rule.when, rule.role) if expressions.typed(rule.when, call, bool) else None
    except expressions.ExpressionError:
        return RequireApproval(f"`{rule.when}` could not be evaluated", rule.role)


ON_CALLERS_ARGUMENTS: tuple[Check, ...] = (key_required, reserved_argument)
ON_FINAL_ARGUMENTS: tuple[Check, ...] = (not_denied, fits_schema, needs_approval)


def by_contract(
    checks: tuple[Check, ...], checked: Checked, call: Json, tool: Tool, contract: ResolvedContract
) -> Checked:
    """`call` holds the call's expression variables."""
    for check in checks:
        if checked.refusal is None and (answer := check(call, tool, contract)):
            checked = checked.after(answer)
    return checked


async def by_users(hooks: Hooks, call: ToolCall) -> Checked:
    checked = Checked(call.arguments)
    for hook in hooks["before_tool_call"]:
        record = replace(call, arguments=checked.arguments)
        checked = checked.after(await hooks.run("before_tool_call", hook, record, (Change, Refuse, RequireApproval)))
        if checked.refusal:
            break
    return checked
