"""A step as the ledger holds it, and what follows from its fields."""

from dataclasses import dataclass, field
from typing import Literal

from onceward.common.values import Json
from onceward.policy.callers import Caller
from onceward.policy.states import State

Outcome = Literal[
    "success",
    "validation_failure",
    "permission_denied",
    "retryable_failure",
    "side_effect_unknown",
    "partial_side_effect",
]
DOUBTS: tuple[Outcome, ...] = ("side_effect_unknown", "partial_side_effect")
Task = Literal["send", "time_out", "look", "verify", "expire", "release"]
Inbox = Literal["approval", "person", "duplicate", "recovering", "agent"]

ID_LENGTH = 12
FOREVER = 1e18
# Begins the caller's key of a follow-up task. The rest is the id of the step that it follows.
FOLLOW_UP = "follow-up-"


def waiter_name(process: str, call: str = "") -> str:
    """Names a waiter, or a read that holds a slot. With no `call`, it is how all of a process's names begin."""
    return f"{process}:{call}"


@dataclass(slots=True)
class Step:
    """One row of `ow_steps`. Flags are 0 or 1 and times are seconds on the ledger's clock."""

    seq: int = 0
    id: str = ""
    key: str = ""
    """Goes downstream. It begins with the id of the first step that bore it."""
    caller_key: str | None = None
    namespace: str = ""
    server: str = ""
    tool: str = ""
    route: str = ""
    """A hash of namespace, server and target: only a process with this route may send or look up."""
    tenant: str = ""
    principal: str = ""
    run: str | None = None
    root: str | None = None
    """The run at the top of `run`'s tree."""
    risk: str = "medium"
    contract_version: str = ""
    """The version of the terms that it is handled by."""
    recovery: Literal["agent", "person"] = "agent"
    call_hash: str = ""
    """A hash of the principal, the tool and the arguments as the caller sent them."""
    identity: str | None = None
    args_hash: str = ""
    """A hash of the arguments as they go downstream."""
    resource: str | None = None
    cost: float = 0.0
    undoes: str | None = None
    outlives_caller: int = 0
    from_outbox: int = 0
    """The outbox made the call, so no agent's run pays for it."""

    state: State = "planned"
    reason: str | None = None
    detail: str | None = None
    outcome: Outcome | None = None
    attempts: int = 0
    unsent_attempts: int = 0
    """Attempts that provably never left."""
    doubt: Literal["mild", "grave"] | None = None
    """Set for as long as any attempt's effect is unknown, whatever later attempts do."""
    doubt_attempt: int = 0
    """The attempt with which its latest doubt began, or 0 if there never was one."""
    confirmed_attempt: int = 0
    """The attempt whose reply proved the effect."""
    external_id: str | None = None
    duplicates: int = 0
    decided_by: Literal["agent", "person"] | None = None
    dismissed: int = 0
    """A person took it out of the queue."""

    created: float = 0.0
    changed: float = 0.0
    """When it last moved."""
    version: int = 0
    """Grows with each change and numbers its events. Every update is conditional on it."""
    first_sent: float | None = None
    expires: float | None = None
    blocks_repeats_until: float | None = None
    """A cooldown or a denial answers the same call until then."""

    task: Task | None = None
    due: float | None = None
    owner: str | None = None
    fence: int = 0
    send_by: float | None = None
    settle_from: float | None = None
    lookup_count: int = 0
    escalated: int = 0
    holds_slots: int = 0
    waiting_for_limit: str | None = None
    """The limit, resource or pause that it is waiting for."""

    waiters: str = ""
    """The calls now waiting for it, each by its `call_name`, separated by spaces."""
    caller_answered: int = 0
    outcome_seen_at: float | None = None
    repeat_notice_given: int = 0
    """The caller has had a notice about repeating it."""
    stopped_call_hash: str | None = None
    """The twin hash of the call with other arguments that has been stopped because of it."""
    question: str | None = None

    approval: str | None = None
    role: str | None = None
    approver: str | None = None
    approved_via: str | None = None
    approved_hash: str | None = None
    approval_expires: float | None = None

    # Derived by `derive`, and stored so that partial indexes can find them.
    open: int = 0
    may_mislead_since: float | None = None
    inbox: Inbox | None = None

    @property
    def final(self) -> bool:
        return self.state == "confirmed" or self.state == "failed"

    @property
    def left_no_effect(self) -> bool:
        """It left no effect, so it stands in no other call's way."""
        return self.state == "failed" or self.reason == "undone"

    @property
    def ordinary_error(self) -> bool:
        """A mild doubt that its caller may resolve."""
        return self.doubt == "mild" and self.reason == "unknown" and self.recovery == "agent"

    @property
    def failed_unnoticed(self) -> bool:
        """A queued write failed, and neither did anyone choose that nor has anyone heard of it."""
        unheard = self.outcome_seen_at is None and not self.waiters and self.reason not in ("withdrawn", "denied")
        return bool(self.outlives_caller and self.state == "failed" and unheard)

    @property
    def effect(self) -> str:
        if self.state == "confirmed":
            return "none" if self.reason == "undone" else "applied"
        if self.reason == "partial":
            return "partial"
        return "unknown" if self.doubt or self.state == "dispatched" else "none"

    @property
    def code(self) -> str:
        match self.state:
            case "confirmed":
                return {"answered": "ok", "undone": "failed"}.get(self.reason or "", "reconciled")
            case "failed":
                return _FAILURE_CODES.get(self.reason or "", "failed")
            case "needs_reconciliation":
                return "partial" if self.reason == "partial" else "outcome_unknown"
            case "planned":
                return "approval_pending"
            case _:
                return "in_progress"

    def summary(self, code: str | None = None) -> Json:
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
        return self.summary() | {name: getattr(self, _FIELD_OF.get(name, name)) for name in _RECORDED}

    def drop_waiter(self, waiter: str) -> None:
        self.waiters = " ".join([other for other in self.waiters.split() if other != waiter])

    def derive(self) -> None:
        unseen = (
            self.outcome_seen_at is None and not self.left_no_effect and not (self.from_outbox and not self.waiters)
        )
        self.open = int(not self.final or unseen or bool(self.waiters or self.owner or self.blocks_repeats_until))
        # A doubt that the proxy settled by itself still misleads a caller who has not heard of it.
        misleading = self.doubt == "grave" or (
            unseen and (not self.caller_answered or (self.final and self.doubt_attempt))
        )
        self.may_mislead_since = self.changed if misleading and not (self.waiters and not self.doubt) else None
        self.inbox = None if self.dismissed else self._inbox()

    def _inbox(self) -> Inbox | None:
        if self.state == "planned":
            return "approval"
        if self.duplicates:
            return "duplicate"
        if (
            self.blocks_repeats_until == FOREVER
            or self.failed_unnoticed
            or (self.state == "approved" and self.escalated)
        ):
            return "person"
        if not self.doubt:
            return None
        if self.state != "needs_reconciliation" or (self.task and not self.escalated):
            return "recovering"
        return "agent" if self.ordinary_error and (self.caller_answered or self.waiters) else "person"


_FAILURE_CODES = {"denied": "denied", "retries_exhausted": "budget_exhausted", "budget": "budget_exhausted"}
_FIELD_OF = {"queue": "inbox", "contract": "contract_version"}
_RECORDED = (
    *("reason", "detail", "queue", "caller_key", "external_id", "duplicates", "namespace", "server", "tenant"),
    *("principal", "run", "risk", "contract", "approval", "approver", "undoes", "created", "changed"),
)


@dataclass(slots=True, kw_only=True)
class Intent:
    """The bulky part of a step, which never changes."""

    arguments: Json
    """Exactly what goes downstream."""
    params: Json = field(default_factory=dict)
    """The request's other parameters, such as `_meta`."""
    target: str = ""
    account: str | None = None
    session: str | None = None
    trace: str | None = None


def call_variables(arguments: Json, key: str, who: Caller | Step) -> Json:
    """What an expression sees of a call."""
    return {"args": arguments, "key": key, "tenant": who.tenant, "principal": who.principal}


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a call was not run."""

    code: str
    reason: str
    retry_after: float | None = None
    limit: str | None = None
    """The limit to wait in line for, where waiting can help."""
