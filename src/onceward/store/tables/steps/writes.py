"""Saving steps. Only `lifecycle/` may import this module."""

from onceward.policy.step import Step
from onceward.store.tables.steps import STEPS
from onceward.store.tables.table import Row
from onceward.store.tx import Tx


def snapshot(step: Step) -> Row:
    """Return the step's values, so that `update` can later tell which of them changed."""
    return STEPS.row(step)


def insert(tx: Tx, step: Step) -> int:
    """Save a new step, and return its `seq`."""
    return tx.insert(*STEPS.insertion(step))


def update(tx: Tx, before: Row, step: Step) -> None:
    STEPS.update(tx, before, step)


def forget_answers(tx: Tx, root: str) -> None:
    """Mark every step of a run as one whose answers, and notices about repeating it, may not have been heard."""
    query = (
        "UPDATE ow_steps_v2 SET repeat_notice_given = 0, answer_may_be_lost = 1, version = version + 1 "
        "WHERE root = ? AND (repeat_notice_given = 1 OR outcome_seen_at IS NOT NULL)"
    )
    tx.execute(query, (root,))
