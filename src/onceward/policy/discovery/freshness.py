"""Bounding the age of a read tool's answers, which may come from a cache and so be older than the write."""

from collections import OrderedDict
from dataclasses import dataclass, field

# Servers that cache their listings commonly keep them for five minutes. This is a little longer, in seconds.
LONGEST_CACHE = 330.0
MAX_QUERIES = 500


@dataclass(slots=True)
class _Answer:
    digest: str
    first_seen: float
    last_asked: float
    last_seen: float
    fetched_after: float | None
    """When the query was last asked and had another answer."""


@dataclass(slots=True)
class Freshness:
    """What one read tool has answered to this process's lookups."""

    _lifetime: float | None = None
    _latest: OrderedDict[str, _Answer] = field(default_factory=OrderedDict)
    """The latest answer to each query."""

    @property
    def max_age(self) -> float:
        """For how many seconds the tool may go on giving an answer that is out of date."""
        return LONGEST_CACHE if self._lifetime is None else self._lifetime

    def note(self, query: str, digest: str, began: float, ended: float) -> None:
        earlier = self._latest.pop(query, None)
        if earlier and earlier.digest == digest:
            answer = _Answer(digest, earlier.first_seen, began, ended, earlier.fetched_after)
        elif earlier is None or began < earlier.last_seen:
            # Of two readings that overlap, either may have had the older answer.
            answer = _Answer(digest, ended, began, ended, None)
        else:
            answer = _Answer(digest, ended, began, ended, earlier.last_asked)
            # One change may be an old cache entry that ran out. Only an answer that both came and went shows a limit.
            if earlier.fetched_after is not None and ended > earlier.fetched_after:
                self._lifetime = min(self.max_age, ended - earlier.fetched_after)
        self._latest[query] = answer
        if len(self._latest) > MAX_QUERIES:
            self._latest.popitem(last=False)

    def may_be_cached(self, query: str, now: float) -> bool:
        """Whether a lookup has asked this so recently that the server may still have its answer."""
        answer = self._latest.get(query)
        return answer is not None and now - answer.last_asked < self.max_age

    def was_answered_alike_before(self, query: str, time: float) -> bool:
        """Whether the latest answer to a query had already been given by that time."""
        answer = self._latest.get(query)
        return answer is not None and answer.first_seen < time
