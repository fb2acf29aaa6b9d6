"""The tasks extension. A task is a step that is still waiting, so it is as durable as the ledger."""

from datetime import UTC, datetime

from mcp.shared.inbound import MCP_NAME_HEADER, decode_header_value
from mcp_types import HEADER_MISMATCH, MISSING_REQUIRED_CLIENT_CAPABILITY

from onceward.common.values import Json, digest
from onceward.lifecycle import elicitations
from onceward.policy.step import Step
from onceward.protocol import versions
from onceward.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, member
from onceward.runtime import notices
from onceward.runtime.calls import STEP_META
from onceward.runtime.engine import Engine
from onceward.server.mcp.request import ClientRequest, RpcError

_POLL_MS = 1000
_MAX_ANSWERED = 10_000


def wants_tasks(exchange: ClientRequest) -> bool:
    return exchange.stateless and versions.TASKS in member(exchange.capabilities, "extensions")


def _waiting(step: Step) -> bool:
    """Whether it will move by itself or by an approval. Otherwise the model should read its notice now."""
    return not step.final and (step.due is not None or step.question is not None)


def _task(step: Step, status: str, **more: object) -> Json:
    created, changed = (datetime.fromtimestamp(moment, UTC).isoformat() for moment in (step.created, step.changed))
    return {"taskId": step.id, "status": status, "createdAt": created, "lastUpdatedAt": changed, "ttlMs": None, **more}


def _working(step: Step) -> Json:
    return _task(step, "working", statusMessage=notices.waiting(step), pollIntervalMs=_POLL_MS)


def _stem(step: Step) -> str:
    """Begins the keys of the open question. A task may use a key only once, and servers reuse theirs."""
    return f"{digest(step.question or step.approval or '')[:8]}-"


class Tasks:
    def __init__(self, guard: Engine) -> None:
        self._steps, self._store = guard.steps, guard.services.store
        self._answered: dict[str, None] = {}
        """Approvals whose form came back undecided. Showing it again at each poll would give the person no peace."""

    async def instead_of(self, result: Json, exchange: ClientRequest) -> Json:
        """A task, if the result of this call only says that its step is waiting."""
        about = member(member(result, "_meta"), STEP_META)
        if about.get("code") in ("approval_pending", "in_progress", "outcome_unknown"):
            step = await self._steps.get(exchange.caller, about.get("id", ""))
            if step and _waiting(step) and not await self._store.read(elicitations.task_ending, step):
                return {"resultType": "task", **_working(step), "_meta": {STEP_META: about}}
        return result

    async def answer(self, exchange: ClientRequest) -> Json:
        method, caller, task_id = exchange.method, exchange.caller, exchange.params.get("taskId")
        if not exchange.stateless or method not in ("tasks/get", "tasks/update", "tasks/cancel"):
            raise RpcError(METHOD_NOT_FOUND, "Method not found", data=method)
        if not wants_tasks(exchange):
            needed: Json = {"requiredCapabilities": {"extensions": {versions.TASKS: {}}}}
            raise RpcError(MISSING_REQUIRED_CLIENT_CAPABILITY, "Declare the tasks extension first.", data=needed)
        if exchange.headers and decode_header_value(exchange.headers.get(MCP_NAME_HEADER)) != task_id:
            raise RpcError(HEADER_MISMATCH, "The Mcp-Name header must be the `taskId`.")
        step = await self._steps.get(caller, task_id) if isinstance(task_id, str) else None
        if step is None:
            raise RpcError(INVALID_PARAMS, "There is no such task.")
        ending = await self._store.read(elicitations.task_ending, step)
        if method == "tasks/get":
            return ending or await self._state(step, exchange)
        if ending is None and method == "tasks/cancel":
            await self._steps.withdraw(caller, step.id)
        elif ending is None:
            await self._update(step, member(exchange.params, "inputResponses"))
        return {}

    async def _update(self, step: Step, given: Json) -> None:
        stem = _stem(step)
        if responses := {key.removeprefix(stem): each for key, each in given.items() if key.startswith(stem)}:
            await self._steps.respond(step, responses)
            self._answered[step.approval or step.id] = None
            if len(self._answered) > _MAX_ANSWERED:
                del self._answered[next(iter(self._answered))]

    async def _state(self, step: Step, exchange: ClientRequest) -> Json:
        if step.state == "failed" and step.reason == "withdrawn":
            return await self._store.write(elicitations.end_task, step, _task(step, "cancelled"))
        if not _waiting(step):
            completed = _task(step, "completed", result=await self._steps.status(exchange.caller, step.id))
            return await self._store.write(elicitations.end_task, step, completed)
        askable = step.question or (step.approval or step.id) not in self._answered
        if askable and (requests := await self._steps.question(step, exchange.capabilities)):
            keyed = {_stem(step) + name: request for name, request in requests.items()}
            return _working(step) | {"status": "input_required", "inputRequests": keyed}
        return _working(step)
