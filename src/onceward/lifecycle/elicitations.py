"""Questions put to a step's caller: an approval form, or a downstream's own request for input.

A question's token is the `requestState` of the stateless era. It carries nothing and cannot be guessed, it is bound
to one step, whose twin hash names the principal and the request, and only its first answer counts.
"""

import json
from typing import NamedTuple

from onceward.common.values import Json, encode
from onceward.lifecycle.change import StepChange
from onceward.policy.step import Step
from onceward.store.tables import steps
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx


class Question(NamedTuple):
    token: str
    step: int
    approval: str | None
    """The approval that it asks for, or None if the downstream is asking."""
    requests: Json
    answer: Json | None
    """`{"responses": ...}` or `{"error": ...}`."""


def get(tx: Tx, token: str) -> Question | None:
    row = tx.execute("SELECT step, approval, requests, answer FROM ow_questions WHERE token = ?", (token,)).fetchone()
    return Question(token, row[0], row[1], json.loads(row[2]), json.loads(row[3] or "null")) if row else None


def put_form(tx: Tx, step: Step, token: str, requests: Json) -> None:
    tx.execute("INSERT INTO ow_questions VALUES (?,?,?,?,NULL)", (token, step.seq, step.approval, encode(requests)))


def put(tx: Tx, step_id: str, attempt: int, token: str, requests: Json) -> Step | None:
    """The downstream asks in the course of an attempt. Returns the step, if anyone is there to be asked."""
    step = steps.get(tx, step_id)
    if (
        step is None
        or step.state != "dispatched"
        or step.attempts != attempt
        or not (step.waiters or step.caller_answered)
    ):
        return None
    tx.execute("INSERT INTO ow_questions VALUES (?,?,NULL,?,NULL)", (token, step.seq, encode(requests)))
    with StepChange(tx, step) as change:
        step.question = token
        change.note("input_requested", methods=[request.get("method") for request in requests.values()])
    return step


def answer(tx: Tx, step_id: str, token: str, body: Json) -> bool:
    """Answer the downstream's question, if it is still open."""
    step = steps.get(tx, step_id)
    if step is None or step.question != token:
        return False
    with StepChange(tx, step) as change:
        close(change, body)
    return True


def close(change: StepChange, body: Json) -> None:
    use(change.tx, change.step.question or "", body)
    change.step.question = None
    change.note("input_received", error=body.get("error"))


def use(tx: Tx, token: str, body: Json) -> None:
    tx.execute("UPDATE ow_questions SET requests = '{}', answer = ? WHERE token = ?", (encode(body), token))


def collect(tx: Tx, token: str) -> Json:
    """Hand an answer to the attempt that asked. What a person typed is not kept after that."""
    question = get(tx, token)
    use(tx, token, {"error": "collected"})
    return (question and question.answer) or {"error": "the attempt ended before the caller answered"}


def step_of(tx: Tx, question: Question, twin: str) -> Step | None:
    return STEPS.first(tx, "WHERE seq = ? AND call_hash = ?", question.step, twin)


def task_ending(tx: Tx, step: Step) -> Json | None:
    """How the step's task ended. It is kept like a question that has had its one answer."""
    kept = get(tx, f"task:{step.id}")
    return kept.answer if kept else None


def end_task(tx: Tx, step: Step, ending: Json) -> Json:
    """Return the first ending, since a task that has ended never changes, though its step may."""
    if kept := task_ending(tx, step):
        return kept
    tx.execute("INSERT INTO ow_questions VALUES (?,?,NULL,'{}',?)", (f"task:{step.id}", step.seq, encode(ending)))
    return ending
