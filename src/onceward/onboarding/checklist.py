"""Grading a write tool's terms against what a write needs before production."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.tool import Tool
from onceward.common.values import Json
from onceward.onboarding import suggestions
from onceward.policy import expressions, lookups
from onceward.policy.config.resolved import Lookup, ResolvedContract
from onceward.policy.step import DOUBTS
from onceward.policy.tool_schemas import KEY_ARGUMENT


class Mark(NamedTuple):
    grade: Literal["ok", "missing", "broken"]
    """`missing` works, and falls short of the checklist. `broken` cannot work as it is written."""
    detail: str
    """What holds, or what to add."""


@dataclass(frozen=True, slots=True)
class Write:
    catalog: Catalog
    tool: Tool
    contract: ResolvedContract

    @property
    def harmless(self) -> bool:
        return self.contract.repeat == "run"

    @property
    def sends_key(self) -> bool:
        return self.contract.send_key is not None or KEY_ARGUMENT in self.tool.input.properties

    def other(self, name: str) -> Tool | None:
        return self.catalog.named(self.tool.server.name, name)


def _intent(it: Write) -> Mark:
    identity = it.contract.identity
    if problem := _unknown_argument(it.tool, identity):
        return Mark("broken", f"`identity`: {problem}")
    return Mark("ok", f"recorded before it is sent, and known by {', '.join(identity) or 'its key or its arguments'}")


def _key(it: Write) -> Mark:
    contract = it.contract
    place = contract.send_key and (contract.send_key.argument or contract.send_key.append_to)
    if place and (problem := _unknown_argument(it.tool, [place])):
        return Mark("broken", f"`send_key`: {problem}")
    if it.sends_key or contract.idempotency_key_required:
        return Mark("ok", "its key goes downstream" if it.sends_key else "callers must give a key")
    if it.harmless or any(lookup.before or lookup.unique for lookup in contract.reconcile.lookups):
        return Mark("ok", "a repeat is harmless" if it.harmless else "its lookup knows the write without a key")
    return Mark("missing", _by_preset(it) or "add `send_key`, `idempotency_key_required: true` or `idempotent: true`")


def _outcomes(it: Write) -> Mark:
    if rules := it.contract.outcomes:
        return Mark("ok", f"its rules tell apart {', '.join(dict.fromkeys(rule.outcome for rule in rules))}")
    if it.harmless:
        return Mark("ok", "every error is a doubt, and no doubt holds up a repeat")
    return Mark("missing", "every error is a doubt; add `outcomes` for the errors that prove that nothing was written")


def _retry(it: Write) -> Mark:
    contract = it.contract
    # A rule for every error declares that even a timeout wrote nothing.
    timeout = {"text": "timed out", "result": None, "is_error": True, "error": None}
    for rule in contract.outcomes:
        if expressions.is_true(rule.when, timeout, on_failure=False):
            if rule.outcome in DOUBTS or it.harmless:
                break
            return Mark("missing", f"`{rule.when}` takes a timeout for {rule.outcome}; narrow it, or writes repeat")
    return Mark("ok", f"up to {contract.retry.max_attempts} attempts in {contract.deadline:g} s, and none in doubt")


def _limits(it: Write) -> Mark:
    if limits := it.contract.all_limits:
        return Mark("ok", ", ".join(f"{block}.{limit.name}: {limit.most}" for block, limit in limits))
    return Mark("missing", "add `limits: {per_principal_per_minute: 120}` for all tools, or a `rate_limit`")


def _rollback(it: Write) -> Mark:
    rollback, follow_up = it.contract.rollback, it.contract.follow_up
    for block, call in (("rollback", rollback), ("follow_up", follow_up)):
        if call and call.tool and (problem := _call_problem(it, call.tool, call.arguments, reads=False)):
            return Mark("broken", f"`{block}`: {problem}")
    if rollback.strategy == "compensate":
        return Mark("ok", f"undone with {rollback.tool}")
    if rollback.point_of_no_return or rollback.strategy_declared:
        return Mark("ok", "undone only by hand" if rollback.strategy == "manual_only" else "declared as final")
    return Mark("missing", "add `rollback` with a `strategy` and its `point_of_no_return`")


def _lookup(it: Write) -> Mark:
    contract = it.contract
    plan = contract.reconcile
    for lookup in plan.lookups:
        if problem := _lookup_problem(it, lookup):
            return Mark("broken", f"`reconcile`: {problem}")
    if contract.send_key and contract.send_key.honoured:
        return Mark("ok", "the downstream deduplicates on its key")
    if not plan.lookups:
        if it.harmless:
            return Mark("ok", "none is needed, since a repeat is harmless")
        guess = suggestions.lookup(it.tool, [tool for tool in it.catalog if tool.server is it.tool.server])
        advice = f"add `reconcile.lookups`, perhaps with {guess['tool']}" if guess else "add `reconcile.lookups`"
        return Mark("missing", _by_preset(it) or f"a lost reply needs someone to check; {advice}")
    if not (it.sends_key or any(lookup.before or lookup.unique for lookup in plan.lookups)):
        return Mark("missing", "a match may be an older write's; add `send_key`, `before: true` or `unique: true`")
    absence = "absence is never assumed" if plan.settle is None else f"absent if not found in {plan.settle:g} s"
    return Mark("ok", f"{', '.join(dict.fromkeys(lookup.tool for lookup in plan.lookups))}; {absence}")


def _recovery(it: Write) -> Mark:
    contract, high = it.contract, it.contract.risk == "high"
    if contract.recovery == "agent" and (high or contract.approval):
        return Mark("missing", "the agent can release a write that needed a person; remove `recovery: agent`")
    if high and not contract.approval:
        return Mark("missing", "a recovery has no approval to refer to; add `approval: required`")
    return Mark("ok", f"{'a person' if contract.recovery == 'person' else 'the agent'} resolves a doubt, on the record")


ITEMS: dict[str, Callable[[Write], Mark]] = {
    "intent": _intent,
    "key": _key,
    "outcomes": _outcomes,
    "retry": _retry,
    "limits": _limits,
    "rollback": _rollback,
    "lookup": _lookup,
    "recovery": _recovery,
}


def grade(catalog: Catalog, tool: Tool) -> Iterator[tuple[str | None, dict[str, Mark]]]:
    """The marks for each way in which a tool writes, with the condition of the case that they are for."""
    for when, contract in tool.variants():
        if contract.mode not in ("read", "deny"):
            yield when, {name: item(Write(catalog, tool, contract)) for name, item in ITEMS.items()}


def _by_preset(it: Write) -> str | None:
    applied = it.tool.preset
    if applied and not applied.marks and it.tool.name in applied.preset.marked:
        return f"add `preset: {applied.name}` to the server, which {applied.preset.marking}"
    return None


def _lookup_problem(it: Write, lookup: Lookup) -> str | None:
    if lookups.is_by_key(lookup) and not it.sends_key:
        return f"{lookup.tool} looks for a key that is never sent; add `send_key`"
    return _call_problem(it, lookup.tool, lookup.arguments, reads=True)


def _call_problem(it: Write, name: str, arguments: Json, *, reads: bool) -> str | None:
    if (tool := it.other(name)) is None:
        return f"there is no tool {name}{_nearest(name, (tool.name for tool in it.catalog))}"
    if reads and tool.contract_for(arguments).mode != "read":
        return f"{name} is not known to be a read; give it `mode: read` if it is one"
    if not reads and tool.contract_for(arguments).mode != "write":
        return f"{name} is no write tool"
    send_key = tool.contract.send_key
    given = {*arguments, send_key and send_key.argument}
    if lacking := [each for each in tool.input.schema.get("required") or () if each not in given]:
        return f"{name} needs the argument `{lacking[0]}`"
    used = (path for source in expressions.holes(arguments) if (path := source.split("."))[0] == "args")
    own = [path[1] for path in used if path[1:] and path[1].isidentifier()]
    return _unknown_argument(tool, arguments) or _unknown_argument(it.tool, own)


def _unknown_argument(tool: Tool, names: Iterable[str]) -> str | None:
    known = tool.input.properties
    if not known or tool.input.schema.get("additionalProperties") not in (None, False):
        return None
    return next((f"{tool.name} has no argument `{it}`{_nearest(it, known)}" for it in names if it not in known), None)


def _nearest(name: str, valid: Iterable[str]) -> str:
    return "".join(f"; did you mean `{near}`?" for near in difflib.get_close_matches(name, list(valid), n=1))
