"""The calls that are waiting in this process, and news of their steps from this process and from others."""

from collections.abc import Callable
from contextlib import suppress

from onceward.capabilities.downstream import PROGRESS, Peer
from onceward.policy.outcomes import Verdict
from onceward.policy.replies import Answered
from onceward.policy.steps import Step
from onceward.policy.values import Json
from onceward.runtime.background import Background, Signal
from onceward.store import work
from onceward.store.ledger import Store
from onceward.store.tx import StoreError, Tx


class Visit:
    """One wait for one step."""

    __slots__ = ("_progress", "author", "peer", "replay", "reply", "signal", "step", "unrecorded", "waiter")

    def __init__(self, step: Step, waiter: str, peer: Peer | None, *, author: bool) -> None:
        self.step = step
        """The latest version known here."""
        self.waiter = waiter
        self.peer = peer
        self.author = author
        """The write is this call's own, and not one that it repeats."""
        self.replay = step.final and not author
        self.signal = Signal()
        self.reply: Answered | None = None
        """The reply to an attempt that this process made while the author waited."""
        self.unrecorded: Verdict | None = None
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


class Visits:
    def __init__(self, store: Store, background: Background) -> None:
        self._store, self._background = store, background
        self._by_step: dict[str, list[Visit]] = {}
        self._polling = False
        store.listeners.append(self._committed)

    def at(self, step_id: str) -> list[Visit]:
        return self._by_step.get(step_id, [])

    def add(self, visit: Visit) -> None:
        self._by_step.setdefault(visit.step.id, []).append(visit)
        if not self._polling:
            self._polling = True
            self._background.spawn(self._poll(), owed=False)

    def remove(self, visit: Visit) -> None:
        visits = self._by_step[visit.step.id]
        visits.remove(visit)
        if not visits:
            del self._by_step[visit.step.id]

    async def watch(self, step: Step, until: Callable[[Step], bool]) -> None:
        """Wait, as no caller, for a later version of a step that meets a condition."""
        visit = Visit(step, "", None, author=False)
        self.add(visit)
        try:
            while visit.step is step or not until(visit.step):
                await visit.signal.sleep(3600)
        finally:
            self.remove(visit)

    def _committed(self, tx: Tx) -> None:
        self._update(tx.changed)

    def _update(self, steps: list[Step]) -> None:
        for step in {step.id: step for step in steps}.values():
            for visit in self._by_step.get(step.id, ()):
                visit.update(step)

    async def _poll(self) -> None:
        try:
            while self._by_step:
                await self._store.changed()
                versions = {name: min(visit.step.version for visit in visits) for name, visits in self._by_step.items()}
                with suppress(StoreError):
                    self._update(await self._store.read(work.newer, versions) if versions else [])
        finally:
            self._polling = False
