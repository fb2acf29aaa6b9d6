"""Saving steps. Only `lifecycle/` may import this module."""

from onceward.policy.step import Step
from onceward.store.tables.steps import STEPS
from onceward.store.tables.table import Row
from onceward.store.tx import Tx


def snapshot(step: Step) -> Row:
    """Return the step's values, so that `update` can later tell which of them changed."""
    row: Row = STEPS.row(step)
    return row


def insert(tx: Tx, step: Step) -> int:
    """Save a new step, and return its `seq`."""
    return tx.insert(*STEPS.insertion(step))


def update(tx: Tx, before: Row, step: Step) -> None:
    STEPS.update(tx, before, step)


def forget_repeat_notices(tx: Tx, root: str) -> None:
    """Mark every step of a run as one whose caller has had no notice about repeating it."""
    query = (
        "UPDATE ow_steps_v2 SET repeat_notice_given = 0, version = version + 1 "
        "WHERE root = ? AND repeat_notice_given = 1"
    )
    tx.execute(query, (root,))
