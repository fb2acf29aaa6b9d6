"""The pages that show the ledger."""

from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from onceward.common.values import Json, digest, encode
from onceward.lifecycle import resolution
from onceward.policy.callers import Operator
from onceward.policy.step import Refusal, Step
from onceward.reports import approval_view, exports, run_trees, search, step_detail
from onceward.reports import stats as figures
from onceward.server.console import chart
from onceward.server.console.request import OperatorRequest
from onceward.store.tx import Tx

CARDS = 25
ROWS = 50
TREES = 20


def _inbox_version(tx: Tx, tenant: str | None, after: int) -> str:
    """Changes when the inbox would look different."""
    cards = [(step.id, step.version) for step in search.queued(tx, search.FOR_A_PERSON, tenant, CARDS, after)]
    return digest(encode([cards, search.queue_sizes(tx, tenant), _beside_the_queue(tx, tenant)]))


def _beside_the_queue(tx: Tx, tenant: str | None) -> Json:
    return {
        "dead": search.letter_count(tx, "dead", tenant),
        "paused": len(search.pauses(tx, tenant)),
        "proxies": search.proxies(tx),
    }


def _inbox(tx: Tx, operator: Operator, after: int) -> Json:
    tenant = operator.tenant
    waiting = search.queued(tx, search.FOR_A_PERSON, tenant, CARDS + 1, after)
    return _beside_the_queue(tx, tenant) | {
        "reviews": [approval_view.review(tx, step.id, operator) for step in waiting[:CARDS]],
        "after": after,
        "newer": waiting[CARDS - 1].seq if len(waiting) > CARDS else None,
        "recovering": search.queued(tx, ["recovering"], tenant, CARDS),
        "ordinary": search.queued(tx, ["agent"], tenant, CARDS),
        "version": _inbox_version(tx, tenant, after),
    }


async def inbox(visit: OperatorRequest) -> Response:
    return await visit.page("inbox", **await visit.store.read(_inbox, visit.operator, visit.number("after", 0)))


async def pulse(visit: OperatorRequest) -> Response:
    """What an open page asks every few seconds, to learn whether to fetch itself again."""
    store, watched, version = visit.store, visit.get("watch"), ""
    if watched == "inbox":
        version = await store.read(_inbox_version, visit.tenant, visit.number("after", 0))
    elif watched:
        version = "".join(str(step.version) for step in await store.read(search.named, watched, visit.tenant))
    waiting = search.waiting(await store.read(search.queue_sizes, visit.tenant))
    return JSONResponse({"waiting": waiting, "version": version})


async def _step(visit: OperatorRequest) -> Step:
    found = await visit.store.read(search.named, visit.subject, visit.tenant)
    if len(found) != 1:
        raise HTTPException(404, "No one step has this id. It may have been pruned, or be another tenant's.")
    return found[0]


async def step(visit: OperatorRequest) -> Response:
    store, found = visit.store, await _step(visit)
    if (review := await store.read(approval_view.review, found.id, visit.operator)) is None:
        raise HTTPException(404, "This step has just been pruned.")
    call = await store.read(approval_view.compensation, review.packet.step)
    undo = None if isinstance(call, Refusal) else call
    return await visit.page("step", review=review, undo=undo, undos=await store.read(resolution.compensations, found))


async def packet(visit: OperatorRequest) -> Response:
    found, markdown = await _step(visit), visit.get("format") == "markdown"
    if (whole := await visit.store.read(step_detail.step_detail, found.id, whole=True)) is None:
        raise HTTPException(404, "This step has just been pruned.")
    text, kind, suffix = (
        (exports.markdown(whole), "text/markdown", "md")
        if markdown
        else (encode(whole.record()), "application/json", "json")
    )
    return Response(text, 200, {"Content-Disposition": f'attachment; filename="step-{found.id}.{suffix}"'}, kind)


async def steps(visit: OperatorRequest) -> Response:
    store, filters = visit.store, {name: visit.get(name) for name in search.FILTERS if visit.get(name)}
    if words := visit.get("q"):
        found = await store.read(search.anything, words, visit.tenant, ROWS)
        if len(found) == 1:
            return visit.site.redirect(f"/steps/{found[0].id}")
        return await visit.page("steps", steps=found, filters={}, words=words, older=None, states=search.STATES)
    if "run" in filters and len(handles := await store.read(run_trees.named, filters["run"], visit.tenant)) == 1:
        filters["run"] = handles[0]
    found, before = await store.read(search.search, filters, visit.tenant, ROWS, visit.number("before", search.NEWEST))
    older = before and urlencode(filters | {"before": before})
    return await visit.page("steps", steps=found, filters=filters, words="", older=older, states=search.STATES)


async def overview(visit: OperatorRequest) -> Response:
    days = days if (days := visit.number("days", 1)) in chart.WIDTHS else 1
    stats = await visit.store.read(figures.stats, visit.tenant, days)
    periods = await visit.store.read(figures.tallies, visit.tenant, days * 24, chart.WIDTHS[days])
    return await visit.page("overview", stats=stats, chart=chart.drawn(periods), days=days, ranges=chart.WIDTHS)


async def runs(visit: OperatorRequest) -> Response:
    skip = visit.number("skip", 0)
    found = await visit.store.read(run_trees.latest, visit.tenant, TREES + 1, skip)
    older = skip + TREES if len(found) > TREES else None
    return await visit.page("runs", trees=found[:TREES], older=older, whole=False)


async def run(visit: OperatorRequest) -> Response:
    if len(found := await visit.store.read(run_trees.named, visit.subject, visit.tenant)) != 1:
        raise HTTPException(404, "No one run has this handle. It may have been pruned, or be another tenant's.")
    return await visit.page("runs", trees=[await visit.store.read(run_trees.tree, found[0])], older=None, whole=True)


async def servers(visit: OperatorRequest) -> Response:
    """A server's health is known only to a console that shares a process with the proxy."""
    store, live = visit.store, visit.site.servers(visit.tenant)
    seen = {each["name"]: each for each in await store.read(figures.servers, visit.tenant)}
    return await visit.page(
        "servers",
        servers=[(name, live.get(name), seen.get(name)) for name in sorted({*live, *seen})],
        proxies=await store.read(search.proxies),
        pauses=await store.read(search.pauses, visit.tenant),
        kinds=search.PAUSABLE,
        recent=figures.RECENT,
    )


async def outbox(visit: OperatorRequest) -> Response:
    store, states, skip = visit.store, ("dead", "pending"), visit.number("skip", 0)
    letters = {state: await store.read(search.letters, state, visit.tenant, ROWS, skip) for state in states}
    counts = {state: await store.read(search.letter_count, state, visit.tenant) for state in states}
    records = {state: [search.letter_record(letter) for letter in found] for state, found in letters.items()}
    older = skip + ROWS if max(counts.values()) > skip + ROWS else None
    return await visit.page("outbox", letters=records, counts=counts, older=older)
