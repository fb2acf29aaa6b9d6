"""The queries on `ow_task_results`. An MCP task that has ended never changes, though the step behind it may."""

import json

from onceward.common.values import Json, encode
from onceward.policy.step import Step
from onceward.store.tx import Tx


def get(tx: Tx, step: Step) -> Json | None:
    row = tx.execute("SELECT body FROM ow_task_results WHERE step = ?", (step.seq,)).fetchone()
    return json.loads(row[0]) if row else None


def save_first(tx: Tx, step: Step, ending: Json) -> Json:
    """Save how the step's task ended unless that is saved already, and return the saved ending."""
    if saved := get(tx, step):
        return saved
    tx.execute("INSERT INTO ow_task_results VALUES (?,?)", (step.seq, encode(ending)))
    return ending
