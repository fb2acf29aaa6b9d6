"""All the tools that a caller has, the downstreams' and ours, and where each call goes."""

from collections.abc import Awaitable, Callable

from onceward.capabilities.catalog import Catalog
from onceward.common.values import Json, visible
from onceward.lifecycle.change import no_such_step
from onceward.policy.callers import Caller
from onceward.policy.replies import Answered
from onceward.policy.step import Refusal
from onceward.policy.tool_schemas import Schema
from onceward.runtime import answers, notices
from onceward.runtime.builtin_tools.runs import RunTools
from onceward.runtime.calls import STEP_META, Call
from onceward.runtime.engine import Engine
from onceward.server.mcp.builtin_tools import BUILTINS, MAX_WAIT
from onceward.store.tx import StoreError

_SCHEMAS = {builtin.definition["name"]: Schema(builtin.definition["inputSchema"]) for builtin in BUILTINS}


class ToolRouter:
    def __init__(self, guard: Engine) -> None:
        self._guard, self._services = guard, guard.services
        runs = RunTools(guard.services)
        self._handlers: dict[str, Callable[[Call], Awaitable[Answered | Refusal]]] = {
            "onceward_status": self._status,
            "onceward_resolve": self._resolve,
            "onceward_undo": lambda call: guard.steps.undo(call, call.arguments["step"]),
        }
        if guard.services.config.runs:
            self._handlers |= {"onceward_begin_run": runs.begin, "onceward_finish": runs.finish}
            if guard.services.config.runs.fanout:
                self._handlers["onceward_delegate"] = runs.delegate

    def tools(self, caller: Caller) -> list[Json]:
        listed = [tool for tool in self._services.catalog.of(caller.tenant) if tool.open_to(caller)]
        writes = [tool for tool in listed if tool.contract.mode != "read"]
        builtins = [builtin.definition for builtin in BUILTINS if builtin.useful(self._services.config, writes)]
        return [*(tool.definition for tool in listed), *builtins]

    async def call(self, call: Call) -> Answered:
        catalog = self._services.catalog.of(call.peer.caller.tenant)
        if (tool := catalog.find(call.name)) and tool.open_to(call.peer.caller):
            return await self._guard.call(tool, call)
        if call.name not in self._handlers:
            return self._unknown(call.name, catalog)
        problem = _SCHEMAS[call.name].problem(call.arguments)
        try:
            outcome = Refusal("invalid_arguments", problem) if problem else await self._handlers[call.name](call)
        except StoreError as error:
            outcome = Refusal("unavailable", str(error))
        return answers.refused(outcome, notices.not_done(outcome)) if isinstance(outcome, Refusal) else outcome

    def _unknown(self, name: str, catalog: Catalog) -> Answered:
        for server in catalog.servers.values():
            if server.problem and not server.tools and name.startswith(catalog.prefix(server.name)):
                return answers.refused(Refusal("unavailable", server.problem))
        return Answered({"content": [answers.text(f"Unknown tool: {visible(name, 200)}")], "isError": True})

    async def _status(self, call: Call) -> Answered | Refusal:
        step, wait = call.arguments["step"], min(call.arguments.get("wait", 0), MAX_WAIT)
        result = await self._guard.steps.status(call.peer.caller, step, wait, call.peer)
        return Refusal("invalid_arguments", no_such_step(step)) if result is None else Answered(result)

    async def _resolve(self, call: Call) -> Answered | Refusal:
        finding, evidence = call.arguments["finding"], call.arguments.get("evidence", "")
        if finding != "withdrawn" and not evidence.strip():
            return Refusal("invalid_arguments", "`evidence` must say what you checked")
        step = await self._guard.steps.attest(call.peer.caller, call.arguments["step"], finding, evidence)
        if isinstance(step, Refusal):
            return step
        return Answered({"content": [answers.text(notices.resolved(step))], "_meta": {STEP_META: step.summary("ok")}})
