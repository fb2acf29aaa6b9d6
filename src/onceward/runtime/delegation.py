"""Reading a request for branches, from `onceward_delegate` or from a `mode: delegate` tool's arguments."""

from pydantic import ValidationError

from onceward.policy import expressions
from onceward.policy.contracts import Delegate
from onceward.policy.runs import Branch, Delegation
from onceward.policy.schemas import REASON_ARGUMENT
from onceward.policy.steps import Refusal
from onceward.policy.terms import Terms
from onceward.policy.values import Json, visible
from onceward.runtime.core import Core
from onceward.store.fanout import Launch

BRANCHES_META = "onceward/branches"
HANDLE_LENGTH = 24


def from_request(core: Core, tenant: str, request: Json, *, approved: bool = False) -> Launch | Refusal:
    """`approved` says that the delegation itself passes an approval, which is then common to its branches."""
    try:
        wanted = Delegation.model_validate(request)
    except ValidationError as error:
        first = error.errors()[0]
        return Refusal("invalid_arguments", visible(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 300))
    risky = [
        (tool.listed_name, tool.name)
        for tool in core.catalog.of(tenant)
        if tool.terms.contract.risk == "high" and not approved and not _always_approved(tool.terms)
    ]
    return Launch(wanted, [core.token(HANDLE_LENGTH) for _ in wanted.branches], risky)


def from_call(core: Core, terms: Terms, call: Json) -> Launch | Refusal:
    """Unless the contract says otherwise, the call is one branch, described by the arguments of a branch's names."""
    where, arguments = terms.contract.delegate or Delegate(), call["args"]
    reason = arguments.get(REASON_ARGUMENT, "")
    own = {name: value for name, value in arguments.items() if name in Branch.model_fields}
    branches = arguments.get("branches", [own if "task" in own else own | {"task": expressions.as_text(arguments)}])
    try:
        reason = expressions.evaluate(where.reason, call) if where.reason else reason
        branches = expressions.evaluate(where.branches, call) if where.branches else branches
    except expressions.ExpressionError as error:
        return Refusal("invalid_arguments", f"its branches cannot be worked out: {error}")
    request = {REASON_ARGUMENT: reason, "branches": branches}
    return from_request(core, call["tenant"], request, approved=_always_approved(terms))


def _always_approved(terms: Terms) -> bool:
    return terms.approval is not None and terms.approval.when is None
