"""What a caller can do about its own runs."""

from onceward.common.values import Json, encode, shown
from onceward.lifecycle import fanout
from onceward.policy.config.layering import resolve
from onceward.policy.replies import Answered
from onceward.policy.runs import Run
from onceward.policy.step import Refusal, Step
from onceward.runtime import answers, notices
from onceward.runtime.calls import STEP_META, Call
from onceward.runtime.services import Services
from onceward.runtime.write import delegation
from onceward.runtime.write.prepare import name_problem
from onceward.store.tables import payloads
from onceward.store.tx import Tx

MAX_RESULT = 20_000


class RunTools:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def begin(self, call: Call) -> Answered | Refusal:
        services, caller = self._services, call.peer.caller
        contract = resolve(services.config, services.catalog.realm, [], {})
        limits = contract.runs
        for name, value in call.arguments.items():
            if problem := name_problem(f"`{name}`", value):
                return problem
        if limits is None:
            return Refusal("denied", "runs are not configured")
        handle, realm = services.token(delegation.HANDLE_LENGTH), services.catalog.realm
        fresh = Run(handle, handle, realm, caller.tenant, caller.principal, limits.text, 0, 0, **call.arguments)
        fresh.token_budget = limits.fanout.token_budget if limits.fanout else None
        begun = await services.store.write(fanout.begin, fresh, contract)
        if isinstance(begun, Refusal):
            return begun
        run = begun.run
        done = [await services.store.read(_done, step) for step in begun.done]
        over = run.stopped if run.stopped != "waiting_for_person" else None
        words = notices.run_begun(run.deliveries > 1, over)
        return _answer(run.summary() | {"redelivered": run.deliveries > 1, "steps": done}, words)

    async def delegate(self, call: Call) -> Answered | Refusal:
        services, request = self._services, dict(call.arguments)
        handle = request.pop("run")
        launch = name_problem("a run handle", handle) or delegation.from_request(
            services, call.peer.caller.tenant, request
        )
        if isinstance(launch, Refusal):
            return launch
        launched = await services.store.write(fanout.delegate, handle, services.catalog.realm, call.peer.caller, launch)
        if isinstance(launched, Refusal):
            return launched
        branches = [{"handle": run.id, "task": run.task, "token_budget": run.token_budget} for run in launched]
        return _answer({"branches": branches}, notices.BRANCHES_RESERVED)

    async def finish(self, call: Call) -> Answered | Refusal:
        services, given = self._services, call.arguments
        result = encode(given["result"][:MAX_RESULT]) if "result" in given else None
        tokens = int(given["tokens_used"]) if "tokens_used" in given else None
        if problem := name_problem("a run handle", given["run"]):
            return problem
        run = await services.store.write(
            fanout.finish, given["run"], services.catalog.realm, call.peer.caller, tokens, result
        )
        return run if isinstance(run, Refusal) else _answer(run.summary())


def _done(tx: Tx, step: Step) -> Json:
    arguments = shown(payloads.intent(tx, step).arguments, notices.MAX_QUOTE)
    return step.summary() | {"external_id": step.external_id, "arguments": arguments}


def _answer(value: Json, words: str | None = None) -> Answered:
    content = [answers.text(shown(value)), *([answers.text(words)] if words else [])]
    return Answered({"content": content, "structuredContent": value, "_meta": {STEP_META: {"code": "ok"}}})
