"""Finding the other steps of a step's tool, whose objects a lookup must not take for that step's."""

from onceward.policy.step import Step
from onceward.store.tables.steps import MAY_HAVE_EFFECT, STEPS
from onceward.store.tx import Tx

MAX_EARLIER = 20
MAX_LATER = 200
# No index leads to a tool's steps, so the search for earlier ones goes back only this many rows.
_ROWS_SEARCHED = 10_000
_SAME_TOOL = f"route = ? AND tool = ? AND attempts > unsent_attempts AND {MAY_HAVE_EFFECT}"


def earlier(tx: Tx, step: Step) -> list[Step]:
    """Return the latest steps before this one that may have had an effect, and any that overlap it, newest first."""
    clause = f"WHERE seq < ? AND seq > ? AND {_SAME_TOOL}"
    rest = (step.seq - _ROWS_SEARCHED, step.route, step.tool)
    latest = STEPS.select(tx, f"{clause} ORDER BY seq DESC LIMIT {MAX_EARLIER}", step.seq, *rest)
    if len(latest) < MAX_EARLIER:
        return latest
    overlapping = f"{clause} AND (state != 'confirmed' OR changed >= ?) ORDER BY seq DESC LIMIT {MAX_LATER}"
    return latest + STEPS.select(tx, overlapping, latest[-1].seq, *rest, step.created)


def later(tx: Tx, step: Step) -> list[Step]:
    """Return the first steps after this one that may have had an effect."""
    clause = f"WHERE seq > ? AND {_SAME_TOOL} ORDER BY seq LIMIT {MAX_LATER}"
    return STEPS.select(tx, clause, step.seq, step.route, step.tool)


def first_doubted_send(tx: Tx, step: Step) -> float | None:
    """When this write was first sent by a step that fell into doubt, be that this step or one that it repeats."""
    query = "SELECT MIN(first_sent) FROM ow_steps_v2 WHERE call_hash = ? AND key = ? AND doubt_attempt > 0"
    sent: float | None = tx.execute(query, (step.call_hash, step.key)).fetchone()[0]
    return sent
