"""The built-in tools with which a caller begins a run, launches branches, and finishes either."""

from onceward.common.values import Json, encode, shown
from onceward.lifecycle import fanout
from onceward.policy.config.layering import resolve
from onceward.policy.refusals import Refusal
from onceward.policy.replies import Answered
from onceward.policy.runs import Run
from onceward.policy.step import Step
from onceward.policy.tool_schemas import NOTICE_FIELD
from onceward.runtime import answers, notices
from onceward.runtime.call_fields import name_problem
from onceward.runtime.calls import STEP_META, Call
from onceward.runtime.services import Services
from onceward.runtime.write import delegation
from onceward.store import redaction
from onceward.store.tx import Tx

# A run's result is kept in the ledger, so only this many characters of it are taken.
MAX_RESULT_LENGTH = 20_000


class RunTools:
    """Each method takes a call whose arguments already fit its tool's schema."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def begin(self, call: Call) -> Answered | Refusal:
        """Begin a run. If its `submission_id` is known, return the earlier run and the steps that it has made."""
        services, caller = self._services, call.peer.caller
        for name, value in call.arguments.items():
            if problem := name_problem(f"`{name}`", value):
                return problem
        realm = services.catalog.realm
        # A run belongs to no tool, so its limits are those of the contract that a tool with no settings would have.
        contract = resolve(services.config, realm, [])
        limits = contract.runs
        if limits is None:
            return Refusal("denied", "runs are not configured")
        handle = services.token(delegation.HANDLE_LENGTH)
        new_run = Run(
            id=handle,
            root=handle,
            realm=realm,
            tenant=caller.tenant,
            principal=caller.principal,
            end_user=caller.end_user,
            conversation=caller.conversation,
            limits=limits.text,
            # The ledger sets these two from its own clock.
            created=0,
            active=0,
            token_budget=limits.fanout.token_budget if limits.fanout else None,
            **call.arguments,
        )
        begun = await services.store.write(fanout.begin, new_run, contract)
        if isinstance(begun, Refusal):
            return begun
        run = begun.run
        earlier_steps = [await services.store.read(_describe_step, step) for step in begun.done]
        redelivered = run.deliveries > 1
        # A run that waits for a person will go on, so its caller is not told that it has ended.
        ended_because = None if run.stopped == "waiting_for_person" else run.stopped
        summary = run.summary() | {"redelivered": redelivered, "steps": earlier_steps}
        return _result(summary, notices.run_begun(redelivered, ended_because))

    async def delegate(self, call: Call) -> Answered | Refusal:
        """Reserve branches below a run, and return their handles. The caller starts the subagents itself."""
        services, caller = self._services, call.peer.caller
        request = dict(call.arguments)
        handle = request.pop("run")
        if problem := name_problem("a run handle", handle):
            return problem
        launch = delegation.from_request(services, caller.tenant, request)
        if isinstance(launch, Refusal):
            return launch
        launched = await services.store.write(fanout.delegate, handle, services.catalog.realm, caller, launch)
        if isinstance(launched, Refusal):
            return launched
        branches = [{"handle": run.id, "task": run.task, "token_budget": run.token_budget} for run in launched]
        return _result({"branches": branches}, notices.BRANCHES_RESERVED)

    async def finish(self, call: Call) -> Answered | Refusal:
        """End a run or a branch, with its result and the tokens that it used, if the caller reports them."""
        services, arguments = self._services, call.arguments
        handle = arguments["run"]
        if problem := name_problem("a run handle", handle):
            return problem
        result = encode(arguments["result"][:MAX_RESULT_LENGTH]) if "result" in arguments else None
        tokens = int(arguments["tokens_used"]) if "tokens_used" in arguments else None
        run = await services.store.write(
            fanout.finish, handle, services.catalog.realm, call.peer.caller, tokens, result
        )
        return run if isinstance(run, Refusal) else _result(run.summary())


def _describe_step(tx: Tx, step: Step) -> Json:
    arguments = shown(redaction.arguments(tx, step), notices.MAX_QUOTE)
    return step.summary() | {"external_id": step.external_id, "arguments": arguments}


def _result(value: Json, advice: str | None = None) -> Answered:
    content = [answers.text(shown(value))]
    if advice:
        content.append(answers.text(advice))
        value = value | {NOTICE_FIELD: advice}
    return Answered({"content": content, "structuredContent": value, "_meta": {STEP_META: {"code": "ok"}}})
