"""Runs as operators see them: each with the branches below it."""

import json

from onceward.common.values import Json, visible
from onceward.policy.step import Step
from onceward.reports import search
from onceward.store.tables.steps import STEPS
from onceward.store.tx import Tx

_COLUMNS = (
    *("id", "root", "parent", "depth", "tenant", "principal", "limits", "created", "active", "submission_id"),
    *("deliveries", "agent_instance_id", "stopped", "detail", "calls", "writes", "cost", "subagents"),
    *("token_budget", "tokens_reserved", "tokens_used", "task", "delegation_reason", "tools", "resources"),
)


def latest(tx: Tx, tenant: str | None, limit: int, skip: int = 0) -> list[list[Json]]:
    scope, within = search.scoped(tenant)
    query = f"SELECT id FROM ow_runs WHERE parent IS NULL AND {scope} ORDER BY created DESC LIMIT ? OFFSET ?"
    return [tree(tx, root) for (root,) in tx.execute(query, (*within, limit, skip)).fetchall()]


def named(tx: Tx, name: str, tenant: str | None) -> list[str]:
    """A few of the runs and branches whose handles begin so."""
    name, (scope, within) = visible(name.strip()), search.scoped(tenant)
    query = f"SELECT id FROM ow_runs WHERE id BETWEEN ? AND ? AND {scope} ORDER BY id LIMIT 6"
    found = tx.execute(query, (name, name + "z" * 64, *within)).fetchall()
    return [run for (run,) in found if name and run.startswith(name)]


def tree(tx: Tx, run_id: str) -> list[Json]:
    """A run or branch and all below it, each before its own branches."""
    clause = "WHERE root = (SELECT root FROM ow_runs WHERE id = ?) ORDER BY created DESC, id DESC"
    below: dict[str | None, list[Json]] = {}
    ahead = []
    for run in search.rows(tx, "ow_runs", _COLUMNS, clause, run_id):
        run |= {name: json.loads(run[name] or "null") for name in ("limits", "tools", "resources")}
        below.setdefault(run["parent"], []).append(run)
        if run["id"] == run_id:
            ahead.append(run)
    found = []
    while ahead:
        found.append(ahead.pop())
        ahead += below.get(found[-1]["id"], [])
    return found


def effects(tx: Tx, run_id: str) -> list[Step]:
    """The steps of a run or branch that have or may have had an effect, the last sent first."""
    runs = tree(tx, run_id)
    handles = {run["id"] for run in runs}
    found = STEPS.select(tx, "WHERE root = ? AND undoes IS NULL", runs[0]["root"])
    found = [step for step in found if step.run in handles and step.effect != "none"]
    return sorted(found, key=lambda step: (step.first_sent or 0, step.seq), reverse=True)
