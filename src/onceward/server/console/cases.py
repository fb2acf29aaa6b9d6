"""What the inbox, a step's page and the page for several steps all show of a step that a person may decide on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onceward.common.values import visible
from onceward.policy.callers import Operator
from onceward.policy.step import Step
from onceward.reports import approval_view, inboxes, progress
from onceward.reports.approval_view import Review
from onceward.reports.progress import Progress
from onceward.store.tables import steps
from onceward.store.tx import Tx


class Case(NamedTuple):
    review: Review
    outcome: Progress
    awaits_approval: bool
    obstacle: str | None
    """What would keep it from being sent if it were approved now."""

    @property
    def step(self) -> Step:
        return self.review.detail.step


def read(tx: Tx, step_id: str, operator: Operator) -> Case | None:
    """Return None if there is no such step that the operator may see."""
    review = approval_view.review(tx, step_id, operator)
    if review is None:
        return None
    step = review.detail.step
    waits = progress.awaits_approval(step, tx.now)
    return Case(review, progress.of_step(tx, step_id), waits, progress.why_not_sent(tx, step) if waits else None)


def named(tx: Tx, step_ids: Iterable[str], operator: Operator) -> list[Step]:
    """Return those of these steps that the operator may see, as they are stored."""
    found = [steps.get(tx, visible(step_id)) for step_id in step_ids]
    return [step for step in found if step and operator.acts_in(step.tenant)]


def signatures(tx: Tx, listed: Sequence[Step]) -> list[object]:
    """Return values that change whenever one of these steps would be shown differently. This reads no arguments."""
    identical = inboxes.identical(tx, listed)
    values: list[object] = []
    for step in listed:
        obstacle = None if step.final else progress.why_not_sent(tx, step)
        duplicates = [(other.id, other.version) for other in identical.get(step.id, [])]
        values.append([step.id, step.version, progress.awaits_approval(step, tx.now), obstacle, duplicates])
    return values
