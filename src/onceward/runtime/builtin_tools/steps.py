"""What a caller can do about its own steps after their calls have been answered."""

from onceward.capabilities.client_profile import unaskable
from onceward.capabilities.interfaces import Peer
from onceward.common.values import Json
from onceward.lifecycle import approvals, compensation, elicitations, messages, resolution, runs, waiters
from onceward.policy.callers import Caller
from onceward.policy.refusals import Refusal, no_such_step
from onceward.policy.replies import Answered
from onceward.policy.step import ID_LENGTH, Step, waiter_name
from onceward.runtime import answers
from onceward.runtime.call_fields import name_problem
from onceward.runtime.calls import Call
from onceward.runtime.services import Services
from onceward.runtime.waiters import Waiter
from onceward.runtime.write import approval_form
from onceward.runtime.write.admit import WriteHandler
from onceward.runtime.write.prepare import Origin
from onceward.runtime.write.wait import Responder
from onceward.store.tables import payloads, questions, steps


class StepTools:
    """The work behind the built-in tools that name a step, and behind MCP tasks."""

    def __init__(self, services: Services, responder: Responder, writes: WriteHandler) -> None:
        self._services = services
        self._responder = responder
        self._writes = writes

    async def get(self, caller: Caller, step_id: str) -> Step | None:
        """Return a step, unless there is none with this id or it is someone else's."""
        if name_problem("a step's id", step_id):
            return None
        return await self._services.store.read(steps.owned, caller, step_id)

    async def is_in_other_submission(self, step_id: str, handle: object) -> bool:
        """Whether a call that names this run comes from one submission, and names a step of another."""
        if handle is None or name_problem("a step's id", step_id) or name_problem("a run handle", handle):
            return False
        return await self._services.store.read(runs.is_in_other_submission, step_id, str(handle))

    async def status(self, caller: Caller, step_id: str, wait: float = 0.0, peer: Peer | None = None) -> Json | None:
        """Return the tool result that the step's own call would get, after waiting up to `wait` seconds for its end."""
        services = self._services
        if await self.get(caller, step_id) is None:
            return None
        waiter_id = waiter_name(services.store.process, services.token(ID_LENGTH))
        try:
            step = await services.store.write(waiters.join, caller, step_id, waiter_id)
        except BaseException:
            self._responder.leave(waiter_id, step_id, None, owns_write=False)
            raise
        if step is None:
            return None
        # A request for the status is no repeat of the write, so it is answered as the write's author would be.
        waiter = Waiter(step, waiter_id, peer, is_author=True)
        answer = await self._responder.wait_and_answer(waiter, wait, polling=True)
        return answer.result or {"content": [answers.text(answer.text)], "isError": True}

    async def attest(self, caller: Caller, step_id: str, finding: resolution.Finding, evidence: str) -> Step | Refusal:
        """Record what the agent found when it checked for itself whether a write had happened."""
        if problem := name_problem("a step's id", step_id):
            return problem
        return await self._services.store.write(resolution.attest, caller, step_id, finding, evidence)

    async def withdraw(self, caller: Caller, step_id: str) -> Step | Refusal:
        """Take back a write that has not been sent."""
        return await self.attest(caller, step_id, "withdrawn", "")

    async def question(self, step: Step, caller: Caller, capabilities: Json) -> Json | None:
        """The `inputRequests` that the step is waiting on: its approval form, or the downstream's question."""
        store = self._services.store
        if step.question and (question := await store.read(questions.get, step.question)):
            if problem := unaskable(question.requests, capabilities):
                # This client could never answer, so the downstream is told that now and need not wait.
                await store.write(elicitations.answer, step.id, step.question, {"error": problem})
                return None
            return question.requests
        if step.state == "planned":
            console_url = self._services.config.link_to(step.id)
            return await store.read(approval_form.build, step, caller, capabilities, console_url)
        return None

    async def respond(self, step: Step, responses: Json) -> None:
        """Answer the question or form that this version of the step waits on. A later one is left unanswered."""
        if step.question:
            await self._services.store.write(elicitations.answer, step.id, step.question, {"responses": responses})
        elif step.state == "planned":
            await self._services.store.write(approvals.answer_form, step.id, step.approval, responses)

    async def undo(self, call: Call, step_id: str) -> Answered | Refusal:
        """Run a step's compensation as a write of its own, which its contract may hold for review."""
        services = self._services
        step = await self.get(call.peer.caller, step_id)
        tool = services.catalog.of(step.tenant).named(step.server, step.tool) if step else None
        if step is None or tool is None:
            return no_such_step(step_id)
        if services.catalog.for_step(step, step.tool) is None:
            return Refusal("denied", f"step {step.id} was sent to another target of {step.server}")
        intent = await services.store.read(payloads.intent, step)
        rule = tool.contract_for(intent.arguments).rollback
        planned = await services.store.read(compensation.plan, step, rule, again=True)
        if isinstance(planned, Refusal):
            return planned
        undo_tool = services.catalog.for_step(step, planned.tool)
        contract = undo_tool.contract_for(planned.arguments) if undo_tool else None
        if undo_tool is None or contract is None or contract.mode != "write":
            return Refusal("denied", f"step {step.id} cannot be undone: there is no write tool {planned.tool}")
        origin = Origin(
            key=messages.undo_key(step), undoes=step.id, needs_review=rule.requires_human_review, expires=planned.until
        )
        undo_call = Call(
            undo_tool.listed_name, planned.arguments, call.peer, call.params, run=call.run, session=call.session
        )
        return await self._writes.call(undo_tool, contract, undo_call, origin)
