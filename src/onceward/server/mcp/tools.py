"""Lists the tools that a caller may use, and routes each call to the engine or to a built-in tool."""

from collections.abc import Awaitable, Callable

from msgspec import structs

from onceward.capabilities.catalog import Catalog
from onceward.capabilities.interfaces import Peer
from onceward.capabilities.tool import Tool
from onceward.common.json_schema import Schema
from onceward.common.values import Json, visible
from onceward.policy.callers import Caller
from onceward.policy.refusals import Refusal, no_such_step
from onceward.policy.replies import Answered
from onceward.policy.tool_schemas import RUN_ARGUMENT
from onceward.protocol.jsonrpc import without
from onceward.runtime import answers, notices
from onceward.runtime.builtin_tools.runs import RunTools
from onceward.runtime.calls import STEP_META, Call
from onceward.runtime.engine import Engine
from onceward.server.mcp.builtin_tools import BUILTINS, MAX_WAIT
from onceward.store.tx import StoreError

_BUILTIN_SCHEMAS = {builtin.definition["name"]: Schema(builtin.definition["inputSchema"]) for builtin in BUILTINS}


def _why_withheld(tool: Tool) -> str:
    if tool.excluded_by:
        return f"its server's `{tool.excluded_by}` list keeps it from callers"
    if tool.hidden:
        return "its contract has `mode: deny`"
    return f"it needs one of the roles {', '.join(tool.contract.roles)}"


class ToolRouter:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._services = engine.services
        runs = RunTools(engine.services)
        self._builtin_handlers: dict[str, Callable[[Call], Awaitable[Answered | Refusal]]] = {
            "onceward_status": self._status,
            "onceward_resolve": self._resolve,
            "onceward_undo": lambda call: engine.steps.undo(call, call.arguments["step"]),
        }
        if engine.services.config.runs:
            self._builtin_handlers |= {"onceward_begin_run": runs.begin, "onceward_finish": runs.finish}
            if engine.services.config.runs.fanout:
                self._builtin_handlers["onceward_delegate"] = runs.delegate

    def tools(self, caller: Caller) -> list[Json]:
        """Return the definitions for `tools/list`: the servers' tools first, and then the built-in ones."""
        allowed = [tool for tool in self._services.catalog.of(caller.tenant) if tool.open_to(caller)]
        guarded = [tool for tool in allowed if not tool.observed]
        if not guarded and (allowed or self._services.config.observe):
            return [tool.definition for tool in allowed]
        writes = [tool for tool in guarded if tool.listed_contract.mode != "read"]
        builtins = [builtin.definition for builtin in BUILTINS if builtin.is_listed(self._services.config, writes)]
        return [*(tool.definition for tool in allowed), *builtins]

    async def call(self, call: Call) -> Answered:
        catalog = self._services.catalog.of(call.peer.caller.tenant)
        tool = catalog.find(call.name)
        if tool and tool.open_to(call.peer.caller):
            return await self._engine.call(tool, call)
        if call.name not in self._builtin_handlers:
            # The caller is not told that the tool exists, but the audit trail says what was tried.
            if withheld := catalog.find_even_if_hidden(call.name):
                self._services.refusals.of_tool(withheld, call, Refusal("denied", _why_withheld(withheld)))
            return self._unknown_tool(call.name, catalog)
        outcome = await self._call_builtin(call)
        if isinstance(outcome, Refusal):
            self._services.refusals.of_builtin(catalog.realm, call, outcome)
            return answers.refused(outcome, notices.not_done(outcome))
        return outcome

    def record_overload(self, name: object, peer: Peer, refusal: Refusal) -> None:
        """Record a call that its tenant had no room for. Its arguments are left out, to keep this cheap."""
        tool = self._services.catalog.of(peer.caller.tenant).find(str(name))
        if tool:
            self._services.refusals.of_tool(tool, Call(tool.listed_name, {}, peer), refusal)

    async def _call_builtin(self, call: Call) -> Answered | Refusal:
        # A model is told to pass its run's handle in every call, so each built-in tool accepts one.
        run = call.arguments.get(RUN_ARGUMENT) if call.run is None else call.run
        call = structs.replace(call, arguments=without(call.arguments, RUN_ARGUMENT), run=run)
        if problem := _BUILTIN_SCHEMAS[call.name].problem(call.arguments):
            return Refusal("invalid_arguments", problem)
        step_id = call.arguments.get("step")
        try:
            if step_id and await self._engine.steps.is_in_other_submission(step_id, run):
                return no_such_step(step_id)
            return await self._builtin_handlers[call.name](call)
        except StoreError as error:
            return Refusal("unavailable", str(error))

    def _unknown_tool(self, name: str, catalog: Catalog) -> Answered:
        """If the name could belong to a server that has never listed its tools, say what is wrong with that server."""
        for server in catalog.servers.values():
            if server.problem and not server.tools and name.startswith(catalog.prefix(server.name)):
                return answers.refused(Refusal("unavailable", server.problem))
        return Answered({"content": [answers.text(f"Unknown tool: {visible(name, 200)}")], "isError": True})

    async def _status(self, call: Call) -> Answered | Refusal:
        step_id = call.arguments["step"]
        wait = min(call.arguments.get("wait", 0), MAX_WAIT)
        result = await self._engine.steps.status(call.peer.caller, step_id, wait, call.peer)
        return no_such_step(step_id) if result is None else Answered(result)

    async def _resolve(self, call: Call) -> Answered | Refusal:
        finding = call.arguments["finding"]
        evidence = call.arguments.get("evidence", "")
        if finding != "withdrawn" and not evidence.strip():
            return Refusal("invalid_arguments", "`evidence` must say what you checked")
        step = await self._engine.steps.attest(call.peer.caller, call.arguments["step"], finding, evidence)
        if isinstance(step, Refusal):
            return step
        return Answered({"content": [answers.text(notices.resolved(step))], "_meta": {STEP_META: step.summary("ok")}})
