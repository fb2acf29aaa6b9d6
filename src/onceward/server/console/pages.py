"""The console's pages. They only read the ledger, and show only what the operator's tenant may see."""

from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from onceward.common.values import Json, digest, encode
from onceward.policy.callers import Operator
from onceward.policy.refusals import Refusal
from onceward.policy.step import Step
from onceward.reports import (
    approval_view,
    exports,
    inboxes,
    outbox_view,
    pause_view,
    run_trees,
    search,
    stats,
    step_detail,
)
from onceward.server.console import chart
from onceward.server.console.request import OperatorRequest
from onceward.store.tables import processes
from onceward.store.tables.steps import compensations_of
from onceward.store.tables.steps.counts import RECENT_STEPS
from onceward.store.tx import Tx

# How many items one page shows: of the inbox, of a table, and of the runs.
CARDS_PER_PAGE = 25
ROWS_PER_PAGE = 50
RUNS_PER_PAGE = 20


def _inbox_version(tx: Tx, tenant: str | None, after: int) -> str:
    """Return a hash that changes whenever this page of the inbox would look different."""
    cards = [
        (step.id, step.version) for step in inboxes.oldest(tx, inboxes.FOR_A_PERSON, tenant, CARDS_PER_PAGE, after)
    ]
    return digest(encode([cards, inboxes.sizes(tx, tenant), _inbox_warnings(tx, tenant)]))


def _inbox_warnings(tx: Tx, tenant: str | None) -> Json:
    """Return the counts for the warnings at the top of the inbox."""
    return {
        "dead": outbox_view.count(tx, "dead", tenant),
        "paused": len(pause_view.in_force(tx, tenant)),
        "proxies": processes.count(tx),
    }


def _inbox_values(tx: Tx, operator: Operator, after: int) -> Json:
    tenant = operator.tenant
    # One more than fits is read, to learn whether there is a next page.
    waiting = inboxes.oldest(tx, inboxes.FOR_A_PERSON, tenant, CARDS_PER_PAGE + 1, after)
    return _inbox_warnings(tx, tenant) | {
        "reviews": [approval_view.review(tx, step.id, operator) for step in waiting[:CARDS_PER_PAGE]],
        "after": after,
        "newer": waiting[CARDS_PER_PAGE - 1].seq if len(waiting) > CARDS_PER_PAGE else None,
        "recovering": inboxes.oldest(tx, ["recovering"], tenant, CARDS_PER_PAGE),
        "ordinary": inboxes.oldest(tx, ["agent"], tenant, CARDS_PER_PAGE),
        "version": _inbox_version(tx, tenant, after),
    }


async def inbox(request: OperatorRequest) -> Response:
    values = await request.store.read(_inbox_values, request.operator, request.number("after", 0))
    return await request.page("inbox", **values)


async def pulse(request: OperatorRequest) -> Response:
    """Answer the poll of an open page, which fetches itself again when the version changes.

    The page says in `watch` what it shows: the inbox, the id of a step, or nothing that changes.
    """
    store = request.store
    watched = request.get("watch")
    version = ""
    if watched == "inbox":
        version = await store.read(_inbox_version, request.tenant, request.number("after", 0))
    elif watched:
        version = "".join(str(step.version) for step in await store.read(search.steps_named, watched, request.tenant))
    waiting = inboxes.waiting_for_a_person(await store.read(inboxes.sizes, request.tenant))
    return JSONResponse({"waiting": waiting, "version": version})


async def _find_step(request: OperatorRequest) -> Step:
    found = await request.store.read(search.steps_named, request.path_id, request.tenant)
    if len(found) != 1:
        raise HTTPException(404, "No one step has this id. It may have been pruned, or be another tenant's.")
    return found[0]


async def step(request: OperatorRequest) -> Response:
    store = request.store
    found = await _find_step(request)
    review = await store.read(approval_view.review, found.id, request.operator)
    if review is None:
        raise HTTPException(404, "This step has just been pruned.")
    call = await store.read(approval_view.compensation, review.detail.step)
    undo = None if isinstance(call, Refusal) else call
    earlier_undos = await store.read(compensations_of, found)
    return await request.page("step", review=review, undo=undo, undos=earlier_undos)


async def export_step(request: OperatorRequest) -> Response:
    """Download all that the ledger knows of a step, as JSON or as Markdown."""
    found = await _find_step(request)
    detail = await request.store.read(step_detail.read, found.id, whole=True)
    if detail is None:
        raise HTTPException(404, "This step has just been pruned.")
    if request.get("format") == "markdown":
        return _download(exports.markdown(detail), f"step-{found.id}.md", "text/markdown")
    return _download(encode(detail.record()), f"step-{found.id}.json", "application/json")


def _download(text: str, filename: str, media_type: str) -> Response:
    return Response(text, 200, {"Content-Disposition": f'attachment; filename="{filename}"'}, media_type)


async def steps(request: OperatorRequest) -> Response:
    """List the steps that match the search box, or else the filters."""
    store = request.store
    if words := request.get("q"):
        found = await store.read(search.steps_for_text, words, request.tenant, ROWS_PER_PAGE)
        if len(found) == 1:
            return request.site.redirect(f"/steps/{found[0].id}")
        return await request.page("steps", steps=found, filters={}, words=words, older=None, states=search.STATES)
    filters = {name: request.get(name) for name in search.FILTERS if request.get(name)}
    if "run" in filters:
        # The filter may be only the beginning of a run's handle.
        handles = await store.read(run_trees.ids_starting_with, filters["run"], request.tenant)
        if len(handles) == 1:
            filters["run"] = handles[0]
    found, before = await store.read(
        search.filter_steps, filters, request.tenant, ROWS_PER_PAGE, request.number("before", search.NEWEST)
    )
    older = before and urlencode(filters | {"before": before})
    return await request.page("steps", steps=found, filters=filters, words="", older=older, states=search.STATES)


async def overview(request: OperatorRequest) -> Response:
    days = request.number("days", 1)
    if days not in chart.HOURS_PER_BAR:
        days = 1
    summary = await request.store.read(stats.summary, request.tenant, days)
    periods = await request.store.read(stats.tallies_by_period, request.tenant, days * 24, chart.HOURS_PER_BAR[days])
    return await request.page(
        "overview", stats=summary, chart=chart.lay_out(periods), days=days, ranges=chart.HOURS_PER_BAR
    )


async def runs(request: OperatorRequest) -> Response:
    skip = request.number("skip", 0)
    found = await request.store.read(run_trees.latest, request.tenant, RUNS_PER_PAGE + 1, skip)
    older = skip + RUNS_PER_PAGE if len(found) > RUNS_PER_PAGE else None
    return await request.page("runs", trees=found[:RUNS_PER_PAGE], older=older, whole=False)


async def run(request: OperatorRequest) -> Response:
    handles = await request.store.read(run_trees.ids_starting_with, request.path_id, request.tenant)
    if len(handles) != 1:
        raise HTTPException(404, "No one run has this handle. It may have been pruned, or be another tenant's.")
    tree = await request.store.read(run_trees.tree, handles[0])
    return await request.page("runs", trees=[tree], older=None, whole=True)


async def servers(request: OperatorRequest) -> Response:
    """List the servers and pauses. A server's health is shown only if the console runs in the proxy's process."""
    store = request.store
    live = request.site.live_servers(request.tenant)
    in_ledger = {server["name"]: server for server in await store.read(stats.servers, request.tenant)}
    return await request.page(
        "servers",
        servers=[(name, live.get(name), in_ledger.get(name)) for name in sorted({*live, *in_ledger})],
        proxies=await store.read(processes.count),
        pauses=await store.read(pause_view.in_force, request.tenant),
        kinds=pause_view.KINDS,
        recent=RECENT_STEPS,
    )


async def outbox(request: OperatorRequest) -> Response:
    store = request.store
    states = ("dead", "pending")
    skip = request.number("skip", 0)
    records = {}
    counts = {}
    for state in states:
        records[state] = await store.read(outbox_view.latest, state, request.tenant, ROWS_PER_PAGE, skip)
        counts[state] = await store.read(outbox_view.count, state, request.tenant)
    older = skip + ROWS_PER_PAGE if max(counts.values()) > skip + ROWS_PER_PAGE else None
    return await request.page("outbox", messages=records, counts=counts, older=older)
