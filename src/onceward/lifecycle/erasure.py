"""Erasing secrets from the ledger once their steps no longer need them.

What is erased is exactly what is hidden when a step is shown, so a step looks the same before and after. All of a
step's secrets go at once, since one that stayed could no longer be recognised where it is quoted.

Searching can take long, so `examine` does it in a read, and `carry_out` then only writes.
"""

import time
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from msgspec import structs

from onceward.common.values import Json
from onceward.lifecycle.change import StepChange
from onceward.policy import rollback
from onceward.policy.intent import Intent
from onceward.policy.step import Step
from onceward.store import redaction
from onceward.store.tables import contracts, erasures, events, payloads, steps
from onceward.store.tables.steps import words
from onceward.store.tx import Tx

# A batch is small, because the proxy's other reads wait while it is examined.
BATCH = 25
# The most steps in a batch, when many are waiting.
LARGEST_BATCH = 1000
# Large steps take long, so a batch also ends after this many seconds of CPU.
BATCH_SECONDS = 0.1
# The seconds after which a step is examined again, when there is no telling how long its secrets will be needed.
RECHECK = 600


@dataclass(slots=True)
class Erasure:
    """What a step's rows become."""

    intent: Intent
    fields: Json
    """The step's fields that change."""
    reply: Json | None
    """What is left of its reply, or None if that has no secret and stays as it is."""
    events: dict[int, Json] = field(default_factory=dict)
    """The data of the events that change, by their numbers."""
    side_tables: set[str] = field(default_factory=set)
    """The tables whose rows for this step are removed."""


class Finding(NamedTuple):
    """What is to be done about one step. With neither an erasure nor a time, nothing is, until the step changes."""

    step: Step
    erasure: Erasure | None = None
    recheck_at: float | None = None


class Batch(NamedTuple):
    findings: list[Finding]
    bookmark: Step | None
    """The newest of the steps that were examined for the first time."""


def examine(tx: Tx, size: int = BATCH) -> Batch:
    """Examine the next few steps. There are no findings when no step is due."""
    new = list(takewhile(lambda step: erasures.is_old_enough(tx, step), erasures.never_examined(tx, size)))
    distinct = {step.id: step for step in (*erasures.due(tx, size), *new)}
    cpu_deadline = time.thread_time() + BATCH_SECONDS
    deadline = time.monotonic() + BATCH_SECONDS
    findings: dict[str, Finding] = {}
    with payloads.preloaded(tx, distinct.values()):
        for step in distinct.values():
            findings[step.id] = _examine(tx, step)
            # On a distant Postgres, most of a long batch's time is spent waiting.
            is_long = len(findings) >= BATCH and time.monotonic() >= deadline
            if is_long or time.thread_time() >= cpu_deadline:
                break
    examined_new = list(takewhile(lambda step: step.id in findings, new))
    return Batch(list(findings.values()), examined_new[-1] if examined_new else None)


def carry_out(tx: Tx, batch: Batch) -> int:
    """Act on the findings, and return from how many steps secrets were erased."""
    count = 0
    versions = {finding.step.id: finding.step.version for finding in batch.findings}
    changed = {step.id for step in steps.changed_since(tx, versions)}
    for examined, erasure, recheck_at in batch.findings:
        # Most steps need nothing, and are spared a query of their own.
        needs_nothing = erasure is None and recheck_at is None and examined.id not in changed
        step = examined if needs_nothing else steps.latest(tx, examined)
        if step is None:
            continue
        if step.version != examined.version:
            recheck_at = tx.now + erasures.MIN_AGE
        elif erasure:
            erase(tx, step, erasure)
            count += 1
        if recheck_at is None:
            erasures.unschedule(tx, step)
        else:
            erasures.schedule(tx, step, recheck_at)
    if batch.bookmark:
        erasures.move_bookmark(tx, batch.bookmark)
    return count


def _examine(tx: Tx, step: Step) -> Finding:
    in_use = step.waiters or step.owner or step.task or step.inbox or step.blocks_repeats_until
    # Nothing will ever settle the doubt of an observed step.
    is_unsettled = (step.doubt or not step.final) and not step.observed
    if in_use or is_unsettled:
        return Finding(step)
    erasure = plan(tx, step)
    if erasure is None:
        return Finding(step)
    contract = contracts.of(tx, step)
    if contract.unreadable:
        return Finding(step)

    # Within the repeat window, calls are compared with its arguments, and are answered with its result.
    needed_until = max(step.changed, step.outcome_seen_at or 0) + contract.repeat_window
    if erasure.reply is not None and _result_may_be_asked_for(tx, step, erasure.intent):
        return Finding(step)
    if step.effect == "applied" and contract.rollback.strategy == "compensate":
        reply = erasure.reply or payloads.reply_variables(tx, step)
        variables = rollback.effect_variables(structs.replace(step, **erasure.fields), erasure.intent, reply)
        if rollback.needs_erased_value(contract.rollback, variables):
            if contract.rollback.window is None:
                return Finding(step)
            needed_until = max(needed_until, (step.first_sent or step.changed) + contract.rollback.window)
    if tx.now < needed_until:
        return Finding(step, recheck_at=needed_until)

    # A call that was made from this step may quote its secrets, and they are recognised only while this step has them.
    made_from_it = erasures.steps_made_from(tx, step)
    if erasures.has_undelivered_call(tx, step) or any(plan(tx, other) for other in made_from_it):
        return Finding(step, recheck_at=tx.now + RECHECK)
    return Finding(step, erasure)


def _result_may_be_asked_for(tx: Tx, step: Step, intent: Intent) -> bool:
    # A model's key replays a result only within the repeat window. The first release did not record whose a key was.
    key_may_be_a_programs = intent.program_key or contracts.is_from_first_release(tx, step)
    return (step if key_may_be_a_programs else structs.replace(step, caller_key=None)).result_may_be_asked_for


def plan(tx: Tx, step: Step) -> Erasure | None:
    """Work out what erasing the step's secrets would change, or return None if it has none."""
    redact = redaction.redactor(tx, step)
    if isinstance(redact, redaction.HideEverything):
        return None  # A later release may be able to read the step, and may need all of it.
    intent = payloads.intent(tx, step)
    redacted_intent = structs.replace(intent, arguments=redact(intent.arguments), params=redact(intent.params))
    erasure = Erasure(
        intent=structs.replace(redacted_intent, erased=True), fields=redaction.changed_fields(step, redact), reply=None
    )

    reply = payloads.reply(tx, step)
    stored_reply = [reply.result, reply.error] if reply else payloads.match(tx, step)
    if redact(stored_reply) != stored_reply:
        variables = payloads.reply_variables(tx, step)
        erasure.reply = {name: redact(value) for name, value in variables.items()}
    for event in events.history(tx, step):
        data = redaction.event_data(event.data, redact)
        if data != event.data:
            erasure.events[event.number] = data
    erasure.side_tables = {row.table for row in erasures.side_rows(tx, step) if redact(row.body) != row.body}

    elsewhere = erasure.fields or erasure.reply or erasure.events or erasure.side_tables
    return erasure if redacted_intent != intent or elsewhere else None


def erase(tx: Tx, step: Step, erasure: Erasure) -> None:
    """The step must not have changed since `plan` was called."""
    payloads.replace_intent(tx, step, erasure.intent)
    if erasure.reply is not None:
        payloads.save_erased_reply(tx, step, erasure.reply)
    for number, data in erasure.events.items():
        erasures.replace_event_data(tx, step, number, data)
    for table in erasure.side_tables:
        erasures.remove_side_rows(tx, step, table)
    words.remove(tx, [step.seq])
    with StepChange(tx, step) as change:
        for name, value in erasure.fields.items():
            setattr(step, name, value)
        change.note("secrets_erased")
