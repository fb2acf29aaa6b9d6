"""Combines the entries that match a tool, the top-level settings and the tool's hints into its resolved contract."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar, cast

from onceward.common.values import Json
from onceward.policy.config import aliases
from onceward.policy.config.contracts import Approval, Contract, Reconcile, Retry, Rollback
from onceward.policy.config.limits import RateLimit
from onceward.policy.config.patterns import is_glob, matches, specificity
from onceward.policy.config.resolved import Repeat, ResolvedContract
from onceward.policy.config.root import Config
from onceward.policy.config.types import Model

M = TypeVar("M", bound=Model)

# The keys inside these blocks are independent of one another, so a layer that sets one leaves the others as they were.
_MERGED_BLOCKS = (Retry, RateLimit, Reconcile, Rollback)


class Layer(NamedTuple):
    """One contract that applies to a tool. Layers are listed lowest first, and a later one overrides an earlier one."""

    pattern: str
    """The key under `tools`. An entry that names a tool counts for more than a glob that happens to match it."""
    contract: Contract


def layers_for(config: Config, server: str, tool: str) -> list[Layer]:
    """The user's entries that match a tool, from the least specific to the most."""
    found = [Layer(pattern, contract) for pattern, contract in config.tools.items() if matches(pattern, server, tool)]
    return sorted(found, key=lambda layer: specificity(layer.pattern))


def overlaid(base: M, over: Model) -> M:
    """Return `base` with the fields that `over` sets explicitly. The result remembers which fields either one set."""
    fields = {name: getattr(base, name) for name in base.model_fields_set}
    for name in over.model_fields_set & type(base).model_fields.keys():
        old, new = getattr(base, name), getattr(over, name)
        is_merged = isinstance(new, _MERGED_BLOCKS) and old is not None
        fields[name] = overlaid(old, new) if is_merged else new
    return cast("M", type(base).model_construct(**fields))


def merged(contracts: Iterable[Contract]) -> Contract:
    """Lay each contract over those before it."""
    return reduce(overlaid, contracts, Contract())


def with_flags(
    config: Config, read: Iterable[str] = (), repeatable: Iterable[str] = (), approve: Iterable[str] = ()
) -> Config:
    """Add the entries that the flags of `onceward wrap` stand for. Each flag gives patterns of tools."""
    approve = frozenset(approve)
    # `--approve` sets no field. Its empty entry gives the tool a layer, by whose pattern `resolve` finds the flag.
    flags = [(read, Contract(mode="read")), (repeatable, Contract(repeat="run")), (approve, Contract())]
    tools = dict(config.tools)
    for patterns, contract in flags:
        for pattern in patterns:
            tools[pattern] = overlaid(tools.get(pattern, Contract()), contract)
    return config.model_copy(update={"tools": tools}).with_approval_of(approve)


def resolve(config: Config, realm: str, layers: Sequence[Layer], hints: Json) -> ResolvedContract:
    """Work out a tool's contract. `hints` are the annotations that its server gives it."""
    contract = merged(layer.contract for layer in layers)
    named_layers = [layer for layer in layers if not is_glob(layer.pattern)]
    approval = _approval(config, contract, layers)

    mode = contract.mode or ("read" if hints.get("readOnlyHint") is True else "write")
    harmless = hints.get("idempotentHint") is True if contract.idempotent is None else contract.idempotent
    if mode == "read" and _asks_for_approval(config, named_layers):
        # Only a write has a step that can wait for approval. It is still a read, so a repeat of it must run.
        mode = "write"
        harmless = True
    replay_is_safe = bool(named_layers) or hints.get("destructiveHint") is False

    settings = contract.model_dump(exclude={"cases", "drill"})
    shared = config.model_dump(include={"limits", "runs", "repeat_window", "max_concurrent_retries"})
    worked_out = {
        "mode": mode,
        "repeat": _repeat(contract, harmless=harmless, replay_is_safe=replay_is_safe),
        "recovery": contract.recovery or ("person" if approval or _doubt_needs_person(contract) else "agent"),
        "approval": approval and approval.model_dump(),
        "approval_expires": (approval and approval.expires) or config.approval.expires,
        "approval_via": (approval and approval.via) or config.approval.via,
        "retry": aliases.retry(settings["retry"], settings["stop_condition"]),
        "rollback": settings["rollback"] | {"strategy_declared": "strategy" in contract.rollback.model_fields_set},
        "limits": aliases.limits(settings["rate_limit"], shared["limits"], contract.risk),
        "realm": realm,
        "webhooks": {name: webhook.events for name, webhook in config.notify.items()},
    }
    return ResolvedContract.model_validate(settings | shared | worked_out)


def _approval(config: Config, contract: Contract, layers: Sequence[Layer]) -> Approval | None:
    """The contract's own rule, or else the rule for its risk class."""
    has_own_rule = "approval" in contract.model_fields_set
    approval = contract.approval if has_own_rule else config.approval.risk.get(contract.risk)
    if any(config.always_approves(layer.pattern) for layer in layers):
        # `wrap --approve` takes away a rule's condition, and leaves its role and the rest.
        return (approval or Approval()).model_copy(update={"when": None})
    return approval


def _asks_for_approval(config: Config, layers: Sequence[Layer]) -> bool:
    has_rule = merged(layer.contract for layer in layers).approval is not None
    return has_rule or any(config.always_approves(layer.pattern) for layer in layers)


def _repeat(contract: Contract, *, harmless: bool, replay_is_safe: bool) -> Repeat:
    if contract.repeat:
        return contract.repeat
    # Beside a required key, `idempotent` means that a repeat is harmless only because of that key.
    if harmless and not contract.idempotency_key_required:
        return "run"
    return "replay_if_latest" if replay_is_safe else "ask"


def _doubt_needs_person(contract: Contract) -> bool:
    """Whether the contract shows that a duplicate matters too much to let the agent resolve a doubt."""
    return (
        contract.risk == "high"
        or bool(contract.reconcile.lookups)
        or contract.idempotency_key_required
        or contract.rollback.strategy == "manual_only"
        or contract.rollback.reconcile_on_unknown
    )
