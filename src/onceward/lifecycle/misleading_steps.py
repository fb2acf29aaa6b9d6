"""Finding the steps that a call may be a rewording of, among those whose outcome its caller may have missed.

A caller can have dozens of such steps for a day, and each of its writes is compared with them. So a transaction lists
them once for all of its calls, and a process remembers the arguments of each until the eraser's next round.
"""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from onceward.policy import repeats, send_key
from onceward.policy.repeats import NewCall, StepBrief
from onceward.policy.rewording import Arguments, Earlier, Screen
from onceward.policy.step import Step
from onceward.store.tables import payloads, steps
from onceward.store.tables.steps import matching
from onceward.store.tx import Tx

# These bound the memory that is used. Arguments with more characters or fields are read again by each transaction.
_MAX_REMEMBERED_STEPS = 1024
_MAX_REMEMBERED_SIZE = 10_000
_MAX_REMEMBERED_FIELDS = 32


class _Listing(NamedTuple):
    screen: Screen
    erased: list[int]
    """The `seq` of each step whose secrets have been erased. Those cannot be screened."""


class MisleadingSteps:
    """A transaction's buffer. It writes nothing."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._listings: dict[Hashable, _Listing] = {}
        self._listed: set[int] = set()
        self._changes_seen = len(tx.changed)

    def flush(self) -> None:
        pass

    def resembled_by(
        self, call: NewCall, arguments: Arguments, search: matching.Search, key_argument: str
    ) -> list[Step]:
        self._forget_if_changed()
        name = (search, key_argument, call.contract.repeat_window)
        if (listing := self._listings.get(name)) is None:
            listing = self._listings[name] = self._list(call, search, key_argument)
        return steps.by_seqs(self._tx, listing.screen.resembled_by(arguments) + listing.erased)

    def _forget_if_changed(self) -> None:
        """An earlier function of this transaction may have settled one of the steps, or left a new one in doubt."""
        for step in self._tx.changed[self._changes_seen :]:
            if step.may_mislead_since is not None or step.seq in self._listed:
                self._listings.clear()
        self._changes_seen = len(self._tx.changed)

    def _list(self, call: NewCall, search: matching.Search, key_argument: str) -> _Listing:
        screened, erased = [], []
        for step in matching.misleading(self._tx, search):
            self._listed.add(step.seq)
            arguments = _arguments_of(self._tx, step, key_argument)
            if arguments is None:
                erased.append(step.seq)
            else:
                screened.append(Earlier(step.seq, arguments, repeats.resemblance_needed(call, step)))
        return _Listing(Screen(screened), erased)


def forget_arguments() -> None:
    """Drop the remembered arguments, which may hold secrets."""
    _place_for.cache_clear()


def _arguments_of(tx: Tx, step: StepBrief, key_argument: str) -> Arguments | None:
    """Return a step's arguments without its keys, or None if its secrets have been erased from them."""
    place = _place_for(step.seq, step.key, step.call_hash, step.version, key_argument)
    if place:
        return place[0]
    intent = payloads.intent(tx, step)
    if intent.erased:
        return None
    arguments = Arguments(send_key.removed(intent.arguments, step.key, key_argument))
    is_small = arguments.size <= _MAX_REMEMBERED_SIZE and len(arguments.fields) <= _MAX_REMEMBERED_FIELDS
    # A query whose result is only guessed finds no intent, and so gives an unreadable one.
    if is_small and not intent.unreadable:
        place.append(arguments)
    return arguments


@lru_cache(maxsize=_MAX_REMEMBERED_STEPS)
def _place_for(*_name: Hashable) -> list[Arguments]:
    """Return the list that holds the arguments of one version of a step. It is empty until they have been put there."""
    return []
