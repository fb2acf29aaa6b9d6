"""Reading a request for branches, from `onceward_delegate` or from a `mode: delegate` tool's arguments."""

from pydantic import ValidationError

from onceward.common.values import Json, visible
from onceward.lifecycle.fanout import Launch
from onceward.policy import expressions
from onceward.policy.config.contracts import Delegate
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.runs import Branch, Delegation
from onceward.policy.step import Refusal
from onceward.policy.tool_schemas import REASON_ARGUMENT
from onceward.runtime.services import Services

BRANCHES_META = "onceward/branches"
HANDLE_LENGTH = 24


def from_request(services: Services, tenant: str, request: Json, *, approved: bool = False) -> Launch | Refusal:
    """`approved` says that the delegation itself passes an approval, which is then common to its branches."""
    try:
        wanted = Delegation.model_validate(request)
    except ValidationError as error:
        first = error.errors()[0]
        return Refusal("invalid_arguments", visible(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 300))
    risky = [
        (tool.listed_name, tool.name)
        for tool in services.catalog.of(tenant)
        if tool.contract.risk == "high" and not approved and not _always_approved(tool.contract)
    ]
    return Launch(wanted, [services.token(HANDLE_LENGTH) for _ in wanted.branches], risky)


def from_call(services: Services, contract: ResolvedContract, call: Json) -> Launch | Refusal:
    """Unless the contract says otherwise, the call is one branch, described by the arguments of a branch's names."""
    where, arguments = contract.delegate or Delegate(), call["args"]
    reason = arguments.get(REASON_ARGUMENT, "")
    own = {name: value for name, value in arguments.items() if name in Branch.model_fields}
    branches = arguments.get("branches", [own if "task" in own else own | {"task": expressions.as_text(arguments)}])
    try:
        reason = expressions.evaluate(where.reason, call) if where.reason else reason
        branches = expressions.evaluate(where.branches, call) if where.branches else branches
    except expressions.ExpressionError as error:
        return Refusal("invalid_arguments", f"its branches cannot be worked out: {error}")
    request = {REASON_ARGUMENT: reason, "branches": branches}
    return from_request(services, call["tenant"], request, approved=_always_approved(contract))


def _always_approved(contract: ResolvedContract) -> bool:
    return contract.approval is not None and contract.approval.when is None
