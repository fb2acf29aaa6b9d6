"""What the forms do. Each is one of the ledger's transactions, which checks tenant and role itself."""

import logging
from collections.abc import Collection
from typing import TypeVar, get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from onceward.common.values import shown
from onceward.lifecycle import approvals, fanout, resolution
from onceward.policy.step import Refusal, Step
from onceward.reports import operator_text, search, stats
from onceward.server.console.request import OperatorRequest
from onceward.store.tables import pauses

log = logging.getLogger(__name__)

S = TypeVar("S", bound=str)
_CHOICES: tuple[resolution.Choice, ...] = get_args(resolution.Choice)


def _one_of(visit: OperatorRequest, name: str, options: Collection[S]) -> S:
    for option in options:
        if option == visit.get(name):
            return option
    raise HTTPException(400, f"Nothing was changed: the {name} must be one of {', '.join(options)}.")


def _refused(visit: OperatorRequest, path: str, refusal: Refusal) -> Response:
    return visit.then(path, f"Nothing was changed: {refusal.reason}.", "bad")


def _after(visit: OperatorRequest, outcome: object, said: str) -> Response:
    """A refusal leads to the step as it stands now."""
    page = f"/steps/{visit.subject}"
    return (
        _refused(visit, page, outcome) if isinstance(outcome, Refusal) else visit.then(visit.get("back") or page, said)
    )


async def decide(visit: OperatorRequest) -> Response:
    approve = _one_of(visit, "answer", ("approve", "deny")) == "approve"
    outcome = await visit.store.write(
        approvals.decide, visit.subject, visit.get("approval"), visit.operator, approve=approve, note=visit.get("note")
    )
    sender = operator_text.who_sends(await visit.store.read(search.proxies))
    return _after(
        visit, outcome, f"Approved step {visit.subject}. {sender}" if approve else f"Denied step {visit.subject}."
    )


async def resolve(visit: OperatorRequest) -> Response:
    seen = Step(id=visit.subject, attempts=visit.number("attempts", -1), reason=visit.get("reason") or None)
    choice, note = _one_of(visit, "choice", _CHOICES), visit.get("note")
    outcome = await visit.store.write(
        resolution.resolve, seen, visit.operator, choice, note=note, external_id=visit.get("external_id") or None
    )
    status = "" if isinstance(outcome, Refusal) else operator_text.status(outcome)
    return _after(visit, outcome, f"Recorded your decision. Step {seen.id}: {status}.")


async def look(visit: OperatorRequest) -> Response:
    outcome = await visit.store.write(resolution.look_again, visit.subject, visit.operator)
    return _after(visit, outcome, "A proxy that has its server will look again, and add what it finds here.")


async def undo(visit: OperatorRequest) -> Response:
    outcome = await visit.store.write(resolution.request_undo, visit.subject, visit.operator)
    return _after(visit, outcome, f"Undo requested. {operator_text.who_sends(await visit.store.read(search.proxies))}")


async def halt(visit: OperatorRequest) -> Response:
    outcome = await visit.store.write(fanout.stop_by_operator, visit.subject, visit.operator, visit.get("note"))
    if isinstance(outcome, Refusal):
        return _refused(visit, "/runs", outcome)
    return visit.then(f"/runs/{outcome.id}", "Stopped. What it has not sent will never be sent.")


async def pause(visit: OperatorRequest) -> Response:
    kind, name = _one_of(visit, "kind", search.PAUSABLE), visit.get("name")
    if not name:
        raise HTTPException(400, f"Nothing was changed: name the {kind} to pause.")
    await visit.store.write(pauses.pause, kind, name, visit.operator, visit.get("note"))
    remark = await visit.store.read(stats.unmatched, kind, name, visit.tenant)
    return visit.then("/servers", remark or f"Paused the {kind} {name}.", "doubt" if remark else "good")


async def resume(visit: OperatorRequest) -> Response:
    kind, name = _one_of(visit, "kind", search.PAUSABLE), visit.get("name")
    if await visit.store.write(pauses.resume, kind, name, visit.operator):
        # The ledger has no place for a pause that is over.
        who = f"{shown(visit.operator.name)} of {shown(visit.tenant) if visit.tenant else 'every tenant'}"
        log.info("%s resumed the %s %s", who, kind, shown(name, 200))
        return visit.then("/servers", f"Resumed the {kind} {name}.")
    return _refused(visit, "/servers", Refusal("denied", "there is no such pause that you may lift"))


async def redeliver(visit: OperatorRequest) -> Response:
    if await visit.store.write(resolution.redeliver, visit.subject, visit.operator):
        return visit.then("/outbox", "It will be delivered again, under the same id.")
    return _refused(visit, "/outbox", Refusal("denied", "there is no such dead letter"))


async def log_out(visit: OperatorRequest) -> Response:
    site = visit.site
    await site.logins.end(site.cookie(visit.request, "login"))
    return site.set_cookie(site.redirect("/login"), "login", "", 0)
