"""The queries on `ow_questions`: approval forms, and a downstream's own requests for input.

A question's token is the `requestState` of the stateless protocol. It carries nothing and cannot be guessed.
"""

import json
from typing import NamedTuple

from onceward.common.values import Json, encode
from onceward.policy.step import Step
from onceward.store.tx import Tx


class Question(NamedTuple):
    token: str
    step: int
    """The `seq` of its step."""
    approval: str | None
    """The id of the approval that it asks for, or None if the downstream is asking."""
    requests: Json
    """The `inputRequests` to put to the caller."""
    answer: Json | None
    """`{"responses": ...}` or `{"error": ...}`, once it has been answered."""


def get(tx: Tx, token: str) -> Question | None:
    row = tx.execute("SELECT step, approval, requests, answer FROM ow_questions WHERE token = ?", (token,)).fetchone()
    if row is None:
        return None
    step, approval, requests, answer = row
    return Question(token, step, approval, json.loads(requests), json.loads(answer or "null"))


def add(tx: Tx, step: Step, token: str, requests: Json, approval: str | None = None) -> None:
    tx.execute("INSERT INTO ow_questions VALUES (?,?,?,?,NULL)", (token, step.seq, approval, encode(requests)))


def save_answer(tx: Tx, token: str, answer: Json) -> None:
    """The requests are dropped, since they are never asked again."""
    tx.execute("UPDATE ow_questions SET requests = '{}', answer = ? WHERE token = ?", (encode(answer), token))
