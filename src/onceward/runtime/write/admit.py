"""A write call: prepare it, have the ledger admit it, start its send, and wait with its caller."""

import asyncio
import logging

from msgspec import structs

from onceward.capabilities.tool import Tool
from onceward.lifecycle import approvals
from onceward.lifecycle.admission import Blocked, Created, Draft, Joined, LookUpFirst, Stopped, Verdict, WrongKey, admit
from onceward.lifecycle.approvals import Resumed
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.refusals import Refusal
from onceward.policy.repeats import Presence
from onceward.policy.replies import Answered
from onceward.protocol.jsonrpc import INVALID_PARAMS
from onceward.runtime import answers, notices
from onceward.runtime.call_fields import name_problem
from onceward.runtime.calls import Call
from onceward.runtime.limit_queue import LimitQueue
from onceward.runtime.reads import ReadHandler
from onceward.runtime.reconciler import Reconciler
from onceward.runtime.services import Services
from onceward.runtime.waiters import Waiter
from onceward.runtime.write.prepare import Origin, PreparedWrite
from onceward.runtime.write.send_window import read_clocks
from onceward.runtime.write.sender import Sender
from onceward.runtime.write.wait import Responder
from onceward.store.tx import StoreError, StoreUnavailable

log = logging.getLogger(__name__)

READ_WAITS_FOR_LEDGER = 2.0
"""After this many seconds, a call that is plainly a read goes on without being recorded."""

INVALID_STATE = Answered(
    error={
        "code": INVALID_PARAMS,
        "message": "Invalid or expired requestState",
        "data": {"reason": "invalid_request_state"},
    }
)


class WriteHandler:
    def __init__(
        self,
        services: Services,
        limit_queue: LimitQueue,
        sender: Sender,
        responder: Responder,
        reconciler: Reconciler,
        reads: ReadHandler,
    ) -> None:
        self._services = services
        self._reads = reads
        self._limit_queue = limit_queue
        self._sender = sender
        self._responder = responder
        self._reconciler = reconciler

    async def call(
        self, tool: Tool, contract: ResolvedContract, call: Call, origin: Origin | None = None
    ) -> Answered | Refusal:
        services = self._services
        began = services.loop.time()
        prepared = PreparedWrite(services, tool, contract, call, origin)
        request_state = call.params.get("requestState")
        try:
            verdict = await (self.admit(prepared) if request_state is None else self._resume(prepared, request_state))
        except BaseException as error:
            if not isinstance(error, StoreUnavailable):
                # The commit may have happened, and nobody is left to act on it.
                self._responder.leave(prepared.waiter_id, None, call.client, owns_write=True)
            if not isinstance(error, StoreError):
                raise
            if request_state is None and (answer := await self._read_unrecorded(prepared, error)):
                return answer
            refusal = Refusal("unavailable", str(error))
            may_be_sent_later = request_state is not None or prepared.outlives_call
            return answers.refused(refusal, notices.maybe_accepted(refusal)) if may_be_sent_later else refusal

        form_answer = None
        match verdict:
            case Created():
                is_author = True
            case Joined():
                is_author = False
            case Resumed():
                is_author, form_answer = verdict.fresh, verdict.answer
            case Stopped() | Blocked():
                if refusal_to_record := _unrecorded_refusal(verdict):
                    services.refusals.of_tool(tool, call, refusal_to_record)
                return answers.not_run(services, verdict, key=prepared.key_kind)
            case Refusal():
                return verdict
            case None:
                return INVALID_STATE
        waiter = Waiter(
            verdict.step, prepared.waiter_id, call.peer, is_author=is_author, client=call.client, key=prepared.key_kind
        )
        if call.detach:
            return await self._responder.wait_and_answer(waiter, 0, form_answer="none")
        time_left = services.reply_within(contract) - (services.loop.time() - began)
        return await self._responder.wait_and_answer(waiter, time_left, form_answer=form_answer)

    async def _read_unrecorded(self, prepared: PreparedWrite, error: StoreError) -> Answered | None:
        """Send a call that the ledger could not record, if it is plainly a read. Otherwise return None."""
        draft, intent = prepared.freeze(prepared.own_key)
        if not _may_go_unrecorded(prepared, draft):
            return None
        log.warning("%s; a read goes unrecorded", error)
        params = intent.params | {"arguments": intent.arguments}
        outcome = await self._reads.send(
            prepared.tool, prepared.contract, params, prepared.caller, None, prepared.call.peer
        )
        return outcome if isinstance(outcome, Answered) else answers.refused(outcome, notices.unread(outcome.reason))

    async def admit(self, prepared: PreparedWrite) -> Verdict:
        """Find or create the call's step, and start its send if that is due.

        A call that is refused because its server is down or a limit is spent waits for a while, and is tried again.
        """
        if refusal := prepared.problem or await prepared.check():
            return refusal
        admission = _Admission(self._services, self._sender, self._reconciler, prepared)
        verdict = await admission.try_once()
        if not isinstance(verdict, Refusal):
            return verdict
        longest_wait = self._services.reply_within(prepared.contract)
        if prepared.contract.expires is not None:
            longest_wait = min(longest_wait, prepared.contract.expires)
        if verdict is admission.server_down and await prepared.tool.server.ready(longest_wait):
            verdict = await admission.try_once()
        if isinstance(verdict, Refusal):
            return await self._limit_queue.wait(verdict, admission.try_once, longest_wait - admission.waited)
        return verdict

    async def _resume(self, prepared: PreparedWrite, request_state: str) -> Resumed | None:
        """Continue the step whose question this call answers. Return None if its `requestState` names none."""
        if name_problem("requestState", request_state):
            return None
        responses = prepared.call.params.get("inputResponses") or {}
        return await self._services.store.write(
            approvals.resume, request_state, prepared.call_hash, responses, prepared.waiter_id
        )


def _unrecorded_refusal(verdict: Stopped | Blocked) -> Refusal | None:
    """Return the refusal of a call that was turned away without an event on the step that stopped it."""
    if isinstance(verdict, Blocked):
        return Refusal(verdict.step.code, f"it repeats step {verdict.step.id}, whose failure still answers it")
    if verdict.code == "key_conflict" and not verdict.earlier:
        return Refusal(verdict.code, "its key or `identity` names another caller's write")
    return None


def _may_go_unrecorded(prepared: PreparedWrite, draft: Draft) -> bool:
    """Whether a call is surely a read, and no rule of the user's needs the ledger or stands in its way."""
    contract = draft.contract
    if contract.kind != "read" or not contract.kind_is_guess or prepared.call.detach:
        return False
    is_stopped = draft.refusal or draft.approval or not draft.direct
    has_limits = contract.all_limits or contract.cost_limits
    needs_ledger = has_limits or draft.step.run or draft.step.outlives_caller or draft.step.resource
    return not (is_stopped or needs_ledger) and prepared.tool.inference_for(draft.arguments).sure


class _Admission:
    """One call's tries at being admitted."""

    def __init__(self, services: Services, sender: Sender, reconciler: Reconciler, prepared: PreparedWrite) -> None:
        self._services = services
        self._sender = sender
        self._prepared = prepared
        self._reconciler = reconciler
        self._draft, self._intent = prepared.freeze(prepared.own_key)
        self._presence: dict[str, Presence] | None = None
        """What a lookup said about the step that the call repeats, or None if none has been made."""
        self._began = services.loop.time()
        self._tried = False
        self.server_down: Refusal | None = None
        """The refusal that the latest try offered to the ledger because the server was down."""

    @property
    def waited(self) -> float:
        return self._services.loop.time() - self._began

    async def try_once(self) -> Verdict:
        prepared = self._prepared
        while True:
            before_commit = read_clocks(self._services)
            verdict = await self._commit(self._current_draft())
            if isinstance(verdict, WrongKey):
                self._draft, self._intent = prepared.freeze(verdict.inherited or prepared.own_key)
            elif isinstance(verdict, LookUpFirst):
                found = await self._reconciler.is_still_there(verdict.step)
                self._presence = {verdict.step.id: found} if found else {}
            else:
                break
        # Nothing is awaited from the commit to here, so a committed attempt is always either started or taken back.
        if isinstance(verdict, Created) and verdict.step.owner:
            send = (prepared.tool, prepared.contract, verdict.step, self._intent)
            if verdict.step.state == "dispatched":
                self._sender.start_attempt(*send, before_commit)
            else:
                self._services.background.spawn(self._sender.commit_and_start(*send))
        return verdict

    async def _commit(self, draft: Draft) -> Verdict | WrongKey | LookUpFirst:
        committed = self._services.store.write(admit, draft)
        if not _may_go_unrecorded(self._prepared, draft):
            return await committed
        try:
            async with asyncio.timeout(READ_WAITS_FOR_LEDGER):
                return await committed
        except TimeoutError:
            raise StoreError("the ledger is slow to answer") from None

    def _current_draft(self) -> Draft:
        """Return the draft, updated with how long it has waited and whether its server is up."""
        draft, prepared = self._draft, self._prepared
        draft.can_look_up = self._presence is None and self._reconciler.can_look_up(prepared.tool, prepared.contract)
        draft.presence = self._presence or {}
        if self._tried:
            draft = structs.replace(draft, counted=True, waited=draft.waited + self.waited)
        self._tried = True
        problem = self._prepared.tool.server.problem
        is_sent_now = not (draft.refusal or draft.approval or draft.step.outlives_caller)
        if problem and is_sent_now:
            # The ledger is asked all the same, since a repeat can be answered without the server.
            self.server_down = Refusal("unavailable", problem)
            return structs.replace(draft, refusal=self.server_down)
        return draft
