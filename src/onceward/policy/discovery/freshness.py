"""Noticing when a read tool's answer may come from a cache, and so may be older than the write."""

from collections import OrderedDict
from dataclasses import dataclass, field

# Servers that cache their listings commonly keep them for five minutes.
LONGEST_CACHE = 600.0
# A tool is taken to have no cache once it has answered the same query in two ways within this many seconds.
SHORTEST_CACHE = 60.0
MAX_QUERIES = 200


@dataclass(slots=True)
class _Answer:
    digest: str
    first_seen: float


@dataclass(slots=True)
class Freshness:
    """What one read tool has answered to this process's lookups."""

    readings: int = 0
    _has_no_cache: bool = False
    _latest: OrderedDict[str, _Answer] = field(default_factory=OrderedDict)
    """The latest answer to each query."""

    def note(self, query: str, digest: str, now: float) -> None:
        earlier = self._latest.pop(query, None)
        if earlier and earlier.digest != digest and now - earlier.first_seen < SHORTEST_CACHE:
            self._has_no_cache = True
        self._latest[query] = earlier if earlier and earlier.digest == digest else _Answer(digest, now)
        if len(self._latest) > MAX_QUERIES:
            self._latest.popitem(last=False)

    def may_predate(self, query: str, sent: float, now: float) -> bool:
        """Whether the latest answer to a query was already given before a send, recently enough to have been kept."""
        answer = self._latest.get(query)
        if answer is None or self._has_no_cache:
            return False
        return now - LONGEST_CACHE < answer.first_seen < sent
