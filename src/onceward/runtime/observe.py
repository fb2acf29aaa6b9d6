"""The path of an observed call. It is sent as it came and answered by its server alone, and is recorded on the side."""

import asyncio
from functools import partial

from msgspec import structs

from onceward.capabilities.tool import Tool
from onceward.common.values import Json, fingerprint
from onceward.lifecycle import observation
from onceward.lifecycle.admission import Draft
from onceward.policy import outcomes
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.intent import call_variables
from onceward.policy.outcomes import AttemptOutcome
from onceward.policy.refusals import Refusal
from onceward.policy.replies import Answered, NeverSent, Reply, Silent
from onceward.policy.step import SLOW_ANSWER, Step
from onceward.policy.tool_schemas import RUN_ARGUMENT
from onceward.protocol.jsonrpc import INTERNAL_ERROR, without
from onceward.runtime import checks
from onceward.runtime.best_effort import BestEffortWriter
from onceward.runtime.calls import Call
from onceward.runtime.reads import check_read
from onceward.runtime.services import Services
from onceward.runtime.write.prepare import PreparedWrite
from onceward.store.tables import payloads

# A stateless client is given the server's question as a result, and then makes the call again with its answer.
_ASKED_FOR_INPUT = AttemptOutcome("validation_failure", "the server asked its caller for input first")


async def draft_of(
    services: Services, tool: Tool, contract: ResolvedContract, call: Call
) -> tuple[Draft, Refusal | None]:
    """Prepare a call as if it were guarded. Also return the refusal that it would get before it reached the ledger."""
    prepared = PreparedWrite(services, tool, contract, call, None)
    refusal: Refusal | None
    if contract.mode == "deny":
        refusal = Refusal("denied", checks.FORBIDDEN.reason)
    elif contract.mode == "read":
        checked = await check_read(services, tool, contract, call)
        refusal = checked if isinstance(checked, Refusal) else None
    else:
        refusal = prepared.problem or await prepared.check()
    draft, intent = prepared.freeze(prepared.own_key)

    # The record has what is really sent, without a hook's changes or a key of the proxy's.
    arguments = _arguments_to_send(tool, call)
    step = structs.replace(
        draft.step,
        observed=1,
        contract_version=contract.as_observed.version,
        args_hash=fingerprint(arguments),
        caller_key=None if prepared.problem else draft.step.caller_key,
        outlives_caller=0,
        # Guarded calls may share the run, and its budget.
        run=None,
    )
    encoded_intent = payloads.encode_intent(structs.replace(intent, arguments=arguments, params=call.params))
    draft = structs.replace(draft, step=step, intent=encoded_intent, contract=contract.as_observed)
    return (structs.replace(draft, keys=()) if contract.mode == "read" else draft), refusal


def _arguments_to_send(tool: Tool, call: Call) -> Json:
    """A run's handle is addressed to the proxy, and is all that is taken out."""
    is_for_proxy = RUN_ARGUMENT in call.arguments and RUN_ARGUMENT not in tool.input.properties
    return without(call.arguments, RUN_ARGUMENT) if is_for_proxy else call.arguments


class ObservedCalls:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._writer = BestEffortWriter(services.store, "observed calls")

    async def call(self, tool: Tool, call: Call) -> Answered:
        services = self._services
        contract = tool.contract_for(call.arguments)
        draft, refusal = await draft_of(services, tool, contract, call)
        if tool.server.problem:
            await tool.server.ready(services.reply_within(contract))
        begin = partial(
            observation.begin, draft=draft, turned_away=refusal, reply_within=services.reply_within(contract)
        )
        is_recorded = self._writer.write(begin, len(draft.intent))

        params: Json = call.params | {"name": tool.name, "arguments": _arguments_to_send(tool, call)}
        may_have_left = False

        def note_departure() -> bool:
            nonlocal may_have_left
            may_have_left = True
            return True

        reply: Reply = Silent("the proxy failed during the send")
        cancelled = False
        try:
            reply = await tool.server.request(
                "tools/call", params, tenant=draft.step.tenant, peer=call.peer, may_send=note_departure
            )
        except asyncio.CancelledError:
            cancelled = True
            reply = (Silent if may_have_left else NeverSent)("its caller left before the answer")
            raise
        finally:
            if is_recorded:
                outcome = _outcome_of(reply, contract, draft.step, call, params["arguments"])
                self._record_end(draft, call, outcome._replace(cancelled=cancelled), reply)
        if isinstance(reply, Answered):
            return reply
        # There is no answer to pass on, so the client sees the kind of error that a broken connection would give it.
        return Answered(error={"code": INTERNAL_ERROR, "message": reply.reason})

    def _record_end(self, draft: Draft, call: Call, outcome: AttemptOutcome, reply: Reply) -> None:
        # What a read returns is of no use to the record, and may be large or private.
        kept = reply if isinstance(reply, Answered) and draft.contract.mode != "read" else None
        client = call.client
        slow_client = client.unproven_name if client and client.waited >= SLOW_ANSWER else None
        end = partial(observation.end, step_id=draft.step.id, outcome=outcome, reply=kept, slow_client=slow_client)
        self._writer.write_past_limit(end, len(kept.text) if kept else 0)


def _outcome_of(reply: Reply, contract: ResolvedContract, step: Step, call: Call, arguments: Json) -> AttemptOutcome:
    if isinstance(reply, Answered) and (reply.result or {}).get("resultType") == "input_required":
        return _ASKED_FOR_INPUT
    sent = outcomes.Sent(step.tool, call_variables(arguments, step.key, step), program_key=call.key is not None)
    return outcomes.classify(reply, contract, sent)
