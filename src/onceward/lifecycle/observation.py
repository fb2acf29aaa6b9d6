"""Recording a call that is only observed, with what the guard would have done about it.

An observed call is judged by the same code as a guarded one, but only against other observed calls: its hashes, and
the names of its budgets, differ from theirs. Its step has a contract that asks for no further work, so that not even
recovery after a crash retries it, looks it up or undoes it.

A program's key and `identity` fields are the exception. They name one write for certain, so a guarded call finds an
observed step by them.
"""

import math

from msgspec import structs

from onceward.lifecycle import admission, attempts, budgets, dispatch, transitions
from onceward.lifecycle.admission import Draft
from onceward.lifecycle.change import StepChange
from onceward.policy import would_have
from onceward.policy.config.resolved import OBSERVED
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.refusals import Refusal
from onceward.policy.replies import Answered
from onceward.policy.step import Step, marked
from onceward.policy.would_have import Intervention
from onceward.store.tables import contracts, keys, steps
from onceward.store.tx import Tx

# A step is recorded once and never retried, so the jitter of a backoff does not matter.
_NO_JITTER = 0.5


def begin(tx: Tx, draft: Draft, turned_away: Refusal | None, reply_within: float) -> Intervention | None:
    """Record a call that is being sent, and return what the guard would have done instead, if anything.

    `turned_away` is the refusal that the call would have got before it reached the ledger.
    """
    program_keys = [key_hash for kind, key_hash in draft.keys if kind == "program"]
    draft = structs.replace(draft, keys=[(kind, marked(key_hash, "observed")) for kind, key_hash in draft.keys])
    step = steps.copy(draft.step)
    step.call_hash = marked(step.call_hash, "observed")
    if turned_away:
        intervention: Intervention | None = would_have.for_refusal(turned_away)
    else:
        step, intervention = _judge(tx, draft, step, reply_within)

    is_refused = intervention is not None and intervention.would_have == "refused"
    if is_refused:
        # The guard would have made no step of it, so no later observed call may be taken for its repeat.
        step.call_hash = marked(step.call_hash, "refused")
        step.outline = None
    step.would_have = intervention.would_have if intervention else None
    step.created = step.changed = tx.now
    contracts.save(tx, draft.contract)
    with StepChange(tx, step, new_intent=draft.intent) as change:
        if intervention:
            would, code, reason = intervention
            change.move("approve", None, "call_observed", would_have=would, code=code, detail=reason)
        else:
            change.move("approve", None, "call_observed")
        dispatch.claim(change)
        dispatch.begin_attempt(change)
    if not is_refused:
        admission.bind_keys(tx, draft, step)
    for key_hash in program_keys:
        keys.bind(tx, key_hash, step, take_over=False)
    return intervention


def _judge(tx: Tx, draft: Draft, step: Step, reply_within: float) -> tuple[Step, Intervention | None]:
    """Apply the rules in admission's order. The step that is returned remembers the budgets that it has spent."""
    contract = draft.contract
    if contract.mode != "read":
        judgment = admission.judge(tx, draft, step)
        if isinstance(judgment, Refusal):
            return step, would_have.for_refusal(judgment)
        if as_repeat := would_have.for_repeat(judgment.decision):
            return step, as_repeat

    # A tool's budgets are named after the step's namespace, and all others after the contract's realm.
    spender = structs.replace(step, namespace=step.namespace + OBSERVED)
    if contract.mode == "read":
        refusal = budgets.take_for_read(tx, spender, contract, draft.listed_name, counted=False, lookup=False)
        # That function works on a copy. Any slots that it took are freed when the step ends.
        spender.holds_slots = int(bool(contract.all_limits))
    else:
        refusal = budgets.take(tx, spender, contract)
    step = structs.replace(spender, namespace=step.namespace)
    if refusal:
        return step, would_have.for_refusal(refusal, math.inf if contract.delivery == "queued" else reply_within)
    if draft.approval:
        return step, Intervention("sent_for_approval", "approval_pending", draft.approval.reason)
    return step, None


def end(tx: Tx, step_id: str, outcome: AttemptOutcome, reply: Answered | None, slow_client: str | None) -> None:
    """Record how the call ended. `slow_client` is as for `transitions.mark_answered`."""
    step = steps.get(tx, step_id)
    if step is None:
        return  # The ledger could not be written when the call began.
    with StepChange(tx, step) as change:
        attempts.conclude(change, step.attempts, outcome, reply, _NO_JITTER)
        step.waiters = ""
        if outcome.cancelled:
            change.note("caller_left")
        else:
            transitions.mark_answered(change, slow_client)
