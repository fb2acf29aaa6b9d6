"""Spending a call's budgets: all of them or none, in the transaction that claims it."""

from onceward.policy.limits import Limit
from onceward.policy.steps import FOREVER, Refusal, Step
from onceward.policy.terms import Terms
from onceward.policy.values import digest, visible
from onceward.store import runs, slots
from onceward.store.pauses import Pauses
from onceward.store.steps import STEPS
from onceward.store.tx import Tx
from onceward.store.windows import Windows


def take(tx: Tx, step: Step, terms: Terms, *, write: bool = True, lookup: bool = False) -> Refusal | None:
    """Spend what one send of this step costs, or say which limit forbids it. A read passes a step that is not kept."""
    if write and (paused := tx.buffer(Pauses).refusal(step)):
        return paused
    windows = tx.buffer(Windows)
    rates: dict[str, Limit] = {}
    wanted = _own_slots(step, terms) if write else []
    longest: Refusal | None = None
    for block, limit in terms.all_limits:
        name = _name(step, terms, block, limit)
        if limit.period is None:
            wanted.append((name, limit.most, f"{block}.{limit.name} ({limit.most}) is reached"))
            continue
        rates[name] = limit
        wait = windows.get(name, limit.period).wait(tx.now, 1, limit.most, limit.burst)
        if wait > ((longest and longest.retry_after) or 0):
            burst = f", in bursts of {limit.burst}" if limit.burst and limit.burst < limit.most else ""
            longest = Refusal("rate_limited", f"{block}.{limit.name} ({limit.most}{burst}) is spent", wait, name)
    if longest:
        return longest
    for name, most, reason in wanted:
        if not slots.is_free(tx, name, most, step.id):
            return Refusal("rate_limited", reason, line=name)
    if refusal := runs.charge(tx, step, terms, write=write and not step.attempts, always=lookup):
        return refusal

    for name, limit in rates.items():
        windows.spend(name, 1, limit.most)
    if wanted:
        slots.take(tx, [name for name, _, _ in wanted], step.id, FOREVER if write else tx.now + terms.contract.timeout)
        step.slots = 1
    return None


def _own_slots(step: Step, terms: Terms) -> list[tuple[str, int, str]]:
    wanted = []
    if step.resource is not None:
        name = slots.RESOURCE + digest(ascii((step.namespace, step.server, step.tenant, step.resource)))
        wanted.append((name, 1, f"another write holds the resource {visible(step.resource, 100)}"))
    if step.attempts:
        most = terms.max_concurrent_retries
        wanted.append((f"retries {step.route}", most, f"max_concurrent_retries ({most}) is reached"))
    return wanted


def _name(step: Step, terms: Terms, block: str, limit: Limit) -> str:
    """A call that names no run is counted with all of its principal's that name none."""
    scope = (step.namespace, step.server, step.tool) if block == "rate_limit" else (terms.realm, block)
    who = {
        "tenant": step.tenant,
        "principal": (step.tenant, step.principal),
        "run": (step.tenant, step.principal, step.root),
    }
    return repr((scope, limit.per, who.get(limit.per), limit.period))


def take_for_read(tx: Tx, read: Step, terms: Terms, listed_name: str, *, counted: bool, lookup: bool) -> Refusal | None:
    step = STEPS.copy(read)
    if lookup:
        step.root = next((run.root for run in runs.lineage(tx, step.run)), None)
    else:
        standing = runs.enter(tx, step, terms, count=not counted)
        if isinstance(standing, Refusal):
            return standing
        if refusal := runs.refusal(tx, step, terms, standing, listed_name, write=False):
            return refusal
    return take(tx, step, terms, write=False, lookup=lookup)
