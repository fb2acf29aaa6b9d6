"""Preparing a write: all that can be worked out about a call before the ledger sees it."""

from dataclasses import dataclass
from typing import Any

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, digest, encode, fingerprint, visible
from onceward.lifecycle.admission import Draft
from onceward.lifecycle.fanout import Launch
from onceward.policy import expressions, rewording, send_key
from onceward.policy.callers import Caller
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.costs import FREE, Cost, cost_of
from onceward.policy.hook_types import RequireApproval, ToolCall
from onceward.policy.intent import Intent, call_variables
from onceward.policy.refusals import Refusal
from onceward.policy.repeats import KeyKind
from onceward.policy.step import ID_LENGTH, Step, waiter_name
from onceward.policy.tool_schemas import KEY_ARGUMENT, REASON_ARGUMENT
from onceward.protocol.jsonrpc import without
from onceward.runtime import checks
from onceward.runtime.call_fields import name_problem, pop_run_handle
from onceward.runtime.calls import RUN_META, Call
from onceward.runtime.checks import CheckResult
from onceward.runtime.services import Services
from onceward.runtime.write import delegation
from onceward.store.tables import payloads

# The resource of a call whose `resource` expression failed. Such calls exclude each other, and no branch holds it.
UNKNOWN_RESOURCE = "?"
# Request parameters that are not passed downstream. `requestState` is the proxy's own, and `task` would let the
# downstream reply before it has written.
_NOT_PASSED_ON = ("requestState", "task")
# Larger calls are too long to be judged nearly identical, so they need no outline.
_MAX_OUTLINED = 20_000
# What models put in the key argument when a strict schema makes them fill it in, and they have no key to give.
_PLACEHOLDER_KEYS = frozenset(("", "null", "none", "nil", "n/a", "na", "undefined", "string", "unknown", "-"))


@dataclass(frozen=True, slots=True)
class Origin:
    """What is special about a call that the proxy makes itself: a compensation, or a call from the outbox."""

    key: str | None = None
    """The idempotency key that the proxy chose for it."""
    undoes: str | None = None
    """The id of the step that it is the compensation of."""
    needs_review: bool = False
    """A person must approve it, whatever its own contract says."""
    outbox_id: str | None = None
    """The id of the outbox message that asked for it."""
    age: float = 0.0
    """How many seconds it has already waited in the outbox."""
    expires: float | None = None
    """It may not be sent after this time."""


class PreparedWrite:
    """A write call on its way to the ledger. Look at `problem`, then call `check`, and then `freeze`.

    Three kinds of key can name a call. A *typed* key is an argument, so a model wrote it. A *program* key comes in
    `_meta`, a header or an unlisted argument. A *proxy* key comes with an `Origin`. None of these is the step's key,
    which the proxy makes and sends downstream.
    """

    def __init__(
        self,
        services: Services,
        tool: Tool,
        contract: ResolvedContract,
        call: Call,
        origin: Origin | None,
    ) -> None:
        self._services = services
        self.tool = tool
        self.contract = contract
        self.call = call
        self._origin = origin
        self.caller: Caller = call.peer.caller

        self.own_key = services.step_key()
        """The key of the call's step, if it makes a new one that does not inherit an earlier step's key."""
        self.id = self.own_key[:ID_LENGTH]
        """The id of the call's step, if it makes a new one."""
        self.waiter_id = waiter_name(services.store.process, self.id)

        self._arguments = dict(call.arguments)
        """The caller's arguments, without the key and the run handle."""
        self._own_key_value = self._arguments.pop(tool.own_key_argument, None) if tool.own_key_argument else None
        """What the caller gave for the tool's own key argument, exactly as it gave it."""
        given_to_proxy = _as_typed_key(self._arguments.pop(KEY_ARGUMENT, None))
        self._typed_key = _as_typed_key(self._own_key_value) or given_to_proxy
        self._proxy_key = origin.key if origin else None
        self._outbox_id = origin.outbox_id if origin else None
        self._caller_key = self._proxy_key or (self._typed_key if call.key is None else str(call.key))
        """The one key that operators and hooks are shown."""
        run = pop_run_handle(call, self._arguments, tool)
        self._run = run if isinstance(run, str) else None
        self.problem = (
            name_problem(f"`{tool.key_argument}`", self._typed_key)
            or name_problem("an idempotency key", call.key)
            or (run if isinstance(run, Refusal) else None)
        )
        """What is wrong with the call's keys or run handle, if anything is."""

        self._scope = (tool.namespace, tool.server.name, tool.name, self.caller.tenant)
        """This goes into every hash, so that calls to another tool or from another tenant never match."""
        self._arguments_hash = fingerprint(self._arguments)
        self._owner = _owner_in_hashes(self.caller)
        self.call_hash = digest(ascii((self._scope, self._owner, self._arguments_hash)))

        self._has_program_key = origin is not None or call.key is not None
        """The repeat rules trust the proxy's own keys as they trust a program's."""
        self.key_kind: KeyKind | None = None
        """The most trusted kind of key that the call has."""
        if self._caller_key is not None:
            self.key_kind = "program" if self._has_program_key else "typed"

        self._check_result = CheckResult(self._arguments)
        self._launch: Launch | None = None
        self.outlives_call = False
        """Whether its step could be sent with no caller waiting: after an approval, from a queue, or as a resend."""

    async def check(self) -> Refusal | None:
        """Run the checks on the caller's arguments and users' hooks, and read any delegation.

        A refusal that is returned here is final. One from a user's hook is kept for the draft instead, because a call
        that only repeats an earlier step must still learn that step's outcome.
        """
        tool, contract, origin = self.tool, self.contract, self._origin
        variables = {"args": self._arguments, "caller_key": self._caller_key or self._outbox_id}
        result = checks.run_contract_checks(checks.ON_CALLERS_ARGUMENTS, self._check_result, variables, tool, contract)
        if result.refusal:
            return Refusal(result.refusal.code, result.refusal.reason)
        if self._services.hooks["before_tool_call"]:
            result = await checks.run_user_hooks(self._services.hooks, self._hook_record())
        if origin and origin.needs_review:
            result = result.with_answer(RequireApproval(f"it undoes step {origin.undoes}"))
        self._check_result = result
        if contract.mode == "delegate":
            variables = call_variables(result.arguments, self.own_key, self.caller)
            launch = delegation.from_call(self._services, contract, variables)
            if isinstance(launch, Refusal):
                return launch
            self._launch = launch
        return None

    def freeze(self, key: str) -> tuple[Draft, Intent]:
        """Fix exactly what would be sent under this step key, and draft the step for admission.

        The ledger may answer that the step must use an earlier step's key. The key can be part of what is sent, so
        the write is then frozen again.
        """
        tool, contract = self.tool, self.contract
        intent = self._intent(key)
        variables = call_variables(intent.arguments, key, self.caller)
        result = checks.run_contract_checks(checks.ON_FINAL_ARGUMENTS, self._check_result, variables, tool, contract)
        refusal = Refusal(result.refusal.code, result.refusal.reason) if result.refusal else None
        cost = cost_of(contract, variables)
        if isinstance(cost, Refusal):
            refusal = refusal or cost
            cost = FREE
        encoded_intent = payloads.encode_intent(intent)
        is_outlined = not (contract.is_harmless or self._has_program_key) and len(encoded_intent) <= _MAX_OUTLINED
        outline = rewording.outline(result.arguments) if is_outlined else None
        step = self._new_step(key, intent, variables, cost, outline)

        may_be_resent = contract.send_key and contract.send_key.honoured
        self.outlives_call = bool(result.approval or step.outlives_caller or may_be_resent)
        reads_first = contract.reads_first or (contract.reconcile.found and self._services.undated_tools.has(step))
        work_before_send = reads_first or self._services.hooks["before_side_effect_commit"]
        draft = Draft(
            step=step,
            intent=encoded_intent,
            arguments=result.arguments,
            contract=contract,
            listed_name=tool.listed_name,
            first_release_route=self._services.catalog.first_release_routes.get(tool.route),
            keys=self._key_hashes() if self.key_kind else (),
            key_argument=tool.key_argument,
            key_goes_downstream=tool.own_key_argument is not None,
            refusal=refusal,
            approval=result.approval,
            launch=self._launch,
            direct=not work_before_send,
            waited=self._origin.age if self._origin else 0.0,
            outbox=self._outbox_id,
        )
        return draft, intent

    def _hook_record(self) -> ToolCall:
        return ToolCall(
            server=self.tool.server.name,
            tool=self.tool.name,
            arguments=self._arguments,
            caller=self.caller,
            is_write=True,
            risk=self.contract.risk,
            caller_key=self._caller_key,
            run=self._run,
        )

    def _new_step(self, key: str, intent: Intent, variables: Json, cost: Cost, outline: int | None) -> Step:
        tool, contract, origin = self.tool, self.contract, self._origin
        from_outbox = self._outbox_id is not None
        is_asked_of_local_server = bool(tool.server.config.command) and not from_outbox
        sent_unchanged = intent.arguments is self._arguments
        return Step(
            id=self.id,
            key=key,
            caller_key=self._caller_key,
            namespace=tool.namespace,
            server=tool.server.name,
            tool=tool.name,
            route=tool.route,
            asked_of=self._services.store.process if is_asked_of_local_server else None,
            launch=tool.server.launch if is_asked_of_local_server else None,
            tenant=self.caller.tenant,
            principal=self.caller.principal,
            roles=encode(sorted(self.caller.roles)) if self.caller.roles else None,
            has_jwt=int(self.caller.has_jwt),
            end_user=self.caller.end_user,
            conversation=self.caller.conversation,
            session=self.caller.session,
            run=self._run,
            kind=contract.kind,
            only_adds=int(contract.only_adds),
            outline=outline,
            risk=contract.risk,
            contract_version=contract.version,
            recovery=contract.recovery,
            call_hash=self.call_hash,
            identity=self._identity_hash() if contract.identity else None,
            args_hash=self._arguments_hash if sent_unchanged else fingerprint(intent.arguments),
            keyless_hash=None if sent_unchanged else self._keyless_hash(),
            resource=_resource(contract.resource, variables) if contract.resource else None,
            cost=cost.amount,
            cost_by=cost.by,
            undoes=origin.undoes if origin else None,
            outlives_caller=int(contract.delivery == "queued" or from_outbox),
            from_outbox=int(from_outbox),
            expires=origin.expires if origin else None,
            waiters="" if from_outbox else self.waiter_id,
        )

    def _keyless_hash(self) -> str:
        checked = self._check_result.arguments
        return self._arguments_hash if checked is self._arguments else fingerprint(checked)

    def _key_hashes(self) -> list[tuple[KeyKind, str]]:
        """Hash each key that the call has. A typed key is private to its conversation, as models pick the same ones."""
        # A server that is sent the key knows nothing of conversations, and would take two writes for one.
        typed_key_owner = self.caller.principal if self.tool.own_key_argument else self._owner
        keys: list[tuple[KeyKind, object, object]] = [
            ("program", "proxy", self._proxy_key),
            ("program", "program", self.call.key),
            ("typed", ("typed", typed_key_owner), self._typed_key),
        ]
        return [(kind, digest(ascii((self._scope, source, key)))) for kind, source, key in keys if key]

    def _identity_hash(self) -> str | None:
        """Hash the contract's `identity` fields. A call that has none of them has no identity."""
        fields = {name: self._arguments.get(name) for name in self.contract.identity}
        if all(value is None for value in fields.values()):
            return None
        return fingerprint(self._scope, fields)

    def _intent(self, key: str) -> Intent:
        params = without(self.call.params, *_NOT_PASSED_ON)
        if added_meta := self._meta_to_add(key):
            params["_meta"] = (params.get("_meta") or {}) | added_meta
        traceparent = (params.get("_meta") or {}).get("traceparent")
        server = self.tool.server
        return Intent(
            arguments=self._arguments_to_send(key),
            params=params,
            target=server.target.words,
            account=server.config.account,
            session=self.call.session,
            program_key=self._has_program_key,
            trace=visible(traceparent, 100) if isinstance(traceparent, str) else None,
        )

    def _arguments_to_send(self, key: str) -> Json:
        """The arguments as the hooks left them, with the step's key wherever the tool or its contract takes one."""
        arguments = self._check_result.arguments
        declared = self.tool.input.properties
        if (name := self.tool.own_key_argument) and (value := self._value_for_own_key(name, key)) is not None:
            arguments = arguments | {name: value}
        arguments = send_key.added(arguments, self.contract.send_key, key)
        if self._launch and REASON_ARGUMENT not in declared:
            arguments = without(arguments, REASON_ARGUMENT)
        return arguments

    def _value_for_own_key(self, name: str, step_key: str) -> object:
        """Return what to send in the tool's own key argument, or None to leave it out."""
        if _as_typed_key(self._own_key_value) is not None:
            return self._own_key_value
        # A server would take two writes with the same placeholder for one. An argument that was left out is filled in
        # only under its usual name, since another may want a key of some special form.
        if self._own_key_value is not None or name == KEY_ARGUMENT:
            return self._typed_key or step_key
        return None

    def _meta_to_add(self, key: str) -> Json:
        meta: Json = {}
        if self.contract.send_key and self.contract.send_key.meta:
            meta[self.contract.send_key.meta] = key
        if self._launch:
            handles = list(self._launch.handles)
            meta[delegation.BRANCHES_META] = handles
            if len(handles) == 1:
                meta[RUN_META] = handles[0]
        return meta


def _owner_in_hashes(caller: Caller) -> object:
    """A caller that names no end user or conversation is just its principal, as in the first release's hashes."""
    if caller.end_user or caller.conversation:
        return caller.principal, caller.end_user, caller.conversation
    return caller.principal


def _as_typed_key(value: object) -> Any:
    """Return a key argument's value, not yet checked, or None if it is no key. Models often give a number."""
    if type(value) is int:
        return str(value)
    if isinstance(value, str) and value.strip().lower() in _PLACEHOLDER_KEYS:
        return None
    return value


def _resource(expression: str, variables: Json) -> str:
    try:
        return visible(expressions.as_text(expressions.evaluate(expression, variables)), 500)
    except expressions.ExpressionError:
        return UNKNOWN_RESOURCE
