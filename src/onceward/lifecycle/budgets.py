"""Spending a call's budgets: all of them or none, in the transaction that claims it."""

from onceward.common.values import digest, visible
from onceward.lifecycle import runs
from onceward.policy.config.resolved import Limit, ResolvedContract
from onceward.policy.step import FOREVER, Refusal, Step
from onceward.store.tables import slots
from onceward.store.tables.pauses import Pauses
from onceward.store.tables.steps import STEPS, limit_queue
from onceward.store.tables.windows import Windows
from onceward.store.tx import Tx

Rates = dict[str, tuple[str, Limit]]
"""By its window's name, each rate with the block of configuration that sets it."""
Slot = tuple[str, int, str]
"""Its name, how many may hold it, and what to say when they do."""


def take(tx: Tx, step: Step, contract: ResolvedContract, *, write: bool = True, lookup: bool = False) -> Refusal | None:
    """Spend what one send of this step costs, or say which limit forbids it. A read passes a step that is not kept."""
    if write and (paused := tx.buffer(Pauses).refusal(step)):
        return paused
    rates, wanted = _limits(step, contract)
    wanted += _own_slots(step, contract) if write else []
    for name in (*rates, *(name for name, _, _ in wanted)) if step.seq else ():
        if limit_queue.has_earlier(tx, name, step):
            return Refusal("rate_limited", limit_queue.BEHIND, limit_queue.recheck_after(step, tx.now), name)
    if refusal := _spent(tx, rates):
        return refusal
    for name, most, reason in wanted:
        if not slots.is_free(tx, name, most, step.id):
            return Refusal("rate_limited", reason, limit=name)
    # A step that has waited in the ledger was counted as a call when it came.
    calls = int(not step.seq or step.attempts > 0)
    if refusal := runs.charge(tx, step, contract, calls=calls, write=write and not step.attempts, always=lookup):
        return refusal

    _spend(tx, rates)
    if wanted:
        slots.take(tx, [name for name, _, _ in wanted], step.id, FOREVER if write else tx.now + contract.timeout)
        step.holds_slots = 1
    return None


def take_for_request(tx: Tx, step: Step, contract: ResolvedContract, *, approval: bool) -> Refusal | None:
    """Count a call whose send comes later. Requests for approval have the rates of sends, to spare the approver."""
    rates = {
        f"{name} requests": rate
        for name, rate in _limits(step, contract)[0].items()
        if approval and not step.outlives_caller
    }
    refusal = _spent(tx, rates) or runs.charge(tx, step, contract, write=False)
    if refusal is None:
        _spend(tx, rates)
    return refusal


def _limits(step: Step, contract: ResolvedContract) -> tuple[Rates, list[Slot]]:
    rates: Rates = {}
    wanted = []
    for block, limit in contract.all_limits:
        name = _name(step, contract, block, limit)
        if limit.period is None:
            wanted.append((name, limit.most, f"{block}.{limit.name} ({limit.most}) is reached"))
        else:
            rates[name] = (block, limit)
    return rates, wanted


def _spent(tx: Tx, rates: Rates) -> Refusal | None:
    """The refusal of the rate that has the longest wait."""
    longest: Refusal | None = None
    for name, (block, limit) in rates.items():
        wait = tx.buffer(Windows).get(name, limit.period or 0).wait(tx.now, 1, limit.most, limit.burst)
        if wait > ((longest and longest.retry_after) or 0):
            burst = f", in bursts of {limit.burst}" if limit.burst and limit.burst < limit.most else ""
            longest = Refusal("rate_limited", f"{block}.{limit.name} ({limit.most}{burst}) is spent", wait, name)
    return longest


def _spend(tx: Tx, rates: Rates) -> None:
    for name, (_, limit) in rates.items():
        tx.buffer(Windows).spend(name, 1, limit.most)


def _own_slots(step: Step, contract: ResolvedContract) -> list[Slot]:
    wanted = []
    if step.resource is not None:
        name = slots.RESOURCE + digest(ascii((step.namespace, step.server, step.tenant, step.resource)))
        wanted.append((name, 1, f"another write holds the resource {visible(step.resource, 100)}"))
    if step.attempts:
        most = contract.max_concurrent_retries
        wanted.append((f"retries {step.route}", most, f"max_concurrent_retries ({most}) is reached"))
    return wanted


def _name(step: Step, contract: ResolvedContract, block: str, limit: Limit) -> str:
    """A call that names no run is counted with all of its principal's that name none."""
    scope = (step.namespace, step.server, step.tool) if block == "rate_limit" else (contract.realm, block)
    who = {
        "tenant": step.tenant,
        "principal": (step.tenant, step.principal),
        "run": (step.tenant, step.principal, step.root),
    }
    return repr((scope, limit.per, who.get(limit.per), limit.period))


def take_for_read(
    tx: Tx, read: Step, contract: ResolvedContract, listed_name: str, *, counted: bool, lookup: bool
) -> Refusal | None:
    step = STEPS.copy(read)
    if lookup:
        step.root = next((run.root for run in runs.lineage(tx, step.run)), None)
    else:
        standing = runs.enter(tx, step, contract, count=not counted)
        if isinstance(standing, Refusal):
            return standing
        if refusal := runs.refusal(tx, step, contract, standing, listed_name, write=False):
            return refusal
    return take(tx, step, contract, write=False, lookup=lookup)
