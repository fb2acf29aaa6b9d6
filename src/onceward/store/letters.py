"""An operator's dealings with the outbox, which go on the record of the step that a letter is about."""

from onceward.policy.callers import Operator
from onceward.store import outbox, steps
from onceward.store.entry import Entry
from onceward.store.tx import Tx


def redeliver(tx: Tx, letter_id: str, operator: Operator) -> bool:
    """Returns whether there was such a dead letter."""
    if not outbox.revive(tx, letter_id, operator):
        return False
    if (letter := outbox.get(tx, letter_id)) and letter.step and (step := steps.get(tx, letter.step)):
        with Entry(tx, step) as entry:
            entry.note("letter_revived", outbox=letter_id, by=operator.name, via=operator.via)
    return True
