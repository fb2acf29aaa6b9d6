"""The states of a step, the reasons for being in each, and every legal move between them.

A step that needs approval waits as `planned`. Any other is `approved` at once. It is `dispatched` while an attempt is
on disk and in flight, and then ends as `confirmed` if it took effect or `failed` if it had none. When nobody can tell
which, it waits in `needs_reconciliation` for a lookup, a late reply or a person. Even the two final states can be left,
because a reply is a fact however late it comes.
"""

from typing import Literal

State = Literal["planned", "approved", "dispatched", "confirmed", "failed", "needs_reconciliation"]

RetryReason = Literal[
    "backoff",  # The last attempt had no effect, and the contract retries such failures.
    "absent",  # Lookups showed that the doubtful attempt never arrived.
    "resend",  # The downstream deduplicates on the key, so a doubtful attempt can be sent again.
    "released",  # A person asked for another attempt.
]
"""Why a step is `approved` again."""

ConfirmReason = Literal[
    "answered",  # The server's reply said so.
    "reconciled",  # A lookup found it.
    "attested",  # A person or the agent reported it.
    "undone",  # It took effect, and its compensation has since.
]

DoubtReason = Literal[
    "unknown",  # Nothing is known yet.
    "partial",  # Only part of it took effect.
    "several",  # A lookup found more than one match.
    "absent",  # No lookup finds it, and only a person may send it again.
]

FailureReason = Literal[
    "validation_failure",  # The server refused its arguments.
    "permission_denied",  # The server refused its credentials.
    "retryable_failure",  # The server could not take it now, and the contract does not retry that.
    "retries_exhausted",  # Its attempts or its deadline ran out.
    "denied",  # A person or a hook said no.
    "expired",  # It, or its approval, grew too old.
    "withdrawn",  # Its caller or an operator took it back.
    "replaced",  # Another step or a newer contract took its place.
    "dropped",  # Its caller left before it was sent.
    "absent",  # It was in doubt, and turned out not to have arrived.
    "budget",  # Its run's budget was spent.
    # After these two the effect is unknown, but nobody needs to find it out.
    "error",  # A call that does not create ended in an error, which was passed on to its caller.
    "superseded",  # A harmless call was in doubt, and the same call has succeeded since.
]

Reason = RetryReason | ConfirmReason | DoubtReason | FailureReason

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
