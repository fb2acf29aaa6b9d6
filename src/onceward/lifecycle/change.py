"""`StepChange`, through which every change to a step is made and saved."""

from types import TracebackType
from typing import Self

from onceward.common.values import Json
from onceward.lifecycle import counting, derived_fields, messages, runs, spending
from onceward.policy import figures, states
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.config.root import Announcement
from onceward.policy.step import Step
from onceward.store.tables import contracts, erasures, events, payloads
from onceward.store.tables.steps import limit_queue, writes
from onceward.store.tx import Event, Tx

RECOVERY_OPTIONS = ("attach", "retry", "stop", "follow_up")


class StepChange:
    """One step being changed. Assign to the step's fields inside a `with` block, and call `move` to change its state.

    Leaving the block saves the step with its events and webhooks, all in the caller's transaction. If nothing has
    changed, nothing is written.
    """

    __slots__ = ("_announcements", "_before", "_events", "_new_intent", "_old_state", "_was", "step", "tx")

    def __init__(self, tx: Tx, step: Step, *, new_intent: str | None = None) -> None:
        """For a step that is not in the ledger yet, give its encoded intent as `new_intent`."""
        self.tx = tx
        self.step = step
        self._new_intent = new_intent
        self._before = writes.snapshot(step) if new_intent is None else ()
        self._old_state = step.state
        self._was = step.inbox, step.waiting_for_limit
        self._events: list[Event] = []
        self._announcements: list[Announcement] = []

    @property
    def contract(self) -> ResolvedContract:
        return contracts.of(self.tx, self.step)

    def note(self, event: str, /, **data: object) -> None:
        """Add an event to the step's history. Data that is None is left out."""
        self._add_event(event, data)

    def move(self, move: states.Move, reason: states.Reason | None, event: str, /, **data: object) -> None:
        """Change the step's state, if the table of moves allows it, and note the event."""
        step = self.step
        step.state = states.after(step.state, move)
        step.reason = reason
        step.changed = self.tx.now
        self._add_event(event, {"reason": reason, **data} if reason else data)

    def _add_event(self, event: str, data: Json) -> None:
        given = {name: value for name, value in data.items() if value is not None}
        number = self.step.version + len(self._events) + 1
        self._events.append(Event(self.step, number, event, self.step.state, given))

    def announce(self, what: Announcement) -> None:
        """Post to the webhooks that subscribe to this, when the step is saved."""
        if what not in self._announcements:
            self._announcements.append(what)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind is None and (self._events or writes.snapshot(self.step) != self._before):
            self._save()

    def _save(self) -> None:
        tx, step = self.tx, self.step
        old_inbox, old_limit = self._was
        derived_fields.update(step)
        if step.inbox == "person" and old_inbox != "person":
            self._ask_a_person()
        if not figures.is_plain(step):
            counting.recount(tx, step)
        if step.cost_charges and (event := spending.follow_effect(tx, step)):
            self.note(event)

        self._write_row_and_events()

        for what in self._announcements:
            tx.announced.append(step.id)
            messages.post_webhooks(tx, step, self.contract, what)
        if old_limit and old_limit != step.waiting_for_limit:
            limit_queue.wake_first(tx, old_limit, step.route)
        if (step.final or step.observed) and erasures.is_old_enough(tx, step):
            # It may have been examined for secrets before this change.
            erasures.schedule(tx, step, tx.now)
        if step.run:
            runs.react_to_step(tx, step, old_inbox)

    def _ask_a_person(self) -> None:
        self.note(
            "recovery_approval_requested",
            original_approval_id=self.step.approval,
            idempotency_key=self.step.key,
            recovery_options=RECOVERY_OPTIONS,
            required_role=self.step.role,
        )
        self.announce("escalated")

    def _write_row_and_events(self) -> None:
        tx, step = self.tx, self.step
        step.version += len(self._events) or 1
        if self._new_intent is None:
            # The indexer expects a dispatched step to change, so an ordinary write is spared this mark.
            if self._events and self._old_state != "dispatched":
                step.unindexed_version = step.version
            writes.update(tx, self._before, step)
        else:
            step.seq = writes.insert(tx, step)
            payloads.save_intent(tx, step, self._new_intent)
        tx.changed.append(step)
        events.add(tx, self._events)
