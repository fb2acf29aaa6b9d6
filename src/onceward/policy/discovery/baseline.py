"""Telling new objects from old ones by a reading from just before the send, where a listing has no times."""

from collections import Counter
from dataclasses import dataclass

from onceward.common.values import fingerprint
from onceward.policy.discovery import ages
from onceward.policy.discovery.items import Item
from onceward.policy.discovery.matching import likeness
from onceward.policy.discovery.search import Search

# A listing may have thousands of objects, so the ledger keeps only this much of each one's hash.
_HASH_LENGTH = 12


@dataclass(frozen=True, slots=True)
class Baseline:
    """What the ledger keeps of the reading before a send. It has only hashes of what was listed."""

    names: list[str]
    """Each object, by its id if it has one."""
    lookalikes: list[str]
    """The objects and the other texts that resembled the write, each by all that was shown of it."""
    is_whole: bool
    round_count: int | None
    """The number of objects, if only its being round suggests that the listing was cut short."""
    began: float
    avoids_cache: bool
    digest: str

    @classmethod
    def of(cls, search: Search, began: float) -> "Baseline":
        # A text that lists nothing may be an error in unusual words, and a search may leave out anything.
        is_listing = bool(search.items or not search.other_text) and not search.filled.searches
        return cls(
            names=[_name(item) for item in search.items],
            lookalikes=[_content(item) for item in _lookalikes(search)],
            is_whole=is_listing and search.reading.complete and search.read_back_to is None,
            round_count=search.round_count if is_listing else None,
            began=began,
            avoids_cache=search.avoids_cache,
            digest=search.digest,
        )

    def unchanged(self, search: Search, max_age: float) -> set[Item]:
        """Return the look-alikes in a later reading that were there before. A second copy of one is not among them.

        `max_age` is the number of seconds by which the tool's answers may be out of date.
        """
        # With no id, a new object looks like an old one that has since been deleted or pushed out of the listing.
        none_has_gone = self._is_fresh(search, max_age) and self._is_kept_in_order(search)
        unclaimed = Counter(self.lookalikes)
        found = set()
        for item in _lookalikes(search):
            if unclaimed[_content(item)] and (item.id or none_has_gone):
                unclaimed[_content(item)] -= 1
                found.add(item)
        return found

    def added(self, search: Search, max_age: float) -> set[Item]:
        """Return the look-alikes in a later reading that are surely new."""
        was_whole = self.is_whole or (self.round_count is not None and self.round_count < search.longest_page)
        if not was_whole or not self._is_fresh(search, max_age):
            return set()
        unchanged = self.unchanged(search, max_age)
        if len(unchanged) < len(self.lookalikes):
            return set()  # An old look-alike that has been changed or renumbered would pass for a new one.
        names = set(self.names)
        others = [item for item in _lookalikes(search) if item not in unchanged]
        added = {item for item in others if item.id is None or _name(item) not in names}
        return added if self._is_continued_by(search, added) else set()

    def _is_fresh(self, search: Search, max_age: float) -> bool:
        shows_time = self.began if self.avoids_cache else self.began - max_age
        return shows_time >= search.sent - ages.PRECISE

    def _is_kept_in_order(self, search: Search) -> bool:
        remaining = map(_name, search.items)
        return all(name in remaining for name in self.names)

    def _is_continued_by(self, search: Search, added: set[Item]) -> bool:
        """Whether nothing has left the listing. What has left may have been renamed, or have let an old object in."""
        if not self.names:
            # If other objects have appeared too, the first reading may have failed without saying so.
            return added.issuperset(search.items)
        return Counter(self.names) <= Counter(map(_name, search.items))


def name_of(search: Search) -> str:
    """The name under which a baseline is kept. A reading with other arguments will not find it."""
    return fingerprint(search.candidate.name, search.filled.arguments)


def _lookalikes(search: Search) -> list[Item]:
    return [item for item in (*search.items, *search.other_text) if likeness(item, search.written) != "different"]


def _content(item: Item) -> str:
    return fingerprint(item.source)[:_HASH_LENGTH]


def _name(item: Item) -> str:
    return item.identity[:_HASH_LENGTH]
