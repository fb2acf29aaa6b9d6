"""A downstream's requests for input during an attempt.

They pass through the ledger, so that the caller can answer through any process.
"""

from onceward.common.values import Json
from onceward.lifecycle.change import StepChange
from onceward.policy.step import Step
from onceward.store.tables import questions, steps
from onceward.store.tx import Tx


def put(tx: Tx, step_id: str, attempt: int, token: str, requests: Json) -> Step | None:
    """Record the downstream's question and return the step, or return None if nobody is there to be asked."""
    step = steps.get(tx, step_id)
    if step is None or step.state != "dispatched" or step.attempts != attempt:
        return None
    # A stateless caller that has been answered may still come back for the question.
    if not (step.waiters or step.caller_answered):
        return None
    questions.add(tx, step, token, requests)
    with StepChange(tx, step) as change:
        step.question = token
        change.note("input_requested", methods=[request.get("method") for request in requests.values()])
    return step


def answer(tx: Tx, step_id: str, token: str, body: Json) -> None:
    """Answer the downstream's question, if it is still open."""
    step = steps.get(tx, step_id)
    if step and step.question == token:
        with StepChange(tx, step) as change:
            close(change, body)


def close(change: StepChange, body: Json) -> None:
    """End the step's open question with `{"responses": ...}` or `{"error": ...}`."""
    questions.save_answer(change.tx, change.step.question or "", body)
    change.step.question = None
    change.note("input_received", error=body.get("error"))


def collect(tx: Tx, token: str) -> Json:
    """Hand an answer to the attempt that asked. What a person typed is not kept after that."""
    question = questions.get(tx, token)
    questions.save_answer(tx, token, {"error": "collected"})
    if question and question.answer:
        return question.answer
    return {"error": "the attempt ended before the caller answered"}
