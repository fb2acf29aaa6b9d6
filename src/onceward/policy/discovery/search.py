"""One reading of a found lookup: its arguments, its pages, and the objects on them."""

from collections import Counter
from collections.abc import Callable

from onceward.common.values import Json, fingerprint, visible
from onceward.policy.discovery import ages, arguments, documents
from onceward.policy.discovery.arguments import Filled
from onceward.policy.discovery.candidates import Candidate
from onceward.policy.discovery.items import Item
from onceward.policy.discovery.paging import Pager
from onceward.policy.discovery.times import Asked
from onceward.policy.discovery.values import Written, values_in
from onceward.policy.errors.disguised import reports_failure
from onceward.policy.lookups import Reading
from onceward.policy.replies import Answered

MAX_PAGES = 10
# Comparing more objects than this, or reading a longer page, would hold up other calls.
MAX_ITEMS = 2000
MAX_PAGE_LENGTH = 2_000_000

MayBeCached = Callable[[Json], bool]
"""Says whether the server may still have its answer to the read with these arguments."""


class Search:
    """Collects the objects that a read tool lists when it is asked about one write."""

    def __init__(
        self, candidate: Candidate, filled: Filled, write_arguments: Json, sent: float, may_be_cached: MayBeCached
    ) -> None:
        self.candidate = candidate
        self.filled = filled
        self.written = Written(write_arguments, filled.passed)
        self.sent = sent
        """When the write was first sent."""
        self.may_be_backdated = any(value.name in documents.CREATED for value in values_in(write_arguments))
        """The write gives a time of creation, so its object may be listed as an old one, and among the old ones."""
        self._pager = Pager(candidate.source, lambda paging: may_be_cached(filled.arguments | paging))
        self.avoids_cache = self._pager.avoids_cache
        """Its query is one that nobody is likely to have asked lately."""
        self.reading = Reading(candidate.name, filled.arguments | self._pager.first())
        self.items: list[Item] = []
        self.other_text: list[Item] = []
        self.read_back_to: float | None = None
        """The time of the oldest object that was read, if the older ones were left unread because none can matter."""
        self.ended = sent
        """When its last page came."""
        self.longest_page = 0
        """The most objects that the tool is known to give on one page."""
        self._seen: Counter[str] = Counter()
        self._last_page: list[str] = []
        self._has_stable_order = True

    @classmethod
    def of(
        cls, candidate: Candidate, write_arguments: Json, sent: float, may_be_cached: MayBeCached = lambda _: False
    ) -> "Search | None":
        """Return None if this write lacks an argument that the read requires."""
        filled = arguments.fill(candidate.source, write_arguments)
        return cls(candidate, filled, write_arguments, sent, may_be_cached) if filled else None

    @property
    def digest(self) -> str:
        """A hash of which objects were listed. The rest of an answer may change although they come from a cache."""
        return fingerprint(sorted(item.identity for item in self.items))

    @property
    def round_count(self) -> int | None:
        """The length of the last page, if only that round number suggests that the listing was cut short."""
        return self._pager.round_count if self._has_stable_order else None

    def allow_for_page_of(self, length: int) -> None:
        """The tool has given a page this long, so it does not cut its listings at any smaller size."""
        self.longest_page = max(self.longest_page, length)
        if self.round_count is not None and self.round_count < self.longest_page:
            self.reading.complete = True

    def add_page(self, reply: Answered, asked: Asked) -> Json:
        """Take in one page, and return the arguments to change for the next, which are none after the last."""
        reading, candidate = self.reading, self.candidate
        text = reply.text
        if reply.is_error or reports_failure(text, (reply.result or {}).get("structuredContent")):
            return self._stop(f"{reading.tool} answered: {visible(text, 200) or 'an error with no text'}")
        if len(text) > MAX_PAGE_LENGTH:
            return self._stop(f"{reading.tool} answered with more than {MAX_PAGE_LENGTH:,} characters")
        self.ended = asked.ended
        page = documents.read_page(reply, candidate.thing, asked, inside_parent=candidate.reads_parent)
        new_items = self._unseen(page.items[:MAX_ITEMS])
        self.items += new_items
        self.longest_page = max(self.longest_page, len(page.items))
        self.other_text += page.other_text
        if not self._has_stable_order:
            reading.complete = False
        if len(self.items) >= MAX_ITEMS:
            reading.complete = False
            return {}

        next_page = self._pager.after(page, has_new_items=bool(new_items))
        if self._pager.reached_end:
            return {}
        self.read_back_to = ages.reaches_back(self.items, self.sent)
        if self.read_back_to is not None:
            return {}
        if not next_page:
            reading.complete = False
        return next_page

    def _stop(self, problem: str) -> Json:
        """What the earlier pages showed still counts, but not as the whole listing."""
        self.reading.complete = False
        if not self.items:
            self.reading.error = problem
        return {}

    def _unseen(self, items: list[Item]) -> list[Item]:
        """Pages shift while they are read, so an object may come twice. Two alike on one page are two objects."""
        names = [fingerprint(item.id, item.source if item.is_prose or not item.id else None) for item in items]
        on_this_page: Counter[str] = Counter()
        unseen = []
        for name, item in zip(names, items, strict=True):
            on_this_page[name] += 1
            if on_this_page[name] > self._seen[name]:
                unseen.append(item)
        # A shift repeats the end of one page at the start of the next. Any other repeat may hide an object.
        repeated = len(items) - len(unseen)
        if repeated and names[:repeated] != self._last_page[-repeated:]:
            self._has_stable_order = False
        self._seen |= on_this_page
        self._last_page = names
        return unseen
