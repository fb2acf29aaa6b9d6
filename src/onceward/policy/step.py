"""A step, which is the ledger's record of one write, and what follows from its fields."""

import json
from typing import Literal, cast

from msgspec import Struct

from onceward.common.values import Json
from onceward.policy import approval_needs
from onceward.policy.approval_needs import Need, Resend, Signoff
from onceward.policy.callers import Caller
from onceward.policy.kinds.kind import Kind
from onceward.policy.refusals import Code
from onceward.policy.states import Reason, State

Outcome = Literal[
    "success",
    "validation_failure",
    "permission_denied",
    "retryable_failure",
    "side_effect_unknown",
    "partial_side_effect",
]
"""What became of one attempt."""
DOUBTS: tuple[Outcome, ...] = ("side_effect_unknown", "partial_side_effect")

Effect = Literal["none", "applied", "partial", "unknown"]
"""What a step has done at the downstream, as far as the ledger knows."""

Task = Literal["send", "time_out", "look", "verify", "expire", "release"]
"""What a worker does when a step falls due.

send      Make the next attempt.
time_out  Give up on an attempt whose process has recorded no outcome.
look      Run the lookups that can settle a doubt.
verify    Run them again after a resend, to find a duplicate.
expire    Fail a step that nobody has approved.
release   Stop answering the same call with this step's failure.
"""

Inbox = Literal["approval", "person", "duplicate", "recovering", "agent"]
"""What an unsettled step waits for. Commands and JSON call this the step's queue.

approval    A person must approve it.
person      A person must decide what became of it, or whether to send it again.
duplicate   It took effect more than once, and a person should see that.
recovering  The proxy is still trying to settle its doubt.
agent       Its caller may settle the doubt.
"""

WouldHave = Literal["replayed", "held", "refused", "sent_for_approval"]
"""What the guard would have done with an observed call, other than send it at once."""

RepeatMark = Literal[
    "retried",  # A call that was surely its retry got its outcome.
    "held_heard",  # An identical call was not run, though its caller had heard the outcome and may have meant it.
    "held_unheard",  # An identical call was asked about, because its caller may not have heard the outcome.
    "held_by_key",  # An identical call was not run, and a model had given both the same key.
    "questioned",  # A call in other words was asked about. There is one such mark for each that has not run since.
    "delayed",  # This step's own call was held as a repeat before it ran.
    "unrelated",  # This step's own call was held as a rewording before it ran.
    "after_answer",  # When it was held, its caller had heard the outcome of the earlier write.
    "after_same_key",  # When it was held, it had the earlier write's key.
]
"""What repeats have had to do with a step. Only the figures read these."""
HELD_MARKS: frozenset[RepeatMark] = frozenset({"held_heard", "held_unheard", "held_by_key"})

ID_LENGTH = 12
SLOW_ANSWER = 4.5
"""A client may have given up on an answer that takes this many seconds. The most impatient one known waits five."""
FOREVER = 1e18
"""A time that never comes. It is a plain number so that both databases can store and compare it."""
FOLLOW_UP = "follow-up-"
"""The caller's key of a follow-up task is this prefix and then the id of the step that it follows."""


def waiter_name(process: str, call: str = "") -> str:
    """Name a waiting call, or a read that holds a slot. With no `call`, return the prefix of all of a process's."""
    return f"{process}:{call}"


def marked(some_hash: str, mark: str) -> str:
    """Return a form of a hash that no search for the hash itself finds."""
    return f"{some_hash}-{mark}"


class Step(Struct):
    """One row of `ow_steps_v2`. Flags are 0 or 1, and times are seconds on the ledger's clock.

    The arguments and the result can be large, so they are in other tables. Only `lifecycle/` assigns to these fields.
    """

    # What was asked for, and by whom.
    seq: int = 0
    """The row's number, which gives the order of creation. It is 0 until the step is saved."""
    id: str = ""
    """The name by which callers and operators refer to the step."""
    key: str = ""
    """The idempotency key that goes downstream. The repeat of a failed step inherits it; else it begins with `id`."""
    caller_key: str | None = None
    """The idempotency key that the model or program gave."""
    namespace: str = ""
    """Keeps the steps of unrelated projects apart in one ledger."""
    server: str = ""
    tool: str = ""
    """The tool's name at its server, without the prefix that callers may see."""
    route: str = ""
    """A hash of the namespace, the server and its target. Only a process with this route may send or look up."""
    asked_of: str | None = None
    """For a local server, the process whose copy of it was asked. While that copy runs, no other is sent the write.

    For a step that waits for its user's token, the process whose turn it is to look for one.
    """
    launch: str | None = None
    """For a local server that keeps state, names the one run of it that may be sent the write, or look it up."""
    offered_route: str | None = None
    """No running proxy has its target, and a person may move it to this one, which its server has now."""
    tenant: str = ""
    principal: str = ""
    roles: str | None = None
    """The roles that the caller had, as a JSON list, or None if it had none."""
    has_jwt: int = 0
    """As in `Caller`."""
    end_user: str | None = None
    """The person for whom the principal said that it was acting."""
    conversation: str | None = None
    """The conversation that the call named."""
    submission: str | None = None
    """Its `root`, if it named no conversation and that run has a `submission_id`. The run is then its conversation."""
    session: str | None = None
    """As in `Caller`. It limits what notices show, and never which calls are repeats."""
    run: str | None = None
    """The run or branch that the call named."""
    root: str | None = None
    """The run at the top of `run`'s tree."""
    kind: Kind = "create"
    """The contract's `kind`."""
    only_adds: int = 0
    """It makes something new, and leaves what earlier steps made as it is."""
    risk: str = "medium"
    """The contract's `risk`, copied here so that listings can show it."""
    contract_version: str = ""
    """Names the stored contract that the step is handled by."""
    recovery: Literal["agent", "person"] = "agent"
    """Who may settle a doubt that no lookup can."""
    call_hash: str = ""
    """A hash of the tool, its arguments, the principal, and any end user and conversation. Identical calls share it."""
    outline: int | None = None
    """For a create or an act, a checksum of its words, which nearly identical calls share."""
    on_purpose: int = 0
    """It repeats an identical step, and its caller knew that."""
    identity: str | None = None
    """A hash of the arguments that the contract names in `identity`."""
    args_hash: str = ""
    """A hash of the arguments as they go downstream, after hooks and `send_key`. An approval is bound to it."""
    keyless_hash: str | None = None
    """The same hash before any key was added, by which another caller's duplicate is found. None if nothing changed."""
    resource: str | None = None
    """Writes with the same resource are sent one at a time."""
    cost: float = 0.0
    """What the write counts against its cost limits and its run's `max_cost`."""
    cost_by: str | None = None
    """A JSON object with a hash of the value of each `by` expression in its cost limits."""
    cost_charges: str | None = None
    """Set once its cost has been charged. It lists as JSON the windows that were charged, which may be none."""
    cost_returned: int = 0
    """Its cost has been given back, because it had no effect."""
    undoes: str | None = None
    """The id of the step that this one compensates."""
    outlives_caller: int = 0
    """It is sent even after its caller has left, because of `delivery: queued` or because the outbox made it."""
    from_outbox: int = 0
    """The outbox made the call, so no agent waits for it and no run pays for it."""
    observed: int = 0
    """The call was not guarded. It went through unchanged, and the proxy does no further work for its step."""
    would_have: WouldHave | None = None
    redelivered: int = 0
    """It was observed, and a guarded call has repeated it since. Any doubt holds that call, and so must be settled."""

    # What has become of it.
    state: State = "planned"
    reason: Reason | None = None
    """Why it is in that state."""
    detail: str | None = None
    """The same in words, such as the server's error. It is only for showing, and no rule reads it."""
    outcome: Outcome | None = None
    """The outcome of its latest attempt."""
    attempts: int = 0
    """How many sends have been committed. Attempts are numbered from 1."""
    unsent_attempts: int = 0
    """How many of those provably never left the proxy."""
    postponed_attempts: int = 0
    """How many of those only missed their `send_by` time."""
    doubt: Literal["mild", "grave"] | None = None
    """Set for as long as any attempt's effect is unknown. It is `grave` if the write may still be on its way."""
    doubt_attempt: int = 0
    """The attempt with which its latest doubt began, or 0 if there never was one."""
    confirmed_attempt: int = 0
    """The attempt whose reply proved the effect, or 0 if no reply has."""
    external_id: str | None = None
    """The downstream's id for what the write made."""
    duplicates: int = 0
    """How many effects it is known to have had beyond the first."""
    decided_by: Literal["agent", "person"] | None = None
    """Who settled its doubt, if the proxy did not."""
    dismissed: int = 0
    """A person took it out of the inbox."""

    created: float = 0.0
    changed: float = 0.0
    """When it last made a move between states."""
    version: int = 0
    """Grows with each change and numbers its events. Every update is conditional on it."""
    unindexed_version: int | None = None
    """Set when the search index may lack a change. The indexer sets and clears it without raising `version`."""
    first_sent: float | None = None
    """When its first attempt was committed. The contract's `deadline` counts from here."""
    expires: float | None = None
    """After this it is too old to be sent."""
    blocks_repeats_until: float | None = None
    """Until then the same call is answered with this step's failure, because of a cooldown or a denial."""

    # What a worker does with it next.
    task: Task | None = None
    due: float | None = None
    """When `task` is to be done. While the step has an `owner`, this is when the owner's claim runs out."""
    owner: str | None = None
    """The process that has claimed the task."""
    fence: int = 0
    """Grows with each claim, so that a process can tell that its own claim has been replaced."""
    send_by: float | None = None
    """No byte of the latest attempt may leave the proxy after this, however long its process was stalled."""
    old_sender: str | None = None
    """The running proxy of the first release that was sending it when the ledger was upgraded.

    That proxy can no longer record progress, so the write may be running for as long as the proxy is.
    """
    settle_from: float | None = None
    """The last moment at which a doubtful attempt could have been sent. The contract's `settle` counts from here."""
    lookup_count: int = 0
    """How many rounds of lookups have been made for the present doubt."""
    escalated: int = 0
    """The proxy cannot finish it alone, so it is shown to a person even if a task is still scheduled."""
    holds_slots: int = 0
    """It has rows in `ow_slots`, for a concurrency limit or its resource."""
    waiting_for_limit: str | None = None
    """The name of the limit, resource or pause that keeps it from being sent."""

    # What its caller knows.
    waiters: str = ""
    """The calls now waiting for it, each by its `waiter_name`, separated by spaces."""
    caller_answered: int = 0
    """Some call has had an answer about it, though perhaps only that it is pending or in doubt."""
    outcome_seen_at: float | None = None
    """When a call was first told its final outcome."""
    answer_may_be_lost: int = 0
    """That answer was slow, or is still awaited and overdue, and its client may have given up on it in silence."""
    repeat_notice_given: int = 0
    """The caller has been told that a call of theirs repeats this step."""
    stopped_calls: str | None = None
    """The `call_hash` of each of the last few calls that were stopped as possible rewordings of it, with spaces."""
    rewording_cleared: int = 0
    """The caller has said that one of those was a different write, so only nearly identical calls are stopped now."""
    question: str | None = None
    """The token of the downstream's request for input that the caller has yet to answer."""

    # How it is counted.
    repeat_marks: str | None = None
    """Its `marks`, separated by spaces."""
    figures: str | None = None
    """The figures whose tallies count it, other than `confirmed`, separated by spaces. See `figures.py`."""

    # Its approval.
    approval: str | None = None
    """The id of its latest request for approval, or None if it never needed one."""
    role: str | None = None
    """The first role that its approval needs. For a step of the first release, it is the only one."""
    approval_needs: str | None = None
    """What `needs` returns, as JSON."""
    approval_signoffs: str | None = None
    """What `signoffs` returns, as JSON."""
    pending_resend: str | None = None
    """What `resend` returns, as JSON."""
    approver: str | None = None
    """Who approved it, with commas between several. It is set only once the approval is complete."""
    approved_via: str | None = None
    """Where the last approver decided: `client`, `cli` or `console`."""
    approved_hash: str | None = None
    """The `args_hash` that the approver agreed to."""
    approval_expires: float | None = None

    # `lifecycle/derived_fields.py` works these out from the rest. They are stored so that indexes can find them.
    open: int = 0
    """It is unfinished, or its caller has yet to learn how it ended."""
    may_mislead_since: float | None = None
    """Set while its caller may wrongly think that it had no effect, and so may retry it in other words."""
    inbox: Inbox | None = None

    @property
    def caller(self) -> Caller:
        """Who made the call, with the roles that it had then."""
        roles = frozenset(json.loads(self.roles) if self.roles else ())
        return Caller(self.tenant, self.principal, roles, self.end_user, self.conversation, has_jwt=bool(self.has_jwt))

    @property
    def requester(self) -> str:
        return self.caller.requester

    @property
    def marks(self) -> list[RepeatMark]:
        return cast("list[RepeatMark]", (self.repeat_marks or "").split())

    def sharers(self, per: str) -> object:
        """Identify the callers with whom this call shares an allowance under a limit that is `per` something.

        A call that names no run is counted with all of its requester's calls that name none.
        """
        match per:
            case "tenant":
                return self.tenant
            case "principal":
                return (self.tenant, self.principal)
            case "user":
                return (self.tenant, self.requester)
            case "run":
                return (self.tenant, self.principal if self.root else self.requester, self.root)
        return None

    @property
    def needs(self) -> list[Need]:
        """The approvals that its latest request asks for."""
        if self.approval_needs:
            return approval_needs.read_needs(self.approval_needs)
        return [Need(self.role)] if self.approval else []

    @property
    def signoffs(self) -> list[Signoff]:
        """The approvals that people have given on that request so far."""
        if self.approval_signoffs:
            return approval_needs.read_signoffs(self.approval_signoffs)
        roles = [self.role] if self.role else []
        return [Signoff(self.approver, self.approved_via or "", roles)] if self.approver else []

    @property
    def situation(self) -> str:
        """The facts that a decision to send it again rests on."""
        return repr((self.changed, self.attempts, self.reason, self.offered_route))

    @property
    def resend(self) -> Resend | None:
        """The decision to send it again that some, but not all, of its approvers have taken."""
        resend = approval_needs.read_resend(self.pending_resend) if self.pending_resend else None
        return resend if resend and resend.situation == self.situation else None

    @property
    def still_needed(self) -> str | None:
        """Who must yet approve it or agree to send it again, in words, or None if it waits for neither."""
        if self.state == "planned":
            return approval_needs.in_words(self.needs, self.signoffs)
        if resend := self.resend:
            return approval_needs.in_words(approval_needs.also_in_console(self.needs), resend.signoffs)
        return None

    @property
    def final(self) -> bool:
        return self.state == "confirmed" or self.state == "failed"

    @property
    def awaits_send(self) -> bool:
        """It waits for an approval or for its next attempt."""
        return self.state == "planned" or self.state == "approved"

    @property
    def ever_sent(self) -> bool:
        """Some attempt may have left the proxy."""
        return self.attempts > self.unsent_attempts

    @property
    def counted_attempts(self) -> int:
        """The attempts that count against the limits on retries."""
        return self.attempts - self.postponed_attempts

    @property
    def left_no_effect(self) -> bool:
        """It failed or was undone, so it does not keep the same call from running."""
        return self.state == "failed" or self.reason == "undone"

    @property
    def heard(self) -> bool:
        """Its caller has been told its final outcome, and can be trusted to have got that answer."""
        return self.outcome_seen_at is not None and not self.answer_may_be_lost

    @property
    def caller_may_settle_doubt(self) -> bool:
        """It is in a doubt on which its caller's word counts."""
        is_unknown = self.state == "needs_reconciliation" and self.reason == "unknown"
        return is_unknown and self.recovery == "agent" and not self.dismissed

    @property
    def caller_may_pass_doubt(self) -> bool:
        """It is in a doubt that holds the same call back only until its caller has been asked once.

        That is so for an act, and for an error that gives no sign that the write may still be on its way.
        """
        if self.identity:
            return False
        if self.reason == "partial":
            # Running an act again is a usual way of finishing it.
            return self.kind == "act" and self.decided_by == "agent"
        if self.dismissed and self.state == "needs_reconciliation":
            # It is in nobody's queue now, so it would hold back a command such as `make test` for ever.
            return self.kind == "act" and self.recovery == "agent"
        being_looked_up = self.task is not None and not self.escalated
        return self.caller_may_settle_doubt and not being_looked_up and (self.doubt == "mild" or self.kind == "act")

    @property
    def result_may_be_asked_for(self) -> bool:
        """Its caller may still come for its result, at any time until the step is pruned."""
        if self.effect != "applied" or self.undoes or self.from_outbox:
            return False
        is_named = bool(self.caller_key or self.identity or self.root)
        return is_named or self.outcome_seen_at is None

    @property
    def holds_any_target(self) -> bool:
        """Its outcome is open, and it holds back the same call on other targets too.

        Another target may be the same system with a new token, so it must be no way around a doubt.
        """
        if self.state == "dispatched":
            return self.kind == "create"
        return self.doubt is not None and not self.caller_may_pass_doubt

    @property
    def failed_unnoticed(self) -> bool:
        """It failed after its caller had left, and nobody chose that or has heard of it."""
        if not self.outlives_caller or self.state != "failed":
            return False
        chosen = self.reason in ("withdrawn", "denied")
        return not chosen and self.outcome_seen_at is None and not self.waiters

    @property
    def effect(self) -> Effect:
        if self.state == "confirmed":
            return "none" if self.reason == "undone" else "applied"
        if self.reason == "partial":
            return "partial"
        if self.reason in ("error", "superseded") and self.outcome == "side_effect_unknown":
            return "unknown"
        return "unknown" if self.doubt or self.state == "dispatched" else "none"

    @property
    def code(self) -> Code:
        """The code of the answer that its own call would get now."""
        match self.state:
            case "confirmed":
                return _CONFIRMED_CODES.get(self.reason, "reconciled")
            case "failed":
                return _FAILED_CODES.get(self.reason, "failed")
            case "needs_reconciliation":
                return "partial" if self.reason == "partial" else "outcome_unknown"
            case "planned":
                return "approval_pending"
            case _:
                return "in_progress"

    def summary(self, code: Code | None = None) -> Json:
        """What callers get in `_meta`."""
        return {
            "id": self.id,
            "tool": self.tool,
            "key": self.key,
            "state": self.state,
            "outcome": self.outcome,
            "code": code or self.code,
            "effect": self.effect,
            "attempts": self.attempts,
        }

    def record(self) -> Json:
        """What operators get in listings and webhooks."""
        return self.summary() | {
            "reason": self.reason,
            "detail": self.detail,
            "queue": self.inbox,
            "caller_key": self.caller_key,
            "external_id": self.external_id,
            "duplicates": self.duplicates,
            "namespace": self.namespace,
            "server": self.server,
            "tenant": self.tenant,
            "principal": self.principal,
            "end_user": self.end_user,
            "conversation": self.conversation,
            "run": self.run,
            "risk": self.risk,
            "contract": self.contract_version,
            "approval": self.approval,
            "approver": self.approver,
            "still_needed": self.still_needed,
            "undoes": self.undoes,
            "observed": bool(self.observed),
            "would_have": self.would_have,
            "created": self.created,
            "changed": self.changed,
        }

    def is_same_call(self, other: "Step") -> bool:
        """Whether the two have the same caller, tool and arguments, even if one was observed and its hash `marked`."""
        return self.call_hash.partition("-")[0] == other.call_hash.partition("-")[0]

    def has_waiter(self, waiter_id: str) -> bool:
        return waiter_id in self.waiters.split()

    def has_stopped(self, call_hash: str) -> bool:
        return call_hash in (self.stopped_calls or "")

    def drop_waiter(self, waiter_id: str) -> None:
        self.waiters = " ".join([other for other in self.waiters.split() if other != waiter_id])


_CONFIRMED_CODES: dict[Reason | None, Code] = {"answered": "ok", "undone": "failed"}
_FAILED_CODES: dict[Reason | None, Code] = {
    "denied": "denied",
    "retries_exhausted": "budget_exhausted",
    "budget": "budget_exhausted",
}
