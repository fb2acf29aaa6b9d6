"""The calls that are waiting in this process, and news of their steps from this process and from others."""

from collections.abc import Callable
from contextlib import suppress

from onceward.capabilities.interfaces import PROGRESS, Peer
from onceward.common.values import Json
from onceward.lifecycle import recovery
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.replies import Answered
from onceward.policy.step import Step
from onceward.runtime.background.tasks import Background, Signal
from onceward.store.store import Store
from onceward.store.tx import StoreError, Tx


class Waiter:
    """One wait for one step."""

    __slots__ = ("_progress", "author", "peer", "replay", "reply", "signal", "step", "unrecorded", "waiter_id")

    def __init__(self, step: Step, waiter_id: str, peer: Peer | None, *, author: bool) -> None:
        self.step = step
        """The latest version known here."""
        self.waiter_id = waiter_id
        self.peer = peer
        self.author = author
        """The write is this call's own, and not one that it repeats."""
        self.replay = step.final and not author
        self.signal = Signal()
        self.reply: Answered | None = None
        """The reply to an attempt that this process made while the author waited."""
        self.unrecorded: AttemptOutcome | None = None
        """That attempt's outcome, if the ledger would not take it."""
        self._progress = -1.0

    def update(self, step: Step) -> None:
        if step.version > self.step.version:
            self.step = step
            self.signal.wake()

    def notify(self, method: str, params: Json) -> None:
        if self.peer is None or (method == PROGRESS and not self.peer.wants_progress):
            return
        if method == PROGRESS:
            # Progress must rise, over all attempts and the waits between them.
            given = params.get("progress")
            rises = isinstance(given, int | float) and given > self._progress
            self._progress = params["progress"] if rises else max(self._progress, 0) + 0.001
            params = params | {"progress": self._progress}
        self.peer.notify(method, params)


class Waiters:
    def __init__(self, store: Store, background: Background) -> None:
        self._store, self._background = store, background
        self._by_step: dict[str, list[Waiter]] = {}
        self._polling = False
        store.listeners.append(self._committed)

    def at(self, step_id: str) -> list[Waiter]:
        return self._by_step.get(step_id, [])

    def add(self, waiter: Waiter) -> None:
        self._by_step.setdefault(waiter.step.id, []).append(waiter)
        if not self._polling:
            self._polling = True
            self._background.spawn(self._poll(), awaited_at_shutdown=False)

    def remove(self, waiter: Waiter) -> None:
        waiters = self._by_step[waiter.step.id]
        waiters.remove(waiter)
        if not waiters:
            del self._by_step[waiter.step.id]

    async def watch(self, step: Step, until: Callable[[Step], bool]) -> None:
        """Wait, as no caller, for a later version of a step that meets a condition."""
        waiter = Waiter(step, "", None, author=False)
        self.add(waiter)
        try:
            while waiter.step is step or not until(waiter.step):
                await waiter.signal.sleep(3600)
        finally:
            self.remove(waiter)

    def _committed(self, tx: Tx) -> None:
        self._update(tx.changed)

    def _update(self, steps: list[Step]) -> None:
        for step in {step.id: step for step in steps}.values():
            for waiter in self._by_step.get(step.id, ()):
                waiter.update(step)

    async def _poll(self) -> None:
        try:
            while self._by_step:
                await self._store.changed()
                versions = {
                    name: min(waiter.step.version for waiter in waiters) for name, waiters in self._by_step.items()
                }
                with suppress(StoreError):
                    self._update(await self._store.read(recovery.changed_since, versions) if versions else [])
        finally:
            self._polling = False
