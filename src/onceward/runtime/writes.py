"""A write call: prepare it, have the ledger admit it, start its send, and wait with its caller."""

import asyncio
from dataclasses import replace

from onceward.capabilities.catalog import Listed
from onceward.capabilities.messages import INVALID_PARAMS
from onceward.policy.replies import Answered
from onceward.policy.steps import Refusal
from onceward.policy.terms import Terms
from onceward.runtime import answers, notices
from onceward.runtime.calls import Call
from onceward.runtime.core import Core
from onceward.runtime.drafts import Origin, Prepared, name_problem
from onceward.runtime.flights import stamp
from onceward.runtime.lines import Lines
from onceward.runtime.sender import Sender
from onceward.runtime.visits import Visit
from onceward.runtime.waiting import Waiting
from onceward.store import approvals
from onceward.store.admission import Admission, Draft, admit
from onceward.store.tx import StoreError

INVALID_STATE = Answered(
    error={
        "code": INVALID_PARAMS,
        "message": "Invalid or expired requestState",
        "data": {"reason": "invalid_request_state"},
    }
)


class Writes:
    def __init__(self, core: Core, lines: Lines, sender: Sender, waiting: Waiting) -> None:
        self._core, self._lines, self._sender, self._waiting = core, lines, sender, waiting

    async def call(self, tool: Listed, terms: Terms, call: Call, origin: Origin | None = None) -> Answered | Refusal:
        core, loop = self._core, asyncio.get_running_loop()
        began, prepared = loop.time(), Prepared(core, tool, terms, call, origin)
        waiter, form = prepared.waiter, None
        state = call.params.get("requestState")
        try:
            if state is None:
                admission = await self.admit(prepared)
                if isinstance(admission, Refusal):
                    return admission
                if admission.step is None or admission.action not in ("created", "joined"):
                    return answers.stopped(core, admission, tool.route)
                step, author = admission.step, admission.action == "created"
            else:
                responses = call.params.get("inputResponses") or {}
                if name_problem("requestState", state) or not (
                    resumed := await core.store.write(approvals.resume, state, prepared.twin, responses, waiter)
                ):
                    return INVALID_STATE
                step, form, author = resumed.step, resumed.answer, resumed.fresh
        except BaseException as error:
            # The commit may have happened, and nobody is left to act on it.
            self._waiting.leave(waiter, None)
            if not isinstance(error, StoreError):
                raise
            refusal = Refusal("unavailable", str(error))
            sent_later = state is not None or prepared.outlives_call
            return answers.refused(refusal, notices.maybe_accepted(refusal)) if sent_later else refusal
        patience = 0 if call.detach else core.config.reply_within - (loop.time() - began)
        visit = Visit(step, waiter, call.peer, author=author)
        return await self._waiting.attend(visit, patience, form="none" if call.detach else form)

    async def admit(self, prepared: Prepared) -> Admission | Refusal:
        """Find or make the call's step, waiting for its budgets, and start its send if that is due."""
        if refusal := prepared.problem or await prepared.check():
            return refusal
        attempt = _Admitting(self._core, self._sender, prepared)
        outcome = await attempt.once()
        if isinstance(outcome, Refusal):
            server, patience = prepared.tool.server, self._core.config.reply_within
            if (expires := prepared.terms.contract.expires) is not None:
                patience = min(patience, expires)
            if outcome is attempt.server_down and await server.ready(patience):
                outcome = await attempt.once()
            if isinstance(outcome, Refusal):
                return await self._lines.wait(outcome, attempt.once, patience - attempt.waited)
        return outcome


class _Admitting:
    def __init__(self, core: Core, sender: Sender, prepared: Prepared) -> None:
        self._core, self._sender, self._prepared = core, sender, prepared
        self._draft, self._intent = prepared.freeze(prepared.own_key)
        self._began = asyncio.get_running_loop().time()
        self._tried = False
        self.server_down: Refusal | None = None

    @property
    def waited(self) -> float:
        return asyncio.get_running_loop().time() - self._began

    async def once(self) -> Admission | Refusal:
        while True:
            allowed = stamp(self._core)
            admission = await self._core.store.write(admit, self._now(self._draft))
            if admission.action != "rekey":
                break
            key = admission.step.key if admission.step else self._prepared.own_key
            self._draft, self._intent = self._prepared.freeze(key)
        # Nothing is awaited from the commit to here, so a committed attempt is always launched or taken back.
        if admission.action == "created" and (step := admission.step) and step.owner:
            send = (self._prepared.tool, self._prepared.terms, step, self._intent)
            if step.state == "dispatched":
                self._sender.launch(*send, allowed)
            else:
                self._core.background.spawn(self._sender.commit(*send))
        return admission.refusal or admission

    def _now(self, draft: Draft) -> Draft:
        server = self._prepared.tool.server
        if self._tried:
            draft = replace(draft, counted=True, waited=draft.waited + self.waited)
        self._tried = True
        if (problem := server.problem) and not (draft.refusal or draft.approval or draft.step.queued):
            self.server_down = Refusal("unavailable", problem)
            return replace(draft, refusal=self.server_down)
        return draft
