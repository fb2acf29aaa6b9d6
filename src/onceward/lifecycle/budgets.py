"""Spending a call's budgets. It gets all of them or none, in the transaction that claims its send.

A rate is a sliding window of sends. A slot is one place under a concurrency limit, or the lock on a resource.
The sums of costs are in `spending.py`.
"""

from typing import NamedTuple

from onceward.common.values import digest, visible
from onceward.lifecycle import pauses, runs, spending
from onceward.policy.config.resolved import Limit, ResolvedContract
from onceward.policy.refusals import Refusal
from onceward.policy.step import FOREVER, Step
from onceward.store.tables import runs as run_table
from onceward.store.tables import slots, steps
from onceward.store.tables.pauses import PAUSE_LIMIT
from onceward.store.tables.steps import limit_queue
from onceward.store.tables.windows import Windows
from onceward.store.tx import HOUR, Tx

SHORTEST_RECHECK = 60.0
"""A step that waits its turn is tried no more often than this, unless it is woken."""
_RESOURCE_PREFIX = "resource "


class _Rate(NamedTuple):
    block: str
    """The block of configuration that sets it."""
    limit: Limit


class _Slot(NamedTuple):
    name: str
    most: int
    """How many may hold it at once."""
    when_full: str
    """What to tell a call that finds it full."""


def take(tx: Tx, step: Step, contract: ResolvedContract, *, write: bool = True, lookup: bool = False) -> Refusal | None:
    """Spend what one send of this step costs, or say which limit forbids it.

    A read has no step in the ledger, and passes one that only says who is calling which tool.
    """
    if write and (refusal := pauses.refusal(tx, step)):
        return refusal
    rates, wanted_slots = _configured_limits(step, contract)
    if write:
        wanted_slots += _write_slots(step, contract)
    slot_names = [slot.name for slot in wanted_slots]
    cost = spending.amount_due(step)
    caps = spending.caps_of(step, contract) if cost else []

    # No budget may leave a doubt standing, so a lookup's cost is counted and never refused.
    over_cap = spending.refusal(tx, caps, cost) if caps and not lookup else None
    if over_cap and over_cap.limit is None:
        return over_cap
    is_saved = step.seq > 0
    if is_saved and (refusal := _behind_others(tx, step, [*rates, *slot_names, *(cap.window for cap in caps)])):
        return refusal
    if refusal := over_cap or _longest_wait(tx, rates):
        return refusal
    for slot in wanted_slots:
        if not slots.is_free(tx, slot.name, slot.most, step.id):
            return Refusal("rate_limited", slot.when_full, limit=slot.name)
    # A step that waited in the ledger for its first send was counted as a call when it came.
    calls = 0 if is_saved and not step.counted_attempts else 1
    is_first_write = write and not step.attempts
    if refusal := runs.charge(tx, step, contract, calls=calls, write=is_first_write, cost=cost, always=lookup):
        return refusal

    _spend(tx, rates)
    if cost:
        spending.charge(tx, step, caps)
    if slot_names:
        # Nothing in the ledger would free a read's slot if its release were lost, so that one runs out by itself.
        slots.take(tx, slot_names, step.id, FOREVER if write else tx.now + contract.timeout)
        step.holds_slots = 1
    return None


def take_for_request(tx: Tx, step: Step, contract: ResolvedContract, *, approval: bool) -> Refusal | None:
    """Count a call whose send comes later.

    Requests for approval are limited to the same rates as sends, in windows of their own, to spare the approver.
    For the same reason nobody is asked to approve a cost that does not fit now. It is charged only when it is sent.
    """
    over_cap = spending.refusal(tx, spending.caps_of(step, contract), step.cost) if step.cost else None
    can_wait_for_cap = over_cap and over_cap.limit and step.outlives_caller
    if over_cap and not can_wait_for_cap:
        return over_cap
    rates: dict[str, _Rate] = {}
    if approval and not step.outlives_caller:
        send_rates, _ = _configured_limits(step, contract)
        rates = {f"{name} requests": rate for name, rate in send_rates.items()}
    refusal = _longest_wait(tx, rates) or runs.charge(tx, step, contract, write=False)
    if refusal is None:
        _spend(tx, rates)
    return refusal


def take_for_read(
    tx: Tx, read: Step, contract: ResolvedContract, listed_name: str, *, counted: bool, lookup: bool
) -> Refusal | None:
    """Spend a read's budgets. `counted` says that an earlier try has counted it in its run."""
    step = steps.copy(read)
    if lookup:
        run = run_table.get(tx, step.run) if step.run else None
        step.root = run.root if run else None
    else:
        lineage = runs.enter(tx, step, contract, count=not counted)
        if isinstance(lineage, Refusal):
            return lineage
        if refusal := runs.refusal(tx, step, contract, lineage, listed_name, write=False):
            return refusal
    return take(tx, step, contract, write=False, lookup=lookup)


def release_slots(tx: Tx, holder: str, route: str, *, keep_resource_until: float = 0) -> bool:
    """Free a holder's slots, and wake the first step that waits for each. Return whether its resource was kept."""
    kept = False
    for name in slots.held_by(tx, holder):
        if keep_resource_until > tx.now and name.startswith(_RESOURCE_PREFIX):
            slots.take(tx, [name], holder, keep_resource_until)
            kept = True
        else:
            slots.free(tx, name, holder)
            limit_queue.wake_first(tx, name, route)
    return kept


def recheck_after(step: Step, now: float) -> float:
    """Return the seconds until a step that waits to be woken is tried all the same.

    That is soon if it can expire. Otherwise it is ever more seldom, so that a long queue costs an idle proxy nothing.
    """
    if step.expires or step.approval or step.attempts:
        return SHORTEST_RECHECK
    return min(max(SHORTEST_RECHECK, now - step.created), HOUR)


def may_be_woken_early(tx: Tx, step: Step) -> bool:
    """Whether the step waits for a pause or for its turn, either of which may end long before it is due."""
    limit = step.waiting_for_limit
    return limit is not None and (limit == PAUSE_LIMIT or limit_queue.has_earlier(tx, limit, step))


def _behind_others(tx: Tx, step: Step, limit_names: list[str]) -> Refusal | None:
    for name in limit_names:
        if limit_queue.has_earlier(tx, name, step):
            return Refusal("rate_limited", "earlier writes wait for the same limit", recheck_after(step, tx.now), name)
    return None


def _longest_wait(tx: Tx, rates: dict[str, _Rate]) -> Refusal | None:
    """Return the refusal of the rate that has the longest wait, or None if every rate has room."""
    longest_wait = 0.0
    refusal = None
    for name, (block, limit) in rates.items():
        wait = tx.buffer(Windows).get(name, limit.period or 0).wait(tx.now, 1, limit.most, limit.burst)
        if wait > longest_wait:
            longest_wait = wait
            burst = f", in bursts of {limit.burst}" if limit.burst and limit.burst < limit.most else ""
            refusal = Refusal("rate_limited", f"{block}.{limit.name} ({limit.most}{burst}) is spent", wait, name)
    return refusal


def _spend(tx: Tx, rates: dict[str, _Rate]) -> None:
    for name, rate in rates.items():
        tx.buffer(Windows).spend(name, 1, rate.limit.most)


def _configured_limits(step: Step, contract: ResolvedContract) -> tuple[dict[str, _Rate], list[_Slot]]:
    """Return the contract's rates, by the names of their windows, and its concurrency limits."""
    rates: dict[str, _Rate] = {}
    wanted_slots = []
    for block, limit in contract.all_limits:
        name = _limit_name(step, contract, block, limit)
        if limit.period is None:
            wanted_slots.append(_Slot(name, limit.most, f"{block}.{limit.name} ({limit.most}) is reached"))
        else:
            rates[name] = _Rate(block, limit)
    return rates, wanted_slots


def _write_slots(step: Step, contract: ResolvedContract) -> list[_Slot]:
    """Return the slots that a write needs beyond the contract's limits: its resource, and a place among retries."""
    wanted = []
    if step.resource is not None:
        name = _RESOURCE_PREFIX + digest(ascii((step.namespace, step.server, step.tenant, step.resource)))
        wanted.append(_Slot(name, 1, f"another write holds the resource {visible(step.resource, 100)}"))
    if step.counted_attempts:
        most = contract.max_concurrent_retries
        wanted.append(_Slot(f"retries {step.route}", most, f"max_concurrent_retries ({most}) is reached"))
    return wanted


def _limit_name(step: Step, contract: ResolvedContract, block: str, limit: Limit) -> str:
    """Name the window or slot that this call shares with others. Ledgers hold these names, so they must not change."""
    scope = (step.namespace, step.server, step.tool) if block == "rate_limit" else (contract.realm, block)
    label = limit.per
    if label == "user":
        # Ledgers of format 1 keep a limit per user under the label `principal`. Its count carries on there, unless a
        # limit per principal needs that name.
        is_taken = any(other.per == "principal" and other.period == limit.period for other in contract.limits[block])
        label = "user" if is_taken else "principal"
    return repr((scope, label, step.sharers(limit.per), limit.period))
