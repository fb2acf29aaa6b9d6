"""Whether a call repeats an earlier step, and what it gets if it does.

Onceward steps in for only two reasons: the caller may not have heard the earlier answer, or the call would make one
more of a lasting thing that has just been made. So an identical call is treated by its kind:

    kind        after its answer was heard          after it was not heard
    read, set   runs                                runs
    act         runs                                gets the earlier result, or its doubt
    create      gets the earlier result             gets the earlier result, or its doubt

`decide` first looks for a step with the call's key or identity, then for an identical call, and last for a call that
this one may be a rewording of.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.conversations import same_conversation
from onceward.policy.kinds.kind import Kind
from onceward.policy.rewording import Resemblance
from onceward.policy.states import State
from onceward.policy.step import SLOW_ANSWER, Step

UNHEARD_CREATE_WINDOW = 86400
"""For how many seconds a create that its caller never heard of is compared with possible rewordings."""

KeyKind = Literal["typed", "program"]
"""A typed key is an argument, so a model wrote it. A program's key comes in `_meta` or a header, and is trusted."""

Presence = Literal["present", "gone", "unclear"]
"""What a lookup says today about the effect of a confirmed step."""

RepeatRule = Literal[
    "known_key",  # An earlier step has the call's key.
    "same_identity",  # An earlier step has the same `identity` fields.
    "program_key",  # A program has given it a new key, so it is a new write.
    "harmless",  # Running it again does no harm.
    "unfinished",  # The same call is pending, running, or in a doubt that the caller may not pass.
    "in_doubt",  # The same call is in a doubt that the caller may pass, once it has been asked.
    "unheard",  # The caller may not have heard the answer to the same call.
    "heard",  # The caller has heard the answer to the same call, and wants it done again.
    "just_made",  # The same call has just made what it would make again.
    "on_purpose",  # The caller knows that it repeats a write, and has said so with a new key.
    "changed_since",  # The same call took effect, but its result may no longer say how things stand.
    "gone",  # A lookup shows that the effect of the same call is no longer there.
    "other_target",  # The same call was made to another target of this server.
    "reworded",  # It may be an earlier call in other words.
    "new",
]

Action = Literal[
    "run",
    "replace",  # Run, and withdraw the earlier step, which has not been sent.
    "join",  # Wait for the earlier step if need be, and answer with its outcome.
    "look_up",  # Find out whether the earlier step's effect is still there, and then decide again.
    "ask",  # Show the earlier step, and leave it to the caller.
    "conflict",
    "block",  # The earlier step's cooldown or denial answers this call too.
]


class Decision(NamedTuple):
    action: Action
    rule: RepeatRule
    steps: Sequence[Step] = ()
    """The earlier steps that the decision rests on."""


class StepBrief(Struct):
    """The few fields of a `Step` that show whether a call could be a rewording of it. They cost far less to read."""

    seq: int
    key: str
    call_hash: str
    version: int
    kind: Kind
    state: State
    doubt: str | None
    may_mislead_since: float | None
    caller_answered: int
    outcome_seen_at: float | None
    rewording_cleared: int


class History(Protocol):
    """The ledger's earlier steps, as they relate to one call. Each method costs a query, so ask only when needed."""

    def by_key(self) -> Sequence[tuple[KeyKind, Step]]:
        """The steps that the call's keys name and that can still answer it, a program's key first."""

    def by_identity(self) -> Step | None:
        """The latest step with the call's `identity` fields that may have taken effect."""

    def identical(self) -> Sequence[Step]:
        """The caller's steps with the same tool and arguments that can still matter, newest first."""

    def similar(self) -> Sequence[Step]:
        """The caller's steps on this tool with other arguments, which the call could be a rewording of."""

    def resembles(self, step: Step, needed: Resemblance) -> bool:
        """Whether the call's arguments are at least this close to the step's."""

    def written_since(self, step: Step, *, same_tool: bool = False) -> bool:
        """Whether the caller has made any later write to the step's server, or to its tool."""

    def altered_since(self, step: Step) -> bool:
        """Whether any of those later writes may have changed what the step made, and did not only add more."""


class NewCall(Struct):
    """A call that is being admitted."""

    step: Step
    """The step that it would become."""
    contract: ResolvedContract
    now: float
    key: KeyKind | None
    key_goes_downstream: bool
    """The tool takes the model's key itself, and may deduplicate on it."""
    submission: str | None
    """Its run, if that handles an outside message which may be delivered again at any time."""
    can_look_up: bool
    """A lookup can say whether an earlier step's effect is still there, and has not been tried yet."""
    presence: dict[str, Presence]
    """What such a lookup found, by the id of the step."""
    first_release_route: str | None = None

    def has_route_of(self, step: Step) -> bool:
        return step.route in (self.step.route, self.first_release_route)

    def is_elsewhere(self, step: Step) -> bool:
        """Whether the step was for another target, or for another process of a server that keeps state."""
        # A key outlasts a restart, and says that the caller means that very write.
        named_by_key = step.final and step.caller_key is not None and step.caller_key == self.step.caller_key
        in_other_process = step.launch not in (None, self.step.launch) and not named_by_key
        return in_other_process or not self.has_route_of(step)

    def has_missed_failure_of(self, step: Step) -> bool:
        """Whether this very call has failed unheard, in a way that its caller must know of before it runs again.

        Otherwise a resumed program would repeat an act that may have done its work, or ask again for an approval that
        it has been refused.
        """
        is_same_call = step.call_hash == self.step.call_hash and same_conversation(self.step, step)
        if not is_same_call or self.is_elsewhere(step) or step.outcome_seen_at is not None:
            return False
        if step.reason == "error":
            return not self.contract.is_harmless
        return step.approval is not None and step.reason in ("denied", "expired", "withdrawn")

    def is_recent(self, step: Step) -> bool:
        if self.submission is not None and step.root == self.submission:
            return True
        return self.now - (step.outcome_seen_at or step.changed) <= self.contract.repeat_window


def decide(call: NewCall, history: History) -> Decision:
    decision = (
        _by_key(call, history)
        or _by_identity(call, history)
        or (Decision("run", "program_key") if call.key == "program" else None)
        or _by_arguments(call, history)
    )
    if decision.action == "run":
        for step in history.identical():
            if (step.blocks_repeats_until or 0) > call.now and not call.is_elsewhere(step):
                return Decision("block", decision.rule, [step])
    return decision


def _by_key(call: NewCall, history: History) -> Decision | None:
    for kind, step in history.by_key():
        if kind == "program":
            return _by_program_key(call, step)
        if decision := _by_typed_key(call, history, step):
            return decision
    return None


def _by_program_key(call: NewCall, step: Step) -> Decision:
    decision = _same_write(call, step, "known_key")
    may_run_again = call.contract.is_surely_harmless and not step.identity
    if decision.action == "join" and step.caller_may_settle_doubt and step.task is None and may_run_again:
        # There is no result to give, and the program would otherwise get this doubt for ever.
        return Decision("run", "in_doubt", [step])
    return decision


def _by_typed_key(call: NewCall, history: History, step: Step) -> Decision | None:
    """Models reuse keys by accident, and strict schemas make them invent one, so their keys prove less."""
    if not same_conversation(call.step, step):
        return Decision("conflict", "known_key") if call.key_goes_downstream else None
    if step.call_hash != call.step.call_hash:
        return None if _key_is_free(call, history, step) else Decision("conflict", "known_key", [step])
    if not step.final or step.identity or (call.contract.is_harmless and call.contract.repeat is None):
        return None  # The key adds nothing to what the identical arguments show.
    if call.is_elsewhere(step):
        return Decision("ask", "other_target", [step])
    if not call.is_recent(step) or history.altered_since(step):
        return Decision("ask", "changed_since", [step])
    return Decision("join", "known_key", [step])


def _key_is_free(call: NewCall, history: History, step: Step) -> bool:
    """Whether a model may give this step's key to a call with other arguments."""
    if call.key_goes_downstream:
        return False  # The server might take the call for the earlier write, and drop it.
    if "read" in (step.kind, call.step.kind):
        return True
    has_heard_error = step.doubt == "mild" and step.state == "needs_reconciliation" and step.caller_answered
    if not ((step.final and step.heard) or has_heard_error):
        return False
    both_create = step.kind == call.step.kind == "create"
    return not both_create or not history.resembles(step, "possible_rewording")


def _by_identity(call: NewCall, history: History) -> Decision | None:
    step = history.by_identity()
    if step is None:
        return None
    if same_conversation(call.step, step):
        on_other_target = call.is_elsewhere(step)
        if on_other_target and call.key and step.repeat_notice_given and not step.holds_any_target:
            return None
        is_correction = step.call_hash != call.step.call_hash and step.awaits_send and not step.ever_sent
        if is_correction and not on_other_target:
            return Decision("replace", "same_identity", [step])
    return _same_write(call, step, "same_identity")


def _same_write(call: NewCall, step: Step, rule: RepeatRule) -> Decision:
    """Decide on a call that a program's key or the contract's `identity` says is this step's write."""
    if not same_conversation(call.step, step):
        return Decision("conflict", rule)  # Nothing of another conversation's step is shown.
    if call.is_elsewhere(step):
        return Decision("ask", "other_target", [step])
    return Decision("join" if step.is_same_call(call.step) else "conflict", rule, [step])


def _by_arguments(call: NewCall, history: History) -> Decision:
    if call.contract.is_harmless:
        return _repeat_of_harmless(call, history) or Decision("run", "harmless")
    return _repeat_of_identical(call, history) or _rewording(call, history) or Decision("run", "new")


def _repeat_of_identical(call: NewCall, history: History) -> Decision | None:
    identical = [step for step in history.identical() if not _passed_other_target(call, step)]
    if not identical:
        return None
    return _repeat_of_unfinished(call, identical) or _repeat_of_finished(call, history, identical)


def _passed_other_target(call: NewCall, step: Step) -> bool:
    """Whether the caller has been told that this step went to another target, and has chosen to go on."""
    gave_consent = call.key is not None or call.contract.runs_once_heard
    return call.is_elsewhere(step) and bool(step.repeat_notice_given) and gave_consent and not step.holds_any_target


def _repeat_of_harmless(call: NewCall, history: History) -> Decision | None:
    """A read or a set runs again. The exceptions save an approval or a send, or make a wrong guess harmless."""
    contract = call.contract
    earlier = [step for step in history.identical() if not call.is_elsewhere(step) and not step.left_no_effect]
    for step in earlier:
        if step.approval and _can_share_approval(history, step):
            return Decision("join", "unheard" if step.final else "unfinished", [step])
    if not earlier:
        return None
    last = earlier[0]
    if last.state == "needs_reconciliation":
        return Decision("run", "in_doubt", [last])
    if contract.repeat == "run":
        return None

    if not last.final:
        # A send that its caller gave up on may be stuck, so a repeat that is known to be harmless does not wait for it.
        shares_send = contract.kind == "set" and (last.waiters or contract.kind_is_guess)
        decision = Decision("join", "unfinished", [last]) if shares_send else None
    elif not contract.kind_is_guess or not call.is_recent(last):
        decision = None
    elif last.outcome_seen_at is None:
        decision = Decision("join", "unheard", [last])
    else:
        # Polls are slow by nature, so a read is not asked about.
        decision = Decision("ask", "unheard", [last]) if not last.heard and contract.kind == "set" else None
    return decision if decision and not history.written_since(last) else None


def _can_share_approval(history: History, step: Step) -> bool:
    """Whether a repeat is the caller coming back for this approved step, so that nobody need be asked again."""
    if step.outcome_seen_at is not None or (step.state == "needs_reconciliation" and step.repeat_notice_given):
        return False
    # Once a later call has set something else, the step's result no longer says how things stand.
    return not step.final or not history.written_since(step, same_tool=True)


def _repeat_of_unfinished(call: NewCall, identical: Sequence[Step]) -> Decision | None:
    unfinished = [step for step in identical if not step.final and not _is_deliberate_batch(call, step)]
    for step in unfinished:
        if call.is_elsewhere(step):
            return Decision("ask", "other_target", [step])
        if not step.caller_may_pass_doubt:
            return Decision("join", "unfinished", [step])
    for step in unfinished:
        if not step.repeat_notice_given:
            return Decision("ask", "in_doubt", [step])
    # The caller has been asked about each doubt. If the latest step is one of them, it has decided to go on.
    if unfinished and unfinished[0] is identical[0]:
        return Decision("run", "in_doubt")
    return None


def _is_deliberate_batch(call: NewCall, step: Step) -> bool:
    """Whether a running step is itself a repeat on purpose, too young for this new key to be a retry of it."""
    is_running = step.state == "dispatched" and bool(step.waiters) and not step.doubt
    has_new_key = call.key is not None and call.step.caller_key != step.caller_key
    return has_new_key and bool(step.on_purpose) and is_running and call.now - step.created < SLOW_ANSWER


def _repeat_of_finished(call: NewCall, history: History, identical: Sequence[Step]) -> Decision | None:
    contract = call.contract
    if _is_unheard_error(call, identical[0]):
        return Decision("ask", "unheard", identical[:1])
    applied = [step for step in identical if step.effect == "applied"]
    if not applied:
        return None
    # Each thing that was made must be heard of. An act's result is out of date once the same act has run again.
    candidates = applied[:1] if contract.runs_once_heard else applied
    step = next((step for step in candidates if step.outcome_seen_at is None), applied[0])
    never_told = step.outcome_seen_at is None

    if not call.is_recent(step):
        # The caller never learned that it made this, so it is told now, however late.
        return Decision("ask", "unheard", [step]) if never_told and not contract.runs_once_heard else None
    if never_told:
        return _replay(call, history, step, "unheard")
    if contract.runs_once_heard:
        if step.heard:
            # It has run before, but it may also be the retry of a later call that was worded otherwise.
            return _rewording(call, history) or Decision("run", "heard")
        # If the answer only may have been lost, a replay could be stale and a run could be a duplicate.
        return Decision("ask", "unheard", [step])
    if call.key and step.heard and (step.repeat_notice_given or step.on_purpose):
        return Decision("run", "on_purpose")
    if contract.repeat == "ask":
        return Decision("ask", "just_made", [step])
    return _replay(call, history, step, "just_made")


def _is_unheard_error(call: NewCall, step: Step) -> bool:
    """Whether the step ran and ended in an error that its caller never got. It may have done most of its work."""
    return step.state == "failed" and step.effect == "unknown" and not step.caller_answered and call.is_recent(step)


def _replay(call: NewCall, history: History, step: Step, rule: RepeatRule) -> Decision:
    """Answer with the earlier result, unless that could pass off an old state as the present one."""
    if call.is_elsewhere(step):
        return Decision("ask", "other_target", [step])
    if call.contract.repeat == "replay":
        return Decision("join", rule, [step])
    if call.can_look_up:
        return Decision("look_up", rule, [step])
    presence = call.presence.get(step.id)
    if presence == "gone" and step.risk != "high":
        return Decision("run", "gone")
    if presence == "present" or (presence is None and not history.altered_since(step)):
        return Decision("join", rule, [step])
    return Decision("ask", "changed_since", [step])


def _rewording(call: NewCall, history: History) -> Decision | None:
    """Ask once about a call that may be an earlier one in other words. It runs when it is sent again."""
    suspects = [step for step in history.similar() if history.resembles(step, resemblance_needed(call, step))]
    if not suspects:
        return None
    asked_about = [step for step in suspects if step.has_stopped(call.step.call_hash)]
    if asked_about:
        return Decision("run", "reworded", asked_about)
    return Decision("ask", "reworded", suspects)


def resemblance_needed(call: NewCall, step: Step | StepBrief) -> Resemblance:
    """How closely a call must resemble this step to be asked about. Only the call's time and contract matter."""
    if step.may_mislead_since is None:
        return "nearly_identical"
    if call.now - step.may_mislead_since > call.contract.repeat_window:
        # A conversation may be taken up again hours after it broke off, with no idea that this was made.
        is_final = step.state in ("confirmed", "failed")
        knows_of_it = step.outcome_seen_at is not None or (step.caller_answered and not is_final)
        may_make_it_again = step.kind == "create" and not knows_of_it and not step.rewording_cleared
        return "possible_rewording" if may_make_it_again else "nearly_identical"
    # A call that only looked like a rewording must not use up the question about something that may have been made.
    may_have_been_made = step.kind == "create" and step.doubt == "grave"
    if step.rewording_cleared and not may_have_been_made:
        return "nearly_identical"
    # After an error, a caller that changes more than the text may be correcting what caused it.
    return "reworded_text" if step.doubt == "mild" and step.caller_answered else "possible_rewording"
