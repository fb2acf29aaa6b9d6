"""The inbox: a row for each step that waits for a person. A row opens in place, to be read and decided.

Besides the filters and `after`, the query can name steps, with full stops between their ids. Those in `open` are shown
whole. Those in `shown` keep their rows although they wait no longer, so that a decision moves nothing on the page.
"""

from collections import Counter
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.responses import Response

from onceward.common.values import Json, digest, encode
from onceward.policy.callers import Operator
from onceward.policy.step import Step
from onceward.reports import inboxes, outbox_view, pause_view, progress, step_detail, summaries
from onceward.reports.progress import Progress
from onceward.server.console import cases
from onceward.server.console.cases import Case
from onceward.server.console.request import OperatorRequest, Routes
from onceward.store.tables import processes
from onceward.store.tx import Tx

ROWS_PER_PAGE = 100
# The most steps that `shown` or `open` may name. The script deciding.js has the same number.
_MAX_NAMED = 400
# How many values a filter offers, and how many steps are listed of those that need no person.
_MAX_OPTIONS = 50
_MAX_OTHER_STEPS = 25


class _Query(NamedTuple):
    operator: Operator
    filters: dict[str, str]
    after: int
    shown: list[str]
    opened: list[str]

    def link(self, **changes: object) -> str:
        """Return the path of the inbox with these filters changed. An empty value takes a filter off."""
        fields = {name: value for name, value in (self.filters | changes).items() if value}
        return f"/?{urlencode(fields)}" if fields else "/"


class Row(NamedTuple):
    step: Step
    """It is not redacted, so the row shows only fields that quote nothing."""
    summary: str
    asked_by: str
    outcome: Progress | None
    """None for a step that awaits its first approval, which is what most rows do."""
    can_select: bool
    is_duplicate: bool
    case: Case | None
    """Set if the row is open."""


def _query(request: OperatorRequest) -> _Query:
    def step_ids(name: str) -> list[str]:
        return [step_id for step_id in request.get(name).split(".") if step_id][-_MAX_NAMED:]

    filters = {name: request.get(name) for name in inboxes.FILTERS if request.get(name)}
    return _Query(request.operator, filters, request.number("after", 0), step_ids("shown"), step_ids("open"))


def _listed_steps(tx: Tx, query: _Query) -> tuple[list[Step], int | None]:
    """Return the steps that get a row, oldest first, and the `after` of the next page if there is one."""
    # One more than fits is read, to learn whether there is a next page.
    waiting = inboxes.oldest_unredacted(
        tx, inboxes.FOR_A_PERSON, query.operator.tenant, ROWS_PER_PAGE + 1, query.after, query.filters
    )
    page = waiting[:ROWS_PER_PAGE]
    newer = page[-1].seq if len(waiting) > ROWS_PER_PAGE else None
    kept_ids = {*query.shown, *query.opened} - {step.id for step in page}
    listed = page + cases.named(tx, kept_ids, query.operator)
    return sorted(listed, key=lambda step: step.seq), newer


def _row(tx: Tx, step: Step, query: _Query, *, has_duplicate: bool) -> Row:
    awaits_approval = progress.awaits_approval(step, tx.now)
    return Row(
        step=step,
        summary=summaries.summarize(tx, step),
        asked_by=step_detail.asked_by(tx, step),
        outcome=None if awaits_approval and not step.signoffs else progress.of_step(tx, step.id),
        can_select=awaits_approval,
        is_duplicate=awaits_approval and has_duplicate,
        case=cases.read(tx, step.id, query.operator) if step.id in query.opened else None,
    )


def _warnings(tx: Tx, tenant: str | None) -> Json:
    """Return the counts for the warnings at the top of the inbox."""
    return {
        "dead": outbox_view.count(tx, "dead", tenant),
        "paused": len(pause_view.in_force(tx, tenant)),
        "proxies": processes.count(tx),
    }


def _options(counts: Counter[str], chosen: str | None) -> list[tuple[str, int]]:
    """Return the commonest values of a filter with their counts. The chosen one is always among them."""
    offered = dict(counts.most_common(_MAX_OPTIONS))
    if chosen:
        offered[chosen] = counts[chosen]
    return sorted(offered.items())


def _values(tx: Tx, query: _Query) -> Json:
    tenant = query.operator.tenant
    listed, newer = _listed_steps(tx, query)
    counts = inboxes.filter_counts(tx, inboxes.FOR_A_PERSON, tenant, query.filters)
    identical = inboxes.identical(tx, listed)
    recovering = inboxes.oldest(tx, ["recovering"], tenant, _MAX_OTHER_STEPS)
    ordinary = inboxes.oldest(tx, ["agent"], tenant, _MAX_OTHER_STEPS)
    return _warnings(tx, tenant) | {
        "query": query,
        "rows": [_row(tx, step, query, has_duplicate=bool(identical.get(step.id))) for step in listed],
        "finished": sum(step.inbox not in inboxes.FOR_A_PERSON for step in listed),
        "newer": newer,
        "queues": counts.pop("queue"),
        "options": {name: _options(counts[name], query.filters.get(name)) for name in counts},
        "recovering": recovering,
        "ordinary": ordinary,
        "summaries": summaries.by_id(tx, recovering + ordinary),
        "version": _version_of(tx, listed, tenant),
    }


def _version_of(tx: Tx, listed: list[Step], tenant: str | None) -> str:
    return digest(encode([cases.signatures(tx, listed), inboxes.sizes(tx, tenant), _warnings(tx, tenant)]))


def version(tx: Tx, request: OperatorRequest) -> str:
    """Return a hash that changes whenever this page of the inbox would look different."""
    listed, _ = _listed_steps(tx, _query(request))
    return _version_of(tx, listed, request.tenant)


async def inbox(request: OperatorRequest) -> Response:
    return await request.page("inbox", **await request.store.read(_values, _query(request)))


ROUTES: Routes = {"GET /": inbox}
