"""Finding steps for an operator. The steps that are returned are redacted copies, fit only for showing."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, get_args

from onceward.common.values import InputError, shown, visible
from onceward.policy.figures import FIGURES
from onceward.policy.states import State
from onceward.policy.step import ID_LENGTH, Step
from onceward.reports import status_filter, times
from onceward.reports.status_filter import Status
from onceward.store import indexing, redaction
from onceward.store.store import Store
from onceward.store.tables import payloads, run_search
from onceward.store.tables.steps import search as queries
from onceward.store.tables.steps.search import Criteria, Page
from onceward.store.tx import StoreUnavailable, Tx

STATES: tuple[State, ...] = get_args(State)
FILTERS = (*queries.FILTERS, "since", "until")
# The name of the filter that has what was typed into a search box, and the most characters that it may have.
TEXT = "q"
MAX_TEXT = 2000
# A search spends about this many seconds at most on the steps that are not yet indexed.
CATCH_UP = 1.0
# A search takes a text of this many characters or more for the start of a step's id, as well as for words.
MIN_SHORT_ID = 6
# The most steps that are found in that way, or by their key.
_MAX_NAMED = 200
# Greater than any step's `seq`. As `before`, it gives the first page.
NEWEST = (1 << 62) - 1
# How many examples are found of a name that is ambiguous.
MAX_EXAMPLES = 6
# What a person is told of a result that `is_incomplete`.
INCOMPLETE = (
    "The ledger is full or locked, so steps that are new or have changed could not be indexed, and may be missing. "
    "A listing without words has them all."
)


class FilterError(InputError):
    """A filter's value means nothing. The message names the filter, and is fit to show."""


class Found(NamedTuple):
    steps: list[Step]
    """Newest first."""
    before: int | None
    """The `before` that gives the next page, or None if there can be no more matches."""
    is_indexing: bool = False
    """The page ends where it does because the older steps are still to be indexed. The next page goes on with that."""
    is_incomplete: bool = False
    """Steps are still to be indexed, but the ledger cannot be written. Only those in the index were searched."""


async def find(store: Store, filters: Mapping[str, str], tenant: str | None, limit: int, before: int = NEWEST) -> Found:
    """Like `filter_steps`, but the filters may include `TEXT`. Steps that are not yet indexed are indexed first."""
    text = (filters.get(TEXT) or "").strip()
    if not text:
        return Found(*await store.read(filter_steps, filters, tenant, limit, before))
    if len(text) > MAX_TEXT:
        raise FilterError(f"a search may have at most {MAX_TEXT:,} characters")
    criteria, status = await store.read(_criteria, filters, tenant)
    # This compiles patterns, which a command that searches no text does without.
    from onceward.policy import search_terms

    terms, prefix = search_terms.query(text)
    try:
        indexed_from, is_incomplete = await indexing.catch_up(store, before, CATCH_UP), False
    except StoreUnavailable:
        indexed_from, is_incomplete = 0, True

    def search(tx: Tx) -> Page:
        wanted = queries.Text(terms, prefix, _seqs_named(tx, text, tenant), store.match_words, indexed_from)
        return _for_showing(tx, queries.page_with_text(tx, criteria, wanted, limit, before), status)

    steps, next_before = await store.read(search)
    is_indexing = next_before is not None and next_before <= indexed_from
    return Found(steps, next_before, is_indexing, is_incomplete)


def filter_steps(tx: Tx, filters: Mapping[str, str], tenant: str | None, limit: int, before: int = NEWEST) -> Page:
    """Return a page of the steps that match all of `filters`. The names are among `FILTERS`, and may have no value."""
    criteria, status = _criteria(tx, filters, tenant)
    return _for_showing(tx, queries.page(tx, criteria, limit, before), status)


def _for_showing(tx: Tx, page: Page, status: Status | None) -> Page:
    steps = [step for step in page.steps if status is None or status.describes(step)]
    return Page(redacted(tx, steps), page.before)


def _seqs_named(tx: Tx, text: str, tenant: str | None) -> list[int]:
    """Find the steps that have the text as a key, as their id, or as enough of its start to be no coincidence."""
    name = visible(text)
    named = queries.page(tx, Criteria({"key": name}, tenant), _MAX_NAMED, NEWEST).steps
    if len(name) >= MIN_SHORT_ID:
        named += queries.with_id_prefix(tx, name.lower(), tenant, _MAX_NAMED)
    return [step.seq for step in named]


def _criteria(tx: Tx, filters: Mapping[str, str], tenant: str | None) -> tuple[Criteria, Status | None]:
    """Return what the ledger is asked for, and any status that the steps which it gives must have as well."""
    # Control characters are stored spelled out, and a database would refuse some of them in a parameter.
    given = {name: visible(value) for name, value in filters.items() if value}
    if "figure" in given and given["figure"] not in FIGURES:
        raise FilterError(f"figure: there is none called {shown(given['figure'], 80)}; `onceward stats` names them")
    fields = {name: given[name] for name in queries.FILTERS if name in given}
    if "run" in fields and len(handles := run_search.ids_with_prefix(tx, fields["run"], tenant, MAX_EXAMPLES)) == 1:
        fields["run"] = handles[0]

    status = None
    if "state" in fields and fields["state"] not in STATES:
        status = _status(fields.pop("state"))
        if status.state:
            fields["state"] = status.state

    since = _period(tx, "since", given["since"]).start if "since" in given else 0
    until = _period(tx, "until", given["until"]).end if "until" in given else math.inf
    if since > until:
        raise FilterError(f"until: {given['until']} is earlier than the start of the search")
    criteria = Criteria(fields, tenant, since, until)
    return criteria._replace(reason=status.reason, flags=status.flags) if status else criteria, status


def _status(text: str) -> Status:
    status = status_filter.named(text)
    if status is None:
        raise FilterError(f"state: no step is {shown(text, 80)}; try one of: {', '.join(status_filter.choices())}")
    return status


def _period(tx: Tx, name: str, text: str) -> times.Period:
    try:
        return times.period(text, tx.now)
    except ValueError as error:
        raise FilterError(f"{name}: {error}") from None


def steps_named(tx: Tx, name: str, tenant: str | None) -> list[Step]:
    """Return a few of the steps that have `name` as their id, the start of their id, their key or the caller's key."""
    name = visible(name.strip())
    if not name:
        return []
    by_id = redacted(tx, queries.with_id_prefix(tx, name.lower(), tenant, MAX_EXAMPLES))
    if by_id and len(name) == ID_LENGTH:
        return by_id
    by_key = filter_steps(tx, {"key": name}, tenant, MAX_EXAMPLES).steps
    # When a step fails, the next step for the same call takes over its key. The key then means the step that has not
    # failed or, if all have, the newest one.
    not_failed = [step for step in by_key if step.state != "failed"]
    by_key = not_failed or by_key[:1]
    return _distinct(by_key + by_id)


def redacted(tx: Tx, steps: Collection[Step]) -> list[Step]:
    with payloads.preloaded(tx, steps):
        return [redaction.for_showing(tx, step) for step in steps]


def _distinct(steps: Iterable[Step]) -> list[Step]:
    return list({step.id: step for step in steps}.values())
