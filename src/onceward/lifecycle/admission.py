"""The first transaction of a write. It finds the step that the call repeats, or creates a new one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from onceward.common.values import Json, digest
from onceward.lifecycle import approvals, budgets, counting, dispatch, fanout, runs, transitions, waiters
from onceward.lifecycle.change import StepChange
from onceward.lifecycle.history import LedgerHistory
from onceward.lifecycle.waiters import StepReport
from onceward.policy import conversations, repeats
from onceward.policy.approval_needs import ApprovalRequest
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.refusals import Refusal, Stop
from onceward.policy.repeats import Decision, KeyKind, NewCall, Presence, RepeatRule
from onceward.policy.runs import Run
from onceward.policy.step import FOREVER, Step
from onceward.store import redaction
from onceward.store.tables import contracts, keys, outbox, steps
from onceward.store.tx import Tx

MAX_QUOTED = 3
"""How many earlier steps a notice quotes."""
MAX_STOPPED_CALLS = 8
"""How many possible rewordings a step remembers having stopped."""


class Draft(Struct, kw_only=True):
    """A call, prepared as far as it can be without the ledger."""

    step: Step
    """The step that the call becomes if it repeats no other."""
    intent: str
    """Its intent, encoded for the ledger."""
    contract: ResolvedContract
    listed_name: str
    """The tool's name as the caller sees it."""
    first_release_route: str | None = None
    """The route that the first release would have given the step."""
    arguments: Json
    """The arguments without any key, for comparing with earlier calls."""
    keys: Sequence[tuple[KeyKind, str]] = ()
    """The call's idempotency keys, each hashed with its scope. A program's key comes first."""
    key_argument: str
    """The argument in which the tool takes a model's key."""
    key_goes_downstream: bool = False
    """That argument is the tool's own, so its server sees the model's key."""
    can_look_up: bool = False
    """A lookup could say whether an earlier step's effect is still there, and none has been made for this call."""
    presence: dict[str, Presence] = {}
    """What such a lookup found, by the id of the step."""
    refusal: Refusal | None = None
    """Why it may not run. A call that only repeats a step is not refused, so that its caller learns the outcome."""
    approval: ApprovalRequest | None = None
    launch: fanout.Launch | None = None
    """The branches that a call to a `mode: delegate` tool starts."""
    direct: bool = True
    """No hook or reading has to run between its claim and its send, so one commit can do both."""
    waited: float = 0.0
    """For how many seconds the call has waited already, which counts towards the contract's `expires`."""
    counted: bool = False
    """An earlier try to admit this call has counted it in its run."""
    outbox: str | None = None
    """The id of the outbox message that the call came from."""


class Created(Struct):
    """The call is a new write. If the step has an owner, this process must now send it."""

    step: Step


class Joined(Struct):
    """The call repeats this step, and gets its answer."""

    step: Step


class Stopped(Struct):
    """The call is not run, because it may repeat an earlier step or conflicts with one."""

    code: Literal["possible_duplicate", "outcome_unknown", "key_conflict"]
    rule: RepeatRule
    earlier: Sequence[tuple[StepReport, Json]]
    """The first few of those steps, each with its arguments. Those that may be someone else's are left out."""
    more: int
    """How many more there are."""
    has_hidden: bool
    """It was also stopped by a step that may be someone else's, of which nothing is said."""


class Blocked(Struct):
    """The same call has just failed, and that step's cooldown or denial answers this one too."""

    step: Step


class WrongKey(Struct):
    """The draft was made with the wrong downstream key, and must be made again.

    A call that repeats a failed step inherits that step's key, which can be part of its arguments.
    """

    inherited: str | None
    """The key to use, or None for the call's own."""


class LookUpFirst(Struct):
    """The call would get this step's result. Find out whether that still holds, and then ask again."""

    step: Step


Verdict = Created | Joined | Stopped | Blocked | Refusal


class Judgment(NamedTuple):
    """What the repeat rules decided about a call, with what they read to decide it."""

    decision: Decision
    draft: Draft
    call: NewCall
    history: LedgerHistory
    lineage: Sequence[Run]


def admit(tx: Tx, draft: Draft) -> Verdict | WrongKey | LookUpFirst:
    if draft.outbox and not outbox.is_pending(tx, draft.outbox):
        return Refusal("denied", "it has been delivered or withdrawn")
    # The transaction may be run again, so the draft's own step must stay as it is.
    verdict = _admit(tx, draft, steps.copy(draft.step))
    if draft.outbox and isinstance(verdict, Created | Joined):
        outbox.delivered(tx, draft.outbox, verdict.step.id)
    return verdict


def judge(tx: Tx, draft: Draft, call: Step) -> Judgment | Refusal:
    """Apply every rule but the budgets. This changes no step, so an observed call is judged here too."""
    lineage = runs.enter(tx, call, draft.contract, count=not draft.counted)
    if isinstance(lineage, Refusal):
        return lineage
    if call.submission:
        draft = structs.replace(draft, keys=_keys_in_submission(draft.keys, call.submission))
    new_call = NewCall(
        step=call,
        contract=draft.contract,
        now=tx.now,
        key=draft.keys[0][0] if draft.keys else None,
        key_goes_downstream=draft.key_goes_downstream,
        submission=lineage[-1].id if lineage and lineage[-1].submission_id else None,
        can_look_up=draft.can_look_up,
        presence=draft.presence,
        first_release_route=draft.first_release_route,
    )
    history = LedgerHistory(tx, new_call, draft.keys, draft.arguments, draft.key_argument)
    decision = repeats.decide(new_call, history)
    if decision.action not in ("join", "look_up"):
        refusal = draft.refusal or runs.refusal(tx, call, draft.contract, lineage, draft.listed_name)
        # There is no point in asking about a call that could never run.
        if refusal and (decision.action in ("run", "replace") or refusal.code in ("invalid_arguments", "denied")):
            return refusal
    return Judgment(decision, draft, new_call, history, lineage)


def _admit(tx: Tx, draft: Draft, call: Step) -> Verdict | WrongKey | LookUpFirst:
    judgment = judge(tx, draft, call)
    if isinstance(judgment, Refusal):
        return judgment
    decision, draft, new_call, history, _ = judgment
    if decision.action == "join":
        return _join(tx, draft, new_call, decision)
    if decision.action == "look_up":
        return LookUpFirst(decision.steps[0])
    if decision.action in ("run", "replace"):
        return _wrong_key(new_call, history) or _start(tx, judgment)
    if decision.action == "block":
        return Blocked(redaction.for_showing(tx, decision.steps[0]))
    return _stop(tx, call, decision, history)


def _keys_in_submission(given: Sequence[tuple[KeyKind, str]], submission: str) -> list[tuple[KeyKind, str]]:
    """Give a model's key a second name, which another submission cannot take over by using the same key."""
    named: list[tuple[KeyKind, str]] = []
    for kind, key_hash in given:
        if kind == "typed":
            named.append((kind, digest(key_hash + submission)))
        named.append((kind, key_hash))
    return named


def _wrong_key(call: NewCall, history: LedgerHistory) -> WrongKey | None:
    """Check that the call has the key of the failed step that it repeats, or else a key of its own."""
    step = call.step
    for last in history.identical()[:1]:
        is_same_write = call.has_route_of(last) and (call.key != "program" or last.caller_key == step.caller_key)
        if is_same_write and last.state == "failed" and last.effect == "none":
            return None if step.key == last.key else WrongKey(last.key)
    return None if step.key.startswith(step.id) else WrongKey(None)


def _start(tx: Tx, judgment: Judgment) -> Created | Refusal:
    """Spend the call's budgets and create its step."""
    decision, draft, call, history, lineage = judgment
    step = call.step
    if draft.launch and (refusal := fanout.refusal(tx, lineage, draft.launch)):
        return refusal
    if draft.approval or step.outlives_caller:
        refusal = budgets.take_for_request(tx, step, draft.contract, approval=draft.approval is not None)
    else:
        refusal = budgets.take(tx, step, draft.contract)
    if refusal:
        return refusal
    if decision.action == "replace":
        with StepChange(tx, decision.steps[0]) as replaced:
            successor = f"step {step.id}" if conversations.may_be_shown(replaced.step, step) else "a later call"
            transitions.fail(replaced, Stop("replaced", f"{successor} took its place, with other arguments"))
    if draft.launch:
        fanout.launch(tx, lineage, draft.launch, step.id)
    if decision.rule == "reworded":
        for earlier in decision.steps:
            with StepChange(tx, earlier):
                earlier.rewording_cleared = 1
                counting.mark_rewording_ran(earlier, step)
    for identical in history.identical():
        if counting.is_held(identical):
            # The step is read again, because the lines above may have changed it.
            with StepChange(tx, steps.latest(tx, identical) or identical) as change:
                counting.mark_repeat_ran(change.step, call, decision)
    repeats_harmless_doubt = decision.rule == "in_doubt" and draft.contract.is_harmless
    step.on_purpose = int(decision.rule == "on_purpose" or repeats_harmless_doubt)
    _create(tx, draft, step, decision.rule)
    bind_keys(tx, draft, step, supersedes=repeats_harmless_doubt)
    return Created(step)


def _create(tx: Tx, draft: Draft, step: Step, rule: RepeatRule) -> None:
    contracts.save(tx, draft.contract)
    step.created = step.changed = tx.now
    undone = steps.get(tx, step.undoes) if step.undoes else None
    if undone and undone.launch and undone.route == step.route:
        # What was done in one process of a server that keeps state can be undone only there.
        step.asked_of = undone.asked_of
        step.launch = undone.launch
    if draft.contract.expires is not None:
        step.expires = min(tx.now - draft.waited + draft.contract.expires, step.expires or FOREVER)
    with StepChange(tx, step, new_intent=draft.intent) as change:
        if draft.approval:
            change.note("tool_policy_decision", decision="approval_required", rule=rule)
            approvals.request(change, draft.approval)
            return
        change.move("approve", None, "tool_policy_decision", decision="allow", rule=rule)
        step.task = "send"
        step.due = tx.now
        # A write that outlives its caller is left to the worker. Any other is sent by the process that admits it.
        if not step.outlives_caller:
            dispatch.claim(change)
            if draft.direct:
                dispatch.begin_attempt(change)


def _join(tx: Tx, draft: Draft, call: NewCall, decision: Decision) -> Joined:
    (step,) = decision.steps
    with StepChange(tx, step) as change:
        counting.mark_joined(step, call)
        waiters.add(step, draft.step.waiters)
        step.outlives_caller |= draft.step.outlives_caller
        step.redelivered = step.observed
        step.undoes = step.undoes or draft.step.undoes
        change.note("call_joined", rule=decision.rule, caller_key=draft.step.caller_key)
    if step.effect == "applied":
        transitions.mark_compensated(tx, step)
    bind_keys(tx, draft, step)
    return Joined(step)


def _stop(tx: Tx, call: Step, decision: Decision, history: LedgerHistory) -> Stopped:
    shown = [step for step in decision.steps if conversations.may_be_shown(call, step)]
    hidden = [step for step in decision.steps if not conversations.may_be_shown(call, step)]
    quoted = shown[:MAX_QUOTED]
    for step in (*quoted, *hidden[:MAX_QUOTED]):
        with StepChange(tx, step) as change:
            change.note("call_stopped", rule=decision.rule, caller_key=call.caller_key, answer=decision.action)
            if decision.action == "ask" and step is decision.steps[0]:
                counting.mark_asked(step, call, decision)
            if decision.rule == "reworded":
                stopped = [*(step.stopped_calls or "").split(), call.call_hash]
                step.stopped_calls = " ".join(stopped[-MAX_STOPPED_CALLS:])
            elif decision.action == "ask":
                step.repeat_notice_given = 1
                transitions.mark_answered(change)
    earlier = [(waiters.report(tx, step, to_quote=True), history.arguments_of(step)) for step in quoted]
    more = len(shown) - len(quoted)
    if decision.action == "conflict":
        return Stopped("key_conflict", decision.rule, earlier, more, has_hidden=bool(hidden))
    may_still_arrive = decision.rule == "in_doubt" and decision.steps[0].doubt == "grave"
    return Stopped(
        "outcome_unknown" if may_still_arrive else "possible_duplicate",
        decision.rule,
        earlier,
        more,
        has_hidden=bool(hidden),
    )


def bind_keys(tx: Tx, draft: Draft, step: Step, *, supersedes: bool = False) -> None:
    """A model may reuse its key for another write, and the key then names that one.

    A program's key moves only to a step that `supersedes` the harmless one in doubt that the key has named so far.
    """
    for kind, key_hash in draft.keys:
        keys.bind(tx, key_hash, step, take_over=supersedes or kind == "typed")
