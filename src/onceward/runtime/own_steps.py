"""What a caller can do about its own steps after their calls have been answered."""

from onceward.capabilities.audience import unaskable
from onceward.capabilities.downstream import Peer
from onceward.policy.callers import Caller
from onceward.policy.replies import Answered
from onceward.policy.schemas import RUN_ARGUMENT
from onceward.policy.steps import ID_LENGTH, Refusal, Step, call_name
from onceward.policy.values import Json
from onceward.runtime import answers, forms
from onceward.runtime.calls import Call
from onceward.runtime.core import Core
from onceward.runtime.drafts import Origin, name_problem
from onceward.runtime.visits import Visit
from onceward.runtime.waiting import Waiting
from onceward.runtime.writes import Writes
from onceward.store import approvals, outbox, questions, resolution, steps, waiters
from onceward.store.entry import no_such_step


class OwnSteps:
    def __init__(self, core: Core, waiting: Waiting, writes: Writes) -> None:
        self._core, self._waiting, self._writes = core, waiting, writes

    async def get(self, caller: Caller, step_id: str) -> Step | None:
        return None if name_problem("", step_id) else await self._core.store.read(steps.owned, caller, step_id)

    async def status(self, caller: Caller, step_id: str, wait: float = 0.0, peer: Peer | None = None) -> Json | None:
        """The tool result that the step's call would get now, or after waiting for its outcome."""
        core = self._core
        if await self.get(caller, step_id) is None:
            return None
        waiter = call_name(core.store.process, core.token(ID_LENGTH))
        try:
            step = await core.store.write(waiters.join, caller, step_id, waiter)
        except BaseException:
            self._waiting.leave(waiter, step_id)
            raise
        if step is None:
            return None
        answer = await self._waiting.attend(Visit(step, waiter, peer, author=True), wait, polling=True)
        return answer.result or {"content": [answers.text(answer.text)], "isError": True}

    async def attest(self, caller: Caller, step_id: str, finding: resolution.Finding, evidence: str) -> Step | Refusal:
        return name_problem("a step's id", step_id) or await self._core.store.write(
            resolution.attest, caller, step_id, finding, evidence
        )

    async def withdraw(self, caller: Caller, step_id: str) -> Step | Refusal:
        return await self.attest(caller, step_id, "withdrawn", "")

    async def question(self, step: Step, capabilities: Json) -> Json | None:
        """The `inputRequests` that the step is waiting on: its approval form, or the downstream's question."""
        store = self._core.store
        if step.question and (asked := await store.read(questions.get, step.question)):
            if problem := unaskable(asked.requests, capabilities):
                await store.write(questions.answer, step.id, step.question, {"error": problem})
            return None if problem else asked.requests
        if step.state == "planned":
            return await store.read(forms.build, step, capabilities, self._core.config.link_to(step.id))
        return None

    async def respond(self, step: Step, responses: Json) -> None:
        """Answer what this version of the step was waiting on, and nothing later."""
        if step.question:
            await self._core.store.write(questions.answer, step.id, step.question, {"responses": responses})
        elif step.state == "planned":
            await self._core.store.write(approvals.answer_form, step.id, step.approval, responses)

    async def undo(self, call: Call, step_id: str) -> Answered | Refusal:
        """Run a step's compensation as a write of its own, which its contract may hold for review."""
        core = self._core
        step = await self.get(call.peer.caller, step_id)
        tool = core.catalog.of(step.tenant).named(step.server, step.tool) if step else None
        if step is None or tool is None:
            return Refusal("invalid_arguments", no_such_step(step_id))
        if tool.route != step.route:
            return Refusal("denied", f"step {step.id} was sent to another target of {step.server}")
        rule = tool.terms_for((await core.store.read(steps.intent, step)).arguments).contract.rollback
        planned = await core.store.read(resolution.compensation, step, rule, again=True)
        if isinstance(planned, Refusal):
            return planned
        undoer = core.catalog.for_step(step, planned.tool)
        if undoer is None or (terms := undoer.terms_for(planned.arguments)).mode != "write":
            return Refusal("denied", f"step {step.id} cannot be undone: there is no write tool {planned.tool}")
        origin = Origin(outbox.undo_key(step), step.id, rule.requires_human_review, until=planned.until)
        run = call.arguments.get(RUN_ARGUMENT) if call.run is None else call.run
        inner = Call(undoer.listed_name, planned.arguments, call.peer, call.params, run=run, session=call.session)
        return await self._writes.call(undoer, terms, inner, origin)
