"""Preparing a write: naming it, passing it through `before_tool_call`, and freezing what will be sent."""

from dataclasses import dataclass

from onceward.capabilities.catalog import Tool
from onceward.common.values import Json, digest, fingerprint, visible
from onceward.lifecycle.admission import Draft
from onceward.lifecycle.fanout import Launch
from onceward.policy import expressions
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.hook_types import RequireApproval, ToolCall
from onceward.policy.repeats import KeyKind
from onceward.policy.step import ID_LENGTH, Intent, Refusal, Step, call_variables, waiter_name
from onceward.policy.tool_schemas import KEY_ARGUMENT, REASON_ARGUMENT, RUN_ARGUMENT
from onceward.protocol.jsonrpc import without
from onceward.runtime.calls import RUN_META, Call
from onceward.runtime.services import Services
from onceward.runtime.write import checks, delegation
from onceward.runtime.write.checks import Checked
from onceward.store.tables import steps

MAX_KEY = 255
# Stands for a resource that could not be worked out: such calls exclude each other, and no branch holds it.
UNKNOWN_RESOURCE = "?"
# Ours to answer, or a way for the downstream to reply before it has written.
_NOT_PASSED_ON = ("requestState", "task")


@dataclass(frozen=True, slots=True)
class Origin:
    """Why the proxy, and not an agent, makes a call."""

    key: str | None = None
    undoes: str | None = None
    review: bool = False
    outbox: str | None = None
    age: float = 0.0
    until: float | None = None


def name_problem(what: str, value: object) -> Refusal | None:
    if value is None or (isinstance(value, str) and 0 < len(value) <= MAX_KEY and value.isprintable()):
        return None
    return Refusal("invalid_arguments", f"{what} must be text of 1 to {MAX_KEY} printable characters")


def take_run(call: Call, arguments: Json, tool: Tool) -> str | Refusal | None:
    """Remove the run argument, and return the run that the call names."""
    typed = None if RUN_ARGUMENT in tool.input.properties else arguments.pop(RUN_ARGUMENT, None) or None
    if call.run is not None and typed not in (None, call.run):
        return Refusal("invalid_arguments", "it names two different runs")
    run = typed if call.run is None else call.run
    return name_problem("a run handle", run) or (None if run is None else str(run))


def cost_of(contract: ResolvedContract, scope: Json) -> float | Refusal:
    cost = contract.cost
    try:
        return expressions.number(cost, scope) if isinstance(cost, str) else cost
    except expressions.ExpressionError as error:
        limited = contract.runs and contract.runs.max_cost is not None
        return Refusal("invalid_arguments", f"its cost cannot be worked out: {error}") if limited else 0.0


class PreparedWrite:
    """A write that has been named. Its key is settled only in the ledger, so it may be frozen more than once."""

    def __init__(
        self, services: Services, tool: Tool, contract: ResolvedContract, call: Call, origin: Origin | None
    ) -> None:
        self._services, self.tool, self.contract, self.call, self._origin = services, tool, contract, call, origin
        self.caller: Caller = call.peer.caller
        self.own_key = services.step_key()
        self.id = self.own_key[:ID_LENGTH]
        self.waiter_id = waiter_name(services.store.process, self.id)
        self._arguments = dict(call.arguments)
        typed = self._arguments.pop(KEY_ARGUMENT, None)
        # Models type a key as a number, or leave it blank, as readily as they type text.
        self._typed = str(typed) if type(typed) is int else None if typed == "" else typed
        run = take_run(call, self._arguments, tool)
        self._run = run if isinstance(run, str) else None
        self.problem = (
            name_problem(f"`{KEY_ARGUMENT}`", self._typed)
            or name_problem("an idempotency key", call.key)
            or (run if isinstance(run, Refusal) else None)
        )
        self._scope = (tool.namespace, tool.server.name, tool.name, self.caller.tenant)
        self._hash = fingerprint(self._arguments)
        self.twin = digest(ascii((self._scope, self.caller.principal, self._hash)))
        self._caller_key = (origin and origin.key) or (self._typed if call.key is None else str(call.key))
        self._checked = Checked(self._arguments)
        self._launch: Launch | None = None
        self.outlives_call = False
        """Once it is in the ledger it may be sent with no caller waiting: approved, queued, or resent under its key."""

    async def check(self) -> Refusal | None:
        """Run the hooks that see the caller's arguments. Returns a refusal that no earlier step can make moot."""
        tool, contract, hooks = self.tool, self.contract, self._services.hooks
        seen = {"args": self._arguments, "caller_key": self._caller_key or (self._origin and self._origin.outbox)}
        if refusal := checks.by_contract(checks.ON_CALLERS_ARGUMENTS, self._checked, seen, tool, contract).refusal:
            return Refusal(refusal.code, refusal.reason)
        if hooks["before_tool_call"]:
            risk = contract.risk
            self._checked = await checks.by_users(
                hooks,
                ToolCall(
                    tool.server.name, tool.name, self._arguments, self.caller, True, risk, self._caller_key, self._run
                ),
            )
        if self._origin and self._origin.review:
            self._checked = self._checked.after(RequireApproval(f"it undoes step {self._origin.undoes}"))
        if contract.mode == "delegate":
            scope = call_variables(self._checked.arguments, self.own_key, self.caller)
            launch = delegation.from_call(self._services, contract, scope)
            if isinstance(launch, Refusal):
                return launch
            self._launch = launch
        return None

    def freeze(self, key: str) -> tuple[Draft, Intent]:
        tool, contract, origin = self.tool, self.contract, self._origin
        intent = self._intent(key)
        scope = call_variables(intent.arguments, key, self.caller)
        checked = checks.by_contract(checks.ON_FINAL_ARGUMENTS, self._checked, scope, tool, contract)
        cost = cost_of(contract, scope)
        refusal = Refusal(checked.refusal.code, checked.refusal.reason) if checked.refusal else None
        outbox = origin.outbox if origin else None
        step = Step(
            id=self.id,
            key=key,
            caller_key=self._caller_key,
            namespace=tool.namespace,
            server=tool.server.name,
            tool=tool.name,
            route=tool.route,
            tenant=self.caller.tenant,
            principal=self.caller.principal,
            run=self._run,
            risk=contract.risk,
            contract_version=contract.version,
            recovery=contract.recovery,
            call_hash=self.twin,
            identity=self._identity() if contract.identity else None,
            args_hash=self._hash if intent.arguments is self._arguments else fingerprint(intent.arguments),
            resource=_resource(contract.resource, scope) if contract.resource else None,
            cost=0.0 if isinstance(cost, Refusal) else cost,
            undoes=origin.undoes if origin else None,
            outlives_caller=int(contract.delivery == "queued" or outbox is not None),
            from_outbox=int(outbox is not None),
            expires=origin.until if origin else None,
            waiters="" if outbox else self.waiter_id,
        )
        self.outlives_call = bool(
            checked.approval or step.outlives_caller or (contract.send_key and contract.send_key.honoured)
        )
        kind: KeyKind | None = "program" if origin or self.call.key is not None else "typed" if self._typed else None
        draft = Draft(
            step=step,
            intent=steps.intent_text(intent),
            contract=contract,
            listed_name=tool.listed_name,
            keys=self._keys() if kind else (),
            key_kind=kind,
            refusal=refusal or (cost if isinstance(cost, Refusal) else None),
            approval=checked.approval,
            launch=self._launch,
            direct=not (self._services.hooks["before_side_effect_commit"] or contract.reads_first),
            waited=origin.age if origin else 0.0,
            outbox=outbox,
        )
        return draft, intent

    def _keys(self) -> list[str]:
        named = [
            ("proxy", self._origin and self._origin.key),
            ("program", self.call.key),
            (("typed", self.caller.principal), self._typed),
        ]
        return [digest(ascii((self._scope, kind, key))) for kind, key in named if key]

    def _identity(self) -> str | None:
        fields = {name: self._arguments.get(name) for name in self.contract.identity}
        return fingerprint(self._scope, fields) if any(value is not None for value in fields.values()) else None

    def _intent(self, key: str) -> Intent:
        tool, send_key = self.tool, self.contract.send_key
        arguments = self._checked.arguments
        params = without(self.call.params, *_NOT_PASSED_ON)
        meta: Json = {}
        if KEY_ARGUMENT in tool.input.properties:
            arguments = arguments | {KEY_ARGUMENT: self._typed or key}
        if send_key and send_key.argument:
            arguments = arguments | {send_key.argument: key}
        elif send_key and send_key.append_to:
            arguments = arguments | {send_key.append_to: _appended(arguments.get(send_key.append_to), key)}
        elif send_key and send_key.meta:
            meta[send_key.meta] = key
        if self._launch:
            handles = list(self._launch.handles)
            meta |= {delegation.BRANCHES_META: handles} | ({RUN_META: handles[0]} if len(handles) == 1 else {})
            if REASON_ARGUMENT not in tool.input.properties:
                arguments = without(arguments, REASON_ARGUMENT)
        if meta:
            params["_meta"] = (params.get("_meta") or {}) | meta
        server, trace = tool.server, (params.get("_meta") or {}).get("traceparent")
        return Intent(
            arguments=arguments,
            params=params,
            target=server.target,
            account=server.config.account,
            session=self.call.session,
            trace=visible(trace, 100) if isinstance(trace, str) else None,
        )


def _appended(value: object, key: str) -> object:
    """A list gets the key as an item. Text gets it as a last line, visible, since some servers strip comments."""
    if isinstance(value, list):
        return [*value, key]
    if value is None or isinstance(value, str):
        return f"{value}\n\nOnceward-Key: {key}" if value else f"Onceward-Key: {key}"
    return value


def _resource(source: str, scope: Json) -> str:
    try:
        return visible(expressions.as_text(expressions.evaluate(source, scope)), 500)
    except expressions.ExpressionError:
        return UNKNOWN_RESOURCE
