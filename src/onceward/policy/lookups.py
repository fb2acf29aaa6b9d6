"""What a lookup's answer shows about a write."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from onceward.common.values import Json, encode, fingerprint, visible
from onceward.policy import expressions, outcomes
from onceward.policy.config.resolved import Lookup, Reconcile, ResolvedContract
from onceward.policy.expressions import ExpressionError
from onceward.policy.replies import Answered
from onceward.policy.step import Intent

Kind = Literal["several", "found", "partial", "maybe", "failed", "inconclusive", "none"]
# The kinds are in order of strength, and the strongest finding of several lookups stands.
STRENGTH: tuple[Kind, ...] = get_args(Kind)
_MORE = ("nextCursor", "next_cursor", "nextPageToken", "next_page_token", "has_more", "hasMore", "truncated")


@dataclass(slots=True)
class Reading:
    """One lookup's answer, over all its pages."""

    tool: str
    query: Json = field(default_factory=dict)
    matches: list[Any] = field(default_factory=list)
    complete: bool = True
    unsure: bool = False
    error: str | None = None
    first_page: Any = None
    """Kept only for a lookup whose expressions use `before`."""


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    reading: Reading
    matches: Sequence[Any] = ()
    basis: Literal["key", "unique", "before"] | None = None
    external_id: str | None = None


def plan(planned: ResolvedContract, current: ResolvedContract | None) -> Reconcile:
    """How to look for a step that was planned under an earlier contract.

    A mended plan applies at once, but only if it looks where this step's key went. `settle` never shrinks.
    """
    if current is None or current.send_key != planned.send_key or not current.reconcile.lookups:
        return planned.reconcile
    old, new = planned.reconcile.settle, current.reconcile.settle
    return current.reconcile.model_copy(update={"settle": new if old is None or new is None else max(old, new)})


def name_of(lookup: Lookup) -> str:
    """Ties a reading taken before the send to the lookup that took it."""
    return fingerprint(lookup.model_dump(mode="json"))


def add_page(reading: Reading, lookup: Lookup, reply: Answered, call: Json, page: int, before: Json | None) -> Json:
    """Add a page's matches, and return the arguments that change for the next, if any. Raises `ExpressionError`."""
    seen = reply.variables()
    conditions = (lookup.absent_when, lookup.inconclusive_when, lookup.unsure_when)
    sources = filter(None, (lookup.matches, lookup.next_page, *conditions))
    if before is None and page == 1 and any("before" in expressions.names(source) for source in sources):
        reading.first_page = expressions.evaluate(lookup.remember, call | seen) if lookup.remember else seen
    # In the reading before the send, the page is its own `before`.
    scope = call | seen | {"page": page, "before": reading.first_page if before is None else before.get("first_page")}
    absent = bool(lookup.absent_when and expressions.is_true(lookup.absent_when, scope, on_failure=False))
    if reply.is_error and not absent:
        raise ExpressionError(f"{lookup.tool} answered: {visible(reply.text, 200) or 'an error with no text'}")
    # A condition that was written for a listing cannot be evaluated on an error, and says nothing about it.
    if lookup.inconclusive_when and expressions.is_true(lookup.inconclusive_when, scope, on_failure=not absent):
        reading.complete = False
    if absent:
        return {}
    if lookup.unsure_when and expressions.is_true(lookup.unsure_when, scope, on_failure=True):
        reading.unsure = True
    reading.matches += expressions.typed(lookup.matches, scope, list)
    if lookup.next_page:
        return expressions.typed(lookup.next_page, scope, dict)
    if isinstance(seen["result"], dict) and any(seen["result"].get(name) for name in _MORE):
        reading.complete = False
    return {}


def remembered(lookup: Lookup, reading: Reading) -> Json:
    """What the ledger keeps of a reading taken before the send."""
    marks = [_mark(lookup, match) for match in reading.matches]
    return {"marks": marks, "complete": reading.complete, "first_page": reading.first_page}


def judge(lookup: Lookup, reading: Reading, call: Json, intent: Intent, before: Json | None) -> Finding:
    if reading.error:
        return Finding("failed", reading)
    # Pages shift while they are read, so one object can be listed twice.
    by_id = {_id(lookup, match) or index: match for index, match in enumerate(reading.matches)}
    matches = list(by_id.values())
    basis: Literal["key", "unique", "before"] | None = None
    if keyed := [match for match in matches if call["key"] in encode(match)]:
        matches, basis = keyed, "key"
    elif lookup.unique:
        basis = "unique"
    elif before is not None and before["complete"]:
        new = _since(lookup, matches, before["marks"])
        # Without ids, an old object that changed looks new; only a longer listing shows an addition.
        if all(_id(lookup, match) for match in new) or len(matches) - len(before["marks"]) == len(new):
            matches, basis = new, "before"

    if not matches:
        return Finding("none" if reading.complete and _could_find(lookup, call, intent) else "inconclusive", reading)
    try:
        expected = expressions.typed(lookup.expect, call, int) if lookup.expect else 1
    except ExpressionError as error:
        reading.error = str(error)
        return Finding("failed", reading)
    kind: Kind = "several" if len(matches) > expected else "found" if basis and not reading.unsure else "maybe"
    if kind == "found" and len(matches) < expected:
        kind = "partial" if reading.complete else "inconclusive"
    return Finding(kind, reading, matches, basis, _id(lookup, matches[0]) if len(matches) == 1 else None)


def is_by_key(lookup: Lookup) -> bool:
    return any("key" in expressions.names(source) for source in (lookup.matches, *expressions.holes(lookup.arguments)))


def _could_find(lookup: Lookup, call: Json, intent: Intent) -> bool:
    """A search for a key that was never sent finds nothing, whatever happened."""
    return not is_by_key(lookup) or call["key"] in encode([intent.arguments, intent.params])


def _since(lookup: Lookup, matches: list[Any], marks: list[str]) -> list[Any]:
    old, new = Counter(marks), []
    for match in matches:
        old[mark := _mark(lookup, match)] -= 1
        if old[mark] < 0:
            new.append(match)
    return new


def _id(lookup: Lookup, match: object) -> str | None:
    return outcomes.external_id(lookup.id or "match.id", {"match": match})


def _mark(lookup: Lookup, match: object) -> str:
    return _id(lookup, match) or fingerprint(match)
