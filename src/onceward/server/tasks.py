"""The tasks extension. A task is a step that is still waiting, so it is as durable as the ledger."""

from datetime import UTC, datetime

from mcp.shared.inbound import MCP_NAME_HEADER, decode_header_value
from mcp_types import HEADER_MISMATCH, MISSING_REQUIRED_CLIENT_CAPABILITY

from onceward.capabilities import eras
from onceward.capabilities.messages import INVALID_PARAMS, METHOD_NOT_FOUND, member
from onceward.policy.steps import Step
from onceward.policy.values import Json
from onceward.runtime import notices
from onceward.runtime.calls import STEP_META
from onceward.runtime.guard import Guard
from onceward.server.exchange import Exchange, RpcError

_POLL_MS = 1000
_MAX_ANSWERED = 10_000


def wants_tasks(exchange: Exchange) -> bool:
    return exchange.stateless and eras.TASKS in member(exchange.capabilities, "extensions")


def _waiting(step: Step) -> bool:
    """Whether it will move by itself or by an approval. Otherwise the model should read its notice now."""
    return not step.final and (step.due is not None or step.question is not None)


def _task(step: Step, status: str, **more: object) -> Json:
    created, changed = (datetime.fromtimestamp(moment, UTC).isoformat() for moment in (step.created, step.changed))
    return {"taskId": step.id, "status": status, "createdAt": created, "lastUpdatedAt": changed, "ttlMs": None, **more}


def _working(step: Step) -> Json:
    return _task(step, "working", statusMessage=notices.waiting(step), pollIntervalMs=_POLL_MS)


class Tasks:
    def __init__(self, guard: Guard) -> None:
        self._steps = guard.steps
        self._answered: dict[str, None] = {}
        """Approvals whose form came back undecided. Showing it again at each poll would give the person no peace."""

    async def instead_of(self, result: Json, exchange: Exchange) -> Json:
        """A task, if the result of this call only says that its step is waiting."""
        about = member(member(result, "_meta"), STEP_META)
        if about.get("code") in ("approval_pending", "in_progress", "outcome_unknown"):
            step = await self._steps.get(exchange.caller, about.get("id", ""))
            if step and _waiting(step):
                return {"resultType": "task", **_working(step), "_meta": {STEP_META: about}}
        return result

    async def answer(self, exchange: Exchange) -> Json:
        method, caller, task_id = exchange.method, exchange.caller, exchange.params.get("taskId")
        if not exchange.stateless or method not in ("tasks/get", "tasks/update", "tasks/cancel"):
            raise RpcError(METHOD_NOT_FOUND, "Method not found", data=method)
        if not wants_tasks(exchange):
            needed: Json = {"requiredCapabilities": {"extensions": {eras.TASKS: {}}}}
            raise RpcError(MISSING_REQUIRED_CLIENT_CAPABILITY, "Declare the tasks extension first.", data=needed)
        if exchange.headers and decode_header_value(exchange.headers.get(MCP_NAME_HEADER)) != task_id:
            raise RpcError(HEADER_MISMATCH, "The Mcp-Name header must be the `taskId`.")
        step = await self._steps.get(caller, task_id) if isinstance(task_id, str) else None
        if step is None:
            raise RpcError(INVALID_PARAMS, "There is no such task.")
        if method == "tasks/get":
            return await self._state(step, exchange)
        if method == "tasks/cancel":
            await self._steps.withdraw(caller, step.id)
        elif responses := member(exchange.params, "inputResponses"):
            await self._steps.respond(caller, step.id, responses)
            self._answered[step.approval or step.id] = None
            if len(self._answered) > _MAX_ANSWERED:
                del self._answered[next(iter(self._answered))]
        return {}

    async def _state(self, step: Step, exchange: Exchange) -> Json:
        if step.state == "failed" and step.reason == "withdrawn":
            return _task(step, "cancelled")
        if not _waiting(step):
            return _task(step, "completed", result=await self._steps.status(exchange.caller, step.id))
        askable = step.question or (step.approval or step.id) not in self._answered
        if askable and (requests := await self._steps.question(exchange.caller, step.id, exchange.capabilities)):
            return _working(step) | {"status": "input_required", "inputRequests": requests}
        return _working(step)
