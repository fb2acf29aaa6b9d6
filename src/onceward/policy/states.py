"""Every legal move of a step."""

from typing import Literal

State = Literal["planned", "approved", "dispatched", "confirmed", "failed", "needs_reconciliation"]
Move = Literal["approve", "ask_again", "dispatch", "confirm", "fail", "doubt", "retry", "undo"]

MOVES: dict[tuple[State, Move], State] = {
    ("planned", "approve"): "approved",
    ("planned", "fail"): "failed",
    ("approved", "dispatch"): "dispatched",
    ("approved", "ask_again"): "planned",  # a newer contract wants an approval that the step lacks
    ("approved", "fail"): "failed",
    ("approved", "confirm"): "confirmed",  # an earlier attempt's reply came late
    ("approved", "doubt"): "needs_reconciliation",
    ("dispatched", "confirm"): "confirmed",
    ("dispatched", "fail"): "failed",
    ("dispatched", "retry"): "approved",
    ("dispatched", "doubt"): "needs_reconciliation",
    ("needs_reconciliation", "confirm"): "confirmed",
    ("needs_reconciliation", "fail"): "failed",
    ("needs_reconciliation", "retry"): "approved",
    ("needs_reconciliation", "doubt"): "needs_reconciliation",
    ("needs_reconciliation", "undo"): "confirmed",  # a partial effect was compensated
    ("confirmed", "undo"): "confirmed",
    ("failed", "confirm"): "confirmed",  # a late reply reopens a step that was closed as absent
    ("failed", "doubt"): "needs_reconciliation",
    ("failed", "retry"): "approved",  # a person releases a step whose retries were exhausted
}


class IllegalMove(Exception):
    """A bug: the transaction that tried it is rolled back."""


def after(state: State, move: Move) -> State:
    try:
        return MOVES[state, move]
    except KeyError:
        raise IllegalMove(f"a {state} step cannot {move}") from None
