"""What a caller can do about its own runs."""

from onceward.policy.replies import Answered
from onceward.policy.runs import Run
from onceward.policy.steps import Refusal, Step
from onceward.policy.terms import resolve
from onceward.policy.values import Json, encode, shown
from onceward.runtime import answers, delegation, notices
from onceward.runtime.calls import STEP_META, Call
from onceward.runtime.core import Core
from onceward.runtime.drafts import name_problem
from onceward.store import fanout, steps
from onceward.store.tx import Tx

MAX_RESULT = 20_000


class OwnRuns:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def begin(self, call: Call) -> Answered | Refusal:
        core, caller, limits = self._core, call.peer.caller, self._core.config.runs
        for name, value in call.arguments.items():
            if problem := name_problem(f"`{name}`", value):
                return problem
        if limits is None:
            return Refusal("denied", "runs are not configured")
        handle, realm = core.token(delegation.HANDLE_LENGTH), core.catalog.realm
        fresh = Run(
            handle, handle, realm, caller.tenant, caller.principal, limits.model_dump_json(), 0, 0, **call.arguments
        )
        fresh.token_budget = limits.fanout.token_budget if limits.fanout else None
        begun = await core.store.write(fanout.begin, fresh, resolve(core.config, realm, [], {}))
        if isinstance(begun, Refusal):
            return begun
        run = begun.run
        done = [await core.store.read(_done, step) for step in begun.done]
        over = run.stopped if run.stopped != "waiting_for_person" else None
        words = notices.run_begun(run.deliveries > 1, over)
        return _answer(run.summary() | {"redelivered": run.deliveries > 1, "steps": done}, words)

    async def delegate(self, call: Call) -> Answered | Refusal:
        core, request = self._core, dict(call.arguments)
        handle = request.pop("run")
        launch = name_problem("a run handle", handle) or delegation.from_request(core, call.peer.caller.tenant, request)
        if isinstance(launch, Refusal):
            return launch
        launched = await core.store.write(fanout.delegate, handle, core.catalog.realm, call.peer.caller, launch)
        if isinstance(launched, Refusal):
            return launched
        branches = [{"handle": run.id, "task": run.task, "token_budget": run.token_budget} for run in launched]
        return _answer({"branches": branches}, notices.BRANCHES_RESERVED)

    async def finish(self, call: Call) -> Answered | Refusal:
        core, given = self._core, call.arguments
        result = encode(given["result"][:MAX_RESULT]) if "result" in given else None
        tokens = int(given["tokens_used"]) if "tokens_used" in given else None
        if problem := name_problem("a run handle", given["run"]):
            return problem
        run = await core.store.write(fanout.finish, given["run"], core.catalog.realm, call.peer.caller, tokens, result)
        return run if isinstance(run, Refusal) else _answer(run.summary())


def _done(tx: Tx, step: Step) -> Json:
    arguments = shown(steps.intent(tx, step).arguments, notices.MAX_QUOTE)
    return step.summary() | {"external_id": step.external_id, "arguments": arguments}


def _answer(value: Json, words: str | None = None) -> Answered:
    content = [answers.text(shown(value)), *([answers.text(words)] if words else [])]
    return Answered({"content": content, "structuredContent": value, "_meta": {STEP_META: {"code": "ok"}}})
