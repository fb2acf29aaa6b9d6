"""A contract with every default and hint resolved: all that a step is handled by."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from onceward.common.values import Json, digest
from onceward.policy.config.contracts import Approval, Contract, Via, overlaid
from onceward.policy.config.limits import Limit, Limits, RunLimits
from onceward.policy.config.patterns import is_glob
from onceward.policy.config.root import Announcement, Config

Repeat = Literal["run", "run_if_seen", "replay", "ask", "replay_if_latest"]


class ResolvedContract(Contract):
    """The ledger keeps a copy of each version, so that any process can move a step without the configuration."""

    mode: Literal["read", "write", "delegate", "deny"]
    repeat: Repeat  # type: ignore[assignment]
    recovery: Literal["agent", "person"]
    approval: Approval | None
    approval_expires: float
    approval_via: list[Via]
    realm: str
    """What the limits on all tools, and runs, are shared within."""
    repeat_window: float
    max_concurrent_retries: int
    limits: Limits | None
    runs: RunLimits | None
    webhooks: dict[str, list[Announcement]]

    @cached_property
    def text(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_unset=True)

    @cached_property
    def version(self) -> str:
        return digest(self.text)[:12]

    @cached_property
    def all_limits(self) -> list[tuple[str, Limit]]:
        """Each limit that a call counts against, with the block of configuration that sets it."""
        risk = self.risk
        blocks = {
            "rate_limit": self.rate_limit,
            "limits": self.limits,
            f"limits.risk.{risk}": self.limits.risk.get(risk) if self.limits else None,
        }
        return [(name, limit) for name, block in blocks.items() if block for limit in block.limits]

    @cached_property
    def reads_first(self) -> bool:
        return any(lookup.before for lookup in self.reconcile.lookups)


def resolve(config: Config, realm: str, entries: Sequence[tuple[str, Contract]], hints: Json) -> ResolvedContract:
    """Combine the contracts that match a tool, least specific first, with its annotations."""
    contract, own = Contract(), Contract()
    for pattern, entry in entries:
        contract = overlaid(contract, entry)
        own = own if is_glob(pattern) else overlaid(own, entry)
    named = any(not is_glob(pattern) for pattern, _ in entries)

    mode = contract.mode or ("read" if hints.get("readOnlyHint") is True else "write")
    approval = contract.approval
    if "approval" not in contract.model_fields_set:
        approval = config.approval.risk.get(contract.risk)
    # `wrap --approve` takes away a rule's condition, and leaves its role and the rest.
    if flagged := [pattern for pattern, _ in entries if config.always_approves(pattern)]:
        approval = (approval or Approval()).model_copy(update={"when": None})
    harmless = hints.get("idempotentHint") is True if contract.idempotent is None else contract.idempotent
    if mode == "read" and (own.approval is not None or not all(map(is_glob, flagged))):
        # Only a step can wait for approval, and a repeated read must still run.
        mode, harmless = "write", True

    repeat: Repeat
    if contract.repeat:
        repeat = contract.repeat
    elif harmless and not contract.idempotency_key_required:
        repeat = "run"
    else:
        repeat = "replay_if_latest" if named or hints.get("destructiveHint") is False else "ask"

    needs_person = (
        approval is not None
        or contract.risk == "high"
        or bool(contract.reconcile.lookups)
        or contract.idempotency_key_required
        or contract.rollback.strategy == "manual_only"
        or contract.rollback.reconcile_on_unknown
    )
    return ResolvedContract.model_construct(
        **{
            name: getattr(contract, name)
            for name in contract.model_fields_set - {"mode", "repeat", "recovery", "approval"}
        },
        mode=mode,
        repeat=repeat,
        recovery=contract.recovery or ("person" if needs_person else "agent"),
        approval=approval,
        approval_expires=(approval and approval.expires) or config.approval.expires,
        approval_via=(approval and approval.via) or config.approval.via,
        realm=realm,
        repeat_window=config.repeat_window,
        max_concurrent_retries=config.max_concurrent_retries,
        limits=config.limits,
        runs=config.runs,
        webhooks={name: webhook.events for name, webhook in config.notify.items()},
    )
