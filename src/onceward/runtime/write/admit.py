"""A write call: prepare it, have the ledger admit it, start its send, and wait with its caller."""

import asyncio
from dataclasses import replace

from onceward.capabilities.tool import Tool
from onceward.lifecycle import approvals
from onceward.lifecycle.admission import Admission, Draft, admit
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.replies import Answered
from onceward.policy.step import Refusal
from onceward.protocol.jsonrpc import INVALID_PARAMS
from onceward.runtime import answers, notices
from onceward.runtime.calls import Call
from onceward.runtime.limit_queue import LimitQueue
from onceward.runtime.services import Services
from onceward.runtime.write.attempt import read_clocks
from onceward.runtime.write.prepare import Origin, PreparedWrite, name_problem
from onceward.runtime.write.sender import Sender
from onceward.runtime.write.wait import Responder
from onceward.runtime.write.waiters import Waiter
from onceward.store.tx import StoreError

INVALID_STATE = Answered(
    error={
        "code": INVALID_PARAMS,
        "message": "Invalid or expired requestState",
        "data": {"reason": "invalid_request_state"},
    }
)


class WriteHandler:
    def __init__(self, services: Services, lines: LimitQueue, sender: Sender, responder: Responder) -> None:
        self._services, self._lines, self._sender, self._responder = services, lines, sender, responder

    async def call(
        self, tool: Tool, contract: ResolvedContract, call: Call, origin: Origin | None = None
    ) -> Answered | Refusal:
        services, loop = self._services, asyncio.get_running_loop()
        began, prepared = loop.time(), PreparedWrite(services, tool, contract, call, origin)
        waiter_id, form = prepared.waiter_id, None
        state = call.params.get("requestState")
        try:
            if state is None:
                admission = await self.admit(prepared)
                if isinstance(admission, Refusal):
                    return admission
                if admission.step is None or admission.action not in ("created", "joined"):
                    return answers.stopped(services, admission, tool.route)
                step, author = admission.step, admission.action == "created"
            else:
                responses = call.params.get("inputResponses") or {}
                if name_problem("requestState", state) or not (
                    resumed := await services.store.write(
                        approvals.resume, state, prepared.call_hash, responses, waiter_id
                    )
                ):
                    return INVALID_STATE
                step, form, author = resumed.step, resumed.answer, resumed.fresh
        except BaseException as error:
            # The commit may have happened, and nobody is left to act on it.
            self._responder.leave(waiter_id, None)
            if not isinstance(error, StoreError):
                raise
            refusal = Refusal("unavailable", str(error))
            sent_later = state is not None or prepared.outlives_call
            return answers.refused(refusal, notices.maybe_accepted(refusal)) if sent_later else refusal
        patience = 0 if call.detach else services.config.reply_within - (loop.time() - began)
        waiter = Waiter(step, waiter_id, call.peer, is_author=author)
        return await self._responder.wait_and_answer(waiter, patience, form_answer="none" if call.detach else form)

    async def admit(self, prepared: PreparedWrite) -> Admission | Refusal:
        """Find or make the call's step, waiting for its budgets, and start its send if that is due."""
        if refusal := prepared.problem or await prepared.check():
            return refusal
        attempt = _Admitting(self._services, self._sender, prepared)
        outcome = await attempt.once()
        if isinstance(outcome, Refusal):
            server, patience = prepared.tool.server, self._services.config.reply_within
            if (expires := prepared.contract.expires) is not None:
                patience = min(patience, expires)
            if outcome is attempt.server_down and await server.ready(patience):
                outcome = await attempt.once()
            if isinstance(outcome, Refusal):
                return await self._lines.wait(outcome, attempt.once, patience - attempt.waited)
        return outcome


class _Admitting:
    def __init__(self, services: Services, sender: Sender, prepared: PreparedWrite) -> None:
        self._services, self._sender, self._prepared = services, sender, prepared
        self._draft, self._intent = prepared.freeze(prepared.own_key)
        self._began = asyncio.get_running_loop().time()
        self._tried = False
        self.server_down: Refusal | None = None

    @property
    def waited(self) -> float:
        return asyncio.get_running_loop().time() - self._began

    async def once(self) -> Admission | Refusal:
        while True:
            allowed = read_clocks(self._services)
            admission = await self._services.store.write(admit, self._now(self._draft))
            if admission.action != "rekey":
                break
            key = admission.step.key if admission.step else self._prepared.own_key
            self._draft, self._intent = self._prepared.freeze(key)
        # Nothing is awaited from the commit to here, so a committed attempt is always launched or taken back.
        if admission.action == "created" and (step := admission.step) and step.owner:
            send = (self._prepared.tool, self._prepared.contract, step, self._intent)
            if step.state == "dispatched":
                self._sender.start_attempt(*send, allowed)
            else:
                self._services.background.spawn(self._sender.commit_and_start(*send))
        return admission.refusal or admission

    def _now(self, draft: Draft) -> Draft:
        server = self._prepared.tool.server
        if self._tried:
            draft = replace(draft, counted=True, waited=draft.waited + self.waited)
        self._tried = True
        if (problem := server.problem) and not (draft.refusal or draft.approval or draft.step.outlives_caller):
            self.server_down = Refusal("unavailable", problem)
            return replace(draft, refusal=self.server_down)
        return draft
