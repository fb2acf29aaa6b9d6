"""Handles the console's forms. Each runs a ledger transaction, which itself checks the operator's tenant and role."""

import logging
from collections.abc import Collection
from typing import TypeVar, cast, get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from onceward.common.values import shown
from onceward.lifecycle import approvals, compensation, fanout, pauses, resolution
from onceward.policy.refusals import Refusal
from onceward.policy.states import Reason
from onceward.policy.step import Step
from onceward.reports import operator_text, pause_view
from onceward.server.console.request import OperatorRequest
from onceward.store.tables import processes

log = logging.getLogger(__name__)

_Option = TypeVar("_Option", bound=str)
_CHOICES: tuple[resolution.Choice, ...] = get_args(resolution.Choice)


def _one_of(request: OperatorRequest, name: str, options: Collection[_Option]) -> _Option:
    """Return a field of the form that must be one of the options, or answer with HTTP 400."""
    for option in options:
        if option == request.get(name):
            return option
    raise HTTPException(400, f"Nothing was changed: the {name} must be one of {', '.join(options)}.")


def _refused(request: OperatorRequest, path: str, refusal: Refusal) -> Response:
    return request.redirect_with_banner(path, f"Nothing was changed: {refusal.reason}.", "bad")


def _after_step_action(request: OperatorRequest, outcome: object, banner: str) -> Response:
    """Go back to the page that the form was on. After a refusal, go to the step, to show its current state."""
    step_page = f"/steps/{request.path_id}"
    if isinstance(outcome, Refusal):
        return _refused(request, step_page, outcome)
    return request.redirect_with_banner(request.get("back") or step_page, banner)


async def decide(request: OperatorRequest) -> Response:
    approve = _one_of(request, "answer", ("approve", "deny")) == "approve"
    outcome = await request.store.write(
        approvals.decide,
        request.path_id,
        request.get("approval"),
        request.operator,
        approve=approve,
        note=request.get("note"),
    )
    running_proxies = await request.store.read(processes.count)
    sender = "" if isinstance(outcome, Refusal) else operator_text.after_release(outcome, running_proxies)
    banner = f"Approved step {request.path_id}. {sender}" if approve else f"Denied step {request.path_id}."
    return _after_step_action(request, outcome, banner)


async def resolve(request: OperatorRequest) -> Response:
    # The form says what the operator saw, so that the decision is refused if the step has changed since.
    reason = cast("Reason | None", request.get("reason") or None)  # It is only compared with the step's own.
    offered_route = request.get("offered_route") or None
    seen = Step(id=request.path_id, attempts=request.number("attempts", -1), reason=reason, offered_route=offered_route)
    choice = _one_of(request, "choice", _CHOICES)
    note = request.get("note")
    outcome = await request.store.write(
        resolution.resolve, seen, request.operator, choice, note=note, external_id=request.get("external_id") or None
    )
    status = "" if isinstance(outcome, Refusal) else operator_text.status(outcome)
    return _after_step_action(request, outcome, f"Recorded your decision. Step {seen.id}: {status}.")


async def look_again(request: OperatorRequest) -> Response:
    outcome = await request.store.write(resolution.look_again, request.path_id, request.operator)
    return _after_step_action(
        request, outcome, "A proxy that has its server will look again, and add what it finds here."
    )


async def undo(request: OperatorRequest) -> Response:
    outcome = await request.store.write(compensation.request, request.path_id, request.operator)
    sender = operator_text.who_sends(await request.store.read(processes.count))
    return _after_step_action(request, outcome, f"Undo requested. {sender}")


async def stop_run(request: OperatorRequest) -> Response:
    outcome = await request.store.write(fanout.stop_by_operator, request.path_id, request.operator, request.get("note"))
    if isinstance(outcome, Refusal):
        return _refused(request, "/runs", outcome)
    return request.redirect_with_banner(f"/runs/{outcome.id}", "Stopped. What it has not sent will never be sent.")


async def pause(request: OperatorRequest) -> Response:
    kind = _one_of(request, "kind", pause_view.KINDS)
    name = request.get("name")
    if not name:
        raise HTTPException(400, f"Nothing was changed: name the {kind} to pause.")
    await request.store.write(pauses.pause, kind, name, request.operator, request.get("note"))
    # The pause holds even if the name matches nothing yet, but then it may be a typing mistake.
    warning = await request.store.read(pause_view.warning_if_unmatched, kind, name, request.tenant)
    if warning:
        return request.redirect_with_banner("/servers", warning, "doubt")
    return request.redirect_with_banner("/servers", f"Paused the {kind} {name}.")


async def resume(request: OperatorRequest) -> Response:
    kind = _one_of(request, "kind", pause_view.KINDS)
    name = request.get("name")
    if await request.store.write(pauses.resume, kind, name, request.operator):
        # The ledger deletes a pause that is lifted, so the log is the only record of who lifted it.
        tenant = shown(request.tenant) if request.tenant else "every tenant"
        log.info("%s of %s resumed the %s %s", shown(request.operator.name), tenant, kind, shown(name, 200))
        return request.redirect_with_banner("/servers", f"Resumed the {kind} {name}.")
    return _refused(request, "/servers", Refusal("denied", "there is no such pause that you may lift"))


async def redeliver(request: OperatorRequest) -> Response:
    if await request.store.write(resolution.redeliver, request.path_id, request.operator):
        return request.redirect_with_banner("/outbox", "It will be delivered again, under the same id.")
    return _refused(request, "/outbox", Refusal("denied", "there is no such dead letter"))


async def log_out(request: OperatorRequest) -> Response:
    site = request.site
    await site.logins.end(site.cookie(request.http, "login"))
    return site.clear_cookie(site.redirect("/login"), "login")
