"""Grading each write tool's contract against a checklist of what a write needs before it goes into production."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.tool import Tool
from onceward.common.values import InputError, Json
from onceward.onboarding import lookup_fit, suggestions, tool_kinds, yaml_text
from onceward.onboarding.marks import Grade, Mark, did_you_mean
from onceward.onboarding.survey import LookupName, Survey
from onceward.policy import expressions, lookups
from onceward.policy.config.resolved import Lookup, ResolvedContract
from onceward.policy.replies import Answered
from onceward.policy.step import DOUBTS

# What an outcome rule sees when a server reports that its own request timed out.
_TIMEOUT_REPLY = {"text": "timed out", "result": None, "is_error": True, "error": None}
_CREATES_NOTHING = Mark("ok", "none is needed, since it creates nothing")


@dataclass(frozen=True, slots=True)
class _Write:
    """A tool with one of the contracts under which it writes."""

    catalog: Catalog
    tool: Tool
    contract: ResolvedContract
    real_answers: Mapping[LookupName, Answered]

    @property
    def harmless_to_repeat(self) -> bool:
        return self.contract.is_harmless

    @property
    def creates(self) -> bool:
        return self.contract.kind == "create" and not self.harmless_to_repeat

    @property
    def sends_key(self) -> bool:
        return self.contract.send_key is not None or self.tool.own_key_argument is not None

    @property
    def lookup_needs_no_key(self) -> bool:
        """Whether some lookup can tell this write's object from an older one without the help of a key."""
        reconcile = self.contract.reconcile
        return bool(reconcile.found) or any(lookup.before or lookup.unique for lookup in reconcile.lookups)


def _check_intent(write: _Write) -> Mark:
    """Can a repeat of the write be recognised?"""
    identity = write.contract.identity
    if problem := _unknown_argument(write.tool, identity):
        return Mark("broken", f"`identity`: {problem}")
    return Mark("ok", f"recorded before it is sent, and known by {', '.join(identity) or 'its key or its arguments'}")


def _check_key(write: _Write) -> Mark:
    """Does the write have an idempotency key, or a reason not to need one?"""
    send_key = write.contract.send_key
    key_argument = (send_key.argument or send_key.append_to) if send_key else None
    if key_argument and (problem := _unknown_argument(write.tool, [key_argument])):
        return Mark("broken", f"`send_key`: {problem}")
    if write.sends_key:
        return Mark("ok", "its key goes downstream")
    if write.contract.idempotency_key_required:
        return Mark("ok", "callers must give a key")
    if not write.creates:
        return _CREATES_NOTHING
    if write.lookup_needs_no_key:
        return Mark("ok", "its lookup knows the write without a key")
    advice = _preset_advice(write) or "add `send_key` or `idempotency_key_required: true`"
    return Mark("missing", advice)


def _check_outcomes(write: _Write) -> Mark:
    """Which errors prove that nothing was written? The proxy's own reading of errors is enough, so none is missing."""
    if rules := write.contract.outcomes:
        return Mark("ok", f"its rules tell apart {_join_distinct(rule.outcome for rule in rules)}")
    if write.contract.errors_leave_doubt:
        return Mark("ok", "a refusal is known by its status or its words, and any other error is a doubt")
    return Mark("ok", "an error passes through to the caller")


def _check_retry(write: _Write) -> Mark:
    """Is the write safe from being sent again after a timeout? A rule that matches every error takes that away."""
    contract = write.contract
    matching = (rule for rule in contract.outcomes if expressions.is_true(rule.when, _TIMEOUT_REPLY, on_failure=False))
    rule = next(matching, None)
    if rule and rule.outcome not in DOUBTS and not write.harmless_to_repeat:
        return Mark("missing", f"`{rule.when}` takes a timeout for {rule.outcome}; narrow it, or writes repeat")
    return Mark("ok", f"up to {contract.retry.max_attempts} attempts in {contract.deadline:g} s, and none in doubt")


def _check_limits(write: _Write) -> Mark:
    """Would a limit stop an agent that is stuck in a loop?"""
    contract = write.contract
    runs = contract.runs
    if contract.cost and runs and runs.max_cost is not None and runs.max_runs is None and not contract.cost_limits:
        return Mark("missing", "each new run gets a new `runs.max_cost`; add a `cost_limit`, or `runs.max_runs`")
    limits = [f"{block}.{limit.name}: {limit.most}" for block, limit in contract.all_limits]
    limits += [f"cost_limit.{limit.name}: {limit.most:.15g}" for limit in contract.cost_limits]
    if limits:
        return Mark("ok", ", ".join(limits))
    return Mark("missing", "add `limits: {per_principal_per_minute: 120}` for all tools, or a `rate_limit`")


def _check_rollback(write: _Write) -> Mark:
    """Does the contract say how the write is undone, or that it cannot be?"""
    rollback = write.contract.rollback
    for block, call in (("rollback", rollback), ("follow_up", write.contract.follow_up)):
        if call and call.tool and (problem := _call_problem(write, call.tool, call.arguments, "write")):
            return Mark("broken", f"`{block}`: {problem}")
    if rollback.strategy == "compensate":
        return Mark("ok", f"undone with {rollback.tool}")
    if rollback.point_of_no_return or rollback.strategy_declared:
        return Mark("ok", "undone only by hand" if rollback.strategy == "manual_only" else "declared as final")
    if not write.creates:
        return _CREATES_NOTHING
    return Mark("missing", "add `rollback` with a `strategy` and its `point_of_no_return`")


def _check_lookup(write: _Write) -> Mark:
    """If the reply is lost, can the proxy find out by itself whether the write took effect?"""
    contract = write.contract
    reconcile = contract.reconcile
    marks = [_grade_lookup(write, lookup) for lookup in reconcile.lookups]
    worst = max(marks, key=lambda mark: get_args(Grade).index(mark.grade), default=None)
    if worst and worst.grade == "broken":
        return Mark("broken", f"`reconcile`: {worst.detail}")
    if contract.send_key and contract.send_key.honoured:
        return Mark("ok", "the downstream deduplicates on its key")
    if reconcile.found:
        return Mark("ok", f"found among the server's reads: {', '.join(reconcile.found)}")
    if worst is None:
        return Mark("missing", _preset_advice(write) or _lookup_advice(write)) if write.creates else _CREATES_NOTHING
    if not write.sends_key and not write.lookup_needs_no_key:
        return Mark("missing", "a match may be an older write's; add `send_key`, `before: true` or `unique: true`")
    if worst.grade != "ok":
        return worst
    settle = reconcile.settle
    absence = "absence is never assumed" if settle is None else f"absent if not found in {settle:g} s"
    return Mark("ok", f"{_join_distinct(lookup.tool for lookup in reconcile.lookups)}; {absence}")


def _check_recovery(write: _Write) -> Mark:
    """Is a doubt about a risky write decided by a person?"""
    contract = write.contract
    high_risk = contract.risk == "high"
    if contract.recovery == "agent" and (high_risk or contract.approval):
        return Mark("missing", "the agent can release a write that needed a person; remove `recovery: agent`")
    if high_risk and not contract.approval:
        return Mark("missing", "a recovery has no approval to refer to; add `approval: required`")
    decider = "a person" if contract.recovery == "person" else "the agent"
    return Mark("ok", f"{decider} resolves a doubt, on the record")


# The checklist. Each item is a column of the table that `onceward check` prints.
_ITEMS: dict[str, Callable[[_Write], Mark]] = {
    "intent": _check_intent,
    "key": _check_key,
    "outcomes": _check_outcomes,
    "retry": _check_retry,
    "limits": _check_limits,
    "rollback": _check_rollback,
    "lookup": _check_lookup,
    "recovery": _check_recovery,
}


def grade(
    catalog: Catalog, tool: Tool, contract: ResolvedContract, real_answers: Mapping[LookupName, Answered]
) -> dict[str, Mark]:
    write = _Write(catalog, tool, contract, real_answers)
    return {item: check(write) for item, check in _ITEMS.items()}


def _contracts_to_grade(tool: Tool) -> Iterator[tuple[str | None, ResolvedContract]]:
    """Yield each contract under which a tool writes, with its case's `when` if it has one."""
    _, *cases = tool.variants()
    default = tool.contract_given(tool_kinds.most_careful_inference(tool))
    for when, contract in [(None, default), *cases]:
        if contract.mode not in ("read", "deny"):
            yield when, contract


def report(survey: Survey) -> Json:
    """Grade every tool of the surveyed servers, in the form that `onceward check --json` prints."""
    errors = list(survey.problems.values())
    warnings: list[str] = []
    try:
        warnings += survey.catalog.warnings()
    except InputError as error:
        errors.append(str(error))

    servers = []
    for name in survey.catalog.servers:
        if name not in survey.problems:
            reads = [tool.name for tool in survey.tools(name) if tool.contract.mode == "read"]
            kinds = [tool_kinds.describe(tool, survey.catalog.config)._asdict() for tool in survey.tools(name)]
            servers.append({"name": name, "preset": survey.preset_name(name), "reads": reads, "tools": kinds})

    writes = []
    grade_counts: Counter[str] = Counter()
    for tool in survey.catalog:
        for when, contract in _contracts_to_grade(tool):
            marks = grade(survey.catalog, tool, contract, survey.real_answers)
            grade_counts.update(mark.grade for mark in marks.values())
            mark_records = {item: mark._asdict() for item, mark in marks.items()}
            write = {"server": tool.server.name, "tool": tool.name, "when": when, "kind": contract.kind}
            writes.append(write | {"found_lookups": contract.reconcile.found, "marks": mark_records})

    totals = {name: grade_counts[name] for name in get_args(Grade)}
    return {**totals, "errors": errors, "warnings": warnings, "servers": servers, "writes": writes}


def _preset_advice(write: _Write) -> str | None:
    """Advise naming the server's preset, if that would give this write a key.

    A preset that was only detected never changes what is written. It adds a key once the configuration names it.
    """
    applied = write.tool.preset
    if applied and not applied.marks and write.tool.name in applied.preset.marked:
        return f"add `preset: {applied.name}` to the server, which {applied.preset.marking}"
    return None


def _lookup_advice(write: _Write) -> str:
    if proposal := suggestions.honoured_key(write.tool):
        return f"it takes a key; add `send_key: {yaml_text.flow(proposal)}`, and prove that with `onceward drill`"
    return "a lost reply needs someone to check; add `reconcile.lookups`"


def _grade_lookup(write: _Write, lookup: Lookup) -> Mark:
    if lookups.is_by_key(lookup) and not write.sends_key:
        return Mark("broken", f"{lookup.tool} looks for a key that is never sent; add `send_key`")
    read = write.catalog.named(write.tool.server.name, lookup.tool)
    problem = _call_problem(write, lookup.tool, lookup.arguments, "read")
    if problem or read is None:
        return Mark("broken", str(problem))
    real_answer = write.real_answers.get(LookupName.of(write.tool, lookup))
    return lookup_fit.fit(lookup, write.tool, write.contract.send_key, read, real_answer)


def _call_problem(write: _Write, name: str, arguments: Json, mode: Literal["read", "write"]) -> str | None:
    """Say why a call that the contract describes, such as a lookup or a compensation, cannot work.

    The tool `name` must exist, have the given `mode`, and accept `arguments`, whose values may be templates.
    """
    tool = write.catalog.named(write.tool.server.name, name)
    if tool is None:
        return f"there is no tool {name}{did_you_mean(name, (known.name for known in write.catalog))}"
    if tool.contract_for(arguments).mode != mode:
        if mode == "read":
            return f"{name} is not known to be a read; give it `kind: read` if it is one"
        return f"{name} is no write tool"

    supplied = set(arguments)
    send_key = tool.contract.send_key
    if send_key and send_key.argument:
        supplied.add(send_key.argument)
    for required in tool.input.schema.get("required") or ():
        if required not in supplied:
            return f"{name} needs the argument `{required}`"
    return _unknown_argument(tool, arguments) or _unknown_argument(write.tool, _arguments_used_by(arguments))


def _arguments_used_by(template: Json) -> Iterator[str]:
    """Yield the write's arguments that a template refers to, such as `title` for `{{ args.title }}`."""
    for expression in expressions.holes(template):
        variable, *path = expression.split(".")
        if variable == "args" and path and path[0].isidentifier():
            yield path[0]


def _unknown_argument(tool: Tool, names: Iterable[str]) -> str | None:
    """Describe the first of `names` that is not in the tool's schema, unless the schema allows any name."""
    known = tool.input.properties
    allows_others = tool.input.schema.get("additionalProperties") not in (None, False)
    if not known or allows_others:
        return None
    for name in names:
        if name not in known:
            return f"{tool.name} has no argument `{name}`{did_you_mean(name, known)}"
    return None


def _join_distinct(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))
