"""One step being changed: every move goes through the state table, and is committed with its event."""

from types import TracebackType
from typing import Self

from onceward.common.values import Json, shown
from onceward.lifecycle import runs
from onceward.policy import states
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.config.root import Announcement
from onceward.policy.step import Step
from onceward.store.tables import outbox, steps
from onceward.store.tables.steps import STEPS, limit_queue
from onceward.store.tx import Event, Tx

RECOVERY_OPTIONS = ("attach", "retry", "stop", "follow_up")


class StepChange:
    """Saves its step on leaving a `with` block, if anything changed."""

    __slots__ = ("_announcements", "_doubt", "_events", "_intent", "_line", "_queue", "_saved", "step", "tx")

    def __init__(self, tx: Tx, step: Step, *, intent: str | None = None) -> None:
        """With `intent`, the step is new."""
        self.tx = tx
        self.step = step
        self._intent = intent
        self._saved = STEPS.row(step)
        self._queue, self._doubt, self._line = step.inbox, step.doubt, step.waiting_for_limit
        self._events: list[tuple[str, str, Json]] = []
        self._announcements: list[Announcement] = []

    @property
    def contract(self) -> ResolvedContract:
        return steps.contract_of(self.tx, self.step)

    def note(self, event: str, /, **data: object) -> None:
        self._events.append(
            (event, self.step.state, {name: value for name, value in data.items() if value is not None})
        )

    def move(self, move: states.Move, reason: str | None, event: str, /, **data: object) -> None:
        step = self.step
        step.state, step.reason, step.changed = states.after(step.state, move), reason, self.tx.now
        self.note(event, reason=reason, **data)

    def announce(self, what: Announcement) -> None:
        """Post a webhook in this transaction."""
        if what not in self._announcements:
            self._announcements.append(what)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind is None and (self._events or STEPS.row(self.step) != self._saved):
            self._save()

    def _save(self) -> None:
        tx, step = self.tx, self.step
        step.derive()
        if step.inbox == "person" and self._queue != "person":
            self.note(
                "recovery_approval_requested",
                original_approval_id=step.approval,
                idempotency_key=step.key,
                recovery_options=RECOVERY_OPTIONS,
                required_role=step.role,
            )
            self.announce("escalated")
        if self._doubt and not step.doubt:
            tx.tally(step.tenant, f"settled_by_{step.decided_by or 'proxy'}")
        first = step.version + 1
        step.version += len(self._events) or 1
        if self._intent is None:
            STEPS.update(tx, self._saved, step)
        else:
            step.seq = tx.insert(*STEPS.insertion(step))
            tx.execute("INSERT INTO ow_intents VALUES (?,?)", (step.seq, self._intent))
        tx.changed.append(step)
        tx.events += [Event(step, number, *event) for number, event in enumerate(self._events, first)]
        for what in self._announcements:
            outbox.announce(tx, step, self.contract, what)
        if self._line and self._line != step.waiting_for_limit:
            limit_queue.wake_first(tx, self._line, step.route)
        if step.run:
            runs.observe(tx, step, self._queue)


def no_such_step(step_id: str) -> str:
    return f"there is no step {shown(step_id, 80)}"
