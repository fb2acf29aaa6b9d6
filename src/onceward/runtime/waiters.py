"""The calls that are waiting for steps in this process, and how they are woken when a step changes."""

from collections.abc import Callable
from contextlib import suppress

from onceward.capabilities.interfaces import PROGRESS, Peer
from onceward.common.values import Json
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.repeats import KeyKind
from onceward.policy.replies import Answered
from onceward.policy.step import SLOW_ANSWER, Step
from onceward.runtime.calls import Client
from onceward.runtime.tasks import Background, Signal
from onceward.store.store import Store
from onceward.store.tables import steps
from onceward.store.tx import StoreError, Tx

# Progress that would not rise is raised by this much, which is too little to show.
_PROGRESS_INCREMENT = 0.001
# A watcher is woken by each change, so this only has to be long.
_WATCH_SECONDS = 3600


class Waiter:
    """The state of one call's wait for one step. A `Responder` does the waiting."""

    __slots__ = (
        "_progress",
        "client",
        "is_author",
        "is_replay",
        "key",
        "peer",
        "reply",
        "signal",
        "step",
        "unrecorded_outcome",
        "waiter_id",
    )

    def __init__(
        self,
        step: Step,
        waiter_id: str,
        peer: Peer | None,
        *,
        is_author: bool,
        client: Client | None = None,
        key: KeyKind | None = None,
    ) -> None:
        self.step = step
        """The latest version of the step that this process knows."""
        self.waiter_id = waiter_id
        """How the ledger lists this call among the step's waiters."""
        self.peer = peer
        """The client to send progress and questions to, if there is one."""
        self.is_author = is_author
        """The write is this call's own, and not an earlier one that it repeats."""
        self.client = client
        self.key = key
        """The kind of idempotency key that the call carries, if any."""
        self.is_replay = step.final and not is_author
        """The call repeats a step that had already ended when it arrived."""
        self.signal = Signal()
        """Woken whenever there is something new to look at."""
        self.reply: Answered | None = None
        """For the author: the downstream's reply, if this process made the attempt."""
        self.unrecorded_outcome: AttemptOutcome | None = None
        """For the author: that attempt's outcome, if the ledger could not be written."""
        self._progress = -1.0

    @property
    def slow_client(self) -> str | None:
        """The client's name, if it has waited so long that it may have given up without saying so."""
        if self.client and self.client.waited >= SLOW_ANSWER:
            return self.client.unproven_name
        return None

    def update(self, step: Step) -> None:
        if step.version > self.step.version:
            self.step = step
            self.signal.wake()

    def notify(self, method: str, params: Json) -> None:
        """Send the caller a log message, or progress if it asked for that."""
        if self.peer is None:
            return
        if method != PROGRESS:
            self.peer.notify(method, params)
        elif self.peer.wants_progress:
            self.peer.notify(method, params | {"progress": self._next_progress(params.get("progress"))})

    def _next_progress(self, reported: object) -> float:
        """MCP requires a request's progress to rise, but each attempt starts again and heartbeats have no number."""
        if isinstance(reported, int | float) and reported > self._progress:
            self._progress = reported
        else:
            self._progress = max(self._progress, 0) + _PROGRESS_INCREMENT
        return self._progress


class WaiterRegistry:
    """Knows every `Waiter` in this process, and gives each one the new versions of its step.

    This process's changes arrive with their commits. Other processes' changes are polled for while anyone waits.
    """

    def __init__(self, store: Store, background: Background) -> None:
        self._store = store
        self._background = background
        self._by_step: dict[str, list[Waiter]] = {}
        self._polling = False
        store.listeners.append(self._on_commit)

    def for_step(self, step_id: str) -> list[Waiter]:
        return self._by_step.get(step_id, [])

    def author_of(self, step_id: str) -> Waiter | None:
        for waiter in self.for_step(step_id):
            if waiter.is_author:
                return waiter
        return None

    def add(self, waiter: Waiter) -> None:
        self._by_step.setdefault(waiter.step.id, []).append(waiter)
        if not self._polling:
            self._polling = True
            self._background.spawn(self._poll_other_processes(), awaited_at_shutdown=False)

    def remove(self, waiter: Waiter) -> None:
        waiters = self._by_step[waiter.step.id]
        waiters.remove(waiter)
        if not waiters:
            del self._by_step[waiter.step.id]

    async def watch(self, step: Step, until: Callable[[Step], bool]) -> None:
        """Wait until a later version of the step meets a condition, without counting as one of its callers."""
        watcher = Waiter(step, "", None, is_author=False)
        self.add(watcher)
        try:
            while watcher.step is step or not until(watcher.step):
                await watcher.signal.sleep(_WATCH_SECONDS)
        finally:
            self.remove(watcher)

    def _on_commit(self, tx: Tx) -> None:
        self._update_waiters(tx.changed)

    def _update_waiters(self, changed: list[Step]) -> None:
        # One commit can change a step several times, and only the last version matters.
        latest = {step.id: step for step in changed}
        for step in latest.values():
            for waiter in self._by_step.get(step.id, ()):
                waiter.update(step)

    async def _poll_other_processes(self) -> None:
        try:
            while self._by_step:
                await self._store.changed()
                known_versions = {
                    step_id: min(waiter.step.version for waiter in waiters)
                    for step_id, waiters in self._by_step.items()
                }
                if known_versions:
                    with suppress(StoreError):
                        self._update_waiters(await self._store.read(steps.changed_since, known_versions))
        finally:
            self._polling = False
